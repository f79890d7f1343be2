"""A run whose events can be read while it goes on."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic

import anyio

from planstream.result import Output, Result
from planstream.scheduler.events import Event, Listener
from planstream.scheduler.tasks import background_tasks

# With this many unread, the run starts no call and reads no model until half of them have been.
MAX_UNREAD = 1024

Pace = Callable[[], Awaitable[None]]


class Run(Generic[Output]):
    """Iterate over it for the events. If the run fails, its error is raised after the last one."""

    def __init__(self) -> None:
        self._unread: deque[Event] = deque()
        self._arrival: anyio.Event | None = None
        self._room: anyio.Event | None = None
        self._over = False
        self._outcome: Result[Output] | Exception | None = None

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    async def __anext__(self) -> Event:
        while not (self._unread or self._over):
            self._arrival = self._arrival or anyio.Event()
            await self._arrival.wait()
        if self._room and len(self._unread) <= MAX_UNREAD // 2:
            self._room.set()
            self._room = None
        if self._unread:
            return self._unread.popleft()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        raise StopAsyncIteration

    @property
    def result(self) -> Result[Output]:
        if self._outcome is None:
            raise RuntimeError(
                "the run has not finished. Read its events to the end, inside the `async with`."
            )
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def _work(self, start: Callable[[Listener, Pace], Awaitable[Result[Output]]]) -> None:
        try:
            self._outcome = await start(self._add, self._pace)
        except Exception as error:
            self._outcome = error
        finally:
            self._over = True
            self._wake_reader()

    def _add(self, event: Event) -> None:
        self._unread.append(event)
        self._wake_reader()

    def _wake_reader(self) -> None:
        if self._arrival:
            self._arrival.set()
            self._arrival = None

    async def _pace(self) -> None:
        while len(self._unread) >= MAX_UNREAD:
            self._room = self._room or anyio.Event()
            await self._room.wait()


@asynccontextmanager
async def streamed(
    start: Callable[[Listener, Pace], Awaitable[Result[Output]]],
) -> AsyncIterator[Run[Output]]:
    run: Run[Output] = Run()
    async with background_tasks() as tasks:
        tasks.start_soon(run._work, start)
        yield run
