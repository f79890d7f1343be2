"""What the scheduler needs of an event loop beyond anyio, in a form that is the same on asyncio and trio."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import current_token

Schedule = Callable[[Callable[[], object]], object]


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


def loop_callbacks() -> tuple[Schedule, Schedule]:
    """Return two ways to have this loop call a function soon: from its own thread, and from any.

    Neither waits for the loop, as anyio's way does. Both raise `RuntimeError` once the loop has closed.
    """
    loop: Any = current_token().native_token
    if isinstance(loop, asyncio.AbstractEventLoop):
        return loop.call_soon, loop.call_soon_threadsafe
    return loop.run_sync_soon, loop.run_sync_soon


async def wait_through_cancellation(
    event: anyio.Event, *, already_cancelled: bool, deadline: float = math.inf
) -> None:
    """Wait for the end of some cleaning up, and only then let a cancellation go on.

    anyio's shield does not stop asyncio's own `Task.cancel`, so that is caught here. A task that is
    cancelled for the second time stops waiting, as is the custom in asyncio.
    """
    with anyio.CancelScope(shield=True, deadline=deadline):
        try:
            await event.wait()
        except asyncio.CancelledError:
            if not already_cancelled:
                await event.wait()
            raise
