"""The statements that read and write journals, which are the same in every database.

A run has one row, and numbered groups of entries. A group is one JSON array with a checksum, so a commit
costs the same however many calls it holds, and damage is noticed. The row's `holder` changes whenever the run
is taken, and each commit checks it. That fences off a process which has lost its hold without knowing.

Each statement serves many runs. A thread gives up the interpreter's lock at every statement, and waits long
to get it back from a busy event loop. A write may be sent again if its answer was lost with the connection.
"""

import json
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.database import Database

CHAT_PREFIX = "chat:"
SNAPSHOT = '[{"type":"snapshot"'  # begins a group that stands for all of a chat's earlier ones
SHORTEST_TAIL = 32_000  # characters that may follow any snapshot before another is due

Entry: TypeAlias = dict[str, Any]
RunState: TypeAlias = Literal["running", "interrupted", "paused", "failed", "done", "chat"]


@dataclass(frozen=True, slots=True)
class StoredRun:
    """`updated` is in seconds since the epoch, and `title` is the start of its task or plan."""

    run_id: str
    state: RunState
    updated: float
    title: str


@dataclass(slots=True, eq=False)
class Hold:
    """One attempt to have a run to oneself, and what the store has answered.

    Attributes:
        waits: Whether to wait for another holder however long it takes.
        signal: What that holder is told meanwhile.
        on_signal: Is given what others tell this one, on the writer's thread. `heard` names those senders.
        was_busy: Whether another held the run when it was first asked for.
        past: What the run had recorded when it was taken. For a chat, that begins at its last snapshot.
        is_overgrown: Whether a new snapshot would be much shorter than that.
        groups: How many groups it has in the store.
        in_row: Whether the run's row may name this hold. A commit can succeed and its answer be lost.
        error: Why it could not be taken, or why a commit failed. Nothing is committed after that.
    """

    run_id: str
    title: str
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)
    waits: bool = False
    signal: Entry | None = None
    on_signal: Callable[[Entry], object] | None = None
    heard: set[str] = field(default_factory=set)
    was_busy: bool = False
    past: list[Entry] = field(default_factory=list)
    is_overgrown: bool = False
    groups: int = 0
    in_row: bool = False
    error: JournalError | None = None


class Group(NamedTuple):
    """Entries that are stored together, as one JSON array, with the state that they leave their run in."""

    hold: Hold
    text: str
    state: RunState
    durable: bool


class _Row(NamedTuple):
    run_id: str
    state: RunState
    updated: float
    holder: str
    last_group: int
    title: str
    process: str = ""  # format 1 has no such column


def first_state(run_id: str) -> RunState:
    return "chat" if run_id.startswith(CHAT_PREFIX) else "running"


