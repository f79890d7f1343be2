"""Writes a release's samples into a folder: python -m tests.resume.record_upgrades FOLDER JOURNAL_FORMAT

Run it by hand, in a checkout of the release whose journals are wanted, with this file, record_scenarios.py,
scenarios.py and upgrades.py copied there. Commit dbdd39c wrote upgrades-1.db. Commit 57d2617 wrote
upgrades-2.db, upgrades-2.json and released-runs-2.db. Never write those again with later code: they would
then say nothing of what people have stored.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import sqlite3
import sys
from pathlib import Path

import anyio

import planstream
from planstream import Agent, ModelError, Store
from tests.resume import record_scenarios, scenarios
from tests.resume.upgrades import (
    ANSWER,
    CHATS,
    CLOSED,
    ONLY_IN_FORMAT_1,
    SAMPLES,
    SHIPPED_BEFORE,
    TASK,
    Desk,
    decisions_of,
    runs_of,
)


class Stage(Desk):
    """The tools and the scripted model of one sample, in a process that they kill where the sample says."""

    def __init__(self, sample, in_chat):
        super().__init__()
        self.sample = sample
        self.wanted = [SHIPPED_BEFORE] * in_chat + list(sample.made)
        earlier = [reply for replies in CLOSED.values() for reply in replies] * in_chat
        self.script = record_scenarios.Script([*earlier, *sample.replies])

    def agent(self, store):
        return self.sample.agent_of(self.tools(self.sample.marks), self, self, store)

    async def called(self, *call):
        await super().called(*call)
        if call == self.sample.killed_in:
            await self.die()

    async def stream(self, request):
        if not self.script.left:
            await self.die()
        async for chunk in self.script.stream(request):
            yield chunk

    async def die(self):
        await anyio.sleep(0.5)  # in which parallel calls end, and the journal is committed
        self.check()
        os.kill(os.getpid(), signal.SIGKILL)

    def check(self):
        if sorted(self.writes) != sorted(self.wanted) or self.script.left:
            print(f"It made {self.writes}, with {len(self.script.left)} replies unused", flush=True)
            os._exit(1)

    async def play(self, run):
        sample, result = self.sample, None
        with contextlib.suppress(ModelError):
            result = await run()
            if sample.decided:
                result = await run(decisions=decisions_of(sample.decided))
        self.check()
        if sample.state == "paused":
            assert [request.node for request in result.pending] == list(sample.decisions), result.pending
        if sample.state == "done":
            assert result.output == ANSWER


async def record_run(store, name):
    stage = Stage(SAMPLES[name], in_chat=False)
    await stage.play(lambda **options: stage.agent(store).run(TASK, run_id=name, **options))


async def record_chat(store, name):
    stage = Stage(SAMPLES[name], in_chat=True)
    chat = stage.agent(store).chat(name)
    for number, text in enumerate(CLOSED):
        await chat.run(text, run_id=f"{name}/{number}")
    await stage.play(lambda **options: chat.run(TASK, run_id=f"{name}/last", **options))
    return chat.state


def in_a_process(record, store, name, run_id):
    process = multiprocessing.get_context("spawn").Process(target=anyio.run, args=(record, store, name))
    process.start()
    process.join()
    state = next(run.state for run in Store(store).runs() if run.run_id == run_id)
    if (state, process.exitcode) != (SAMPLES[name].state, -signal.SIGKILL if state == "interrupted" else 0):
        sys.exit(f"{run_id} is {state}, and its process ended with {process.exitcode}")


def state_of(store, name):
    """A chat with no store dies with its process, so a killed one's state is read from the store."""
    if SAMPLES[name].state == "interrupted":
        return Agent(record_scenarios.Script([]), store=store).chat(name).state
    return anyio.run(record_chat, None, name)


def shrink(store):
    with contextlib.closing(sqlite3.connect(store)) as connection:
        connection.executescript(
            "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM"
        )


def main(folder, version):
    Path(folder).mkdir()
    print(f"Recording format {version} with {planstream.__file__}")
    store = f"{folder}/upgrades-{version}.db"
    for name in runs_of(version):
        in_a_process(record_run, store, name, name)
    if version > 1:
        for name in CHATS:
            in_a_process(record_chat, store, name, f"{name}/last")
        lines = [f'"{name}": {json.dumps(state_of(store, name), separators=(",", ":"))}' for name in CHATS]
        Path(store).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")

        released = f"{folder}/released-runs-{version}.db"
        for run_id, sample in scenarios.SAMPLES.items():
            if run_id not in ONLY_IN_FORMAT_1:
                anyio.run(record_scenarios.record, released, run_id, sample)
        shrink(released)
    shrink(store)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
