"""Appends a run's entries to its store, in order and in groups.

Adding an entry never waits. One task commits whatever has gathered while it was committing the group before,
so a crash loses only the newest entries, and never one from the middle.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio
import anyio.to_thread
from anyio.lowlevel import checkpoint

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import Entry, RunState, Tables
from planstream.scheduler.tasks import background_tasks


class Journal:
    """
    Attributes:
        past: What the run had recorded before.
        state: Stored with each group.
        on_error: Told when a commit fails. Nothing is committed after that.
    """

    def __init__(self) -> None:
        self.past: list[Entry] = []
        self.state: RunState = "running"
        self.on_error: Callable[[JournalError], object] = lambda error: None
        self._tables: Tables | None = None
        self._error: JournalError | None = None
        self._entries: list[Entry] = []
        self._durable = False
        self._gathered = anyio.Event()
        self._committed = anyio.Event()  # for the entries that are gathering now
        self._lock = anyio.Lock()
        self._thread = anyio.CapacityLimiter(1)  # the shared limiter may be full

    def add(self, entry: Entry) -> None:
        if not self._entries:
            self._gathered.set()
        self._entries.append(entry)

    async def commit(self, entry: Entry, *, durable: bool) -> None:
        """Return once this entry, and so all before it, is stored."""
        self.add(entry)
        self._durable |= durable
        await self._committed.wait()
        if self._error:
            raise self._error

    async def flush(self, *, durable: bool = False) -> None:
        self._durable |= durable
        await self._commit_group()
        if self._error:
            raise self._error

    async def _keep_committing(self) -> None:
        while True:
            await self._gathered.wait()
            await checkpoint()  # so that one call's outcome and the next one's intent share a commit
            self._gathered = anyio.Event()
            await self._commit_group()

    async def _commit_group(self) -> None:
        async with self._lock:
            entries, self._entries = self._entries, []
            committed, self._committed = self._committed, anyio.Event()
            durable, self._durable = self._durable, False
            tables, state = self._tables, self.state
            try:
                if tables and entries and not self._error:
                    await self._blocking(lambda: tables.append(entries, state, durable=durable))
            except JournalError as error:
                self._error = error
                self.on_error(error)
            committed.set()

    async def _blocking(self, function: Callable[[], object]) -> None:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(function, limiter=self._thread)


@asynccontextmanager
async def held(store: Store, run_id: str, title: str) -> AsyncIterator[Journal]:
    """The run's journal, which nobody else can have meanwhile. The rest is committed at the end."""
    journal = Journal()

    def take() -> None:
        journal._tables = store.connect(create=True)
        journal.past = journal._tables.take(run_id, title)

    try:
        await journal._blocking(take)
        async with background_tasks() as tasks:
            tasks.start_soon(journal._keep_committing)
            yield journal
    finally:
        with anyio.CancelScope(shield=True):
            await journal._commit_group()
            if journal._tables:
                await journal._blocking(journal._tables.close)
