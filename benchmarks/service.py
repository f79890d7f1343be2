"""Whether a store holds up in a service: many runs at once, and runs that are cancelled at random.

    python -m benchmarks.service

These are counts and not timings. The model is scripted, and a ledger outside the journal judges the writes.
It starts its own PostgreSQL and pgbouncer, where they are installed.
"""

import asyncio
import contextlib
import itertools
import random
import resource
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator

import psutil

from benchmarks.measure import table
from planstream import Agent, Done, JournalError, run_plan, tool
from planstream.testing import ScriptedModel
from tests.postgres import pgbouncer, programs, running_pooler, running_postgres

RUNS = 2_000
CANCELLATIONS = 10_000
DESCRIPTORS = 1_024
CONNECTIONS = 20
AT_ONCE = 8  # of the runs that are being cancelled


def in_use() -> Counter[str]:
    process = psutil.Process()
    return Counter(threads=threading.active_count(), descriptors=process.num_fds())


async def crowd(store: str, count: int) -> Counter[str]:
    """Each run reads, waits until all the others have, and then writes. So all are held at one moment."""
    report: Counter[str] = Counter()
    before, everyone = in_use(), asyncio.Event()

    def arrive() -> None:
        report["arrived"] += 1
        if report["arrived"] == count:
            report.update(in_use() - before)
            everyone.set()

    @tool(effect="read")
    async def look_up() -> int:
        arrive()
        await everyone.wait()
        return 1

    @tool(effect="write")
    async def pay(amount: int) -> int:
        report["writes"] += 1
        return amount

    model = ScriptedModel(lambda request: "<plan>answer(pay(look_up()))</plan>")
    agent = Agent(model, [look_up, pay], store=store)

    async def one() -> None:
        try:
            await agent.run("Pay what is due")
            report["done"] += 1
        except JournalError:
            report["failed"] += 1
            everyone.set()

    await asyncio.gather(*(one() for _ in range(count)))
    return report


class Payment:
    """A run of two writes. A person settles each doubt by looking at its ledger."""

    def __init__(self, store: str) -> None:
        self.store, self.run_id = store, uuid.uuid4().hex
        self.ledger: list[int] = []

    async def pay(self, amount: int) -> int:
        await asyncio.sleep(0)
        self.ledger.append(amount)
        await asyncio.sleep(0)
        return amount

    async def finish(self) -> bool:
        """Return whether the output and the ledger are right."""
        plan, tools = "answer(pay(1) + pay(2))", [tool(self.pay, effect="write")]
        decisions: dict[str, Done | bool] = {}
        while True:
            result = await run_plan(plan, tools, store=self.store, run_id=self.run_id, decisions=decisions)
            if not result.pending:
                return (result.output, self.ledger) == (3, [1, 2])
            amounts = {request.node: request.args["amount"] for request in result.pending}
            decisions = {node: Done(n) if n in self.ledger else True for node, n in amounts.items()}


async def cancellations(store: str, count: int) -> Counter[str]:
    """Cancel runs at random, by `asyncio.timeout` or by up to three `Task.cancel`, and resume each."""
    report: Counter[str] = Counter()
    chance = random.Random(0)

    async def by_timeout(payment: Payment, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await payment.finish()
        except TimeoutError:
            return True
        return False

    async def by_cancel(payment: Payment, seconds: float) -> bool:
        task = asyncio.create_task(payment.finish())
        await asyncio.sleep(seconds)
        for _ in range(chance.randint(1, 3)):
            task.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()  # which raises its error, if it had one
        return task.cancelled()

    async def keep_cancelling() -> None:
        began = time.perf_counter()
        await Payment(store).finish()
        seconds = time.perf_counter() - began
        for cancel in itertools.cycle([by_timeout, by_cancel]):
            if report["cancelled"] >= count:
                return
            payment = Payment(store)
            cancelled = await cancel(payment, chance.uniform(0, seconds))
            seconds *= 1.02 if cancelled else 0.85  # so that the moments reach just past the end of a run
            right = await payment.finish()
            report.update(runs=1, cancelled=int(cancelled), wrong=int(not right))

    await asyncio.gather(*(keep_cancelling() for _ in range(AT_ONCE)))
    return report


def stores() -> Iterator[tuple[str, str]]:
    with contextlib.ExitStack() as stack:
        yield "SQLite", f"{stack.enter_context(tempfile.TemporaryDirectory())}/runs.db"
        if programs():
            url = stack.enter_context(running_postgres(f"-c max_connections={CONNECTIONS}"))
            yield "PostgreSQL", url
            if pgbouncer():
                yield "PostgreSQL behind pgbouncer", stack.enter_context(running_pooler(url))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    crowds, cancelled = [], []
    for name, store in stores():
        report = asyncio.run(crowd(store, RUNS))
        crowds.append(
            [name, *(f"{report[key]:,}" for key in ("done", "failed", "writes", "threads", "descriptors"))]
        )
        report = asyncio.run(cancellations(store, CANCELLATIONS))
        cancelled.append([name, *(f"{report[key]:,}" for key in ("runs", "cancelled", "wrong"))])
    header = ["Store", "Done", "Failed", "Writes", "Threads added", "Descriptors added"]
    table(f"{RUNS:,} runs at once", header, crowds)
    table("Runs cancelled at random", ["Store", "Runs", "Cancelled", "Wrong output or ledger"], cancelled)


if __name__ == "__main__":
    main()
