"""`replay`, which plays a stored run again with today's code, and calls nothing."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from planstream.agent import Agent
from planstream.asking.task import asked_in_header
from planstream.execute import STREAMED, execute
from planstream.models.protocol import Chunk, Request
from planstream.resume.encoding import decode
from planstream.resume.past import Past
from planstream.resume.storage import Storage
from planstream.runs.result import Result
from planstream.scheduler.errors import JournalError, ModelError
from planstream.scheduler.stores.store import Address, Store
from planstream.workers.threads import on_thread
from planstream.workers.toolsets import Tools


async def replay(
    store: Address, run_id: str, subject: Agent[Any] | Tools, *, inputs: Mapping[str, Any] | None = None
) -> Result[Any]:
    """Run today's code on a recorded run's replies and results. Nothing is called, and nothing stored.

    Args:
        subject: The agent or, for a run of `run_plan`, its tools. Only their signatures are used.
        inputs: Those of `run_plan`, if they were not data and so were not stored.

    Raises:
        JournalError: It asks for a call that was not recorded, or leaves out a write that was.
    """
    entries = await on_thread(lambda: Store(store).entries(run_id))
    past, storage = Past(entries, retry=False), Storage(recording=entries)
    header = past.header or {}
    if "chat" in header:
        raise JournalError(f"run {run_id!r} is a message of a chat, so it cannot be replayed alone.")
    if isinstance(subject, Agent) != ("task" in header):
        wanted = "the agent" if "task" in header else "the plan's tools"
        raise TypeError(f"to replay run {run_id!r}, give {wanted}")
    if isinstance(subject, Agent):
        return await subject._run(
            asked_in_header(header), None, history=header["history"], run_id=run_id, storage=storage
        )
    if (plan := header["plan"] or past.choices.get(STREAMED)) is None:
        raise JournalError(f"run {run_id!r} has no whole plan as text, so it cannot be replayed.")
    inputs = decode(header.get("inputs", {})) if inputs is None else inputs
    return await execute(plan, subject, inputs, header["dialect"], storage, model=_NoModel(), run_id=run_id)


class _NoModel:
    """The model of a replayed run. It raises if it is asked anything."""

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        raise ModelError("a replay asks no model")
