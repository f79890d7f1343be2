"""The changes that a plan makes to its lists, dicts and sets, kept apart from the values themselves.

No value is ever changed. It stands for an object of Python's, and the heap keeps that object's history: a log
of changes in plan order, and a working copy to which they have been applied. Whatever looks inside a value
sees it as of its own position. So a call's recorded result stays as it was, a change need not wait for
earlier readers, and a change that Python would never have reached can be taken back.

A change is entered in the log when it is lowered, though it may be made much later, and readers after it wait
for it. A branch that is still undecided enters a claim on all that it might change. If it is not yet known
which object is meant, the entry goes in the log of the object's `Kin`, which every reader of that kin heeds.

Each entry has an origin, which passes to all later readers. That is how the untrusted mark follows a change,
and also a change that a condition prevented.
"""

from __future__ import annotations

import bisect
import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from planstream.compiler.compute import fields
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT, Cost
from planstream.compiler.kin import Kin
from planstream.compiler.runtime.guards import NEVER, Guard, Position
from planstream.scheduler.node import DONE, Node, Origin

_POSITION = attrgetter("position")


class NotYet(Exception):
    """Raised by a look at a value whose earlier changes are not all made. It must wait for `node`.

    If that has already settled, the change never will be made.
    """

    def __init__(self, node: Node) -> None:
        self.node = node


@dataclass(slots=True, eq=False, repr=False)
class Entry:
    """One change, or one claim, in a log.

    Attributes:
        node: Is done once the change has been made, or the claim has lapsed. None if it was made at once.
        appends: For an `append`, the operands of the list and of the item.
        redo: Makes the change, once it is known, on a working copy.
        so_far: The origins of this entry and of all before it.
    """

    position: Position
    guard: Guard
    origin: Origin
    node: Node | None = None
    appends: tuple[Any, Any] | None = None
    redo: Callable[[Any], Any] | None = None
    so_far: Origin = None
    log: Log | None = None
    withdrawn: bool = False

    def awaited_from(self, position: Position) -> Node | None:
        """What a reader at this later position must wait for."""
        if self.node is None or self.node.state == DONE:
            return None
        for guard in self.guard.chain():  # a try that the reader is not in may yet withdraw it
            if guard.judged and not guard.judged.settled and guard.end < position:
                return guard.judged
        return self.node

    def withdraw(self) -> None:
        self.withdrawn = True
        if self.log:
            self.log.remove(self)
            self.log = None  # an outer try may withdraw it again


class Log:
    """The history of one object or, with no `original`, the entries that may concern any object of a kin."""

    def __init__(self, heap: Heap, original: Any = None) -> None:
        self._heap = heap
        self._original = original
        self._entries: list[Entry] = []
        self._done = 0  # so many at the start are known to be done, and have their `so_far`
        self._working: Any = None
        self._latest: Position = ()  # of the last change in the working copy

    def add(self, entry: Entry) -> None:
        if not entry.withdrawn:
            entry.log = self
            self._entries.insert(index := self._count(entry.position), entry)
            self._done = min(self._done, index)

    def remove(self, entry: Entry) -> None:
        del self._entries[index := self._entries.index(entry, self._count(entry.position))]
        self._done = min(self._done, index)
        if entry.redo:
            self._working = None

    def revise(self, entry: Entry, origin: Origin, *, has_changed: bool) -> None:
        """Give an entry its origin. If it `has_changed`, its change is no longer the one that was made."""
        entry.origin, self._done = origin, min(self._done, self._count(entry.position))
        if has_changed:
            self._working = None

    def before(self, position: Position) -> list[Entry]:
        return self._entries[: self._count(position)]

    def origin_at(self, position: Position) -> Origin:
        """The origin of all that happened before this position. Raises `NotYet`."""
        entries, count = self._entries, self._count(position)
        for index in range(count - 1, self._done - 1, -1):  # backwards, since the last tends to end last
            if node := entries[index].awaited_from(position):
                raise NotYet(node)
        for index in range(self._done, count):
            entry, earlier = entries[index], entries[index - 1].so_far if index else None
            entry.so_far = earlier if entry.origin is None else [earlier, entry.origin]
        self._done = max(self._done, count)
        return entries[count - 1].so_far if count else None

    def contents_at(self, position: Position) -> Any:
        """The object as Python would have it there. The caller must neither change it nor keep it."""
        if not self._latest:
            return self._original
        if self._working is not None and self._latest < position:
            return self._working
        contents = self._replayed(position)
        if self._latest < position:
            self._working = contents
        return self._original if contents is None else contents

    def change(self, entry: Entry, redo: Callable[[Any], Any]) -> Any:
        """Make a change, once all before it have been made. Returns what that gives."""
        contents = self.contents_at(entry.position)
        working = self._copy() if contents is self._original else contents
        result = redo(working)
        self._working, self._latest, entry.redo = working, entry.position, redo
        return self._original if result is working else result

    def _replayed(self, position: Position) -> Any:
        redos = [entry.redo for entry in self.before(position) if entry.redo]
        self._heap.cost.spend(len(self._entries) * PER_VISIT)
        contents = self._copy() if redos else None
        for redo in redos:
            redo(contents)
        return contents

    def _copy(self) -> Any:
        """A record becomes a dict, whose fields a plan reads in the same ways."""
        if fields.is_record(self._original):
            return dict(fields.as_mapping(self._original))
        self._heap.cost.spend(len(self._original) * PER_COPY)
        return copy.copy(self._original)

    def _count(self, position: Position) -> int:
        return bisect.bisect_left(self._entries, position, key=_POSITION)


