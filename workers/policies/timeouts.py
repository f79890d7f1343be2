"""Ends a try that takes too long. Time spent waiting for a turn does not count."""

from typing import Any

import anyio

from planstream.workers.job import Job, RunJob


def timed(run: RunJob, seconds: float) -> RunJob:
    async def time(job: Job) -> Any:
        with anyio.move_on_after(seconds) as job.timer:
            return await run(job)
        raise TimeoutError(f"it took longer than its timeout of {seconds:g} s")

    return time
