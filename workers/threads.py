"""Runs a blocking tool on a thread."""

from collections.abc import Callable, Sequence
from typing import Any

import anyio
import anyio.to_thread

from planstream.workers.generators import collected


async def on_thread(
    function: Callable[[], Any],
    afterwards: Callable[[], None] | None = None,
    before: Sequence[Callable[[], object]] = (),
) -> Any:
    """The caller's context variables carry over. If it is cancelled, the result is dropped."""

    def call() -> Any:
        try:
            for prepare in before:
                prepare()
            return collected(function())  # a generator blocks too
        finally:
            if afterwards:
                afterwards()

    # The run's pool is the bound. anyio's shared limiter would add a lower one, of 40.
    return await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
