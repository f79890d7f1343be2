"""Drafts: a message that is begun before it is sent, in the time that its user still takes.

A draft is the message's real run, on a copy of the chat. Its journal is kept in memory, its events are kept
back, and each call that could change something or ask someone waits. Sending it takes the chat, checks that
the copy is still true, and lets all three go. So a reply that is half written is not asked for again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self

import anyio

from planstream.asking.task import Asked, header_of
from planstream.chats.messages import Answering, Attach
from planstream.chats.sending import Sending
from planstream.chats.state import ChatState, OpenMessage
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.text import cut
from planstream.resume.logs import ListLog, Log
from planstream.resume.storage import Storage
from planstream.runs.approval import why_of
from planstream.runs.host import ScopeHost
from planstream.runs.result import Output, Result
from planstream.runs.streaming import Run, Streamed
from planstream.scheduler.detached import Detached
from planstream.scheduler.errors import JournalError, ModelError
from planstream.scheduler.events import Event
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Node
from planstream.scheduler.stores.tables import Entry, RunState
from planstream.traces.story import note


class Draft(Generic[Output]):
    """A message that has not been sent, and on which the model and the reads have begun.

    `Chat.draft` makes one. Leaving its block discards it, unless it has been sent.
    """

    def __init__(self, sending: Callable[[Asked], Sending], text: Asked) -> None:
        self._sending = sending
        self._early = _EarlyRun(sending(text))
        self._is_open = False

    @property
    def usage(self) -> Usage:
        """What has been spent on the drafted text, whether or not that is sent."""
        return self._early.host.budget.usage if self._early.host else Usage()

    async def __aenter__(self) -> Self:
        self._early.begin()
        self._is_open = True
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._is_open = False
        await self._early.stop(error)

    async def send(self, text: Asked) -> Result[Output]:
        """As `Chat.run`. It starts afresh if this is not the drafted text, or if the chat has moved on."""
        return await self._send(text, None)

    def stream(self, text: Asked) -> AbstractAsyncContextManager[Run[Output]]:
        """`send`, with its events as they happen. Those from before it was sent come first."""
        return Streamed(lambda watcher: self._send(text, watcher.attach))

    async def _send(self, text: Asked, attach: Attach | None) -> Result[Output]:
        if not self._is_open:
            raise RuntimeError("a draft is sent once, inside `async with chat.draft(text) as draft:`.")
        sending, self._is_open = self._sending(text), False
        try:
            return await sending.send(attach, self._early)
        finally:
            self._early.cancel()


class _EarlyRun(Stage[ToolCall]):
    """A draft's run, and the stage that holds what must not happen before it is sent."""

    rank = Rank.RULES

    def __init__(self, sending: Sending) -> None:
        self._sending = sending
        self.host: ScopeHost | None = None
        self._answering: Answering | None = None
        self._events: list[Event] = []
        self._outcome: Result[Any] | Exception | None = None

    def begin(self) -> None:
        self._log = _UnsentLog()
        self._task = Detached(self._run)

    def cancel(self) -> None:
        self._task.scope.cancel()

    async def stop(self, error: BaseException | None = None) -> None:
        self.cancel()
        await self._task.join(error)

    async def _run(self) -> None:
        try:
            state = await self._sending.home.keeper.copy()
            if state.open:
                state.close(await self._sending.giving_up(state).given_up())
            self._answering = self._sending.answering(state)
            self._outcome = await self._answering.run(Storage(log=self._log), self._attach)
        except Exception as error:
            self._outcome = error
        finally:
            self._log.ended.set()

    def _attach(self, host: ScopeHost) -> None:
        self.host = host
        host.driver.listeners.append(self._events.append)
        host.workspace.add_stage(self)

    def enter(self, call: ToolCall) -> Node | None:
        tool = call.callee
        if self._log.sent.is_set() or (
            tool.effect == "read" and not (tool.approval or tool.external or why_of(call))
        ):
            return None
        call.workspace.driver.complete(node := Node(), self._log.sent.wait)
        return node

    async def take_over(self, state: ChatState, message: OpenMessage) -> Answering | None:
        """Its `Answering`, if it is going on and is the run that this message would have. Or it stops."""
        early, calls = self._answering, self.host.driver.calls if self.host else []
        has_failed = self._outcome or any(isinstance(call.error, ModelError) for call in calls)
        if (
            early
            and self.host
            and not has_failed
            and _basis(early.state, early.message) == _basis(state, message)
        ):
            return early
        await self.stop()
        return None

    async def finish(self, attach: Attach) -> Result[Any]:
        host, answering = self.host, self._answering
        assert host is not None
        assert answering is not None
        host.story.sent = host.driver.now()
        begun = ", ".join(call.name for call in host.driver.calls if call.started is not None) or "nothing"
        host.story.notes.append(note("draft", f"Begun before the message was sent: {cut(begun, 500)}"))
        listeners = host.driver.listeners
        listeners.remove(self._events.append)
        known = len(listeners)
        attach(host)
        if host.timer:  # its time counts from now
            host.timer.deadline = host.budget.deadline()
        title = header_of(self._sending.task or "")["task"]
        try:
            for event in self._events:
                for listener in listeners[known:]:
                    listener(event)
            async with answering.storage().opened(host, title) as journal:
                self._log.go_to(journal)
                try:
                    await self._log.ended.wait()
                except BaseException as error:
                    await self.stop(error)  # while its journal can still hear how a write ends
                    raise
        finally:
            self.cancel()
        if not isinstance(self._outcome, Result):
            raise self._outcome or RuntimeError("the draft's block was left while it was being sent.")
        return self._outcome


def _basis(state: ChatState, message: OpenMessage) -> object:
    """All that a run depends on. A message that was given up may have done more since it was copied."""
    last = state.messages[state.turns[-1].start - state.skipped :] if state.turns else []
    return state.changes, state.runs[-1:], last, state.doubts, message.task, message.offer, message.accepts


class _UnsentLog:
    """A journal that gathers its entries in memory, and passes them to the real one once it is sent."""

    def __init__(self) -> None:
        self.past: list[Entry] = []
        self._entries: list[Entry] = []
        self._log: Log = ListLog([])
        self.sent, self.ended = anyio.Event(), anyio.Event()
        self.on_error: Callable[[JournalError], object] = lambda error: None

    @property
    def state(self) -> RunState:
        return self._log.state

    @state.setter
    def state(self, state: RunState) -> None:
        self._log.state = state

    def go_to(self, log: Log) -> None:
        if log.past:
            raise JournalError("the store already has a run with this draft's run_id. Give it another.")
        log.state, log.on_error, self._log = self.state, self.on_error, log
        for entry in self._entries:
            log.add(entry)
        self.sent.set()

    def add(self, entry: Entry) -> None:
        (self._log.add if self.sent.is_set() else self._entries.append)(entry)

    async def commit(self, entry: Entry, *, durable: bool) -> None:
        self.add(entry)
        await self.flush(durable=durable)

    async def flush(self, *, durable: bool = False) -> None:
        await self.sent.wait()
        await self._log.flush(durable=durable)
