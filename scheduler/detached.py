"""Work that goes on while its caller is inside an `async with` block, but in no cancel scope of the caller's.

A task group round that block would be simpler, but it must be left in the task that entered it, and in the
reverse order. Callers break both rules in ordinary code: a block inside an async generator is left by the
task that finalises the generator, and two agents are closed in the order in which they were opened. anyio
then cancels the wrong task, or raises. So the work gets a task of the event loop itself, and leaving the
block awaits that.
"""

import asyncio
import contextvars
import importlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import anyio
from anyio.lowlevel import current_token

from planstream.scheduler.tasks import wait_through_cancellation

T = TypeVar("T")

_running: set[asyncio.Task[None]] = set()  # the loop keeps only weak references


class Detached:
    """A task that starts at once, and that any task of the same event loop may stop."""

    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        self.scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._error: BaseException | None = None
        loop = current_token().native_token
        if isinstance(loop, asyncio.AbstractEventLoop):
            _running.add(task := loop.create_task(self._run(work)))
            task.add_done_callback(_running.discard)
            task.add_done_callback(lambda _: self._ended.set())  # it may be cancelled before its first step
        else:
            trio = importlib.import_module("trio")
            trio.lowlevel.spawn_system_task(self._run, work, context=contextvars.copy_context())

    async def join(self, leaving_with: BaseException | None = None) -> None:
        """Wait for its end, even if the caller is being cancelled. Raises what it raised."""
        cancelled = isinstance(leaving_with, anyio.get_cancelled_exc_class())
        await wait_through_cancellation(self._ended, already_cancelled=cancelled)
        if self._error:
            raise self._error

    async def _run(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            with self.scope:
                await work()
        except (anyio.get_cancelled_exc_class(), GeneratorExit):  # the event loop is closing
            raise
        except BaseException as error:
            self._error = error
        finally:
            self._ended.set()


class Shared(Generic[T]):
    """An async context manager that keeps another open, in a task of its own, for as long as it has users.

    They may enter and leave in any order, and from any task.
    """

    def __init__(self, open_: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open = open_
        self._holder: _Holder[T] | None = None
        self.users = 0

    async def __aenter__(self) -> T:
        holder = self._holder = self._holder or _Holder(self._open())
        self.users += 1
        try:
            await holder.ready.wait()
            return holder.value()
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.users -= 1
        if not self.users and self._holder:
            holder, self._holder = self._holder, None
            await holder.close(error)


class _Holder(Generic[T]):
    """One opening of a `Shared`."""

    def __init__(self, block: AbstractAsyncContextManager[T]) -> None:
        self.ready, self._unwanted = anyio.Event(), anyio.Event()
        self._opened: list[T] = []
        self._failure: Exception = RuntimeError("the event loop is closing")
        self._task = Detached(lambda: self._hold(block))

    def value(self) -> T:
        if not self._opened:
            raise self._failure
        return self._opened[0]

    async def close(self, leaving_with: BaseException | None) -> None:
        self._unwanted.set()
        if not self._opened:
            self._task.scope.cancel()
        await self._task.join(leaving_with)

    async def _hold(self, block: AbstractAsyncContextManager[T]) -> None:
        try:
            async with block as value:
                self._opened.append(value)
                self.ready.set()
                await self._unwanted.wait()
        except Exception as error:
            if self._opened:
                raise
            self._failure = error
        finally:
            self.ready.set()
