"""Two things about tasks that anyio leaves to its user."""

import types
from collections.abc import AsyncIterator, Coroutine, Generator
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def background_tasks() -> AsyncIterator[TaskGroup]:
    """A task group that cancels its tasks when the block ends, and raises plain exceptions."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
    else:
        return
    raise error


@types.coroutine
def in_context(context: Context, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Await `coroutine` with its own context variables, as a new task would, at far less cost."""
    resume: Any = coroutine.send
    message: Any = None
    while True:
        try:
            request = context.run(resume, message)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, message = coroutine.send, (yield request)
        except BaseException as error:
            resume, message = coroutine.throw, error
