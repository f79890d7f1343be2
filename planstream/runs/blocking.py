"""Runs a coroutine for a caller that is not async.

All such runs share one event loop on a background thread. So it does not matter whether the caller's
thread has a loop of its own, as a notebook's has, and clients that tools and models keep between
runs stay on the loop that opened their connections.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import anyio

from planstream.scheduler.driver import IN_GRACE

T = TypeVar("T")

SECONDS_TO_UNWIND = 0.5  # after Ctrl-C, for tools to run their `finally` blocks
SECONDS_TO_HEAR = 0.1


class _Background:
    """The shared event loop and its background thread, which start on first use."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.thread: threading.Thread | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.thread = threading.Thread(target=self._loop.run_forever, name="planstream", daemon=True)
                self.thread.start()
            return self._loop


_background = _Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.forget)  # a child has no such thread


def run_blocking(main: Callable[[], Awaitable[T]]) -> T:
    outcome: Future[T] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await main())
        except BaseException as error:  # even KeyboardInterrupt must not end the shared loop
            outcome.set_exception(error)

    if threading.current_thread() is _background.thread:  # an async tool: that loop is the one blocked
        with ThreadPoolExecutor(1) as spare:
            spare.submit(contextvars.copy_context().run, lambda: anyio.run(run))
        return outcome.result()

    task = asyncio.run_coroutine_threadsafe(run(), _background.loop())
    try:
        while not outcome.done():  # a signal that comes just as a wait begins is heard only when that ends
            wait([outcome], timeout=SECONDS_TO_HEAR)
    except BaseException:
        task.cancel()
        wait([outcome], timeout=SECONDS_TO_UNWIND)
        while IN_GRACE and not outcome.done():  # a second Ctrl-C ends this wait
            wait([outcome], timeout=SECONDS_TO_HEAR)
            if not IN_GRACE:  # the write's outcome is yet to be stored
                wait([outcome], timeout=SECONDS_TO_UNWIND)
        raise
    return outcome.result()
