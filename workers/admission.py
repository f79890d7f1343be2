"""Lets a try through the tool's limiters, then takes a slot for it. So it never waits in a slot."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from anyio.lowlevel import checkpoint_if_cancelled

from planstream.scheduler.errors import LimitExceeded
from planstream.workers.http_errors import pause_asked_by
from planstream.workers.job import Job, Run
from planstream.workers.limiter import Limiter


def admitted(run: Run, service: Sequence[Limiter], machine: Sequence[Limiter], *, takes_slot: bool) -> Run:
    """A 429 pauses the limiters of the `service`, but not those of this `machine`."""
    limiters = [*service, *machine]

    async def admit(job: Job) -> Any:
        driver, call = job.host.driver, job.call
        # A hedge waits while the first try runs, so its waits are not the call's.
        waiting = (lambda reason: None) if job.is_hedge else partial(driver.note_wait, call)
        while True:
            async with AsyncExitStack() as held:
                permits = []
                for limiter in limiters:
                    permits.append(permit := await limiter.acquire(waiting))
                    held.callback(limiter.release, permit)
                if takes_slot:
                    waiting("slot")
                    await held.enter_async_context(driver.pool.slot(call))
                await checkpoint_if_cancelled()  # its turn and its cancellation may have come together
                if any(limiter.paused_for() for limiter in limiters):
                    continue  # a 429 came meanwhile
                if job.is_hedge and not call.budget.has_tool_calls_left:
                    raise LimitExceeded("no hedge was made")  # without failing the run for it
                driver.begin(call)
                for limiter, permit in zip(limiters, permits, strict=True):
                    limiter.start(permit)
                if job.on_start:
                    job.on_start()
                try:
                    return await run(job)
                except Exception as error:
                    if seconds := pause_asked_by(error):
                        for limiter in service:
                            limiter.pause(seconds)
                    raise

    return admit