class Heap:
    """The logs of one plan. Until it `is_used`, every value is as it was made, and nothing asks."""

    def __init__(self, cost: Cost) -> None:
        self.cost = cost
        self.is_used = False
        self.logs: dict[int, Log] = {}  # by the id of the object, which its log keeps alive
        self.untouched: dict[int, Any] = {}  # by id, values that were found to have no log anywhere inside
        self._has_vague_logs = False

    def entry(
        self, position: Position, guard: Guard, origin: Origin, appends: tuple[Any, Any] | None = None
    ) -> Entry:
        entry = Entry(position, guard, origin, appends=appends)
        for trail in guard.trails:
            trail.append((position, entry))
        return entry

    def log_of(self, value: Any) -> Log:
        if id(value) not in self.logs:
            self.logs[id(value)], self.is_used = Log(self, value), True
            if id(value) in self.untouched:
                self.untouched.clear()
        return self.logs[id(value)]

    def log_of_kin(self, kin: Kin) -> Log:
        if not kin.root.logs:
            kin.root.logs = [Log(self)]
            self.is_used = self._has_vague_logs = True
        log: Log = kin.root.logs[0]
        return log

    def logs_of_kin(self, kin: Kin | None, depth: int) -> Iterator[Log]:
        for level in kin.levels(depth) if kin and self._has_vague_logs else ():
            yield from level.logs

    def origins_in(self, operand: Any) -> list[Origin]:
        """The origins of what has been put in this object so far, whether or not it exists yet."""
        log = self.logs.get(id(operand.value if isinstance(operand, Node) else operand))
        return [entry.origin for entry in log.before(NEVER)] if log else []

    def appended(self, operand: Any, kin: Kin | None, position: Position) -> list[Any] | None:
        """The operands that were appended to a list, if nothing else can have happened to it."""
        vague = [entry for log in self.logs_of_kin(kin, 1) for entry in log.before(position)]
        log = self.logs.get(id(operand.value if isinstance(operand, Node) else operand))
        exact = log.before(position) if log else []
        if not all(entry.appends and entry.appends[0] is operand for entry in (*vague, *exact)):
            return None
        entries = sorted(vague, key=_POSITION) if isinstance(operand, Node) else exact
        return [entry.appends[1] for entry in entries if entry.appends]


class Batch:
    """Many changes that are made at one position. Each object's log gets one entry for all of its own."""

    def __init__(self, heap: Heap, position: Position, guard: Guard) -> None:
        self._heap, self._position, self._guard = heap, position, guard
        self._made: dict[Log, tuple[Entry, Any, list[Any]]] = {}  # with its working copy, and its changes
        self._unkept: list[Log] = []  # of each change since `keep`

    def change(self, log: Log, function: Callable[..., Any], arguments: list[Any]) -> Any:
        if log not in self._made:
            log.add(entry := self._heap.entry(self._position, self._guard, None))
            log.change(entry, lambda working: None)
            entry.redo = functools.partial(self._redo, made := list[Any]())
            self._made[log] = entry, log.contents_at((*self._position, 0)), made
        _, working, made = self._made[log]
        result = function(self._heap.cost, working, *arguments)
        made.append((function, arguments))
        self._unkept.append(log)
        return result

    def keep(self) -> None:
        self._unkept.clear()

    def close(self, origin: Origin) -> None:
        """Take back the changes since the last `keep`, and give the others their origin."""
        for log in self._unkept:
            self._made[log][2].pop()
        undone = set(self._unkept)
        for log, (entry, _, _) in self._made.items():
            log.revise(entry, origin, has_changed=log in undone)

    def _redo(self, made: list[Any], working: Any) -> None:
        for function, arguments in made:
            function(self._heap.cost, working, *arguments)
