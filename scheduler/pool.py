"""A bounded pool of workers. Each worker is one slot.

A worker that finishes a call goes straight on to the next, because starting a task costs more than
all the rest of a call. A call that may have to wait, for a rate or for a retry, runs in a task of
its own instead, and borrows a slot only while it is really calling.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.lowlevel import checkpoint

from planstream.scheduler.node import Call
from planstream.scheduler.priority import PathQueue

# Tools that never suspend would otherwise keep the event loop to themselves.
CALLS_BETWEEN_YIELDS = 64


class _Loan:
    """A request to borrow a worker's slot, made by a call that runs in a task of its own."""

    def __init__(self) -> None:
        self.granted = anyio.Event()
        self.returned = anyio.Event()


class Pool:
    """The workers that make a run's calls. At most `size` of them work at once, and other calls queue."""

    def __init__(
        self,
        size: int,
        work: Callable[[Call], Awaitable[None]],
        advance: Callable[[], None],
        start_task: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> None:
        self.queue: PathQueue[_Loan | None] = PathQueue()
        self._size = size
        self._work = work
        self._advance = advance
        self._start_task = start_task
        self._workers = 0
        self._busy = 0

    @property
    def has_room(self) -> bool:
        return self._busy + self.queue.size < self._size

    def hire(self) -> None:
        """See that every queued call has a worker, as far as the bound allows."""
        while self._workers < self._size and self._workers < self._busy + self.queue.size:
            self._workers += 1
            self._start_task(self._work_through_queue)

    @asynccontextmanager
    async def slot(self, call: Call) -> AsyncIterator[None]:
        self.queue.push(call, loan := _Loan())
        self.hire()
        try:
            await loan.granted.wait()
            yield
        finally:
            loan.returned.set()

    async def _work_through_queue(self) -> None:
        calls = 0
        while self.queue.size:
            call, loan = self.queue.pop(self._size - self._busy)
            self._busy += 1
            if loan:
                loan.granted.set()
                await loan.returned.wait()
            else:
                await self._work(call)
            self._busy -= 1
            self._advance()
            calls += 1
            if calls % CALLS_BETWEEN_YIELDS == 0:
                await checkpoint()
        self._workers -= 1
