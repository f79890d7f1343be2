"""A store of format 1 is read as it is, and is migrated by the first write."""

import contextlib
import functools
import sqlite3
import uuid
from pathlib import Path

import pytest

from planstream import Store, run_plan, tool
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


async def test_a_run_that_format_1_left_running_is_free(old):
    sql(old, "UPDATE planstream_runs SET state = 'running' WHERE run_id = 'paused'")
    assert {run.run_id: run.state for run in Store(old).runs()}["paused"] == "interrupted"
    entries = Store(old).entries("paused")
    async with held(Store(old), "paused", "") as journal:
        assert journal.past == entries


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "UTF8"])
async def test_a_database_of_either_encoding_keeps_any_text(postgres, encoding):
    name = f"test_{uuid.uuid4().hex}"
    sql(postgres, f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    store, text = f"{postgres.rpartition('/')[0]}/{name}", "Zoë 東京 🙂"
    tools = [tool(lambda text: text, name="say", effect="write", approval=True)]
    run = functools.partial(run_plan, f"answer(say('{text}'))", tools, store=store, run_id=text)
    [request] = (await run()).pending
    assert (await run(decisions={request.node: True})).output == text
    assert [(r.run_id, r.state, text in r.title) for r in Store(store).runs()] == [(text, "done", True)]
