"""Plays a recorded run again, calling nothing."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from planstream.agent import Agent
from planstream.models.protocol import Chunk, Request
from planstream.plans import STREAMED, execute
from planstream.result import Result
from planstream.resume.keeping import Keeping
from planstream.resume.past import Past
from planstream.scheduler.errors import JournalError, ModelError
from planstream.scheduler.stores.store import Address, Store
from planstream.workers.threads import on_thread
from planstream.workers.toolsets import Tools
from planstream.workers.values import decode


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
    past, keeping = Past(entries, retry=False), Keeping(recording=entries)
    header = past.header or {}
    if isinstance(subject, Agent) != ("task" in header):
        wanted = "the agent" if "task" in header else "the plan's tools"
        raise TypeError(f"to replay run {run_id!r}, give {wanted}")
    if isinstance(subject, Agent):
        return await subject._run(
            header["task"], None, history=header["history"], run_id=run_id, keeping=keeping
        )
    if (plan := header["plan"] or past.choices.get(STREAMED)) is None:
        raise JournalError(f"run {run_id!r} has no whole plan as text, so it cannot be replayed.")
    inputs = decode(header.get("inputs", {})) if inputs is None else inputs
    return await execute(plan, subject, inputs, header["dialect"], keeping, model=_NoModel(), run_id=run_id)


class _NoModel:
    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        raise ModelError("a replay asks no model")
