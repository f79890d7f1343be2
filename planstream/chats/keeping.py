"""Where a chat is kept, in a store or in memory, and how one sender at a time comes to hold it."""

import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import anyio

from planstream.chats.state import VERSION, ChatState
from planstream.resume.logs import ListLog, Log
from planstream.scheduler.errors import Busy, NotStored
from planstream.scheduler.journal import held
from planstream.scheduler.limits import Budget
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import CHAT_PREFIX, Entry
from planstream.scheduler.tasks import loop_callbacks
from planstream.workers.threads import on_thread


class Mailbox:
    """The signals that other senders leave for the holder of a chat. Any thread may `post` one."""

    def __init__(self) -> None:
        self._on_loop = loop_callbacks()[1]
        self._unread: list[Entry] = []
        self._reader: Callable[[Entry], None] | None = None

    def post(self, signal: Entry) -> None:
        with suppress(RuntimeError):  # its event loop has closed
            self._on_loop(lambda: self._deliver(signal))

    def read_with(self, reader: Callable[[Entry], None] | None) -> None:
        self._reader, unread, self._unread = reader, self._unread, []
        for signal in unread:
            self._deliver(signal)

    def _deliver(self, signal: Entry) -> None:
        (self._reader or self._unread.append)(signal)


@dataclass(slots=True)
class Held:
    """A chat that nobody else can change meanwhile. It `was_busy` if another had it when it was asked for."""

    state: ChatState
    log: Log = field(default_factory=lambda: ListLog([]))
    mailbox: Mailbox = field(default_factory=Mailbox)
    was_busy: bool = False

    def add(self, entry: Entry) -> None:
        """Change the chat. The entry is stored with the next commit, or sooner."""
        self.state.apply(entry)
        self.log.add(entry)

    async def commit(self, entry: Entry) -> None:
        self.add(entry)
        await self.log.flush(durable=True)


@dataclass(eq=False, slots=True)
class _Place:
    """One sender's place in the line for a chat that is kept in memory."""

    signal: Entry | None
    mailbox: Mailbox = field(default_factory=Mailbox)
    is_first: anyio.Event = field(default_factory=anyio.Event)
    on_loop: Callable[[Callable[[], None]], object] = field(default_factory=lambda: loop_callbacks()[1])


class Keeper:
    """The keeper of one chat: a store, under the chat's name, or else this object."""

    def __init__(self, store: Store | None, state: ChatState) -> None:
        self.store = store
        self.name = state.name
        self._state = state
        self._line: deque[_Place] = deque()
        self._changing = threading.Lock()

    def read(self, *, whole: bool = False) -> ChatState:
        """This blocks. Unless it is to be `whole`, it may lack the messages that a summary stands for."""
        if self.store is None:
            return self._state
        return ChatState.from_entries(self.name, self._entries(CHAT_PREFIX + self.name, whole=whole))

    async def copy(self, *, whole: bool = False) -> ChatState:
        if self.store is None:
            return self._state.model_copy(deep=True)
        state: ChatState = await on_thread(lambda: self.read(whole=whole))
        return state

    def journal_of(self, state: ChatState) -> list[Entry]:
        """The entries of the open message's run. This blocks too."""
        assert state.open is not None
        return self._entries(state.open.run_id) if self.store else state.open.journal

    def _entries(self, name: str, *, whole: bool = True) -> list[Entry]:
        with suppress(NotStored):
            return self.store.entries(name, whole=whole) if self.store else []
        return []

    @asynccontextmanager
    async def held(
        self, clock: Budget, *, waits: bool = False, signal: Entry | None = None
    ) -> AsyncIterator[Held]:
        """Raises `Busy` if another holds it, unless this `waits`. The holder is then given the `signal`."""
        if self.store is None:
            async with self._in_line(clock, waits, signal) as in_memory:
                yield in_memory
            return
        async with AsyncExitStack() as stack:
            mailbox = Mailbox()
            options = {"waits": waits, "signal": signal, "on_signal": mailbox.post}
            try:
                journal = await stack.enter_async_context(
                    held(self.store, CHAT_PREFIX + self.name, self.name, clock, **options)
                )
            except Busy:
                raise self.busy() from None
            past, journal.past = journal.past, []
            state = ChatState.from_entries(self.name, past)
            if journal.hold.is_overgrown:
                await journal.commit(state.snapshot(), durable=False)
            version = {"type": "chat", "version": VERSION}
            if not (version in past or (past and "state" in past[0])):
                journal.add(version)
            del past
            yield Held(state, journal, mailbox, journal.hold.was_busy)

    def busy(self) -> Busy:
        return Busy(
            f"chat {self.name!r} takes one message at a time, and is answering another. "
            'Wait for that to end, or pass if_busy="queue", "steer" or "replace".'
        )

    @asynccontextmanager
    async def _in_line(self, clock: Budget, waits: bool, signal: Entry | None) -> AsyncIterator[Held]:
        place, line = _Place(signal), self._line
        with self._changing:
            if (was_busy := bool(line)) and not waits:
                raise self.busy()
            if was_busy and signal:
                line[0].mailbox.post(signal)
            line.append(place)
        try:
            if was_busy:
                with anyio.CancelScope(deadline=clock.deadline()) as timer:
                    await place.is_first.wait()
                if timer.cancelled_caught:
                    raise clock.exceed("seconds")
            yield Held(self._state, mailbox=place.mailbox, was_busy=was_busy)
        finally:
            with self._changing:
                was_first = line[0] is place
                line.remove(place)
                if was_first and line:
                    for signal in filter(None, (other.signal for other in list(line)[1:])):
                        line[0].mailbox.post(signal)
                    line[0].on_loop(line[0].is_first.set)
