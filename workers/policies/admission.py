"""Admission, which gets each try of a call the permits of its tool's limiters, and a slot in the pool.

It never waits for one while holding the other.

Waiting in a slot would starve the run's other tools, and waiting with a permit would starve other runs.
"""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import LimitExceeded
from planstream.scheduler.node import Wait
from planstream.workers.job import Job, RunJob
from planstream.workers.limiter import Limiter, Permit
from planstream.workers.policies.http_errors import pause_asked_by

_REASONS: tuple[Wait, ...] = ("concurrency", "rate", "slot")


class _Turnstile:
    """A lock that lets one call of a run at a time go to and fro between the queue for permits and the queue
    for slots.

    More would be quadratic.
    """

    def __init__(self, reason: Wait) -> None:
        self.lock = anyio.Lock(fast_acquire=True)
        self.reason = reason


class Admission:
    """The step that makes a try wait for its permits and its slot.

    An HTTP 429 pauses the limiters of the `service`, but not those of this `machine`.
    """

    def __init__(
        self, run: RunJob, service: Sequence[Limiter], machine: Sequence[Limiter], *, takes_slot: bool
    ) -> None:
        self._run = run
        self._service = service
        self._limiters = [*service, *machine]
        self._takes_slot = takes_slot
        self._bound: Wait | None = next((limiter.bound for limiter in self._limiters if limiter.bound), None)
        self._turnstiles: weakref.WeakKeyDictionary[Driver, _Turnstile] = weakref.WeakKeyDictionary()

    async def __call__(self, job: Job) -> Any:
        driver, call = job.host.driver, job.call
        # A hedge waits while the first try runs, so its waits are not the call's.
        waiting = (lambda reason: None) if job.is_hedge else partial(driver.note_wait, call)
        async with AsyncExitStack() as held:
            if self._bound:
                # The permit may be held by an agent of this run that is waiting for a person.
                rests = not self._takes_slot and self._bound == "concurrency"
                turnstile = self._turnstiles.setdefault(driver, _Turnstile(self._bound))
                waiting(turnstile.reason)
                async with AsyncExitStack() as queueing:
                    queueing.enter_context(driver.resting() if rests else nullcontext())
                    await queueing.enter_async_context(turnstile.lock)
                    if not job.is_hedge:
                        call.waiting_for = turnstile.reason  # as those ahead have since found out
                    permits = await self._enter(job, held, waiting)
                    waiting(None)
                    waits = call.waits or {}
                    turnstile.reason = max((self._bound, *_REASONS), key=lambda reason: waits.get(reason, 0))
            else:
                permits = await self._enter(job, held, waiting)
            if job.is_hedge and call.budget.tool_calls_left < 1:
                raise LimitExceeded("no hedge was made")  # without failing the run for it
            driver.begin(call)
            for limiter, permit in zip(self._limiters, permits, strict=True):
                limiter.start(permit)
            if job.on_start:
                job.on_start()
            try:
                return await self._run(job)
            except Exception as error:
                if seconds := pause_asked_by(error):
                    for limiter in self._service:
                        limiter.pause(seconds)
                raise

    async def _enter(self, job: Job, held: AsyncExitStack, waiting: Callable[[Wait], object]) -> list[Permit]:
        pool, slot_first = job.host.driver.pool, False
        while True:
            async with AsyncExitStack() as taken:
                if slot_first:
                    waiting("slot")
                    await taken.enter_async_context(pool.slot(job.call))
                permits = []
                for limiter in self._limiters:
                    if permit := limiter.take_if_free() if slot_first else await limiter.acquire(waiting):
                        permits.append(permit)
                        taken.callback(limiter.release, permit)
                if len(permits) < len(self._limiters):
                    slot_first = False
                    continue
                if self._takes_slot and not slot_first:
                    if slot_first := bool(self._bound) and not pool.has_room:
                        continue
                    waiting("slot")
                    await taken.enter_async_context(pool.slot(job.call))
                await checkpoint_if_cancelled()  # its turn and its cancellation may have come together
                # A 429 may have come meanwhile.
                if not any(limiter.paused_for() for limiter in self._limiters):
                    held.push_async_exit(taken.pop_all())
                    return permits
