"""Knows which writes of this process are at work in a thread or an executor, where nothing can stop them."""

import threading
from collections import Counter, defaultdict

from planstream.workers.signals import Signal


class _Running:
    """Their idempotency keys."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tries: Counter[str] = Counter()
        self._waiters: defaultdict[str, list[Signal]] = defaultdict(list)

    def __contains__(self, key: str) -> bool:
        return key in self._tries

    def begin(self, key: str) -> None:
        with self._lock:
            self._tries[key] += 1

    def end(self, key: str) -> None:
        with self._lock:
            self._tries[key] -= 1
            if self._tries[key] <= 0:
                del self._tries[key]
                for waiter in self._waiters.pop(key, ()):
                    waiter.set()

    async def ended(self, key: str) -> None:
        with self._lock:
            if key not in self._tries:
                return
            self._waiters[key].append(signal := Signal())
        await signal.wait()


RUNNING = _Running()
