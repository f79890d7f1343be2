"""Kills a real process in the middle of a run, resumes it, and judges it by a ledger outside the journal.

    python -m tests.resume.crashes 1000          at so many random moments, on each store
    python -m tests.resume.crashes --store S     before and after each commit and each side effect

The model is scripted. It names its variables differently in each process, as a real one might.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import signal
import tempfile
import time
import traceback
import uuid
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

from planstream import Agent, Context, Done, JournalError, Store, tool
from planstream.scheduler.stores.tables import Tables
from planstream.testing import ScriptedModel
from tests.postgres import running_postgres

PLAN = """\
order_N = get_order(5120)
ticket_N = open_ticket(order_N.id)
paid_N = []
for sku in order_N.skus:
    paid_N.append(refund(sku, get_price(sku)))
shipped_N = warehouse(task=f"Restock {order_N.skus[0]}")
close_ticket(ticket_N)
join(paid_N, shipped_N)"""
INNER_PLAN = 'left_N = get_price("pen")\nanswer(restock("mug", left_N))'
EFFECTS = ["open_ticket 5120", "refund mug 40.0", "refund cap 15.0", "restock mug 2.5", "close_ticket 77"]
RESULTS = {
    "open_ticket": lambda order_id: 77,
    "refund": lambda sku, amount: amount,
    "restock": lambda sku, cost: "ok",
}
OUTPUT = 'paid -> [40.0, 15.0]\nshipped -> "ok"'


class Order(BaseModel):
    id: int
    skus: list[str]


class Trial:
    def __init__(self, store, folder):
        self.store, self.run_id = store, uuid.uuid4().hex
        self.path = Path(folder, self.run_id)
        self.path.touch()
        self.boundary = lambda: None

    def note(self, kind, text):
        with self.path.open("a") as ledger:
            ledger.write(json.dumps([kind, text]) + "\n")

    def ledger(self, kind):
        return [text for each, text in map(json.loads, self.path.read_text().splitlines()) if each == kind]

    async def effect(self, *words):
        await asyncio.sleep(0.002)
        self.boundary()
        self.note("effect", " ".join(map(str, words)))
        self.boundary()
        await asyncio.sleep(0.002)

    def agent(self):
        async def get_order(ctx: Context, order_id: int) -> Order:
            self.note("read", f"{ctx.idempotency_key}")
            await asyncio.sleep(0.003)
            return Order(id=order_id, skus=["mug", "cap"])

        async def get_price(ctx: Context, sku: str) -> float:
            self.note("read", f"{ctx.idempotency_key}")
            await asyncio.sleep(0.003)
            return {"mug": 40, "cap": 15, "pen": 2.5}[sku]

        async def open_ticket(order_id: int) -> int:  # no stated effect, so it starts while the plan streams
            await self.effect("open_ticket", order_id)
            return 77

        async def refund(sku: str, amount: float) -> float:
            await self.effect("refund", sku, amount)
            return amount

        async def restock(sku: str, cost: float) -> str:
            await self.effect("restock", sku, cost)
            return "ok"

        async def close_ticket(ctx: Context, ticket: int) -> None:
            self.note("key", ctx.idempotency_key)
            if len(set(self.ledger("key"))) > 1 or f"close_ticket {ticket}" not in self.ledger("effect"):
                await self.effect("close_ticket", ticket)

        def reply(request):
            asked = request.messages[-1]["content"]
            node = "joiner#1" if "Results:" in asked else "/planner#1" if "Restock" in asked else "planner#1"
            self.note("model", node)
            if node == "joiner#1":
                lines = asked.partition("Results:\n")[2].partition("\n\n")[0].splitlines()
                return "\n".join(f"{line.partition('_')[0]} -> {line.partition(' -> ')[2]}" for line in lines)
            return (PLAN if node == "planner#1" else INNER_PLAN).replace("_N", f"_{os.getpid()}")

        model, price = ScriptedModel(reply, tokens_per_second=2500), tool(get_price, effect="read")
        warehouse = Agent(model, [price, tool(restock, effect="write")]).as_tool("warehouse")
        writes = [
            tool(refund, effect="write"),
            tool(close_ticket, effect="write", idempotent=True),
            warehouse,
        ]
        return Agent(model, [tool(get_order, effect="read"), price, open_ticket, *writes], store=self.store)

    async def finish(self):
        """A person settles each doubt by looking at the ledger."""
        agent, decisions = self.agent(), {}
        while (result := await agent.run("Refund it", run_id=self.run_id, decisions=decisions)).pending:
            decisions = {}
            for request in result.pending:
                self.note("doubt", request.node)
                made = " ".join(map(str, [request.tool, *request.args.values()])) in self.ledger("effect")
                decisions[request.node] = Done(RESULTS[request.tool](**request.args)) if made else True
        self.note("output", result.output)

    def attempt(self, *, boundary=None, after=None):
        """Run in a new process. Returns whether that was killed."""
        recorded, reads, asked = self.recorded(), len(self.ledger("read")), len(self.ledger("model"))
        if not (child := os.fork()):
            self.child(boundary)
        if after is not None:
            time.sleep(after)
            os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), "the run failed"
        again = {key.partition(":")[2] for key in self.ledger("read")[reads:]} & recorded
        again |= set(self.ledger("model")[asked:]) & {
            "/planner#1" if "/planner" in n else n for n in recorded
        }
        assert not again, f"recorded calls were repeated: {again}"
        return status != 0

    def child(self, boundary):
        passed, append = itertools.count(), Tables.append

        def maybe_die():
            if next(passed) == boundary:
                os.kill(os.getpid(), signal.SIGKILL)

        def append_between_boundaries(*arguments, **options):
            maybe_die()
            append(*arguments, **options)
            maybe_die()

        self.boundary, Tables.append = maybe_die, append_between_boundaries
        try:
            asyncio.run(self.finish())
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def recorded(self):
        with contextlib.suppress(JournalError):
            return {
                entry["node"]
                for entry in Store(self.store).entries(self.run_id)
                if entry["type"] == "outcome"
            }
        return set()

    def judge(self):
        self.attempt()
        assert self.ledger("effect") == EFFECTS, self.ledger("effect")
        assert set(self.ledger("output")) == {OUTPUT}, self.ledger("output")
        return Counter(doubts=len(self.ledger("doubt")))


def at_each_boundary(store, folder):
    tally = Counter()
    for boundary in itertools.count():
        trial = Trial(store, folder)
        killed = trial.attempt(boundary=boundary)
        tally += trial.judge() + Counter(kills=killed)
        if not killed:
            return tally
    return None


def at_random(store, folder, count):
    """A run that is being resumed may be killed again, up to three times."""
    Trial(store, folder).attempt()  # the first also imports the database's driver and makes the tables
    chance, tally, began = random.Random(0), Counter(), time.perf_counter()
    Trial(store, folder).attempt()
    seconds = time.perf_counter() - began
    while tally["kills"] < count:
        trial = Trial(store, folder)
        for _ in range(chance.randint(1, 3)):
            tally["kills"] += trial.attempt(after=chance.uniform(0, seconds))
        tally += trial.judge() + Counter(runs=1)
    return tally


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kills", type=int, nargs="?")
    parser.add_argument("--store")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stores = (
            [arguments.store]
            if arguments.store
            else [f"{folder}/runs.db", stack.enter_context(running_postgres())]
        )
        Trial(stores[0], folder).agent()  # so that each process need not import what that does
        for store in stores:
            tally = (
                at_random(store, folder, arguments.kills)
                if arguments.kills
                else at_each_boundary(store, folder)
            )
            print(json.dumps(tally), flush=True)


if __name__ == "__main__":
    main()
