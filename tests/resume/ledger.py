"""Random work, told over turns and repairs by a scripted model, and judged by a ledger outside the run.

A seed draws a list of jobs, and all that befalls them: repairs that restate all, some or none of what is done
or reword it, loops, setters, tools with no mark, recipes, nested agents, retries, failing writes, hooks,
approvals, cancellations and crashes. The ledger then holds the run to what its lines would have done, top to
bottom. No job happens twice. If the run says "done", each has happened once. If it does not, a model was told
why, and its plan was no honest repair, or held a write that no rule could tell from an earlier one.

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

from planstream import Agent, Done, Limits
from planstream.testing import ScriptedModel
from planstream.workers.policies import retries
from tests.resume.jobs import BODIES, RETRIED, SETTERS, WRITES, Teller, World, plain_tools, recipe


def draw_tools(rng, teller):
    plain = plain_tools(rng.choice([None, None, None, *WRITES]), rng.choice(list(SETTERS)))
    tools = [
        *plain,
        *(recipe(kind, plain, rng.choice([None, 0, 1, 2]), rng.random() < 0.4) for kind in BODIES),
    ]
    clerk = Agent(ScriptedModel(teller.clerk), plain, limits=Limits(replans=rng.randint(0, 2)))
    return [*tools, clerk.as_tool("clerk", **RETRIED if rng.random() < 0.4 else {})]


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
        options |= {"hooks": [Hook()]} if seed % 3 == 0 else {}
        agent = Agent(ScriptedModel(teller.plan), tools, approve=approve, **options)
        with anyio.CancelScope() as scope:
            result = await agent.run("Do the jobs", run_id="r", deps=world, decisions=decisions)
            if not result.pending:
                return judge(result, world.ledger, teller)
            decisions = {request.node: decide(request, world) for request in result.pending}


async def say_yes(request):
    return True


def decide(request, world):
    world.has_doubts |= request.kind == "doubt"
    took_effect = request.kind == "doubt" and f"r:{request.node.partition('@')[0]}" in world.keys
    return Done() if took_effect else True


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
        return output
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
