"""The means to wait and wake across threads and event loops, for what all runs in a process share."""

import sys
import threading
import time
from contextlib import suppress
from typing import Any

import anyio
from anyio.lowlevel import current_token


class Signal:
    """An event that is awaited on the loop that made it, and that any thread may set."""

    def __init__(self) -> None:
        self._event = anyio.Event()
        self._thread = threading.get_ident()
        self._loop: Any = current_token().native_token

    def set(self) -> None:
        if threading.get_ident() == self._thread:
            self._event.set()
        else:
            with suppress(RuntimeError):  # its loop has ended, so nobody is waiting
                soon = getattr(self._loop, "call_soon_threadsafe", None) or self._loop.run_sync_soon
                soon(self._event.set)

    async def wait(self) -> None:
        await self._event.wait()


def shared_time() -> float:
    """The loop's time, which a test may have made virtual, but comparable between real loops."""
    trio = sys.modules.get("trio")
    # trio offsets each loop's clock by a random amount.
    if (
        trio
        and trio.lowlevel.in_trio_task()
        and type(trio.lowlevel.current_clock()).__name__ == "SystemClock"
    ):
        return time.monotonic()
    return anyio.current_time()
