"""Ends a try that takes too long. Time spent waiting for a turn does not count."""

from typing import Any

import anyio

from planstream.workers.job import Job, Run


def timed(run: Run, seconds: float) -> Run:
    async def time(job: Job) -> Any:
        with anyio.move_on_after(seconds) as job.timer:
            return await run(job)
        raise TimeoutError(f"it took longer than its timeout of {seconds:g} s")

    return time
