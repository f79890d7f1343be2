"""Runs a blocking tool on a thread."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import anyio
import anyio.to_thread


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
            result = function()
            return list(result) if isinstance(result, Iterator) else result  # a generator blocks too
        finally:
            if afterwards:
                afterwards()

    # The run's pool is the bound. anyio's shared limiter would add a lower one, of 40.
    return await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
