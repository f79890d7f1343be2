"""The Temporal example, with a real server and real worker processes. Its model is scripted."""

import asyncio
import contextlib
import os
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio.client import Client

from planstream import Store
from tests.postgres import free_port
from tests.stores import connect, sql
from tests.wire import says

EXAMPLE = Path(__file__).parent.parent / "examples" / "temporal_desk.py"
PATIENCE = 60  # seconds, after which a test that would have hung fails

pytestmark = pytest.mark.skipif(
    not shutil.which("temporal"),
    reason="the Temporal server is not installed: conda-forge has temporalio-cli",
)


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


async def until(question):
    """Ask again and again, and return the first answer that is true."""
    async with asyncio.timeout(PATIENCE):
        while not (answer := await question()):
            await asyncio.sleep(0.05)
    return answer


@contextlib.asynccontextmanager
async def desk(store, model=""):
    """Gives a client of a new server, and two workers."""
    port = free_port()
    address = f"127.0.0.1:{port}"
    server = ["temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {
        "PLANSTREAM_STORE": store,
        "TEMPORAL_ADDRESS": address,
        "PLANSTREAM_MODEL": model,
    }

    async def client():
        with contextlib.suppress(RuntimeError):  # it is not listening yet
            return await Client.connect(address)

    with contextlib.ExitStack() as stack:
        stack.enter_context(running(*server, stdout=subprocess.DEVNULL))
        connected = await until(client)
        worker = sys.executable, EXAMPLE, "worker"
        workers = [
            stack.enter_context(running(*worker, env=environment, stdout=subprocess.PIPE)) for _ in range(2)
        ]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 2
        yield connected, workers


def that_spoke(workers):
    """Return the workers that have said something since this was last asked."""
    outputs = select.select([worker.stdout for worker in workers], [], [], 0)[0]
    return [
        worker for worker in workers if worker.stdout in outputs and os.read(worker.stdout.fileno(), 4096)
    ]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_worker_that_is_killed_between_two_writes_loses_and_doubles_nothing(store):
    async def message_is_held_up():
        return sql(store, "SELECT pid FROM pg_stat_activity WHERE wait_event = 'transactionid'")

    async with desk(store) as (client, workers):
        run = await client.start_workflow("Refund", "Refund order 5120", id="r", task_queue="refund-desk")
        questions = await until(lambda: run.query("questions"))
        assert questions == {"paid": "approval: refund {'order_id': 5120, 'amount': 54.0}"}
        assert (sql(store, "SELECT * FROM shop_events"), Store(store).runs()[0].state) == ([], "paused")
        assert that_spoke(workers)

        # The message's key is taken for the moment, so the worker stops there, with the refund made.
        with connect(store) as obstacle, obstacle.transaction(force_rollback=True):
            obstacle.execute("INSERT INTO shop_events VALUES ('r:tell_customer#1')")
            await run.signal("decide", args=["paid", True])
            await until(message_is_held_up)
            victims = that_spoke(workers)
            victims[0].kill()
            victims[0].wait()

        assert await asyncio.wait_for(run.result(), PATIENCE) == "Refunded 54.00."
        assert that_spoke(workers) == [worker for worker in workers if worker is not victims[0]]

    events = sql(store, "SELECT order_id, event FROM shop_events ORDER BY event DESC")
    assert events == [(5120, "refund of 54.00"), (5120, "message: Refunded 54.00.")]
    intents = [entry["tool"] for entry in Store(store).entries("r") if entry["type"] == "intent"]
    assert (intents, Store(store).runs()[0].state) == (["refund", "tell_customer", "tell_customer"], "done")


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_rate_limit_that_outlasts_the_sdks_retries_is_tried_again(store, wire):
    wire.replies = [*[(429, "Slow down.")] * 3, says("Nothing to refund.")]
    async with desk(store, "openai:any") as (client, _):
        run = await client.start_workflow("Refund", "Refund order 5120", id="r", task_queue="refund-desk")
        assert await asyncio.wait_for(run.result(), PATIENCE) == "Nothing to refund."
