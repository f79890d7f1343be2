"""What a message costs as its chat grows, and whether a store holds a crowd of chats.

    python -m benchmarks.chats

The model is scripted. It starts its own PostgreSQL, where that is installed.
"""

import asyncio
import multiprocessing
import resource
import statistics
import tempfile
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from benchmarks.measure import table
from planstream import Agent, PlanstreamError, Store, Words, tool
from planstream.models import Request
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel
from tests.postgres import programs, running_postgres

PLACES = (20, 200, 1_000)
WINDOW = 150  # messages round each place, which is more than lie between two summaries
YESES = 100
CHATS, ACTIVE, PROCESSES = 10_000, 2_000, 2
DESCRIPTORS, CONNECTIONS = 1_024, 20


@tool(effect="read")
async def get_order(number: int) -> dict[str, object]:
    return {"number": number, "items": [{"name": f"item {n}", "price": n + 0.5} for n in range(8)]}


class Forgetful(ScriptedModel):
    """It keeps no requests, which would grow with the chat."""

    def __init__(self) -> None:
        super().__init__(self.reply)

    def reply(self, request: Request) -> str:
        self.requests.clear()
        if "You write the summary" in text_of(request.messages[0]):
            return "The user has asked about many orders. " * 20
        number = text_of(request.messages[-1]).split()[-1]
        answer = 'answer(f"""It has {len(o["items"])} items. ' + "And so on. " * 30 + '""")'
        return f"<plan>\no = get_order({number})\n{answer}\n</plan>"


async def growth(store: str) -> list[list[str]]:
    """Processor time, on all threads, and Python's peak memory, for which every fifth message is traced."""
    agent, seconds, peaks = Agent(Forgetful(), [get_order], store=store), {}, {}
    for number in range(1, PLACES[-1] + WINDOW // 2 + 1):
        if is_traced := number % 5 == 0:
            tracemalloc.start()
        began = time.process_time()
        await agent.chat("growing").run(f"{'Please tell me. ' * 10}What is in order {number}")
        if is_traced:
            peaks[number] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        else:
            seconds[number] = time.process_time() - began

    def around(values: dict[int, float], place: int) -> list[float]:
        return [value for number, value in values.items() if abs(number - place) <= min(place, WINDOW) // 2]

    return [
        [
            f"{place:,}",
            f"{statistics.mean(around(seconds, place)) * 1e3:.1f}",
            f"{max(around(peaks, place)) / 1e6:.2f}",
        ]
        for place in PLACES
    ]


async def plain_yes(store: str | None) -> str:
    """Milliseconds from a yes to the first word, for an offer whose write takes no time."""

    @tool(effect="write")
    async def cancel(number: int) -> None: ...

    ask = 'Shall I cancel it?\n<on_yes>\ncancel(7)\nanswer(f"""It is cancelled.""")\n</on_yes>'
    silences = []
    async with Agent(ScriptedModel(lambda request: ask), [get_order, cancel], store=store) as agent:
        for _ in range(YESES):
            await (chat := agent.chat()).run("I do not want order 7")
            sent = time.perf_counter()
            async with chat.stream("yes") as run:
                heard = [time.perf_counter() - sent async for event in run if isinstance(event, Words)]
            assert run.result.usage.model_calls == 0
            silences.append(heard[0] * 1e3)
    return f"{statistics.median(silences):.1f}"


def share_of_crowd(store: str, part: int, barrier: object) -> Counter[str]:
    """Store its share of the chats. Then answer some that the other has stored, all held at one moment."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    report: Counter[str] = Counter()
    active = range((part + 1) % PROCESSES, ACTIVE, PROCESSES)

    async def main() -> None:
        everyone = asyncio.Event()

        @tool(effect="read")
        async def wait() -> int:
            report["held at once"] += 1
            if report["held at once"] == len(active):
                await asyncio.to_thread(barrier.wait)
                everyone.set()
            await everyone.wait()
            return 0

        @tool(effect="write")
        async def pay(amount: int) -> int:
            report["writes"] += 1
            return amount

        model = ScriptedModel(lambda request: f"<plan>{text_of(request.messages[-1])}</plan>")
        agent = Agent(model, [wait, pay], store=store)

        async def send(number: int, text: str) -> None:
            try:
                is_right = (await agent.chat(f"user-{number}").run(text)).output == str(number)
            except PlanstreamError:
                is_right = False
                everyone.set()
            report["answered" if is_right else "failed"] += 1

        own = range(part, CHATS, PROCESSES)
        for start in range(0, len(own), 250):
            await asyncio.gather(*(send(n, f"n = {n}; answer(n)") for n in own[start : start + 250]))
        await asyncio.to_thread(barrier.wait)
        await asyncio.gather(*(send(n, "answer(pay(n + wait()))") for n in active))

    asyncio.run(main())
    return report


def crowd(store: str) -> list[str]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(PROCESSES, context) as pool:
        barrier = manager.Barrier(PROCESSES, timeout=600)
        shares = [pool.submit(share_of_crowd, store, part, barrier) for part in range(PROCESSES)]
        report = sum((share.result() for share in shares), Counter())
    report["chats"] = len(Store(store).chats())
    return [f"{report[key]:,}" for key in ("chats", "held at once", "answered", "failed", "writes")]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = asyncio.run(growth(f"{folder}/chats.db"))
        yeses = [asyncio.run(plain_yes(store)) for store in (None, f"{folder}/chats.db")]
    table("Milliseconds of silence after a plain yes", ["In memory", "SQLite"], [yeses])
    table("One message of a chat in SQLite", ["Message", "Processor, ms", "Peak memory, MB"], rows)
    if programs():
        with running_postgres(f"-c max_connections={CONNECTIONS}") as url:
            header = ["Chats stored", "Held at once", "Messages answered", "Failed", "Writes"]
            table(f"Chats on PostgreSQL, across {PROCESSES} processes", header, [crowd(url)])


if __name__ == "__main__":
    main()
