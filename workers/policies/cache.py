"""Keeps a read's results for a time, and merges equal reads in flight, across runs.

An entry is good only until a write that conflicts with it begins or ends, in any run of the process.
"""

import threading
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from planstream.scheduler.errors import LimitExceeded
from planstream.workers.isolation import IMMUTABLE, detach
from planstream.workers.job import Job, RunJob
from planstream.workers.signals import Signal, shared_time

MAX_ENTRIES = 1024
_BUCKETS = 1024  # of resources, so that the counts of writes stay bounded


class _Writes:
    """The counts of writes in this process, by resource.

    A cached read is good while its count is unchanged.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all = 0
        self._anywhere = 0
        self._by_resource = [0] * _BUCKETS

    def count(self, resource: str | None) -> None:
        with self._lock:
            self._all += 1
            if resource is None:
                self._anywhere += 1
            else:
                self._by_resource[hash(resource) % _BUCKETS] += 1

    def version(self, resource: str | None) -> int:
        return (
            self._all if resource is None else self._anywhere + self._by_resource[hash(resource) % _BUCKETS]
        )


_writes = _Writes()


def invalidating(run: RunJob) -> RunJob:
    async def write(job: Job) -> Any:
        _writes.count(job.resource)
        job.on_late_end = lambda: _writes.count(job.resource)
        try:
            return await run(job)
        finally:
            _writes.count(job.resource)

    return write


@dataclass(slots=True)
class _Entry:
    """One cached read: its outcome or, while it is in flight, the equal calls that wait for it."""

    version: int
    kept: object  # what the key counts by address
    followers: list[Signal] | None = field(default_factory=list)  # None once the call has ended
    made: float | None = None
    value: Any = None
    error: Exception | None = None


class Cache:
    """The step that answers a read from an equal one that is recent or still in flight."""

    def __init__(self, run: RunJob, seconds: float, *, is_nested: bool) -> None:
        self._is_nested = is_nested
        self._run = run
        self._seconds = seconds
        self._lock = threading.Lock()
        self._entries: OrderedDict[object, _Entry] = OrderedDict()

    async def __call__(self, job: Job) -> Any:
        deps, owner = job.host.deps, getattr(job.tool.function, "__self__", None)
        whose = (type(deps), deps) if type(deps) in IMMUTABLE else id(deps)
        key = whose, id(owner), job.identities.of_call(job.tool.contract, job.arguments, "exact")
        while True:
            signal = None
            with self._lock:
                version, entry = _writes.version(job.resource), self._entries.get(key)
                leads = entry is None or entry.version != version or not self._is_live(entry)
                if leads or entry is None:
                    entry = self._entries[key] = _Entry(version, (deps, owner, job.arguments))
                elif entry.followers is not None:
                    entry.followers.append(signal := Signal())
                self._entries.move_to_end(key)
                if len(self._entries) > MAX_ENTRIES:
                    self._entries.popitem(last=False)
            if leads:
                return await self._lead(job, entry)
            if signal:
                job.host.driver.note_wait(job.call, "twin")
                with job.host.driver.resting() if self._is_nested else nullcontext():
                    await signal.wait()
            if entry.made is not None or entry.error:  # or else its run was cancelled: try again
                job.call.started, job.call.reused = job.host.driver.note_wait(job.call, None), True
                if entry.error:
                    raise entry.error
                return detach(entry.value)

    def _is_live(self, entry: _Entry) -> bool:
        if entry.followers is not None:
            return True
        return entry.made is not None and 0 <= shared_time() - entry.made < self._seconds

    async def _lead(self, job: Job, entry: _Entry) -> Any:
        try:
            value = await self._run(job)
            entry.value, entry.made = detach(value), shared_time()  # its caller may change the original
            return value
        except Exception as error:
            entry.error = None if isinstance(error, LimitExceeded) else error  # that is this run's alone
            raise
        finally:
            with self._lock:
                followers, entry.followers = entry.followers or [], None
            for follower in followers:
                follower.set()
