"""Random work, told over turns and repairs by a scripted model, and judged by a ledger outside the run.

A seed draws a list of jobs, and all that befalls them: repairs that reword, reorder or leave out what is
done, recipes, nested agents, retries, failing writes, hooks, approvals, cancellations and crashes. The ledger
then holds the run to what the flat program would have done. No job happens twice. If the run says "done",
each has happened once. If it does not, a model was told why.

    python -m tests.resume.ledger 100000 [FIRST_SEED] [--one-turn]

`--one-turn` uses no `join`, `again`, `Rejected` or hook, so that it also runs on planstream 0.1.
"""

import functools
import random
import re
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest import mock

import anyio
from anyio.lowlevel import checkpoint

import planstream
from planstream import Agent, Context, Done, Limits, ModelError, Recipe, tool
from planstream.testing import ScriptedModel

REASON = re.compile(r"it was not called|It is not repeated")
RETRIED = {"idempotent": True, "retries": 1}
BODIES = {
    "order": "take('mug')\nship({0})",
    "debit": "{n} = get({1})\nput({1}, {n} - {0})",
    "mail": "send({0})",
}


class World:
    """What the tools act on. It keeps the ledger, and does whatever harm the seed has drawn."""

    def __init__(self, rng, one_turn):
        self.rng, self.one_turn = rng, one_turn
        self.ledger, self.keys, self.balances = Counter(), set(), [1000, 1000]
        self.failing_checks = rng.randint(0, 3)
        self.fault_rate = rng.choice([0, 0, 0.1])
        self.stops_in, self.on_stop = -1, None

    async def write(self, ctx, effect):
        await self.moment()
        if not self.one_turn and self.rng.random() < self.fault_rate:
            raise planstream.Rejected("busy")
        self.ledger[effect()] += 1
        self.keys.add(ctx.idempotency_key)
        await self.moment()
        if self.rng.random() < self.fault_rate:
            raise TimeoutError("no reply")

    async def moment(self):
        """A place at which calls may interleave, and at which the process may stop."""
        for _ in range(self.rng.randint(0, 2)):
            await checkpoint()
        if self.stops_in > 0:
            self.stops_in -= 1
            if not self.stops_in:
                self.on_stop()
        if not self.stops_in:
            await anyio.sleep_forever()


async def get(ctx: Context, account: int) -> int:
    await ctx.deps.moment()
    return ctx.deps.balances[account]


async def check(ctx: Context) -> None:
    await (world := ctx.deps).moment()
    if world.failing_checks and world.rng.random() < 0.7:
        world.failing_checks -= 1
        raise ConnectionError("blip")


async def take(ctx: Context, sku: str) -> None:
    await ctx.deps.write(ctx, lambda: "take")


async def ship(ctx: Context, order: int) -> None:
    await ctx.deps.write(ctx, lambda: f"order {order}")


async def send(ctx: Context, to: int) -> None:
    if ctx.idempotency_key not in ctx.deps.keys:
        await ctx.deps.write(ctx, lambda: f"mail {to}")


async def put(ctx: Context, account: int, balance: int) -> None:
    def debit():
        taken, ctx.deps.balances[account] = ctx.deps.balances[account] - balance, balance
        return f"debit {taken}"

    await ctx.deps.write(ctx, debit)


async def log(ctx: Context, text: str) -> None:
    await ctx.deps.write(ctx, lambda: f"log {text}")


class Teller:
    """The scripted models. Each tells its jobs honestly, but in another way every time."""

    def __init__(self, rng, world):
        self.rng, self.world = rng, world
        jobs = [(rng.choice(list(BODIES)), 2**n, rng.randint(0, 1)) for n in range(rng.randint(1, 4))]
        cut = len(jobs) if world.one_turn else rng.randint(1, len(jobs))
        self.jobs, self.turns = jobs, [turn for turn in (jobs[:cut], jobs[cut:]) if turn]
        self.ways = rng.sample(["inline", "recipe", "agent"], rng.randint(1, 3))
        self.reasons, self.logs, self.inline_orders = [], 0, set()

    def plan(self, request):
        if self.is_refused(request) or self.reasons:
            return self.tagged(["answer('refused')"])
        turn = sum(str(message["content"]).startswith("Results:") for message in request.messages)
        jobs = [job for job in self.turns[turn] if not self.may_leave_out(job) or self.rng.random() < 0.7]
        if self.rng.random() < 0.3:
            self.rng.shuffle(jobs)
        steps = [self.step(job, self.rng.choice(self.ways), again=turn > 0) for job in jobs]
        if self.rng.random() < 0.2:
            self.logs += 1
            steps.insert(self.rng.randint(0, len(steps)), f"log('{self.logs}')")
        steps.insert(self.rng.randint(0, len(steps)), "check()")
        return self.tagged([*steps, "answer('done')" if turn == len(self.turns) - 1 else "join(0)"])

    def clerk(self, request):
        if self.is_refused(request):
            raise ModelError("the clerk gives up")
        number = re.search(r"job (\d+)", " ".join(str(m["content"]) for m in request.messages))
        step = self.step(self.jobs[int(number[1])], self.rng.choice(["inline", "recipe"]), nested=True)
        return self.tagged([step, *["check()"] * self.rng.randint(0, 1), "answer('ok')"])

    def step(self, job, way, *, again=False, nested=False):
        kind, number, account = job
        if again and job in self.inline_orders:  # again() around the whole job would ask for all of it anew
            way = "inline"
        if way == "agent":
            text = f"clerk('{self.rng.choice(['Do', 'Please do'])} job {self.jobs.index(job)}')"
        elif way == "recipe":
            text = f"{kind}({number}, {account})"
        else:
            self.inline_orders.update([job] if kind == "order" and not nested else [])
            text = BODIES[kind].format(number, account, n=f"{self.rng.choice('nm')}{number}")
        if again and kind == "order":  # a mug may have been taken in the turn before
            text = re.sub("^.*", lambda first: f"again({first[0]})", text)
        return text

    def may_leave_out(self, job):
        """A bare `take('mug')` in a repair is the earlier one retold, so an order with one must be told."""
        return self.world.ledger[f"{job[0]} {job[1]}"] and not (job[0] == "order" and self.inline_orders)

    def is_refused(self, request):
        self.reasons += (found := REASON.findall(str(request.messages[-1]["content"])))
        return bool(found)

    def tagged(self, steps):
        return "\n".join(steps if self.world.one_turn else ["<plan>", *steps, "</plan>"])


