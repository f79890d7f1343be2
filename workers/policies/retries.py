"""Tries a failed call again, after a growing and random delay."""

import dataclasses
import random
from typing import Any

import anyio

from planstream.scheduler.errors import ContractError, LimitExceeded, Rejected, Stop
from planstream.workers.job import Job, RunJob
from planstream.workers.policies.http_errors import LONGEST_PAUSE, retry_after, status_of

FIRST_DELAY = 0.2
LONGEST_DELAY = 20.0
_PASSING_CLIENT_ERRORS = (408, 409, 425, 429)
_jitter = random.Random()  # not the module's, which the application may have seeded


def retried(run: RunJob, retries: int) -> RunJob:
    async def retry(job: Job) -> Any:
        attempt = 0
        while True:
            attempt += 1
            try:
                return await run(dataclasses.replace(job, attempt=attempt))
            except Exception as error:
                asked = retry_after(error) or 0
                if attempt > retries or asked > LONGEST_PAUSE or not _may_pass(error):
                    raise
            backoff = min(FIRST_DELAY * 2 ** min(attempt - 1, 20), LONGEST_DELAY)
            job.host.driver.note_wait(job.call, "retry")
            await anyio.sleep(max(asked, backoff / 2) + _jitter.uniform(0, backoff / 2))

    return retry


def _may_pass(error: Exception) -> bool:
    status = status_of(error)
    refused = status is not None and 400 <= status < 500 and status not in _PASSING_CLIENT_ERRORS
    return not refused and not isinstance(error, ContractError | LimitExceeded | Rejected | Stop)
