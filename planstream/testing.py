"""Aids for tests: a scripted model, and `replay`, which plays a recorded run again and calls nothing.

The answers of a scripted model say nothing of accuracy.
"""

import dataclasses
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any

import anyio

from planstream.agent import Agent
from planstream.asking.task import asked_in_header
from planstream.execute import STREAMED, execute
from planstream.models.protocol import Chunk, Request, ToolUse, text_of
from planstream.resume.encoding import decode
from planstream.resume.past import Past
from planstream.resume.storage import Storage
from planstream.runs.result import Result
from planstream.scheduler.errors import JournalError, ModelError
from planstream.scheduler.stores.store import Address, Store
from planstream.workers.threads import on_thread
from planstream.workers.toolsets import Tools

__all__ = ["ScriptedModel", "replay"]

ScriptedReply = str | Sequence[str | ToolUse]
_TOKEN = re.compile(r"[^\n]{0,3}\n|[^\n]{1,4}")


class ScriptedModel:
    """A fake model for tests.

    It streams the given replies, one for each call, in tokens of up to four characters.

    Args:
        replies: Each is a text, a list of texts and `ToolUse`s, or an exception to raise. Or one function
            from a request to its reply.
        first_token: Seconds before a reply begins.
        tokens_per_second: The pace after that. None is as fast as it can be read.

    Attributes:
        requests: What it has been asked so far.
    """

    def __init__(
        self,
        replies: Iterable[ScriptedReply | Exception] | Callable[[Request], ScriptedReply],
        *,
        first_token: float = 0.0,
        tokens_per_second: float | None = None,
    ) -> None:
        self._replies = (
            replies if callable(replies) else [replies] if isinstance(replies, str) else list(replies)
        )
        self._first_token = first_token
        self._interval = 1 / tokens_per_second if tokens_per_second else 0.0
        self.requests: list[Request] = []

    async def stream(self, request: Request) -> AsyncIterator[str | ToolUse]:
        self.requests.append(request)
        if callable(self._replies):
            reply: ScriptedReply | Exception = self._replies(request)
        elif len(self.requests) <= len(self._replies):
            reply = self._replies[len(self.requests) - 1]
        else:
            raise ModelError(
                f"the scripted model has {len(self._replies)} replies, and was asked for one more, "
                f"after: {text_of(request.messages[-1]):.500}"
            )
        if isinstance(reply, Exception):
            raise reply
        # Against deadlines, so that the lateness of each sleep does not add up.
        begins = anyio.current_time() + self._first_token
        count = 0
        for part in [reply] if isinstance(reply, str) else reply:
            if isinstance(part, ToolUse):
                count += len(_TOKEN.findall(part.name + part.arguments))
                await anyio.sleep_until(begins + (count - 1) * self._interval)
                yield dataclasses.replace(part)
            for token in _TOKEN.finditer(part) if isinstance(part, str) else ():
                await anyio.sleep_until(begins + count * self._interval)
                count += 1
                yield token[0]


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
            asked_in_header(header),
            None,
            history=header["history"],
            run_id=run_id,
            storage=storage,
        )
    if (plan := header["plan"] or past.choices.get(STREAMED)) is None:
        raise JournalError(f"run {run_id!r} has no whole plan as text, so it cannot be replayed.")
    inputs = decode(header.get("inputs", {})) if inputs is None else inputs
    return await execute(plan, subject, inputs, header["dialect"], storage, model=_NoModel(), run_id=run_id)


class _NoModel:
    """The model of a replayed run. It raises if it is asked anything."""

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        raise ModelError("a replay asks no model")
