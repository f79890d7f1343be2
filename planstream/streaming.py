"""A run whose events can be read while it goes on."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Generic

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from planstream.result import Output, Result
from planstream.scheduler.events import Event, Listener
from planstream.scheduler.tasks import background_tasks


class Run(Generic[Output]):
    """Iterate over it for the events. If the run fails, its error is raised after the last one."""

    def __init__(self, events: MemoryObjectReceiveStream[Event]) -> None:
        self._events = events
        self._outcome: Result[Output] | Exception | None = None

    def __aiter__(self) -> AsyncIterator[Event]:
        return self

    async def __anext__(self) -> Event:
        with suppress(anyio.EndOfStream):
            return await self._events.receive()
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


@asynccontextmanager
async def streamed(start: Callable[[Listener], Awaitable[Result[Output]]]) -> AsyncIterator[Run[Output]]:
    send, receive = anyio.create_memory_object_stream[Event](math.inf)
    run: Run[Output] = Run(receive)

    async def work() -> None:
        with send:
            try:
                run._outcome = await start(send.send_nowait)
            except Exception as error:
                run._outcome = error

    with send, receive:
        async with background_tasks() as tasks:
            tasks.start_soon(work)
            yield run
