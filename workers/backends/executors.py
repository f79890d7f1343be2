"""The backend for a tool whose `worker` is a `concurrent.futures.Executor`.

The executor is the user's to shut down.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from planstream.workers.backends.parcels import call_to_the_end, outcome_of, pack_call, portable, run_packed
from planstream.workers.job import Job, RunJob
from planstream.workers.signals import Signal


def on_executor(executor: Executor) -> RunJob:
    shares_memory = isinstance(executor, ThreadPoolExecutor) and "Interpreter" not in type(executor).__name__

    async def run(job: Job) -> Any:
        if shares_memory:
            future = executor.submit(copy_context().run, call_to_the_end, job.bound())
        else:
            future = executor.submit(run_packed, pack_call(portable(job)))
        job.handed_over()
        future.add_done_callback(lambda _: job.came_back())
        await until_done(future)
        return job.accept(future.result() if shares_memory else outcome_of(future.result()))

    return run


async def until_done(future: Any) -> None:
    """Wait for a future. If this is cancelled, so is the future, as far as it can be."""
    done = Signal()
    future.add_done_callback(lambda _: done.set())
    try:
        await done.wait()
    except BaseException:
        future.cancel()
        raise
