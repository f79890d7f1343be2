"""Takes a request through the user's `wrap_model` hooks, and opens the model's reply."""

from __future__ import annotations

import copy
import functools
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, fields
from typing import Any, Self

from planstream.asking.model_stream import ModelStream
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import as_json
from planstream.models.attachments import readable
from planstream.models.protocol import Chunk, Model, Request, Source, closing
from planstream.scheduler.errors import Stop
from planstream.scheduler.events import Reasoning
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call

Next = Callable[["PendingRequest"], Awaitable[AsyncIterable[Chunk]]]


@dataclass(frozen=True, slots=True, kw_only=True)
class PendingRequest(Request):
    """A `Request`, as a `wrap_model` hook is given it. Its `messages` and `tools` are copies, to be changed.

    Attributes:
        node: The name of the call that asks.
        deps: What the run was given as `deps`.
    """

    node: str
    deps: Any


class Reply:
    """A model's reply while it streams, which is what `call_next` gives a `wrap_model` hook.

    Iterating over it gives pieces of text, each native call as a `ToolUse`, and perhaps a `Finish`.
    """

    def __init__(self, chunks: AsyncIterator[Chunk], callbacks: list[Callable[[Usage], object]]) -> None:
        self._chunks = chunks
        self._ahead: deque[Chunk] = deque()
        self._callbacks = callbacks

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        return self._ahead.popleft() if self._ahead else await anext(self._chunks)

    async def text(self) -> str:
        """Wait for the whole reply, and give its text. The reply may still be returned afterwards."""
        while await self._read_ahead():
            pass
        return "".join(chunk for chunk in self._ahead if isinstance(chunk, str))

    def when_done(self, callback: Callable[[Usage], object]) -> None:
        """Have `callback` given the `Usage` of this model call, once it has ended in any way."""
        self._callbacks.append(callback)

    async def _read_ahead(self) -> bool:
        if (chunk := await anext(self._chunks, None)) is not None:
            self._ahead.append(chunk)
        return chunk is not None


async def reply_through_hooks(
    workspace: Workspace, call: Call, model: Model, request: Request, opened: AsyncExitStack
) -> AsyncIterable[Chunk]:
    """The reply that is to be read. All that was opened for it is closed with `opened`."""
    streams: list[ModelStream] = []
    callbacks: list[Callable[[Usage], object]] = []

    async def close(kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            for stream in streams[-1:]:
                await stream.close(is_enough=error is None)
        finally:
            usage = Usage()
            for stream in streams:
                usage.add(stream.usage)
            for callback in dict.fromkeys(callbacks):
                callback(usage)

    def on_reasoning(text: str) -> None:
        workspace.driver.emit(Reasoning(workspace.driver.now(), call.name, text))

    def on_own_tool(*sources: Source) -> None:
        call.cited = [*(call.cited or ()), *sources]
        workspace.trust.read_at_provider()

    async def innermost(pending: Request) -> Reply:
        if not isinstance(pending, Request):
            raise TypeError(f"call_next takes the request, and not {pending!r:.60}")
        for earlier in streams[-1:]:
            await earlier.close(is_enough=True)
        call.sent = _noted(pending, workspace.driver.messages)
        streams.append(ModelStream(call, model, Request(**_fields_of(pending))))
        streams[-1].tally.on_reasoning, streams[-1].tally.on_own_tool = on_reasoning, on_own_tool
        reply = Reply(streams[-1], callbacks)
        await reply._read_ahead()  # so that a refusal is raised inside the hook
        return reply

    async def reply_of(
        wrapper: Callable[..., Awaitable[Any]], call_next: Next, pending: PendingRequest
    ) -> Any:
        reply = await call_hook(wrapper, call_next, pending)
        if isinstance(reply, Reply):
            return reply
        if not isinstance(reply, str | AsyncIterable):
            raise TypeError(f"wrap_model must return a reply, text or a stream of text, not {reply!r:.60}")
        chunks = _whole(reply) if isinstance(reply, str) else aiter(reply)
        return Reply(await opened.enter_async_context(closing(chunks)), callbacks)

    opened.push_async_exit(close)
    wrappers = [hook.wrap_model for hook in workspace.hooks if hasattr(hook, "wrap_model")]
    if not wrappers:
        return await innermost(request)
    chain: Next = innermost
    for wrapper in reversed(wrappers):
        chain = functools.partial(reply_of, wrapper, chain)
    own: dict[str, Any] = {
        "messages": copy.deepcopy(list(request.messages)),
        "tools": copy.deepcopy(list(request.tools)),
    }
    reply = await chain(PendingRequest(**_fields_of(request) | own, node=call.name, deps=workspace.host.deps))
    if not streams:  # it still counts as a call, so that `Limits.model_calls` ends any loop
        call.budget.admit_model_call(0)
        call.usage = call.usage or Usage()
        call.usage.model_calls += 1
    return reply


def _noted(request: Request, known: dict[tuple[str, str], int]) -> list[int]:
    """The place of each message among those of the run, so that a trace holds it only once."""
    tools = [("tools", as_json(request.tools))] if request.tools else []
    messages = [(str(message["role"]), readable(message)) for message in request.messages]
    return [known.setdefault(message, len(known)) for message in (*tools, *messages)]


async def call_hook(
    wrapper: Callable[..., Awaitable[Any]], call_next: Callable[[Any], Awaitable[Any]], given: object
) -> Any:
    """Await a hook of either kind. A `Stop` from inside it goes on, even if the hook catches every error."""
    stops: list[Stop] = []

    async def watched(passed: object) -> Any:
        if stops:
            raise stops[0]
        try:
            return await call_next(passed)
        except Stop as stop:
            stops.append(stop)
            raise

    try:
        result = await wrapper(given, watched)
    except Exception as error:
        if not stops or isinstance(error, Stop):
            raise
    if stops:
        raise stops[0]
    return result


async def _whole(text: str) -> AsyncIterator[Chunk]:
    yield text


def _fields_of(request: Request) -> dict[str, Any]:
    return {field.name: getattr(request, field.name) for field in fields(Request)}
