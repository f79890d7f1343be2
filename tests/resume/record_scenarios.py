"""Writes the sample runs: python -m tests.resume.record_scenarios released-runs.db

Run it by hand, in a checkout of the release whose journals are wanted, with this file and scenarios.py copied
there. The committed file was written by commit dbdd39c. Never write that one again with later code: it would
then say nothing of the runs that people have stored.
"""

import contextlib
import sqlite3
import sys
from pathlib import Path

import anyio

import planstream
from planstream.models.protocol import BrokenStream
from planstream.testing import ScriptedModel
from tests.resume.scenarios import SAMPLES, Cut


class Script:
    """A scripted model whose stream can break. With no reply left, it sets `stalled` and hangs."""

    def __init__(self, replies):
        self.left = list(replies)
        self.stalled = None

    async def stream(self, request):
        if not self.left:
            self.stalled.set()
            await anyio.sleep_forever()
        reply = self.left.pop(0)
        async for chunk in ScriptedModel([reply.text if isinstance(reply, Cut) else reply]).stream(request):
            yield chunk
        if isinstance(reply, Cut):
            raise BrokenStream("the stream ended before the reply did.")


async def record(store, run_id, sample):
    model = Script(sample.recorded)

    async def drive(desk, stop):
        with contextlib.suppress(planstream.PlanstreamError):
            result = await sample.run(desk, model, store, run_id=run_id)
            while decisions := {
                request.node: sample.decided.get(request.node, True)
                for request in result.pending
                if request.node in sample.decided or sample.state != "paused"
            }:
                result = await sample.run(desk, model, store, run_id=run_id, decisions=decisions)
        stop.cancel()

    async def until_it_stops(desk):
        desk.stalled = model.stalled = anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(drive, desk, tasks.cancel_scope)
            await model.stalled.wait()
            tasks.cancel_scope.cancel()

    with sample.desk() as desk:
        await until_it_stops(desk)
        if model.stalled.is_set() and sample.state == "paused":  # so that it asks about the call in doubt
            await until_it_stops(desk)
    state = next(run.state for run in planstream.Store(store).runs() if run.run_id == run_id)
    if state != sample.state or model.left:
        sys.exit(f"{run_id} is {state}, with {len(model.left)} replies unused")


def main(store):
    if Path(store).exists():
        sys.exit(f"{store} exists. Name a new file.")
    print(f"Recording {len(SAMPLES)} runs with {planstream.__file__}")
    for run_id, sample in SAMPLES.items():
        anyio.run(record, store, run_id, sample)
    with contextlib.closing(sqlite3.connect(store)) as connection:
        connection.executescript(
            "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
