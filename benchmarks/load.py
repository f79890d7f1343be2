"""Many runs, long plans, a strict rate limit, stragglers, and CPU-bound tools."""

import asyncio
import collections
import gc
import multiprocessing
import random
import resource
import statistics
import time
from typing import Any

import psutil

from benchmarks.measure import best_seconds, in_fresh_process, table
from planstream import Agent, Context, Limits, run_plan, tool
from planstream.models import Request
from planstream.testing import ScriptedModel

RATE = 50
STRAGGLER_ODDS, STRAGGLER_FACTOR, USUAL_SECONDS = 50, 20, 0.05


class Planner:
    """A scripted model that, unlike `ScriptedModel`, keeps no record of its requests."""

    async def stream(self, request: Request) -> Any:
        for line in (
            f"<plan>\na = echo({request.messages[-1]['content']!r})\n",
            "b = [echo(a), echo(a + '!')]\n",
            "answer(b[1])\n</plan>",
        ):
            await asyncio.sleep(0)
            yield line


@tool(effect="read")
async def echo(ctx: Context[float], text: str) -> str:
    await asyncio.sleep(ctx.deps)
    return text


def concurrent_runs() -> str:
    agent = Agent(Planner(), [echo])

    async def main() -> None:
        results = await asyncio.gather(*(agent.run(f"task {i}", deps=0.1) for i in range(1000)))
        assert [result.output for result in results] == [f"task {i}!" for i in range(1000)]

    return f"{best_seconds(main, 3):.1f} s in all, and each got its own answer"


def memory_over_runs() -> str:
    agent, marks = Agent(Planner(), [echo]), []

    async def main() -> None:
        for i in range(1, 10_001):
            await agent.run(f"task {i}", deps=0)
            if i in (1_000, 10_000):
                gc.collect()
                marks.append((psutil.Process().memory_info().rss / 1e6, len(gc.get_objects())))

    asyncio.run(main())
    (early, early_objects), (late, late_objects) = marks
    growth = late_objects - early_objects
    return f"{early:.1f} MB after 1,000, {late:.1f} MB after 10,000; {growth:+} objects"


def strict_server(port: Any) -> None:
    """Answers 429 to any request that is the 51st within a second."""
    arrivals: collections.deque[float] = collections.deque(maxlen=RATE)

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b"\r\n\r\n")
        now = time.monotonic()
        if allowed := len(arrivals) < RATE or now - arrivals[0] >= 1:
            arrivals.append(now)
            await asyncio.sleep(0.02)
        writer.write(
            b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % (b"200 OK" if allowed else b"429 Too Many Requests")
        )
        writer.close()

    async def main() -> None:
        server = await asyncio.start_server(handle, "127.0.0.1", 0)
        port.send(server.sockets[0].getsockname()[1])
        await asyncio.sleep(60)

    asyncio.run(main())


def rate_limit() -> str:
    receive, send = multiprocessing.Pipe()
    server = multiprocessing.get_context("spawn").Process(target=strict_server, args=[send], daemon=True)
    server.start()
    port, calls = receive.recv(), 1001

    @tool(effect="read", rate=f"{RATE}/s")
    async def fetch(n: int) -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        status = int((await reader.readline()).split()[1])
        writer.close()
        return status

    result = asyncio.run(run_plan(f"answer([fetch(n) for n in range({calls})])", [fetch]))
    server.kill()
    starts = [node.started or 0 for node in result.nodes.values()]
    rate = (calls - 1) / (max(starts) - min(starts))
    return f"{result.output.count(429)} of {calls:,} refused, at {rate:.1f} a second ({rate / RATE:.0%})"


def hedging() -> str:
    async def fan_outs(hedge: float | None) -> tuple[float, int]:
        rng, seconds, calls = random.Random(0), [], 0

        @tool(effect="read", hedge=hedge)
        async def fetch(n: int) -> None:
            slow = rng.randrange(STRAGGLER_ODDS) == 0
            await asyncio.sleep(USUAL_SECONDS * rng.uniform(0.8, 1.2) * (STRAGGLER_FACTOR if slow else 1))

        async def client() -> None:
            nonlocal calls
            for _ in range(100):
                began = time.perf_counter()
                result = await run_plan("[fetch(n) for n in range(50)]", [fetch])
                seconds.append(time.perf_counter() - began)
                calls += result.usage.tool_calls

        await asyncio.gather(client(), client(), client())
        return statistics.quantiles(seconds, n=20)[-1], calls

    (plain, calls), (hedged, more) = asyncio.run(fan_outs(None)), asyncio.run(fan_outs(2 * USUAL_SECONDS))
    extra = more / calls - 1
    return f"p95 {plain:.2f} s to {hedged:.2f} s ({plain / hedged:.1f} times), for {extra:.1%} more calls"


def burn(n: int) -> int:
    return sum(i * i for i in range(5_000_000))


def processes() -> str:
    def seconds(**options: Any) -> float:
        tools = [tool(burn, effect="read", **options)]
        return best_seconds(
            lambda: run_plan("[burn(n) for n in range(12)]", tools, limits=Limits(concurrency=2)), 3
        )

    threads, two = seconds(concurrency=1), seconds(worker="process")
    return f"{threads / two:.2f} times as fast as one at a time"


def one_table_to_many_calls() -> str:
    @tool(effect="read")
    async def rows() -> list[dict]:
        return [{"id": i, "name": f"customer {i}", "total": i * 1.5} for i in range(1_500)]

    @tool(effect="read")
    async def rank(table: list[dict], id: int) -> int:
        return id

    began = time.process_time()
    result = asyncio.run(run_plan("t = rows()\nanswer([rank(t, row.id) for row in t])", [rows, rank]))
    assert result.output == list(range(1_500))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{time.process_time() - began:.1f} s of CPU, and {peak:.0f} MB at the process's peak"


def long_run() -> str:
    """The model is scripted, and a token is four characters."""
    step = tool(lambda n: f"{n} {'x' * 30_000}", name="step", effect="read")
    model = ScriptedModel([*(f"<plan>r{n} = step({n}); join(r{n})</plan>" for n in range(40)), "Done."])
    result = asyncio.run(Agent(model, [step]).run("Take forty steps"))
    longest = max(node.usage.input_tokens for node in result.nodes.values() if node.usage)
    return f"{result.usage.input_tokens:,} input tokens in all, and {longest:,} in the longest prompt"


MEASURES = {
    "1,000 runs at once, each two 0.1 s calls deep": concurrent_runs,
    "Memory over 10,000 runs": memory_over_runs,
    'rate="50/s" against a server that allows 50': rate_limit,
    "Hedging a 50-way fan-out": hedging,
    "CPU-bound calls on two processes": processes,
    "A table of 1,500 rows passed to 1,500 calls": one_table_to_many_calls,
    "40 dependent steps of 30 KB each": long_run,
}


def main() -> None:
    table(
        "Under load",
        ["Workload", "Measured"],
        [[name, in_fresh_process(run)] for name, run in MEASURES.items()],
    )


if __name__ == "__main__":
    main()