@functools.cache
def plain_tools(approved):
    return (
        tool(get, effect="read"),
        tool(check, effect="read"),
        tool(send, effect="write", **RETRIED),
        *(tool(write, effect="write", approval=write is approved) for write in (take, ship, put, log)),
    )


@functools.cache
def recipe(kind, approved, check_at, retried):
    steps = BODIES[kind].format("number", "account", n="n").split("\n")
    if check_at is not None:
        steps.insert(check_at, "check()")
    text = "\n    ".join([f"def {kind}(number: int, account: int):", *steps, "answer('ok')"])
    return Recipe(text).as_tool(plain_tools(approved), **RETRIED if retried else {})


def draw_tools(rng, teller):
    approved = rng.choice([None, None, take, ship, put, log])
    tools = [*plain_tools(approved)]
    tools += [recipe(kind, approved, rng.choice([None, 0, 1, 2]), rng.random() < 0.4) for kind in BODIES]
    clerk = Agent(ScriptedModel(teller.clerk), tools, limits=Limits(replans=rng.randint(0, 2)))
    return [*tools, clerk.as_tool("clerk", **RETRIED if rng.random() < 0.4 else {})]


class Hook:
    """It changes an argument, so that those writes are made otherwise than they were written."""

    async def wrap_tool(self, call, call_next):
        if call.tool == "take":
            call.args["sku"] = call.args["sku"].upper()
        return await call_next(call)


def no_backoff():
    retries = next(
        module for name, module in sys.modules.items() if re.fullmatch(r"planstream.*\.retries", name)
    )
    return mock.patch.object(retries, "FIRST_DELAY", 0)


async def play(seed, folder, one_turn=False):
    """Run one seed to its end, and return how it ended. Raises AssertionError if the ledger is wrong."""
    rng = random.Random(seed)
    world = World(rng, one_turn)
    teller = Teller(rng, world)
    tools, stored = draw_tools(rng, teller), rng.random() < 0.4
    stores, decisions, stops = [Path(folder, f"{seed}.db")], None, rng.randint(0, 2) if stored else 0
    approve = None if stored and rng.random() < 0.7 else say_yes

    def stop():
        """A crash leaves only what was committed, and so the run goes on from a copy taken now."""
        if rng.random() < 0.5:
            stores.append(Path(folder, f"{seed}-{len(stores)}.db"))
            with closing(sqlite3.connect(stores[-2])) as old, closing(sqlite3.connect(stores[-1])) as new:
                old.backup(new)
        scope.cancel()

    while True:
        world.stops_in, world.on_stop, stops = rng.randint(1, 12) if stops > 0 else -1, stop, stops - 1
        options = {"store": stores[-1] if stored else None, "limits": Limits(replans=40, model_calls=500)}
        options |= {"hooks": [Hook()]} if seed % 3 == 0 and not one_turn else {}
        agent = Agent(ScriptedModel(teller.plan), tools, approve=approve, **options)
        with anyio.CancelScope() as scope:
            result = await agent.run("Do the jobs", run_id="r", deps=world, decisions=decisions)
            if not result.pending:
                return judge(result.output, world.ledger, teller)
            decisions = {request.node: decide(request, world) for request in result.pending}


async def say_yes(request):
    return True


def decide(request, world):
    took_effect = request.kind == "doubt" and f"r:{request.node.partition('@')[0]}" in world.keys
    return Done() if took_effect else True


def judge(output, ledger, teller):
    meant = Counter(f"{kind} {number}" for kind, number, _ in teller.jobs)
    meant["take"] = sum(kind == "order" for kind, _, _ in teller.jobs)
    logs = Counter(f"log {number + 1}" for number in range(teller.logs))
    assert not (extra := ledger - meant - logs), f"doubled or wrong: {dict(extra)}"
    if output == "done":
        assert not (lost := meant - ledger), f"lost: {dict(lost)}"
    else:
        assert teller.reasons, "refused with no reason"
    return output


async def main(count, first=0, *, one_turn=False):
    endings = Counter()
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder, no_backoff():
            try:
                endings[await play(seed, folder, one_turn)] += 1
            except Exception as error:
                endings["wrong"] += 1
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(endings))
    return endings


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word.isdecimal()]
    sys.exit(bool(anyio.run(lambda: main(*numbers, one_turn="--one-turn" in sys.argv))["wrong"]))
