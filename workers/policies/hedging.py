"""Starts a second try of a read that is slow, and takes whichever succeeds first."""

import dataclasses
from typing import Any

import anyio

from planstream.scheduler.errors import Stop
from planstream.scheduler.tasks import background_tasks
from planstream.workers.job import Job, RunJob


def hedged(run: RunJob, seconds: float) -> RunJob:
    async def race(job: Job) -> Any:
        running = anyio.Event()
        values: list[Any] = []
        errors: list[BaseException] = []
        tries = 0

        async def one_try(**changes: Any) -> None:
            nonlocal tries
            tries += 1
            try:
                values.append(await run(dataclasses.replace(job, race=tasks.cancel_scope, **changes)))
            except (KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:
                await anyio.lowlevel.checkpoint_if_cancelled()
                errors.insert(len(errors) if "is_hedge" in changes else 0, error)
                if isinstance(error, Stop):
                    job.call.budget.abort(error)
            if values or len(errors) == tries:
                tasks.cancel_scope.cancel()

        async def hedge() -> None:
            await running.wait()  # waiting for a turn is not slowness
            await anyio.sleep(seconds)
            await one_try(is_hedge=True)

        async with background_tasks() as tasks:
            tasks.start_soon(hedge)
            await one_try(on_start=running.set)
            await anyio.sleep_forever()
        if values:
            return values[0]
        raise errors[0]

    return race
