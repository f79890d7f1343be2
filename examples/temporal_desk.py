"""A refund desk on several machines, with Temporal to hand out the work and PostgreSQL for the journal.

Needs: pip install temporalio ".[postgres]", and a Temporal server, such as `temporal server start-dev`

    export PLANSTREAM_STORE=postgresql://...     # and TEMPORAL_ADDRESS, if that is not 127.0.0.1:7233
    python examples/temporal_desk.py worker      # as many as you like, on any machines
    python examples/temporal_desk.py start 5120
    python examples/temporal_desk.py questions 5120
    python examples/temporal_desk.py approve 5120 paid
    python examples/temporal_desk.py result 5120

Temporal decides which worker runs the agent, notices when one dies, and waits for the person. planstream's
journal lets the next worker go on where the last one stopped. The workflow's id is the run's id.
"""

import argparse
import asyncio
import os
import re
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy

# Temporal imports this file again for each workflow, in a sandbox. Only the activity needs these.
with workflow.unsafe.imports_passed_through():
    import psycopg
    from models import model_or_script
    from temporalio.client import Client
    from temporalio.exceptions import ApplicationError
    from temporalio.worker import Worker

    from planstream import Agent, Context, JournalError, ModelError, PlanstreamError, tool

QUEUE = "refund-desk"
SILENT_SECONDS = 3  # after which Temporal gives a worker's activity to another
PLAN = """<plan>
total = get_total(order_id=ORDER)
paid = refund(order_id=ORDER, amount=total)
tell_customer(order_id=ORDER, text=paid)
answer(paid)
</plan>"""


@dataclass
class Turn:
    """What the agent needs to start, or to go on. A decision that is sent again does no harm."""

    task: str
    decisions: dict[str, bool] = field(default_factory=dict)


@dataclass
class Progress:
    """The agent's answer, or the questions that it waits on, by the name of each call."""

    output: str = ""
    questions: dict[str, str] = field(default_factory=dict)


@workflow.defn
class Refund:
    """Runs the agent until it answers. While it waits for a person, no worker holds anything."""

    def __init__(self) -> None:
        self._questions: dict[str, str] = {}
        self._decisions: dict[str, bool] = {}

    @workflow.run
    async def run(self, task: str) -> str:
        while True:
            progress: Progress = await workflow.execute_activity(
                "run_agent",
                Turn(task, self._decisions),
                result_type=Progress,
                start_to_close_timeout=timedelta(minutes=10),
                heartbeat_timeout=timedelta(seconds=SILENT_SECONDS),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10), maximum_attempts=20),
            )
            if not progress.questions:
                return progress.output
            self._questions, self._decisions = progress.questions, {}
            await workflow.wait_condition(lambda: not self._questions)

    @workflow.signal
    def decide(self, node: str, verdict: bool) -> None:
        if self._questions.pop(node, None):  # a decision on what has not been asked is dropped
            self._decisions[node] = verdict

    @workflow.query
    def questions(self) -> dict[str, str]:
        return self._questions


async def record(store: str, key: str | None, order_id: int, event: str) -> None:
    """The shop's own table, which stands for a payment provider and a mail server."""
    async with await psycopg.AsyncConnection.connect(store, autocommit=True) as shop:
        statement = "INSERT INTO shop_events VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
        await shop.execute(statement, (key, order_id, event))


@tool(effect="read")
async def get_total(order_id: int) -> float:
    """What an order cost."""
    return 54.0


@tool(effect="write", approval=True)
async def refund(ctx: Context[str], order_id: int, amount: float) -> str:
    """Pay money back."""
    # This provider takes no key. If a worker dies during the call, a person is asked whether to repeat it.
    await record(ctx.deps, None, order_id, f"refund of {amount:.2f}")
    return f"Refunded {amount:.2f}."


@tool(effect="write", idempotent=True)
async def tell_customer(ctx: Context[str], order_id: int, text: str) -> None:
    """Send the customer a message."""
    await record(ctx.deps, ctx.idempotency_key, order_id, f"message: {text}")


def script(last: str) -> str:
    order = re.search(r"Refund order (\d+)", last)
    return PLAN.replace("ORDER", order[1]) if order and "new plan" not in last else "No refund was made."


async def keep_beating() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(SILENT_SECONDS / 4)


async def work(client: Client, store: str) -> None:
    async with await psycopg.AsyncConnection.connect(store) as shop:
        await shop.execute("SELECT pg_advisory_xact_lock(5120)")  # several workers may start at once
        await shop.execute(
            "CREATE TABLE IF NOT EXISTS shop_events (key TEXT UNIQUE, order_id INT, event TEXT)"
        )
    agent = Agent(model_or_script(script), [get_total, refund, tell_customer], store=store)

    @activity.defn
    async def run_agent(turn: Turn) -> Progress:
        run_id = activity.info().workflow_id
        print(f"running {run_id}", flush=True)
        heart = asyncio.create_task(keep_beating())
        try:
            result = await agent.run(turn.task, deps=store, run_id=run_id, decisions=turn.decisions)
        except JournalError:  # the store may be away, or the run still held, so Temporal tries again
            raise
        except PlanstreamError as error:
            may_pass = isinstance(error, ModelError) and error.transient  # a rate limit, or an outage
            raise ApplicationError(str(error), non_retryable=not may_pass) from None
        finally:
            heart.cancel()
        if result.pending:
            return Progress(questions={r.node: f"{r.kind}: {r.tool} {r.args}" for r in result.pending})
        return Progress(result.output)

    # With no cache, a workflow's next step never waits for the worker that took its last, which may be dead.
    worker = Worker(
        client, task_queue=QUEUE, workflows=[Refund], activities=[run_agent], max_cached_workflows=0
    )
    print("ready", flush=True)
    await worker.run()


async def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["worker", "start", "questions", "approve", "deny", "result"])
    parser.add_argument("order", nargs="?", default="5120")
    parser.add_argument("node", nargs="?", default="paid")
    arguments = parser.parse_args()
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    handle = client.get_workflow_handle(f"refund-{arguments.order}")
    match arguments.command:
        case "worker":
            await work(client, os.environ["PLANSTREAM_STORE"])
        case "start":
            task = f"Refund order {arguments.order} and tell the customer."
            await client.start_workflow(Refund.run, task, id=handle.id, task_queue=QUEUE)
        case "questions":
            print(await handle.query(Refund.questions))
        case "approve" | "deny":
            await handle.signal(Refund.decide, args=[arguments.node, arguments.command == "approve"])
        case "result":
            print(await handle.result())


if __name__ == "__main__":
    asyncio.run(main())
