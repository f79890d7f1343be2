"""Streaming, which lets a caller read a run's events while the run goes on."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, NoReturn

import anyio

from planstream.asking.task import check_size
from planstream.runs.host import ScopeHost
from planstream.runs.inbox import TOO_LATE
from planstream.runs.result import Output, Result
from planstream.runs.start import result_of
from planstream.scheduler.detached import Detached
from planstream.scheduler.events import CallEnded, CallStarted, Event

# With this many unread, the run starts no call and reads no model until half of them have been.
MAX_UNREAD = 1024


class Watcher:
    """The buffer that carries events, and at last the outcome, from a run to the code that reads them."""

    def __init__(self) -> None:
        self.unread: deque[Event] = deque()
        self.outcome: Result[Any] | Exception | None = None
        self.host: ScopeHost | None = None
        self.over = False
        self._on_attach: Callable[[ScopeHost], None] | None = None
        self._unsent: list[str] = []
        self._arrival: anyio.Event | None = None
        self._room: anyio.Event | None = None

    async def watch(self, start: Callable[["Watcher"], Awaitable[Result[Any]]]) -> None:
        try:
            self.outcome = await start(self)
        except Exception as error:
            self.outcome = error
        finally:
            self.outcome = self.outcome or (result_of(self.host, None) if self.host else None)
            self.over = True
            self._wake_reader()

    def attach(self, host: ScopeHost) -> None:
        self.host = host
        host.driver.listeners.append(self.add)
        host.driver.pace = self.pace
        while self._unsent:
            host.inbox.send(self._unsent.pop(0))
        if self._on_attach:
            self._on_attach(host)

    def when_attached(self, callback: Callable[[ScopeHost], None]) -> None:
        if self.host:
            callback(self.host)
        else:
            self._on_attach = callback

    def send(self, text: str) -> None:
        if self.over:
            raise RuntimeError(TOO_LATE)
        if self.host:
            self.host.inbox.send(text)
        else:
            self._unsent.append(text)

    def add(self, event: Event) -> None:
        if (
            isinstance(event, CallStarted | CallEnded)
            and self.host
            and self.host.driver.find(event.node).guessed
        ):
            return  # the plan may never get there. If it does, its own call ends with the same result.
        self.unread.append(event)
        self._wake_reader()

    async def pace(self) -> None:
        while len(self.unread) >= MAX_UNREAD:
            self._room = self._room or anyio.Event()
            await self._room.wait()

    async def take(self) -> Event | None:
        while not (self.unread or self.over):
            self._arrival = self._arrival or anyio.Event()
            await self._arrival.wait()
        if self._room and len(self.unread) <= MAX_UNREAD // 2:
            self._room.set()
            self._room = None
        return self.unread.popleft() if self.unread else None

    def _wake_reader(self) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None


class Run(Generic[Output]):
    """A run in progress, as `Agent.stream` gives it.

    Iterate over it for the events. If the run fails, its error is raised after the last one.
    """

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    async def __anext__(self) -> Event:
        if event := await self._watcher.take():
            return event
        if isinstance(self._watcher.outcome, Exception):
            raise self._watcher.outcome
        raise StopAsyncIteration

    def send(self, text: str) -> None:
        """Add the user's words before the model's next turn. No write starts until it has read them.

        Raises:
            RuntimeError: The run has ended.
        """
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"send() takes the user's words, not {text!r:.60}")
        check_size(text)
        self._watcher.send(text)

    @property
    def result(self) -> Result[Output]:
        """If the run was cancelled, what it had done by then, with no output."""
        outcome = self._watcher.outcome
        if outcome is None:
            raise RuntimeError("the run has not finished. Read its events to the end first.")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


class Streamed(Generic[Output]):
    """The async context manager that `Agent.stream` returns. Entering it starts the run and gives a `Run`."""

    def __init__(self, start: Callable[[Watcher], Awaitable[Result[Output]]]) -> None:
        self._start = start

    async def __aenter__(self) -> Run[Output]:
        watcher = Watcher()
        self._task = Detached(lambda: watcher.watch(self._start))
        return Run(watcher)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._task.scope.cancel()
        await self._task.join(error)

    def __aiter__(self) -> NoReturn:
        raise TypeError(
            "write `async with agent.stream(...) as run:`, and inside it `async for event in run:`"
        )
