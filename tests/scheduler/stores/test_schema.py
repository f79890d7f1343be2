"""A store of format 1 is read as it is, and is migrated by the first write."""

import contextlib
import hashlib
import sqlite3
import zlib
from pathlib import Path

import psycopg
import pytest

from planstream import JournalError, Store, run_plan
from planstream.scheduler.journal import held
from tests.stores import another_process, connect, is_postgres, sql

SAMPLE = Path(__file__).parents[2] / "resume" / "format-1.db"
TABLES = ("planstream_format", "planstream_runs", "planstream_entries")

OPENER = """
import asyncio, sys
from planstream import run_plan
from planstream.scheduler.stores import postgres, sqlite

print("ready"), input()
print(asyncio.run(run_plan("answer(1)", store=sys.argv[1])).output)
"""


@pytest.fixture
def old(store):
    """The sample of format 1, in a store of each kind."""
    sample = sqlite3.connect(f"{SAMPLE.as_uri()}?immutable=1", uri=True)
    with contextlib.closing(sample), contextlib.closing(connect(store)) as connection:
        mark = "%s" if is_postgres(store) else "?"
        if not is_postgres(store):
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
        for table, definition in sample.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"):
            connection.execute(definition)
            for row in sample.execute(f"SELECT * FROM {table}"):
                connection.execute(f"INSERT INTO {table} VALUES ({', '.join([mark] * len(row))})", row)
    return store


def contents(store):
    if is_postgres(store):
        return [sql(store, f"SELECT * FROM {table}") for table in TABLES]
    return Path(store).read_bytes()


def version(store):
    return sql(store, "SELECT version FROM planstream_format")


def everything(store):
    return {run: Store(store).entries(run.run_id) for run in Store(store).runs()}


def test_reading_changes_nothing(old):
    before = contents(old)
    assert {run.run_id: run.state for run in everything(old)} == {"done": "done", "paused": "paused"}
    assert Store(old).prune(days=1e6) == []
    assert (contents(old), version(old)) == (before, [(1,)])


async def test_the_first_write_migrates_and_keeps_every_run(old):
    before = everything(old)
    await run_plan("answer(1)", store=old, run_id="new")
    assert version(old) == [(3,)]
    assert {run: entries for run, entries in everything(old).items() if run.run_id != "new"} == before


def test_deleting_is_a_write(old):
    Store(old).delete("done")
    assert (version(old), [run.run_id for run in Store(old).runs()]) == ([(3,)], ["paused"])


def test_several_processes_migrate_at_once(old):
    with contextlib.ExitStack() as stack:
        openers = [stack.enter_context(another_process(OPENER, old)) for _ in range(3)]
        assert [opener.stdout.readline() for opener in openers] == ["ready\n"] * 3
        for opener in openers:
            print(file=opener.stdin, flush=True)
        assert [opener.stdout.readline() for opener in openers] == ["1\n"] * 3
    assert (version(old), len(Store(old).runs())) == ([(3,)], 5)


class Released:
    """The locks and statements of planstream 0.1, in a process that has checked the store's version."""

    def __init__(self, store):
        self.store, self.connection, self.locks = store, connect(store), []

    def take(self, run_id):
        if is_postgres(self.store):
            lock = int.from_bytes(hashlib.sha256(f"planstream:{run_id}".encode()).digest()[:8], signed=True)
            self.connection.execute(f"SELECT pg_advisory_lock({lock})")
        else:
            self.locks.append(
                connect(f"{self.store}-{hashlib.sha256(run_id.encode()).hexdigest()[:24]}.hold")
            )
            self.locks[-1].executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        self.connection.execute(
            f"INSERT INTO planstream_runs VALUES ('{run_id}', 'running', 0, 'released', 0, '\"\"') "
            "ON CONFLICT (run_id) DO UPDATE SET holder = excluded.holder"
        )

    def append(self, run_id, text):
        changed = self.connection.execute(
            "UPDATE planstream_runs SET state = 'running', updated = 1, last_group = 1 "
            f"WHERE run_id = '{run_id}' AND holder = 'released'"
        )
        assert changed.rowcount == 1
        row = f"'{run_id}', 1, {zlib.crc32(text.encode())}, '{text}'"
        self.connection.execute(f"INSERT INTO planstream_entries VALUES ({row})")

    def close(self):
        if is_postgres(self.store):
            self.connection.execute("SELECT pg_advisory_unlock_all()")
        for connection in (*self.locks, self.connection):
            connection.close()


async def test_a_released_process_keeps_the_run_that_it_holds_and_can_take_no_other(old):
    with contextlib.closing(Released(old)) as released:
        released.take("r")
        with pytest.raises(JournalError, match="going on elsewhere"):
            await run_plan("answer(1)", store=old, run_id="r")
        with pytest.raises(JournalError, match="is going on"):
            Store(old).delete("r")
        assert (version(old), Store(old).runs()[0].state) == ([(3,)], "running")
        released.append("r", '[{"n": 1}]')
        for run_id in ("paused", "new"):
            with pytest.raises((sqlite3.OperationalError, psycopg.IntegrityError), match="column"):
                released.take(run_id)
    async with held(Store(old), "r", "") as journal:
        assert journal.past == [{"n": 1}]
