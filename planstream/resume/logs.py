"""Where a run's entries go: to a journal in a store, or to a list that the caller keeps."""

import json
from collections.abc import Callable
from typing import Protocol

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import Entry, RunState


class Log(Protocol):
    """What a run needs of its journal. `scheduler.journal.Journal` explains each part."""

    past: list[Entry]
    state: RunState
    on_error: Callable[[JournalError], object]

    def add(self, entry: Entry) -> None: ...
    async def commit(self, entry: Entry, *, durable: bool) -> None: ...
    async def flush(self, *, durable: bool = False) -> None: ...


class ListLog:
    """A journal that appends to a list of JSON entries. It keeps no traces, which a resume does not need."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self.past = list(entries)
        self.state: RunState = "running"
        self.on_error: Callable[[JournalError], object] = lambda error: None

    def add(self, entry: Entry) -> None:
        if entry["type"] != "trace":
            self._entries.append(json.loads(json.dumps(entry)))

    async def commit(self, entry: Entry, *, durable: bool) -> None:
        self.add(entry)

    async def flush(self, *, durable: bool = False) -> None: ...
