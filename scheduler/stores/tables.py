"""The journal's tables, the same in every database.

A run has a header, and numbered groups of entries. A group is one JSON array with a checksum, so a commit
costs the same however many calls it holds, and damage is noticed. The `holder` fences off a process that
has lost its hold without knowing it.
"""

from __future__ import annotations

import json
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from planstream.scheduler.errors import JournalError

VERSION = 1
SCHEMA = (
    "CREATE TABLE planstream_format (version INTEGER NOT NULL)",
    f"INSERT INTO planstream_format VALUES ({VERSION})",
    """CREATE TABLE planstream_runs (
        run_id TEXT PRIMARY KEY, state TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL, holder TEXT NOT NULL,
        last_group INTEGER NOT NULL, title TEXT NOT NULL)""",
    """CREATE TABLE planstream_entries (
        run_id TEXT NOT NULL, number INTEGER NOT NULL, checksum BIGINT NOT NULL, entries TEXT NOT NULL,
        PRIMARY KEY (run_id, number))""",
)
HOLD_SECONDS = 0.5  # for a holder that is just letting go, or has just died

Entry: TypeAlias = dict[str, Any]
RunState: TypeAlias = Literal["running", "interrupted", "paused", "failed", "done"]


@dataclass(frozen=True, slots=True)
class StoredRun:
    """`updated` is in seconds since the epoch, and `title` is the start of its task or plan."""

    run_id: str
    state: RunState
    updated: float
    title: str


class Tables:
    """One connection. A subclass supplies what differs between databases."""

    name: str  # for messages; it holds no password

    def __init__(self) -> None:
        self._holder = uuid.uuid4().hex
        self._run_id = ""
        self._groups = 0

    def execute(self, statement: str, *values: object) -> Any:
        raise NotImplementedError

    def transaction(self, *, durable: bool = True) -> AbstractContextManager[object]:
        """If not `durable`, the commit outlives this process, but perhaps not a power cut."""
        raise NotImplementedError

    def hold(self, run_id: str, seconds: float) -> bool:
        """Until `release`, or the end of this process."""
        raise NotImplementedError

    def release(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def explain(self, error: Exception) -> str | None:
        """The cause and the fix, if this is the database's error."""
        raise NotImplementedError

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (problem := self.explain(error)) is None:
                raise
            raise JournalError(f"cannot use the store {self.name}: {problem}") from None

    def check_version(self) -> None:
        versions = self.execute("SELECT version FROM planstream_format").fetchall()
        if len(versions) != 1 or not isinstance(version := versions[0][0], int):
            raise self._damaged("its format has no version")
        if version > VERSION:
            raise JournalError(
                f"the store {self.name} has format {version}, and this planstream reads up to {VERSION}. "
                "Upgrade planstream."
            )

    def take(self, run_id: str, title: str) -> list[Entry]:
        """Hold a run, new or not, and give what it has recorded."""
        with self.plain_errors():
            if not self.hold(run_id, HOLD_SECONDS):
                raise JournalError(f"run {run_id!r} is going on elsewhere. Wait for that to end, or stop it.")
            self._run_id = run_id
            with self.transaction(durable=False):
                self.execute(
                    "INSERT INTO planstream_runs VALUES (?, 'running', ?, ?, 0, ?) "
                    "ON CONFLICT (run_id) DO UPDATE SET holder = excluded.holder",
                    *(run_id, time.time(), self._holder, json.dumps(title[:200])),
                )
                return self.entries(run_id) or []

    def entries(self, run_id: str) -> list[Entry] | None:
        with self.plain_errors():
            run = self.execute("SELECT last_group FROM planstream_runs WHERE run_id = ?", run_id).fetchone()
            if run is None:
                return None
            query = (
                "SELECT number, checksum, entries FROM planstream_entries WHERE run_id = ? ORDER BY number"
            )
            rows = self.execute(query, run_id).fetchall()
        if len(rows) < run[0]:
            raise self._damaged(f"run {run_id!r} has lost some of its entries")
        entries: list[Entry] = []
        for expected, (number, checksum, text) in enumerate(rows, 1):
            if number != expected or not isinstance(text, str) or checksum != zlib.crc32(text.encode()):
                raise self._damaged(f"group {expected} of run {run_id!r} is not as it was written")
            entries += json.loads(text)
        self._groups = len(rows)
        return entries

    def append(self, entries: Sequence[Entry], state: RunState, *, durable: bool) -> None:
        text, number = json.dumps(entries, separators=(",", ":")), self._groups + 1
        with self.plain_errors(), self.transaction(durable=durable):
            changed = self.execute(
                "UPDATE planstream_runs SET state = ?, updated = ?, last_group = ? "
                "WHERE run_id = ? AND holder = ?",
                *(state, time.time(), number, self._run_id, self._holder),
            )
            if changed.rowcount != 1:
                raise JournalError(f"run {self._run_id!r} has been taken over elsewhere, or deleted.")
            row = self._run_id, number, zlib.crc32(text.encode()), text
            self.execute("INSERT INTO planstream_entries VALUES (?, ?, ?, ?)", *row)
        self._groups = number

    def runs(self) -> list[StoredRun]:
        found = []
        with self.plain_errors():
            query = "SELECT run_id, state, updated, title FROM planstream_runs ORDER BY updated"
            for run_id, state, updated, title in self.execute(query).fetchall():
                if state == "running" and self.hold(run_id, 0):
                    self.release()
                    state = "interrupted"
                found.append(StoredRun(run_id, state, updated, json.loads(title)))
        return found

    def delete(self, run_id: str) -> bool:
        """False if it is going on."""
        with self.plain_errors():
            if not self.hold(run_id, 0):
                return False
            try:
                with self.transaction(durable=False):
                    self.execute("DELETE FROM planstream_entries WHERE run_id = ?", run_id)
                    self.execute("DELETE FROM planstream_runs WHERE run_id = ?", run_id)
            finally:
                self.release()
        return True

    def _damaged(self, problem: str) -> JournalError:
        return JournalError(f"the store {self.name} is damaged: {problem}. Restore it from a backup.")
