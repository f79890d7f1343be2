"""Tries a failed call again, after a growing and random delay."""

import dataclasses
import random
from typing import Any

import anyio

from planstream.scheduler.errors import ContractError, LimitExceeded, Rejected, Stop, describe
from planstream.workers.job import Job, RunJob
from planstream.workers.policies.http_errors import LONGEST_PAUSE, TurnedAway, retry_after, status_of

FIRST_DELAY = 0.2
LONGEST_DELAY = 20.0
_PASSING_CLIENT_ERRORS = (408, 409, 425, 429)
_jitter = random.Random()  # not the module's, which the application may have seeded


def retried(run: RunJob, retries: int, *, writes: bool, harmless: bool) -> RunJob:
    """The step that makes further tries.

    Args:
        writes: Whether the tool makes a write of its own, of which a 429 says that it changed nothing.
        harmless: Whether a call may safely take effect twice. If not, only a 429 is tried again.
    """

    async def retry(job: Job) -> Any:
        attempt, only_429 = 0, True
        while True:
            attempt += 1
            try:
                return await run(dataclasses.replace(job, attempt=attempt))
            except Exception as error:
                asked = retry_after(error) or 0
                only_429 = only_429 and status_of(error) == 429
                is_safe = harmless or only_429
                if attempt > retries or asked > LONGEST_PAUSE or not (is_safe and _may_pass(error)):
                    if writes and only_429 and not isinstance(error, Rejected):
                        raise TurnedAway(describe(error), error) from error
                    raise
            backoff = min(FIRST_DELAY * 2 ** min(attempt - 1, 20), LONGEST_DELAY)
            job.host.driver.note_wait(job.call, "retry")
            job.host.driver.between_tries(job.call)
            await anyio.sleep(max(asked, backoff / 2) + _jitter.uniform(0, backoff / 2))

    return retry


def _may_pass(error: Exception) -> bool:
    status = status_of(error)
    refused = status is not None and 400 <= status < 500 and status not in _PASSING_CLIENT_ERRORS
    is_final = isinstance(error, ContractError | LimitExceeded | Rejected | Stop)
    return not refused and (isinstance(error, TurnedAway) or not is_final)
