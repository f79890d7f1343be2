"""The one thread that writes to a store for all the runs of a process.

Runs on any thread or event loop put requests in its queue. It serves whatever has gathered in a few commits,
so the threads, connections and waits for the disk do not grow with the runs. Only this thread touches its
connection, so cancelling a run can interrupt nothing. It ends, and closes everything, when no run is held.
"""

import contextlib
import math
import os
import queue
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from planstream.scheduler.errors import Busy, JournalError
from planstream.scheduler.stores import forks
from planstream.scheduler.stores.database import Database
from planstream.scheduler.stores.schema import bring_up_to_date
from planstream.scheduler.stores.signals import LISTEN_SECONDS, Signals
from planstream.scheduler.stores.tables import Group, Hold, Tables

HOLD_SECONDS = 0.5  # to wait for a holder that is just letting go, or has just died
RETRY_SECONDS = 0.02  # between looks at such a holder
HEARTBEAT_SECONDS = 2.0  # between signs of life
MOST_RUNS = 128  # in one commit. SQLite before 3.32 allows a statement 999 values, and a run needs 7.
MOST_CHARACTERS = 16_000_000  # in one commit, unless a single group is larger


@dataclass(slots=True, eq=False)
class Request:
    """Something that a run asks of the writer. If it fails, its hold has the error.

    Attributes:
        action: To take the run, to append `group`, or to append it, if there is one, and let go.
        post: Has a function called on the run's event loop. It is safe on any thread.
        then: What is called there once the request has been served.
        deadline: When to stop waiting for another holder.
    """

    action: Literal["take", "append", "end"]
    hold: Hold
    post: Callable[[Callable[[], None]], object]
    then: Callable[[], None]
    group: Group | None = None
    deadline: float | None = None


