"""Runs share one writer, whose commits are many runs wide, reach the disk, and outlast a lost connection."""

import asyncio
import contextlib
import os
import sqlite3
import uuid

import pytest

from benchmarks.service import cancellations, crowd
from planstream import JournalError, Store, run_plan, tool
from planstream.scheduler.journal import held
from planstream.scheduler.stores import sqlite
from planstream.scheduler.stores.postgres import Postgres
from tests.stores import Commits, connect, every_store, is_postgres, on_postgres, sql


@every_store
async def test_threads_descriptors_and_connections_do_not_grow_with_the_runs(store):
    report = await crowd(store, 150)
    assert (report["done"], report["writes"]) == (150, 150)
    assert report["threads"] <= 1
    assert report["descriptors"] <= 8


@every_store
async def test_runs_that_are_cancelled_at_random_lose_and_double_nothing(store):
    report = await cancellations(store, 30)
    assert (report["cancelled"] >= 30, report["wrong"]) == (True, 0)


@contextlib.asynccontextmanager
async def journals(store, run_ids):
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(held(Store(store), run_id, "")) for run_id in run_ids]


async def together(commits, first, works):
    """Have these reach the writer while it is busy with a commit of the `first` journal."""
    first.add({})
    await asyncio.to_thread(commits.stopped.wait)
    outcomes = asyncio.gather(*works, return_exceptions=True)
    for _ in range(10):
        await asyncio.sleep(0)
    commits.go_on.set()
    return await outcomes


async def test_one_commit_carries_many_runs_and_spares_the_rest_if_one_is_lost(store, monkeypatch):
    commits = Commits(monkeypatch, stop_before=0)
    async with journals(store, map(str, range(21))) as (*many, first):
        sql(store, "DELETE FROM planstream_runs WHERE run_id = '0'")
        works = [journal.commit({"n": n}, durable=True) for n, journal in enumerate(many)]
        lost, *others = await together(commits, first, works)
        assert (commits.sizes, "deleted" in str(lost), others) == ([1, 20], True, [None] * 19)
    assert [Store(store).entries(str(n)) for n in range(1, 20)] == [[{"n": n}] for n in range(1, 20)]


async def test_a_run_that_the_database_refuses_fails_alone(store, monkeypatch):
    async with held(Store(store), "damaged", "") as journal:
        journal.add({})
    sql(store, "UPDATE planstream_entries SET entries = '[]'")
    bad = ["damaged", "\ud800"]
    if is_postgres(store):
        bad += ["\0", "".join(uuid.uuid4().hex for _ in range(300))]
    commits = Commits(monkeypatch, stop_before=0)
    async with journals(store, ["first"]) as (first,):
        runs = [run_plan("answer(1)", store=store, run_id=run_id) for run_id in ["a", *bad, "b"]]
        a, *errors, b = await together(commits, first, runs)
    assert (a.output, b.output, {type(error) for error in errors}) == (1, 1, {JournalError})


@on_postgres
async def test_an_intent_is_on_the_disk_though_the_server_would_not_wait_for_it(store, postgres):

    if "options=" in store:
        store += "%20-csynchronous_commit%3Doff"
    else:
        sql(postgres, f"ALTER DATABASE {store.rpartition('/')[2]} SET synchronous_commit = off")
    await run_plan("answer(1)", store=store)
    sql(store, "ALTER TABLE planstream_entries ADD lsn pg_lsn DEFAULT pg_current_wal_insert_lsn()")
    with connect(store) as observer:

        async def flushed(n: int) -> bool:
            query = "SELECT max(lsn) < pg_current_wal_flush_lsn() FROM planstream_entries"
            return observer.execute(query).fetchone()[0]

        assert observer.execute("SHOW synchronous_commit").fetchone() == ("off",)
        plan = "answer([flushed(n) for n in range(10)])"
        assert (await run_plan(plan, [tool(flushed, effect="write")], store=store)).output == [True] * 10


async def test_sqlite_is_told_to_sync_an_intent_through_the_drives_cache(tmp_path, monkeypatch):
    settings, execute = [], sqlite.SQLite.execute

    def watched(database, statement, *values):
        if any('"intent"' in str(value) for value in values):
            pragmas = ("synchronous", "fullfsync")
            settings.append([execute(database, f"PRAGMA {name}").fetchone()[0] for name in pragmas])
        return execute(database, statement, *values)

    monkeypatch.setattr(sqlite.SQLite, "execute", watched)
    await run_plan("pay()", [tool(lambda: 1, name="pay", effect="write")], store=tmp_path / "runs.db")
    assert settings == [[2, 1]]  # FULL, and on


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
@pytest.mark.parametrize("commit", range(4))
async def test_a_commit_whose_answer_is_lost_is_sent_again_and_stored_once(store, monkeypatch, commit):
    await run_plan("answer(1)", store=store)
    count, execute = iter(range(100)), Postgres.execute

    def dropping(database, statement, *values):
        cursor = execute(database, statement, *values)
        if statement == "COMMIT" and next(count) == commit:
            execute(database, "SELECT pg_terminate_backend(pg_backend_pid())")
        return cursor

    monkeypatch.setattr(Postgres, "execute", dropping)
    errors = []
    async with held(Store(store), "r", "") as journal:
        journal.on_error = errors.append
        for n in range(2):
            await journal.commit({"n": n}, durable=True)
        journal.add({"n": 2})
    assert (errors, next(count), Store(store).entries("r")) == ([], 5, [{"n": n} for n in range(3)])


async def test_no_write_starts_on_the_strength_of_a_file_that_was_deleted(tmp_path, shop):
    path = tmp_path / "runs.db"
    tools = [tool(lambda: os.remove(path), name="remove", effect="read"), *shop.tools]
    with pytest.raises(JournalError, match="no store"):
        await run_plan("remove()\nrefund(1, 2)", tools, store=path)
    assert shop.writes == []


async def test_the_file_is_whole_and_alone_once_the_last_run_has_ended(tmp_path):
    await run_plan("answer(1)", store=tmp_path / "runs.db")
    (file,) = tmp_path.iterdir()
    with contextlib.closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as copy:
        assert copy.execute("SELECT state FROM planstream_runs").fetchall() == [("done",)]
