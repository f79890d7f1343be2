"""A store that cannot be used gives a clear error, lets no write start, and is left no worse."""

import contextlib
import sqlite3
import subprocess
import sys

import psycopg
import pytest

from planstream import JournalError, Store, run_plan, tool
from planstream.scheduler.stores import sqlite


def edit(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def another_programs(path):
    path.unlink()
    edit(path, "CREATE TABLE customers (name)")


FAULTS = {
    "format 4": lambda path: edit(path, "UPDATE planstream_format SET version = 4"),
    "read-only": lambda path: overwrite(path, 18, b"\x03"),  # its header says so, which holds for root too
    "not a SQLite file": lambda path: path.write_text("Dear diary, " * 100),
    "damaged. Restore": lambda path: overwrite(path, 4096, b"\xff" * 16384),
    "is damaged": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "not as it was written": lambda path: edit(path, "UPDATE planstream_entries SET entries = '[]'"),
    "lost some of its entries": lambda path: edit(path, "DELETE FROM planstream_entries"),
    "not a store of planstream's": another_programs,
}


@pytest.mark.parametrize("problem", FAULTS)
async def test_a_bad_file(tmp_path, shop, problem):
    path, tools = tmp_path / "runs.db", [tool(shop.refund, effect="write", approval=True)]
    await run_plan("p = refund(1, 2)", tools, store=path, run_id="r")
    FAULTS[problem](path)
    before = path.read_bytes()
    with pytest.raises(JournalError, match=problem):
        await run_plan("p = refund(1, 2)", tools, store=path, run_id="r", decisions={"p": True})
    assert (shop.writes, path.read_bytes() == before) == ([], True)


async def test_a_file_that_is_locked_in_the_middle_of_a_run(tmp_path, shop, monkeypatch):
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.05)
    path, others = tmp_path / "runs.db", []

    def lock() -> None:
        if not others:
            others.append(sqlite3.connect(path, isolation_level=None, check_same_thread=False))
            others[0].execute("BEGIN EXCLUSIVE")

    def run():
        plan = "lock()\nanswer(attempt(refund(1, 2), 'swallowed'))"
        return run_plan(plan, [tool(lock, effect="read"), *shop.tools], store=path, run_id="r")

    for _ in ("during", "before"):
        with pytest.raises(JournalError, match="locked"):
            await run()
    others[0].close()
    assert (list(shop.writes), (await run()).output) == ([], "refunded 2.00")


FILLING = """
import asyncio, resource, sys
from planstream import JournalError, run_plan, tool

def pay(n: int) -> str:
    print("paid", n)
    return "x" * 20_000

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), -1))
try:
    plan = "[pay(n) for n in range(20)]"
    result = asyncio.run(run_plan(plan, [tool(pay, effect="write")], store=sys.argv[1], run_id="r"))
    print("waiting for", *[request.args["n"] for request in result.pending])
except JournalError as error:
    print(error)
"""


def test_a_disk_that_fills(tmp_path):
    def run(room):
        command = [sys.executable, "-c", FILLING, tmp_path / "runs.db", str(room)]
        return subprocess.check_output(command, text=True).splitlines()

    *paid, error = run(300_000)
    intents = [entry for entry in Store(tmp_path / "runs.db").entries("r") if entry["type"] == "intent"]
    assert ("is full" in error, 0 < len(paid) == len(intents) < 20) == (True, True)
    *more, waiting = run(-1)
    assert (more, waiting) == ([], f"waiting for {len(paid) - 1}") or len({*paid, *more}) == len(
        paid + more
    ) == 20


@pytest.mark.parametrize(
    ("name", "problem"), [("no/such/runs.db", "folder exists"), (".", "cannot be opened")]
)
async def test_a_path_that_cannot_be_a_store(tmp_path, name, problem):
    with pytest.raises(JournalError, match=problem):
        await run_plan("answer(1)", store=tmp_path / name)


@pytest.mark.parametrize("address", ["", ":memory:", "mysql://user:hunter2@127.0.0.1/db"])
def test_an_address_that_is_no_store(address):
    with pytest.raises(ValueError, match="a store is the path") as caught:
        Store(address)
    assert "hunter2" not in str(caught.value)


async def test_a_lost_connection_stops_the_writes_and_shows_no_password(postgres, shop):
    def cut_off() -> None:
        with psycopg.connect(postgres, autocommit=True) as connection:
            connection.execute("ALTER ROLE doomed NOLOGIN")  # or else it would connect again
            others = "FROM pg_stat_activity WHERE usename = 'doomed'"
            connection.execute(f"SELECT pg_terminate_backend(pid, 5000) {others}")

    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute("CREATE ROLE doomed SUPERUSER LOGIN")
    url = postgres.replace("test@", "doomed:hunter2@")
    with pytest.raises(JournalError, match=r"postgresql://127\.0\.0\.1") as caught:
        await run_plan("cut_off()\nrefund(1, 2)", [tool(cut_off, effect="read"), *shop.tools], store=url)
    assert (shop.writes, "hunter2" in str(caught.value)) == ([], False)
