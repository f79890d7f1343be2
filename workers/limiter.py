"""Limits on a service, which hold across all runs, threads and event loops in the process."""

from __future__ import annotations

import math
import re
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from planstream.scheduler.node import Wait
from planstream.workers.signals import Signal, shared_time

_RATE = re.compile(r"\s*(\d+)\s*/\s*(\d+(?:\.\d+)?)?\s*(s|sec|second|m|min|minute|h|hr|hour|d|day)s?\s*")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
# The server counts a call when it arrives, which is some time between its start and its end. So a
# call stays in the window from its end, but at most this much of the period longer than from its start.
MARGIN = 0.04


@dataclass(slots=True)
class Permit:
    """A limiter's permission for one call to start."""

    leaves_window: float | None = None  # None until the call starts


class Limiter:
    """A limit on how many calls may run at once, and on how fast they may start.

    Pass one as `limiter=` to several tools that call the same service.

    Args:
        concurrency: How many calls may run at once.
        rate: How many may start in any window of time, such as "10/s", "600/min" or "5/10s".
    """

    def __init__(self, *, concurrency: int | None = None, rate: str | None = None) -> None:
        if concurrency is not None and not (isinstance(concurrency, int) and concurrency >= 1):
            raise ValueError(f"concurrency must be a whole number, 1 or more, not {concurrency!r}")
        self._concurrency = concurrency or math.inf
        self._count, self._period = (math.inf, 0.0) if rate is None else _parse(rate)
        self.bound: Wait | None = "rate" if rate else "concurrency" if concurrency else None
        self._lock = threading.Lock()
        self._queue: OrderedDict[object, Signal] = OrderedDict()  # only the first has a timer
        self._held = 0
        self._unstarted = 0
        self._window: deque[Permit] = deque()
        self._pause = (0.0, 0.0)  # from, until
        self._reason: Wait = "concurrency"

    async def acquire(self, waiting: Callable[[Wait], object]) -> Permit:
        """First come, first served. `waiting` is told the reason for each wait."""
        me = object()
        try:
            while True:
                with self._lock:
                    delay = self._delay() if next(iter(self._queue), me) is me else math.inf
                    if delay <= 0:
                        return self._take()
                    signal = self._queue[me] = Signal()
                waiting(self._reason)
                with anyio.move_on_after(delay):
                    await signal.wait()
        finally:
            with self._lock:
                if self._queue.pop(me, None):
                    self._wake()

    def take_if_free(self) -> Permit | None:
        """Ahead of the queue, for one who has had a turn and gave it up."""
        with self._lock:
            return self._take() if self._delay() <= 0 else None

    def _take(self) -> Permit:
        self._held += 1
        self._unstarted += 1
        return Permit()

    def start(self, permit: Permit) -> None:
        with self._lock:
            self._unstarted -= 1
            permit.leaves_window = shared_time() + self._period * (1 + MARGIN)
            if self._period:
                self._window.append(permit)
                self._wake()

    def release(self, permit: Permit) -> None:
        with self._lock:
            self._held -= 1
            if permit.leaves_window is None:
                self._unstarted -= 1
            else:
                permit.leaves_window = min(permit.leaves_window, shared_time() + self._period)
            self._wake()

    def pause(self, seconds: float) -> None:
        """Start nothing for this long."""
        with self._lock:
            now = shared_time()
            self._pause = (now, now + max(seconds, self.paused_for()))

    def paused_for(self) -> float:
        since, until = self._pause
        now = shared_time() if until else 0
        return until - now if since <= now < until - 1e-6 else 0

    def _delay(self) -> float:
        """Seconds until a permit is free, or infinity if that takes a release."""
        now, window = shared_time(), self._window
        # A time beyond reach is from another clock, such as an earlier test's virtual one.
        reach = now + self._period * (1 + 2 * MARGIN)
        while window and not now < (window[0].leaves_window or 0) <= reach:
            window.popleft()
        if paused := self.paused_for():
            self._reason = "rate"
            return paused
        if len(window) + self._unstarted >= self._count:
            self._reason = "rate"
            return max((window[0].leaves_window or 0) - now, 1e-6) if window else math.inf
        self._reason = "concurrency"
        return math.inf if self._held >= self._concurrency else 0

    def _wake(self) -> None:
        if self._queue:
            next(iter(self._queue.values())).set()


def _parse(rate: str) -> tuple[float, float]:
    match = _RATE.fullmatch(rate) if isinstance(rate, str) and not rate.endswith("ms") else None
    if not match or not int(match[1]) or not float(match[2] or 1):
        raise ValueError(
            f'rate must be a count over a period, such as "10/s", "600/min" or "5/10s", not {rate!r}'
        )
    return int(match[1]), float(match[2] or 1) * _SECONDS[match[3][0]]
