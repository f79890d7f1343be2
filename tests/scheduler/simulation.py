"""Random runs on a virtual clock, with the invariants checked as each call is made.

python -m tests.scheduler.simulation 100000
"""

import os
import random
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

import anyio

from planstream import Agent, Context, Limiter, LimitExceeded, Limits, RunFailed, run_plan, tool
from tests.conftest import on_asyncio, on_trio
from tests.streams import random_chunks
from tests.talk import plan as tagged

DEADLOCK_SECONDS = 1e6
RATE = 3


@tool
async def template(ctx: Context, name: str, after: list) -> str:
    return await ctx.deps.call(ctx, name, after)


assert template.contract  # read once, and shared by every seed's tools


class Simulation:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.limits = Limits(
            concurrency=rng.choice([1, 1, 2, 4, 64]),
            tool_calls=rng.choice([4, 12, 999, 999, 999]),
            model_calls=rng.choice([2, 99, 99]),
            depth=rng.choice([1, 8, 8]),
            replans=0,
        )
        shared = Limiter(concurrency=2, rate=f"{RATE}/s")
        self.options = {
            "plain": {"effect": "read"},
            "narrow": {"concurrency": 1, "timeout": 4, "effect": "read"},
            "flaky": {"retries": 2, "limiter": shared, "effect": "read"},
            "racing": {"hedge": 1, "limiter": shared, "effect": "read", "cache": 5},
            "save": {"effect": "write", "retries": 2, "timeout": 4, "fails_if": False},
            "unmarked": {"retries": 2, "fails_if": False},
        }
        self.tools = [tool(template, name=name, **options) for name, options in self.options.items()]
        self.plans = {}  # of the nested agents, by task
        self.needs = {}
        self.names = 0
        self.faults = []
        self.tries = Counter()
        self.succeeded = set()
        self.running = Counter()
        self.stamps = defaultdict(list)
        self.over = False
        self.children_write = rng.random() < 0.5  # those that cannot write overlap

    def plan(self, depth):
        rng, lines, made = self.rng, [], []
        for i in range(rng.randint(1, 6 - depth)):
            self.names += 1
            after = rng.sample(made, min(len(made), rng.randint(0, 2)))
            if depth < 3 and rng.random() < 0.2:
                task = f"task{self.names}"
                self.plans[task] = self.plan(depth + 1)
                name, call = None, f"agent{depth}({task!r})"
            else:
                kind = rng.choice(list(self.options)[: 6 if self.children_write or not depth else 4])
                name = f"{kind}:{self.names}"
                self.needs[name] = [need for _, need in after if need]
                call = f"{kind}({name!r}, [{', '.join(variable for variable, _ in after)}])"
            if rng.random() < 0.3:
                name, call = None, f"attempt({call}, None)"
            if after and rng.random() < 0.2:
                call = f"{call} if [{after[0][0]}] else None"
            lines.append(f"x{i} = {call}")
            made.append((f"x{i}", name))
        return "\n".join([*lines, "answer(1)"])

    async def stream(self, request):
        async for chunk in random_chunks(tagged(self.plans[request.messages[1]["content"]]), self.rng):
            yield chunk

    def require(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    async def call(self, ctx, name, after):
        kind, now = name.partition(":")[0], anyio.current_time()
        group = "shared" if "limiter" in self.options[kind] else kind
        self.tries[name] += 1
        self.running.update(["all", group])
        self.stamps[group].append(now)
        self.require(not self.over, f"{name} started after the run ended")
        self.require(self.tries[name] <= {"flaky": 3, "racing": 2}.get(kind, 1), f"{name} ran too often")
        self.require(name not in self.succeeded, f"{name} ran again after it succeeded")
        self.require(self.succeeded >= set(self.needs[name]) <= set(after), f"{name} ran before its inputs")
        self.require(self.running["all"] <= self.limits.concurrency, "too many calls at once")
        self.require(self.running["narrow"] <= 1 and self.running["shared"] <= 2, "over a tool's concurrency")
        self.require(self.tries.total() <= self.limits.tool_calls, "too many calls")
        if len(window := self.stamps["shared"][-RATE - 1 :]) > RATE:
            self.require(window[-1] - window[0] >= 1 - 1e-5, "over the rate")
        try:
            await anyio.sleep(self.rng.choice([0, 0, 0.1, 1, 2, 6]))
            if self.rng.random() < 0.12:
                error = OSError()
                error.retry_after = self.rng.choice([None, 3])
                raise error
            self.succeeded.add(name)
            return name
        finally:
            self.running.subtract(["all", group])

    async def run(self):
        rng, tools = self.rng, self.tools
        text = self.plan(0)
        for depth in (2, 1, 0):
            if any(f"agent{depth}(" in plan for plan in (text, *self.plans.values())):
                child = Agent(
                    self,
                    [t for t in tools if t.name not in ("save", "unmarked") or self.children_write],
                    output_type=int,
                    limits=Limits(seconds=rng.choice([None, None, 5])),
                )
                tools = [*self.tools, child.as_tool(name=f"agent{depth}", timeout=rng.choice([None, 7]))]
        source = rng.choice([text, None]) or random_chunks(text, rng)
        tasks, outcome, result = len(anyio.get_running_tasks()), "cancelled", None
        with (
            anyio.fail_after(DEADLOCK_SECONDS),
            anyio.move_on_after(rng.choice([None, None, rng.uniform(0, 12)])),
        ):
            try:
                result, outcome = await run_plan(source, tools, limits=self.limits, deps=self), "done"
            except (RunFailed, LimitExceeded) as error:
                result, outcome = error.result, type(error).__name__
        self.over = True
        self.require(len(anyio.get_running_tasks()) == tasks, "a task was left")
        self.require(not +self.running, "a call is still running")
        if result:
            self.require(result.usage.model_calls <= self.limits.model_calls, "too many model calls")
            self.require(
                all(node.ended is not None for node in result.nodes.values()), "a node never settled"
            )
            deepest = max((name.count("/") for name in result.nodes), default=0)
            self.require(deepest <= self.limits.depth, "nested too deeply")
        for limited in self.tools[1:3]:  # a permit that leaked would hang these
            with anyio.fail_after(DEADLOCK_SECONDS):
                await run_plan(
                    f"{limited.name}('a', [])\n{limited.name}('b', [])", [limited], deps=Pair(limited.name)
                )
        return outcome


class Pair:
    """Succeeds only if the tool's whole concurrency is free again."""

    def __init__(self, name):
        self.left = 1 if name == "narrow" else 2
        self.together = anyio.Event()

    async def call(self, ctx, name, after):
        self.left -= 1
        if self.left <= 0:
            self.together.set()
        await self.together.wait()
        return name


def simulate(seed):
    simulation = Simulation(seed)
    try:
        outcome = (on_trio if seed % 2 else on_asyncio)(simulation.run)
    except Exception as error:
        raise AssertionError(f"seed {seed}") from error
    assert not simulation.faults, f"seed {seed}: {simulation.faults}"
    return outcome


if __name__ == "__main__":
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        print(dict(Counter(pool.map(simulate, range(int(sys.argv[1])), chunksize=100))))
