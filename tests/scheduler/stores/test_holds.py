"""A run has one holder, who keeps it while alive. One who has lost it all the same starts no write."""

import asyncio
import contextlib
import os
import signal
import threading
from pathlib import Path

import pytest

from planstream import JournalError, Store, run_plan, tool
from planstream.scheduler.journal import held
from planstream.scheduler.stores import postgres, sqlite, writer
from planstream.scheduler.stores.tables import Tables
from tests.stores import another_process, connect, every_store, is_postgres, on_postgres, sql

# It holds run "r", and does as each line says. Its children outlive it, until its input ends.
HOLDER = """
import asyncio, os, select, sys, threading
from planstream import JournalError, Store
from planstream.scheduler.journal import held
from planstream.scheduler.stores import writer

async def write(run_id):
    async with held(Store(sys.argv[1]), run_id, "") as journal:
        await journal.commit({"by": "child"}, durable=True)

async def main():
    async with held(Store(sys.argv[1]), "r", "") as journal:
        await journal.commit({"by": "holder"}, durable=True)
        print("held")
        for line in sys.stdin:
            if line == "fork\\n" and not os.fork():
                child = threading.Thread(target=asyncio.run, args=[write("child")])
                child.start(), child.join()
                print("forked")
                hangup = select.poll()
                hangup.register(0, 0), hangup.poll()
                os._exit(0)
            if line == "commit\\n":
                try:
                    await journal.commit({"by": "holder"}, durable=True)
                    print("committed")
                except JournalError as error:
                    print(error)

writer.HOLD_SECONDS = 0
if sys.argv[2:]:
    from planstream.scheduler.stores import postgres
    postgres.SILENT_SECONDS, writer.HEARTBEAT_SECONDS = 1, 0.05
try:
    asyncio.run(main())
except JournalError as error:
    print(error)
"""


@pytest.fixture(autouse=True)
def _refuse_soon(monkeypatch):
    monkeypatch.setattr(writer, "HOLD_SECONDS", 0.02)


@contextlib.contextmanager
def holder(store, *options):
    with another_process(HOLDER, store, *options) as process:
        assert process.stdout.readline() == "held\n"
        yield process


def tell(process, order):
    print(order, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


async def past_of(store, run_id="r"):
    async with held(Store(store), run_id, "") as journal:
        return journal.past


async def check_it_is_held(store):
    assert {run.run_id: run.state for run in Store(store).runs()}["r"] == "running"
    with pytest.raises(JournalError, match="going on elsewhere"):
        await past_of(store)


def end_presence(store):
    """What a restart of the server does to every holder, or a cleaner of temporary files."""
    if is_postgres(store):
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        query = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND {here}"
        assert sql(store, query)
    else:
        (file,) = Path(store).parent.glob("*.alive")
        file.unlink()


@every_store
async def test_a_run_is_held_until_its_process_is_killed_though_a_forked_child_lives_on(store, monkeypatch):
    with holder(store) as process:
        assert tell(process, "fork") == "forked"
        await check_it_is_held(store)
        assert tell(process, "commit") == "committed"
        process.kill()
        monkeypatch.setattr(writer, "HOLD_SECONDS", 20)  # less than the server would take to give up on it
        assert await past_of(store) == [{"by": "holder"}] * 2
        assert await past_of(store, "child") == [{"by": "child"}]
    assert is_postgres(store) or os.listdir(Path(store).parent) == ["runs.db"]


async def test_one_who_waited_for_a_run_then_holds_it_against_all_others(store, monkeypatch):
    refused, take = threading.Event(), Tables.take

    def watched(*arguments):
        if not (taken := take(*arguments)):
            refused.set()
        return taken

    async def wait_and_check():
        async with held(Store(store), "r", ""):
            monkeypatch.setattr(writer, "HOLD_SECONDS", 0)
            await check_it_is_held(store)
            with another_process(HOLDER, store) as third:
                assert "going on elsewhere" in third.stdout.readline()

    monkeypatch.setattr(Tables, "take", watched)
    monkeypatch.setattr(writer, "HOLD_SECONDS", 60)
    with holder(store) as process:
        waiter = asyncio.create_task(wait_and_check())
        await asyncio.to_thread(refused.wait)
        process.stdin.close()
        await waiter


@every_store
async def test_a_holder_that_has_been_replaced_starts_no_write_and_stops_no_other_run(store, shop):
    async def take_over() -> None:
        sql(store, "UPDATE planstream_runs SET holder = 'another' WHERE run_id = 'r'")

    tools = [tool(take_over, effect="read"), *shop.tools]
    async with held(Store(store), "other", "") as other:
        with pytest.raises(JournalError, match="taken over"):
            await run_plan("take_over()\nrefund(1, 2)", tools, store=store, run_id="r")
        await other.commit({"n": 1}, durable=True)
    assert (shop.writes, Store(store).entries("other")) == ([], [{"n": 1}])


@every_store
async def test_a_holder_whose_presence_was_ended_is_back_before_its_next_commit(store):
    with holder(store) as process:
        end_presence(store)
        assert tell(process, "commit") == "committed"
        await check_it_is_held(store)


async def test_a_holder_that_was_replaced_while_it_was_away_cannot_commit(store, monkeypatch):
    monkeypatch.setattr(writer, "HOLD_SECONDS", 20)
    with holder(store) as process:
        process.send_signal(signal.SIGSTOP)
        end_presence(store)
        past = await past_of(store)
        process.send_signal(signal.SIGCONT)
        assert "taken over" in tell(process, "commit")
    assert Store(store).entries("r") == past


@pytest.mark.parametrize("store", ["pooler"], indirect=True)  # whose own connection to the server stays up
async def test_the_server_frees_the_runs_of_a_machine_that_has_gone_silent(store, monkeypatch):
    monkeypatch.setattr(writer, "HOLD_SECONDS", 20)
    with holder(store, "impatient server") as process:
        process.send_signal(signal.SIGSTOP)
        assert await past_of(store) == [{"by": "holder"}]


@on_postgres
async def test_a_holder_with_nothing_to_commit_shows_life_and_holds_back_no_vacuum(store, monkeypatch):
    beat, checked, announce = threading.Event(), threading.Event(), postgres.Postgres.announce

    def watched(*arguments):
        announce(*arguments)
        beat.set()
        checked.wait()

    monkeypatch.setattr(writer, "HEARTBEAT_SECONDS", 0.01)
    async with held(Store(store), "r", ""):
        monkeypatch.setattr(postgres.Postgres, "announce", watched)
        beat.wait()
        query = "SELECT backend_xid, backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid)"
        presences = sql(store, f"{query} WHERE locktype = 'advisory' AND datname = current_database()")
        checked.set()
    assert set(presences) == {(None, None)}


async def test_a_run_that_ended_while_the_store_was_locked_is_let_go_later(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    store = str(tmp_path / "runs.db")
    async with held(Store(store), "other", "") as other:
        with contextlib.closing(connect(store)) as intruder:
            async with held(Store(store), "r", ""):
                intruder.execute("BEGIN EXCLUSIVE")
        for n in range(2):
            await other.commit({"n": n}, durable=False)
        assert {run.run_id: run.state for run in Store(store).runs()} == {
            "r": "interrupted",
            "other": "running",
        }
