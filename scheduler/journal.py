"""A run's journal, which appends its entries to the store in order and in groups.

Adding an entry never waits. Entries gather while the group before them is with the store's writer, so a crash
loses only the newest, and never one from the middle. The journal has no task of its own: it moves by
callbacks of the event loop, which nothing cancels. A task only waits to hear, and may stop at any time.
It does stop when the run's time is up, and the writer then goes on alone.
"""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Literal

import anyio

from planstream.scheduler.errors import JournalError
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import Entry, Group, Hold, RunState, first_state
from planstream.scheduler.stores.writer import Request, Writer
from planstream.scheduler.tasks import loop_callbacks, wait_through_cancellation


class Journal:
    """The entries of one run or chat, for whoever holds it. It belongs to one event loop.

    Attributes:
        past: What the run had recorded before.
        state: Stored with each group.
        on_error: Told when a commit fails. Nothing is committed after that.
    """

    def __init__(self, writer: Writer, hold: Hold, budget: Budget) -> None:
        self.past: list[Entry] = []
        self.state: RunState = first_state(hold.run_id)
        self.on_error: Callable[[JournalError], object] = lambda error: None
        self._writer = writer
        self.hold = hold
        self._budget = budget
        self._soon, self._post = loop_callbacks()
        self._error: JournalError | None = None
        self._busy = False  # a group is with the writer, or is about to be sent
        self._unsynced = False  # the last group did not wait for the disk
        self._ended = False
        # The group that is gathering now.
        self._entries: list[Entry] = []
        self._durable = False
        self._waiters: list[anyio.Event] = []

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._send_soon()

    async def commit(self, entry: Entry, *, durable: bool) -> None:
        """Return once this entry, and so all before it, is stored."""
        self.add(entry)
        await self.flush(durable=durable)

    async def flush(self, *, durable: bool = False) -> None:
        """Return once every entry so far is stored and, if `durable`, is on the disk."""
        if self._ended:
            raise JournalError(f"run {self.hold.run_id!r} is no longer held, so nothing more can be stored.")
        self._durable |= durable
        self._waiters.append(stored := anyio.Event())
        self._send_soon()
        with self._budget.waiting_for_store(with_grace=True):
            await stored.wait()
        if self._error:
            raise self._error

    def _send_soon(self) -> None:
        if not (self._busy or self._ended):
            self._busy = True
            # Two turns of the loop, so that one call's outcome and the next one's intent share a commit.
            self._soon(partial(self._soon, self._send))

    def _send(self) -> None:
        if self._ended:
            return
        waiters, self._waiters = self._waiters, []
        if group := self._close_group():
            self._submit("append", waiters, group)
        else:
            self._served(waiters)

    def _close_group(self) -> Group | None:
        """Return what has gathered. A group with no entries serves to bring earlier ones to the disk."""
        entries, self._entries = self._entries, []
        durable, self._durable = self._durable, False
        if self._error or not (entries or (durable and self._unsynced)):
            return None
        try:
            text = json.dumps(entries, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError) as error:
            self._fail(JournalError(f"an entry of run {self.hold.run_id!r} cannot be stored: {error}"))
            return None
        self._unsynced = not durable
        return Group(self.hold, text, self.state, durable)

    def _submit(
        self, action: Literal["take", "append", "end"], waiters: list[anyio.Event], group: Group | None = None
    ) -> None:
        self._writer.submit(Request(action, self.hold, self._post, partial(self._served, waiters), group))

    def _served(self, waiters: list[anyio.Event]) -> None:
        self._busy = False
        for waiter in waiters:
            waiter.set()
        if self._entries or self._waiters:
            self._send_soon()
        if self.hold.error:
            self._fail(self.hold.error)

    def _fail(self, error: JournalError) -> None:
        if self._error is None:
            self._error = error
            self.on_error(error)

    async def _take(self) -> None:
        self._submit("take", [taken := anyio.Event()])
        with self._budget.waiting_for_store():
            await taken.wait()
        if self._error:
            raise self._error
        self.past, self.hold.past = self.hold.past, []

    def _end(self, *waiters: anyio.Event) -> None:
        """Hand over the rest, and the hold. The writer sees to both, whatever becomes of this task."""
        self._ended = True
        self._submit("end", [*self._waiters, *waiters], self._close_group())


@asynccontextmanager
async def held(
    store: Store, run_id: str, title: str, budget: Budget | None = None, **options: Any
) -> AsyncIterator[Journal]:
    """The run's journal, which nobody else can have meanwhile. The rest is committed at the end.

    The `options` are those of `Hold`.
    """
    budget = budget or Budget(Limits())
    journal = Journal(store.writer(), Hold(run_id, title, **options), budget)
    can_wait, cancelled, is_taken = True, False, False
    ended = anyio.Event()
    cancellation = anyio.get_cancelled_exc_class()
    try:
        await journal._take()
        is_taken = True
        yield journal
    except BaseException as error:
        can_wait = not isinstance(error, GeneratorExit)  # a task that is being collected has no loop
        cancelled = isinstance(error, cancellation)
        raise
    finally:
        journal._end(ended)
        if can_wait:
            deadline = budget.store_deadline(with_grace=is_taken)
            await wait_through_cancellation(ended, already_cancelled=cancelled, deadline=deadline)