class Tables:
    """The journals in one database. Methods that write expect the current format."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def has(self, run_id: str) -> bool:
        return bool(self._rows([run_id]))

    def updated(self, run_id: str) -> float | None:
        return next((row.updated for row in self._rows([run_id]).values()), None)

    def runs(self, prefix: str = "") -> list[StoredRun]:
        """Those whose ids begin so. Chats are among them only if the prefix is theirs."""
        query = "SELECT * FROM planstream_runs WHERE substr(run_id, 1, ?) = ? ORDER BY updated"
        found = self.database.execute(query, len(prefix), prefix).fetchall()
        are_chats = prefix.startswith(CHAT_PREFIX)
        rows = [_Row(*row) for row in found if row[0].startswith(CHAT_PREFIX) == are_chats]
        held = self._going_on(row for row in rows if row.state == "running")
        runs = []
        for row in rows:
            state = "interrupted" if row.state == "running" and row.run_id not in held else row.state
            runs.append(StoredRun(row.run_id, state, row.updated, json.loads(row.title)))
        return runs

    def entries(self, run_id: str, *, whole: bool = True) -> list[Entry]:
        """Unless they are to be `whole`, a chat's begin at its last snapshot."""
        row = self._rows([run_id]).get(run_id)
        return _entries_in(self._groups_of(row, whole=whole)) if row else []

    def take(self, holds: Sequence[Hold], process: str) -> list[Hold]:
        """Hold these runs, new or not, and fill in their past. Return those that were not held by others.

        The caller knows that it holds none of them itself. The past is read first, with nothing locked, and
        the run is then taken only if its row has not changed since.
        """
        rows = self._rows([hold.run_id for hold in holds])
        busy = self._going_on(row for row in rows.values() if row.process != process)
        # In the same order in every process, so that two of them do not wait for each other.
        free = sorted((hold for hold in holds if hold.run_id not in busy), key=lambda hold: hold.run_id)
        for hold in free:
            row = rows.get(hold.run_id)
            groups = self._groups_of(row, whole=False) if row else []
            hold.past, hold.groups = _entries_in(groups), row.last_group if row else 0
            snapshot = sum(len(text) for text in groups[:1] if text.startswith(SNAPSHOT))
            hold.is_overgrown = sum(map(len, groups)) > 2 * snapshot + SHORTEST_TAIL
        if not free:
            return []
        with self.database.transaction(durable=False):
            changed = self._insert_runs([hold for hold in free if hold.run_id not in rows], process)
            changed += self._replace_holders([hold for hold in free if hold.run_id in rows], rows, process)
            taken = free if changed == len(free) else self._still_held(free)
            for hold in taken:
                hold.in_row = True
        return taken

    def append(self, groups: Sequence[Group], ended: Sequence[Hold]) -> None:
        """In one commit, add a group to each of some runs, and let go of those that have `ended`.

        A hold whose run is no longer its own gets an error, and the others are not affected.
        """
        with self.database.transaction(durable=any(group.durable for group in groups)):
            kept = self._advance(groups) if groups else []
            rows = [
                (hold.run_id, hold.groups + 1, zlib.crc32(text.encode()), text) for hold, text, *_ in kept
            ]
            self._insert("planstream_entries", rows)
            if ended:
                own, values = _own_rows(ended)
                self.database.execute(f"UPDATE planstream_runs SET process = '' WHERE {own}", *values)
        stored = {group.hold for group in kept}
        for hold, *_ in groups:
            if hold in stored:
                hold.groups += 1
            else:
                hold.error = JournalError(f"run {hold.run_id!r} has been taken over elsewhere, or deleted.")

    def delete(self, run_id: str, *others: str, updated: float | None = None) -> bool:
        """Return False if the run is going on, or has changed since it was `updated`. `others` go with it."""
        row = self._rows([run_id]).get(run_id)
        if row is None or updated not in (None, row.updated) or self._going_on([row]):
            return False
        with self.database.transaction(durable=False):
            unchanged = "DELETE FROM planstream_runs WHERE run_id = ? AND holder = ?"
            if not self.database.execute(unchanged, run_id, row.holder).rowcount:
                return False
            for each in (run_id, *others):
                for table in ("planstream_runs", "planstream_entries", "planstream_signals"):
                    self.database.execute(f"DELETE FROM {table} WHERE run_id = ?", each)
        return True

    def _rows(self, run_ids: Sequence[str]) -> dict[str, _Row]:
        query = f"SELECT * FROM planstream_runs WHERE run_id IN ({_marks(run_ids)})"
        return {row[0]: _Row(*row) for row in self.database.execute(query, *run_ids).fetchall()}

    def _going_on(self, rows: Iterable[_Row]) -> set[str]:
        processes = {row.run_id: row.process for row in rows if row.process}
        present = self.database.present(set(processes.values())) if processes else set()
        return {run_id for run_id, process in processes.items() if process in present}

    def _still_held(self, holds: Sequence[Hold]) -> list[Hold]:
        holders = {row.holder for row in self._rows([hold.run_id for hold in holds]).values()}
        return [hold for hold in holds if hold.holder in holders]

    def _groups_of(self, row: _Row, *, whole: bool) -> list[str]:
        first = 1
        if not whole and row.run_id.startswith(CHAT_PREFIX):
            query = (
                "SELECT number FROM planstream_entries WHERE run_id = ? AND substr(entries, 1, ?) = ? "
                "ORDER BY number DESC LIMIT 1"
            )
            found = self.database.execute(query, row.run_id, len(SNAPSHOT), SNAPSHOT).fetchall()
            first = found[0][0] if found else 1
        query = (
            "SELECT number, checksum, entries FROM planstream_entries WHERE run_id = ? AND number >= ? "
            "ORDER BY number"
        )
        groups = self.database.execute(query, row.run_id, first).fetchall()
        if first - 1 + len(groups) < row.last_group:
            if not self.has(row.run_id):  # it was deleted a moment ago
                return []
            raise self.database.damaged(f"run {row.run_id!r} has lost some of its entries")
        for expected, (number, checksum, text) in enumerate(groups, first):
            if number != expected or not isinstance(text, str) or checksum != zlib.crc32(text.encode()):
                raise self.database.damaged(
                    f"group {expected} of run {row.run_id!r} is not as it was written"
                )
        return [text for _, _, text in groups]

    def _insert_runs(self, holds: Sequence[Hold], process: str) -> int:
        now, rows = time.time(), []
        for hold in holds:
            title = json.dumps(hold.title[:200])
            rows.append(_Row(hold.run_id, first_state(hold.run_id), now, hold.holder, 0, title, process))
        return self._insert("planstream_runs", rows)

    def _insert(self, table: str, rows: Sequence[Sequence[object]]) -> int:
        if not rows:
            return 0
        marks = ", ".join(f"({_marks(row)})" for row in rows)
        statement = f"INSERT INTO {table} VALUES {marks} ON CONFLICT DO NOTHING"
        return int(self.database.execute(statement, *(value for row in rows for value in row)).rowcount)

    def _replace_holders(self, holds: Sequence[Hold], seen: dict[str, _Row], process: str) -> int:
        if not holds:
            return 0
        run_ids = [hold.run_id for hold in holds]
        case, new = _by_run((hold.run_id, hold.holder) for hold in holds)
        _, groups = _by_run((hold.run_id, hold.groups) for hold in holds)
        _, old = _by_run((run_id, seen[run_id].holder) for run_id in run_ids)
        statement = (
            f"UPDATE planstream_runs SET process = ?, holder = {case} "
            f"WHERE run_id IN ({_marks(run_ids)}) AND holder = {case} AND last_group = {case}"
        )
        return int(self.database.execute(statement, process, *new, *run_ids, *old, *groups).rowcount)

    def _advance(self, groups: Sequence[Group]) -> list[Group]:
        """Update the rows of the runs, and return the groups of those that are still their writer's."""
        holds = [group.hold for group in groups]
        case, states = _by_run((group.hold.run_id, group.state) for group in groups)
        _, numbers = _by_run((hold.run_id, hold.groups + 1) for hold in holds)
        own, values = _own_rows(holds)
        statement = f"UPDATE planstream_runs SET updated = ?, state = {case}, last_group = {case} WHERE {own}"
        if self.database.execute(statement, time.time(), *states, *numbers, *values).rowcount == len(groups):
            return list(groups)
        held = self._still_held(holds)
        return [group for group in groups if group.hold in held]


def _entries_in(groups: Iterable[str]) -> list[Entry]:
    return [entry for text in groups for entry in json.loads(text)]


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _by_run(pairs: Iterable[tuple[str, object]]) -> tuple[str, list[object]]:
    """Return an expression that has its own value for each run, and what fills its marks."""
    values = [value for pair in pairs for value in pair]
    return f"CASE run_id {'WHEN ? THEN ? ' * (len(values) // 2)}END", values


def _own_rows(holds: Sequence[Hold]) -> tuple[str, list[str]]:
    """Return a condition for the rows that these holds still have, and what fills its marks."""
    values = [hold.run_id for hold in holds] + [hold.holder for hold in holds]
    return f"run_id IN ({_marks(holds)}) AND holder IN ({_marks(holds)})", values
