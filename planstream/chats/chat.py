"""A conversation between a user and an agent, one message at a time.

Each message is a run with a journal. The chat notes that the message is open before that run begins, and
closes it once it is answered. A message that fails, is cancelled or loses its process stays open, so `resume`
can go on with it. If another message comes instead, the open one is replayed from its journal, calling
nothing, to learn what it had read and written. So no way of stopping makes a chat forget a write.
"""

from __future__ import annotations

import dataclasses
import threading
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Generic, Unpack

from planstream.asking.notes import for_caller
from planstream.asking.task import Asked, asked_in, content_of
from planstream.chats.carrying import Carrier
from planstream.chats.state import VERSION, ChatState, OpenMessage
from planstream.compiler.text import jsonable
from planstream.models.protocol import Message
from planstream.resume.logs import ListLog, Log
from planstream.resume.storage import Storage
from planstream.runs.approval import Decision
from planstream.runs.blocking import run_blocking
from planstream.runs.host import ScopeHost
from planstream.runs.result import Output, Result
from planstream.runs.start import RunOptions, Settings, check_settings, check_task
from planstream.runs.streaming import Run, Streamed
from planstream.scheduler.errors import JournalError, NotStored
from planstream.scheduler.journal import held
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import Entry
from planstream.workers.threads import on_thread

Attach = Callable[[ScopeHost], None]


