"""Random work, told over turns and repairs by a scripted model, and judged by a ledger outside the run.

A seed draws a list of jobs, and all that befalls them: repairs that restate all, some or none of what is done
or reword it, loops, setters, tools with no mark, recipes, nested agents, retries, failing writes, hooks,
approvals, decisions that come twice or late, deploys before a resume, crashes, and cancellations during a
write. The ledger then holds the run to what its lines would have done, top to bottom. No job happens twice,
no write is torn, and none is made unasked. If the run says "done", each job has happened once. If not,
a model was told why, and its plan was no honest repair, or held a write that no rule could tell from an
earlier one.

    python -m tests.resume.ledger 100000 [FIRST_SEED]
"""

import random
import sqlite3
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import closing
from pathlib import Path
from unittest import mock

import anyio
from anyio.lowlevel import checkpoint

from planstream import Agent, Done, JournalError, Limits, Task
from planstream.strategies import Compiler
from planstream.workers.policies import retries
from tests.resume.jobs import BODIES, JOINER, RETRIED, SETTERS, WRITES, Teller, World, plain_tools, recipe

DEPLOYS = ("a tool", "a parameter", "a mark", "a strategy")


class ByLine:
    """A scripted model that streams a line at a time, so that calls start while a plan is arriving."""

    def __init__(self, reply):
        self.reply = reply

    async def stream(self, request):
        for line in self.reply(request).splitlines(keepends=True):
            await checkpoint()
            yield line


class Product:
    """The agent of one seed, as its deploys have left it."""

    def __init__(self, rng, teller):
        self.teller, self.deploys = teller, frozenset()
        self.guarded, self.setter = rng.choice([None, None, None, *WRITES]), rng.choice(list(SETTERS))
        self.recipes = {kind: (rng.choice([None, 0, 1, 2]), rng.random() < 0.4) for kind in BODIES}
        self.clerk = Limits(replans=rng.randint(0, 2)), RETRIED if rng.random() < 0.4 else {}
        self.has_own_strategy = rng.random() < 0.2

    def agent(self, **options):
        plain = plain_tools(self.guarded, self.setter, self.deploys - {"a strategy"})
        tools, kinds = list(plain), {job.kind for job in self.teller.jobs}
        tools += [recipe(kind, plain, *how) for kind, how in self.recipes.items() if kind in kinds]
        if "agent" in self.teller.ways:
            clerk = Agent(ByLine(self.teller.clerk), plain, limits=self.clerk[0])
            tools.append(clerk.as_tool("clerk", **self.clerk[1]))
        is_edited = "a strategy" in self.deploys

        async def own(scope, task):
            return await Compiler()(scope, Task("Pay everyone") if is_edited else task)

        built_in = Compiler(joiner_prompt=JOINER if is_edited else None)
        strategy = own if self.has_own_strategy else built_in
        return Agent(ByLine(self.teller.plan), tools, strategy=strategy, **options)


class Hook:
    """It changes an argument, so that those writes are made otherwise than they were written."""

    async def wrap_tool(self, call, call_next):
        if call.tool == "take":
            call.args["sku"] = call.args["sku"].upper()
        return await call_next(call)


async def play(seed, folder):
    """Run one seed to its end, and return how it ended. Raises AssertionError if the ledger is wrong."""
    rng = random.Random(seed)
    world = World(rng)
    teller = Teller(rng, world)
    product, stored = Product(rng, teller), rng.random() < 0.4
    stores, stops = [Path(folder, f"{seed}.db")], rng.randint(0, 2) if stored else 0
    world.guarded, decisions, sent = product.guarded and product.guarded.__name__, {}, {}

    async def say_yes(request):
        return decide(request, world, teller)

    def stop():
        """A crash leaves only what was committed, and so the run goes on from a copy taken now."""
        if world.dies:
            stores.append(Path(folder, f"{seed}-{len(stores)}.db"))
            with closing(sqlite3.connect(stores[-2])) as old, closing(sqlite3.connect(stores[-1])) as new:
                old.backup(new)
        scope.cancel()

    options = {"approve": None if stored and rng.random() < 0.7 else say_yes}
    options |= {"hooks": [Hook()]} if seed % 3 == 0 else {}
    while True:
        world.stops_in, world.on_stop, stops = rng.randint(1, 12) if stops > 0 else -1, stop, stops - 1
        world.dies, world.unfinished, before = rng.random() < 0.5, 0, +world.ledger
        limits = Limits(replans=40, model_calls=500, grace=0 if world.dies else 60)
        agent = product.agent(store=stores[-1] if stored else None, limits=limits, **options)
        with anyio.CancelScope() as scope:
            try:
                result = await agent.run("Do the jobs", run_id="r", deps=world, decisions=decisions)
            except JournalError:
                if not (product.has_own_strategy and "a strategy" in product.deploys):
                    raise
                assert world.ledger == before, "an edited strategy wrote before it was found out"
                product.deploys -= {"a strategy"}
                continue
            assert not world.faults, world.faults[0]
            if not result.pending:
                return judge(result, world.ledger, teller)
            if rng.random() < 0.2:  # nobody has looked, and old decisions come again
                decisions = dict(sent)
            else:
                decisions = {request.node: decide(request, world, teller) for request in result.pending}
                decisions, sent = (sent if rng.random() < 0.3 else {}) | decisions, sent | decisions
        assert world.dies or not world.unfinished, "a write was torn"
        teller.stop_naming_audit()
        product.deploys |= {rng.choice(DEPLOYS)} if rng.random() < 0.5 else set()


def decide(request, world, teller):
    what = request.tool, *(value for name, value in request.args.items() if name not in ("remark", "express"))
    world.has_doubts |= request.kind == "doubt"
    if request.kind != "doubt":
        world.approved.add(what)
        return True
    # After a handover the model tells only what remains, so an earlier try's doubt is no reason not to.
    generation = f"<{teller.handovers}>" if teller.handovers else ""
    return Done() if f"r:{generation}{request.node.partition('@')[0]}" in world.keys else True


def judge(result, ledger, teller):
    output = result.output
    counted = Counter({effect: count for effect, count in ledger.items() if not isinstance(effect, tuple)})
    meant = Counter(effect for job in teller.jobs if job.kind != "set" for effect in job.effects)
    meant["take"] = sum(job.kind == "order" for job in teller.jobs)
    assert not (extra := counted - meant), f"doubled or wrong: {dict(extra)}"
    if output == "done":
        assert not (lost := meant - counted), f"lost: {dict(lost)}"
        replies = [
            node.value for name, node in result.nodes.items() if name.startswith(("planner#", "joiner#"))
        ]
        teller.check_setters(replies[-1])
        return "done, after a handover" if teller.handovers else output
    assert teller.refusal in ("some", "reworded", "unclear"), f"refused an honest plan: {teller.refusal}"
    return f"refused: {teller.refusal}"


async def main(count, first=0):
    endings = Counter()
    for seed in range(first, first + count):
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(retries, "FIRST_DELAY", 0),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "these tools have no `effect`")
            try:
                endings[await play(seed, folder)] += 1
            except Exception as error:
                endings["wrong"] += 1
                print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
    print(dict(endings))
    return endings


if __name__ == "__main__":
    sys.exit(bool(anyio.run(main, *map(int, sys.argv[1:]))["wrong"]))