class Writer:
    """Serves the requests for one store. Those of one hold are served in the order that they came."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._tables = Tables(database)
        self._signals = Signals(database)
        self._pid = os.getpid()
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._starting = threading.RLock()  # the garbage collector may end a run, on any thread
        self._running = False
        # Only the thread uses the rest.
        self._process = uuid.uuid4().hex
        self._holds: dict[str, Hold] = {}
        self._waiting: dict[Hold, Request] = {}  # to take their runs
        self._unreleased: list[Hold] = []  # that have ended, though their rows may not say so yet
        self._heartbeat = time.monotonic() + HEARTBEAT_SECONDS  # when the next is due
        self._outage: JournalError | None = None  # met in this round, so that the rest need not wait for it

    def submit(self, request: Request) -> None:
        """Queue a request. This never waits."""
        if os.getpid() != self._pid:
            run_id = request.hold.run_id
            request.hold.error = JournalError(f"run {run_id!r} is held by the process that forked this one.")
            _answer([request])
            return
        with self._starting:
            self._requests.put(request)
            if not self._running:
                self._running = True
                try:
                    threading.Thread(target=self._serve, name="planstream-store", daemon=True).start()
                except RuntimeError:  # the system has no more threads, and the next request may try again
                    self._running = False
                    raise

    def _serve(self) -> None:
        while True:
            self._serve_round(self._gather())
            with self._starting:
                if not (self._holds or self._waiting) and self._requests.empty():
                    self._running = False
                    return

    def _gather(self) -> list[Request]:
        requests = []
        with contextlib.suppress(queue.Empty):
            idle = LISTEN_SECONDS if self._is_listening else HEARTBEAT_SECONDS
            requests.append(self._requests.get(timeout=RETRY_SECONDS if self._waiting else idle))
            requests += [self._requests.get() for _ in range(self._requests.qsize())]
        return requests

    def _serve_round(self, requests: list[Request]) -> None:
        """Appends go first, so that a run which ends and is started again finds itself free."""
        self._outage = None
        appends = []
        for request in requests:
            if request.action == "take":
                self._waiting[request.hold] = request
            else:
                self._waiting.pop(request.hold, None)  # it was cancelled before it had its run
                appends.append(request)
        for batch in _batches(appends):
            self._append(batch)
            self._finish(batch)
        for batch in _batches(list(self._waiting.values())):
            self._take(batch)
            self._finish([request for request in batch if request.hold not in self._waiting])
        self._exchange_signals()
        if self._holds and (time.monotonic() >= self._heartbeat or (self._unreleased and not self._outage)):
            self._show_life()

    @property
    def _is_listening(self) -> bool:
        return any(hold.on_signal for hold in self._holds.values())

    def _exchange_signals(self) -> None:
        """A failure here is met again at the next look, or by a run in its own commit."""

        def exchange() -> None:
            self._signals.send([hold for hold in self._waiting if hold.signal and hold.was_busy])
            if is_due:
                for hold, entry in self._signals.hear(self._holds):
                    if hold.on_signal:
                        hold.on_signal(entry)

        is_due = time.monotonic() >= self._signals.next_look and self._is_listening
        if not self._outage and (is_due or self._signals.are_out or any(h.signal for h in self._waiting)):
            with contextlib.suppress(Exception):
                self._with_connection(exchange, create=False)

    def _finish(self, served: Sequence[Request]) -> None:
        """The store is closed before the last run hears, so that its caller can move or delete the file."""
        if not (self._holds or self._waiting):
            self._exchange_signals()
            with contextlib.suppress(Exception), forks.using(self._database):
                self._database.withdraw()
                self._database.disconnect()
            self._process, self._unreleased = uuid.uuid4().hex, []
        _answer(served)

    def _append(self, batch: Sequence[Request]) -> None:
        own = [request for request in batch if self._holds.get(request.hold.run_id) is request.hold]
        failed = self._each_or_all(self._commit, own)
        for request in own:
            if request.action == "end":
                del self._holds[request.hold.run_id]
                if request in failed:
                    self._unreleased.append(request.hold)

    def _commit(self, batch: Sequence[Request]) -> None:
        groups = [request.group for request in batch if request.group and not request.hold.error]
        ended = [request.hold for request in batch if request.action == "end"]
        if groups:
            self._database.announce(self._process)
        if groups or ended:
            self._tables.append(groups, ended)

    def _take(self, batch: Sequence[Request]) -> None:
        wanted = [request for request in batch if request.hold.run_id not in self._holds]
        failed = self._each_or_all(self._claim, wanted)
        self._unreleased += [request.hold for request in failed if request.hold.in_row]
        now = time.monotonic()
        for request in batch:
            hold = request.hold
            if hold.error or self._holds.get(hold.run_id) is hold:
                del self._waiting[hold]
            elif request.deadline is None:
                hold.was_busy, request.deadline = True, math.inf if hold.waits else now + HOLD_SECONDS
            elif now > request.deadline:
                hold.error = Busy(
                    f"run {hold.run_id!r} is going on elsewhere. Wait for that to end, or stop it."
                )
                del self._waiting[hold]

    def _claim(self, batch: Sequence[Request]) -> None:
        bring_up_to_date(self._database)
        self._database.announce(self._process)
        for hold in self._tables.take([request.hold for request in batch], self._process):
            self._holds[hold.run_id] = hold

    def _show_life(self) -> None:
        """Stay present, and let go of runs that ended while the store was failing.

        Errors are left for a run to meet in its own commit, and the next heartbeat tries again.
        """

        def release() -> None:
            while self._unreleased:
                self._tables.append([], self._unreleased[:MOST_RUNS])
                del self._unreleased[:MOST_RUNS]

        self._heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        with contextlib.suppress(Exception):
            self._with_connection(release, create=False)
        with contextlib.suppress(Exception), forks.using(self._database):
            self._database.announce(self._process)

    def _each_or_all(self, work: Callable[[Sequence[Request]], None], batch: list[Request]) -> list[Request]:
        """Do the work for all at once or, if one of them spoils that, for each. Return those that failed."""
        if not batch:
            return []
        problem = self._outage
        if problem is None:
            try:
                self._with_connection(partial(work, batch), create=batch[0].action == "take")
                return []
            except Exception as error:
                problem = self._database.plain(error)
                if self._database.stops_every_run(error):
                    self._outage = problem
                elif len(batch) > 1:
                    return [failed for request in batch for failed in self._each_or_all(work, [request])]
        for request in batch:
            request.hold.error = request.hold.error or JournalError(*problem.args)
        return batch

    def _with_connection(self, work: Callable[[], None], *, create: bool) -> None:
        """If the connection turns out to have been dropped, the work is done once more on a new one."""
        database = self._database
        with forks.using(database):
            for is_last_try in (False, True):
                if not database.connected:
                    self._connect(create=create)
                try:
                    work()
                    return
                except Exception as error:
                    dropped = not database.connected
                    if database.stops_every_run(error):
                        database.disconnect()  # after a failover, a new connection may reach another server
                    if is_last_try or not dropped:
                        raise

    def _connect(self, *, create: bool) -> None:
        self._database.disconnect()
        try:
            self._database.connect(create=create)
        except Exception:
            self._database.disconnect()
            raise


def _batches(requests: list[Request]) -> Iterator[list[Request]]:
    """Split requests into commits, in order. No commit has two requests for one run."""
    batch: dict[str, Request] = {}
    characters = 0
    for request in requests:
        size = len(request.group.text) if request.group else 0
        full = len(batch) == MOST_RUNS or characters + size > MOST_CHARACTERS
        if batch and (full or request.hold.run_id in batch):
            yield list(batch.values())
            batch, characters = {}, 0
        batch[request.hold.run_id] = request
        characters += size
    if batch:
        yield list(batch.values())


def _answer(requests: Sequence[Request]) -> None:
    """Wake each event loop once, however many of its runs were served."""
    by_loop = defaultdict(list)
    for request in requests:
        by_loop[request.post].append(request.then)
    for post, functions in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            post(partial(_call_each, functions))


def _call_each(functions: list[Callable[[], None]]) -> None:
    with contextlib.ExitStack() as stack:  # which goes on to the others if one raises
        for function in reversed(functions):
            stack.callback(function)
