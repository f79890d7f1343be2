"""The default worker: an async tool on the event loop, and a sync one on a thread."""

import inspect
from collections.abc import AsyncIterator
from typing import Any

from planstream.workers.event_loop import supervised
from planstream.workers.job import Job
from planstream.workers.threads import on_thread


async def run_here(job: Job) -> Any:
    if job.tool.is_async:
        result = await supervised(job.bound()(), job)
    else:
        result = await on_thread(job.bound(), job.on_late_end, job.call.prepare)
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            result = await supervised(finished(result), job)
    return job.accept(result)


async def finished(result: Any) -> Any:
    """The value of an async generator, or of an async function behind a plain wrapper."""
    return [item async for item in result] if isinstance(result, AsyncIterator) else await result
