"""The default backend, which runs an async tool on the event loop, and a sync one on a thread.

An async tool is supervised, however rudely it behaves: one that blocks the loop causes a warning.
"""

import gc
import inspect
import types
import warnings
from collections.abc import AsyncIterator, Coroutine, Generator
from contextlib import suppress
from time import perf_counter
from typing import Any

from planstream.workers.frameworks.signals import raise_if_model_retry, raise_if_signal
from planstream.workers.generators import collected, finished
from planstream.workers.isolation import IMMUTABLE
from planstream.workers.job import Job
from planstream.workers.threads import on_thread


async def run_here(job: Job) -> Any:
    try:
        if job.tool.is_async:
            result = await supervised(job.bound()(), job)
            if type(result) not in IMMUTABLE:
                is_stream = isinstance(result, AsyncIterator)
                result = await supervised(finished(result), job) if is_stream else collected(result)
        else:
            result = await _on_thread(job)
            if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
                result = await supervised(finished(result), job)
    except Exception as error:
        raise_if_signal(error, job.call.name, "tool")
        raise_if_model_retry(error)
        raise
    return job.accept(result)


async def _on_thread(job: Job) -> Any:
    """The hand-over to a thread and back is no time spent in the tool, and may be far longer."""
    marks: list[float] = []
    began = job.host.driver.now()

    def mark() -> None:
        marks.append(perf_counter())

    def afterwards() -> None:
        mark()
        job.came_back()

    try:
        return await on_thread(job.bound(), afterwards, (job.handed_over, *job.call.prepare, mark))
    finally:
        if len(marks) == 2:
            job.call.lag += max(job.host.driver.now() - began - (marks[1] - marks[0]), 0)


BLOCKING_SECONDS = 0.1
MAX_SWALLOWED = 50  # cancellations; a `finally` block meets one at each of its awaits


class BlockedLoopWarning(RuntimeWarning):
    """The warning that an async tool kept the event loop to itself, so that nothing could run beside it."""


@types.coroutine
def supervised(coroutine: Coroutine[Any, Any, Any], job: Job) -> Generator[Any, Any, Any]:
    """Await `coroutine` with context variables of its own, as a new task would, at far less cost."""
    context = job.host.driver.context.copy()
    for prepare in job.call.prepare:
        context.run(prepare)
    resume: Any = coroutine.send
    message: Any = None
    swallowed = 0
    while True:
        began, collections = perf_counter(), gc.get_count()[2]
        try:
            request = context.run(resume, message)
        except StopIteration as stop:
            return stop.value
        finally:
            # A full garbage collection resets that count, and is not the tool's fault.
            if perf_counter() - began > BLOCKING_SECONDS and gc.get_count()[2] >= collections:
                _warn(job.tool.name)
        try:
            gave_way = job.host.driver.now() if request is None else None  # it waits for nothing but its turn
            resume, message = coroutine.send, (yield request)
            if gave_way is not None:
                job.call.lag += job.host.driver.now() - gave_way
            thrown = getattr(message, "error", None)  # trio sends its exceptions, in a box
        except BaseException as error:
            resume, message = coroutine.throw, error
            thrown = error
        if thrown is not None and job.abandoned and (swallowed := swallowed + 1) > MAX_SWALLOWED:
            with suppress(RuntimeError):  # it swallows this too
                context.run(coroutine.close)
            raise thrown


def _warn(name: str) -> None:
    # Where warnings are errors, this one must still not fail a call that has had its effect.
    with suppress(BlockedLoopWarning):
        warnings.warn(
            f"the async tool {name!r} blocked the event loop for over {BLOCKING_SECONDS} s, so no other call "
            "could go on. Await instead of blocking, or make it a plain `def`, which runs on a thread.",
            BlockedLoopWarning,
            stacklevel=1,
        )