class Chat(Generic[Output]):
    """A conversation that remembers its plans, results, variables and writes. `Agent.chat` makes one.

    Attributes:
        name: What it is kept under.
    """

    def __init__(
        self,
        start: Callable[..., Awaitable[Result[Output]]],
        store: Store | None,
        name: str | None,
        state: object,
        limits: Limits,
    ) -> None:
        if not isinstance(name, str | None) or name == "":
            raise TypeError(f'a chat\'s name must be text, such as "user-7", not {name!r:.60}')
        if state is not None and name is not None and store:
            raise ValueError(
                "a chat is kept in the store under its name, or by you as its state. Give only one."
            )
        self._start = start
        self._limits = limits
        self._store = store if state is None else None
        if state is None:
            self._state = ChatState(version=VERSION, name=name or uuid.uuid4().hex[:12])
        else:
            self._state = ChatState.from_json(state)
        self.name = name or self._state.name
        self._state.rename(self.name)
        self._settings: dict[str, Settings] = {}  # of the open message, by its run, if it was sent from here
        self._busy = threading.Lock()

    def __repr__(self) -> str:
        return f"<Chat {self.name!r}>"

    @property
    def state(self) -> dict[str, Any]:
        """All of the chat as JSON, for `agent.chat(state=...)`. For a stored chat, this blocks to read it."""
        state = self._current().model_copy(deep=True)
        if state.open and self._store:
            state.open.journal = _stored(self._store, state.open.run_id)
        data: dict[str, Any] = state.model_dump()
        return data

    @property
    def messages(self) -> list[Message]:
        """What has been said, as `Result.messages` gives it. For a stored chat, this blocks to read it."""
        return for_caller(self._current().model_copy(deep=True).messages)

    @property
    def unfinished(self) -> bool:
        """Whether the last message paused or stopped, so that `resume` can go on. This may block too."""
        return self._current().open is not None

    async def run(self, task: Asked, **options: Unpack[RunOptions]) -> Result[Output]:
        """Answer a message, with the options of `Agent.run`. With `decisions`, it resumes that message.

        Raises:
            JournalError: The chat is answering another message, or its last one is paused.
        """
        return await self._send(task, None, **options)

    def run_sync(self, task: Asked, **options: Unpack[RunOptions]) -> Result[Output]:
        """`run`, for code that is not async."""
        return run_blocking(lambda: self.run(task, **options))

    def stream(self, task: Asked, **options: Unpack[RunOptions]) -> AbstractAsyncContextManager[Run[Output]]:
        """`run`, with its events as they happen. Leaving the block cancels it."""
        return Streamed(lambda watcher: self._send(task, watcher.attach, **options))

    async def resume(
        self,
        decisions: Mapping[str, Decision] | None = None,
        *,
        deps: Any = None,
        **settings: Unpack[Settings],
    ) -> Result[Output]:
        """Go on with the last message, if it is `unfinished`. With no decisions, a paused one asks again.

        If that message had `tools` or other settings of its own, another `Chat` object needs them again.
        """
        return await self._send(None, None, decisions=decisions or {}, deps=deps, **settings)

    def resume_sync(
        self,
        decisions: Mapping[str, Decision] | None = None,
        *,
        deps: Any = None,
        **settings: Unpack[Settings],
    ) -> Result[Output]:
        """`resume`, for code that is not async."""
        return run_blocking(lambda: self.resume(decisions, deps=deps, **settings))

    async def _send(
        self,
        task: Asked | None,
        attach: Attach | None,
        *,
        history: Sequence[Message] = (),
        deps: Any = None,
        run_id: str | None = None,
        decisions: Mapping[str, Decision] | None = None,
        **settings: Unpack[Settings],
    ) -> Result[Output]:
        """Answer a new message or, if there are `decisions`, go on with the open one."""
        check_settings(settings)
        earlier = check_task("" if task is None and decisions is not None else task, history)
        clock = Budget(
            settings.get("limits") or self._limits
        )  # the chat's waits count towards the run's time

        def attach_timed(host: ScopeHost) -> None:
            host.budget.began = clock.began
            if attach:
                attach(host)

        async with self._held(clock) as log:
            state = self._state
            message = state.open
            goes_on = message and (
                run_id == message.run_id or (decisions is not None and _is_about(message, task, run_id))
            )
            if task is None or decisions or goes_on:
                if message is None or not _is_about(message, task, run_id):
                    raise JournalError(f"chat {self.name!r} has no such unfinished message. Send a new one.")
                settings = self._settings.get(message.run_id, Settings()) | settings
                clock.limits = settings.get("limits") or self._limits
            else:
                if run_id in state.runs:
                    raise JournalError(
                        f"chat {self.name!r} has already had the message {run_id!r}. Use another run_id."
                    )
                if message:
                    await self._give_up(message, log, deps, self._settings.get(message.run_id, settings))
                run_id = run_id or f"{self.name}/{uuid.uuid4().hex[:12]}"
                message = OpenMessage(task=content_of(task), run_id=run_id, history=jsonable(earlier))
            await self._note_open(message, log, paused=False)
            carrier = Carrier(state, message)
            storage = Storage(self._store, decisions, entries=message.journal)
            try:
                result = await self._run(message, carrier, storage, deps, settings, attach_timed)
            finally:
                if carrier.host:  # settings with which no run could begin would fail every later message
                    self._settings = {message.run_id: settings}
            if result.pending:
                await self._note_open(message, log, paused=True)
            else:
                await self._close(carrier, log, answered=True)
            return result

    async def _run(
        self,
        message: OpenMessage,
        carrier: Carrier,
        storage: Storage,
        deps: Any,
        settings: Settings,
        attach: Attach | None = None,
    ) -> Result[Output]:
        def attach_all(host: ScopeHost) -> None:
            carrier.attach(host)
            if attach:
                attach(host)

        state = self._state
        about = {"chat": [self.name, state.answered], "history": message.history}
        return await self._start(
            asked_in(message.task),
            attach_all,
            history=[*state.messages, *message.history],
            deps=deps,
            run_id=message.run_id,
            storage=dataclasses.replace(storage, about=about, doubts=state.doubts, label_for=state.label_for),
            **settings,
        )

    async def _give_up(self, message: OpenMessage, log: Log, deps: Any, settings: Settings) -> None:
        """Close a message that was never answered, with all that its run had done."""
        if message.paused:
            raise JournalError(
                f"chat {self.name!r} is paused, and takes one message at a time. `chat.resume()` shows what "
                "it waits for, and `chat.resume({node: True or False})` decides it."
            )
        entries = message.journal
        if store := self._store:
            entries = await on_thread(lambda: _stored(store, message.run_id))
        if entries and entries[0].get("chat") != [self.name, self._state.answered]:
            entries = []  # its run_id was another run's, so it never began
        carrier, answered = Carrier(self._state, message), False
        try:
            await self._run(message, carrier, Storage(recording=entries), deps, settings)
            answered = True
        except Exception:  # the replay ends as the run did, or where its journal does
            if carrier.host is None:
                raise
        await self._close(carrier, log, answered=answered)

    async def _note_open(self, message: OpenMessage, log: Log, *, paused: bool) -> None:
        message.paused, self._state.open = paused, message
        await log.commit({"type": "open", **message.model_dump(exclude={"journal"})}, durable=True)

    async def _close(self, carrier: Carrier, log: Log, *, answered: bool) -> None:
        closed = carrier.closed(answered=answered)
        self._state.close(closed)
        await log.commit({"type": "closed", **closed.model_dump()}, durable=True)

    @asynccontextmanager
    async def _held(self, clock: Budget) -> AsyncIterator[Log]:
        """The chat's own journal, which nobody else can have meanwhile, with the state brought up to date."""
        if not self._busy.acquire(blocking=False):
            raise JournalError(f"chat {self.name!r} takes one message at a time. Wait for the last to end.")
        try:
            if self._store is None:
                yield ListLog([])
                return
            async with held(self._store, f"chat:{self.name}", self.name, clock) as journal:
                self._state, journal.state = ChatState.from_entries(self.name, journal.past), "chat"
                if (version := {"type": "chat", "version": VERSION}) not in journal.past:
                    journal.add(version)
                yield journal
        finally:
            self._busy.release()

    def _current(self) -> ChatState:
        if self._store is None:
            return self._state
        return ChatState.from_entries(self.name, _stored(self._store, f"chat:{self.name}"))


def _is_about(message: OpenMessage, task: Asked | None, run_id: str | None) -> bool:
    return run_id in (None, message.run_id) if task is None else content_of(task) == message.task


def _stored(store: Store, name: str) -> list[Entry]:
    with suppress(NotStored):
        return store.entries(name)
    return []
