"""Values as Python would have them at one position in a plan, and the nodes that read and change them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from planstream.compiler import ir
from planstream.compiler.compute import fields
from planstream.compiler.compute.copies import CONTAINERS, parts_of, rebuilt
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT
from planstream.compiler.compute.errors import Unsupported
from planstream.compiler.kin import SEARCH, Kin, Kins
from planstream.compiler.runtime.guards import Position
from planstream.compiler.runtime.heap import Entry, Heap, Log, NotYet
from planstream.compiler.runtime.nodes import Compute, value_of
from planstream.compiler.runtime.order import Order
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import Node, Origin
from planstream.workers.backends.remote import Remote, as_fetched
from planstream.workers.isolation import IMMUTABLE

_FEW_LEVELS = 3  # a look that goes no deeper needs no guard against shared parts and cycles


class View:
    """One look at some values from one position. Its methods raise `NotYet` if that must wait.

    Attributes:
        origins: Those of the changes that it has seen.
    """

    def __init__(self, heap: Heap, position: Position) -> None:
        self.origins: list[Origin] = []
        self._heap = heap
        self._position = position
        self._seen: dict[int, Any] = {}
        self._objects: dict[int, tuple[Any, Any]] = {}  # by the id of what was seen: that, and its object
        self._cycles: set[int] = set()
        self._touched = 0  # counts the parts that may have changes
        self._saw_changes = False
        self._awaited: Log | None = None

    def of(self, value: Any, kin: Kin | None, depth: int) -> Any:
        """The value with its changes made, `depth` levels down. A deep one shares nothing with the heap."""
        if type(value) in IMMUTABLE or not depth:
            return value
        for log in self._heap.logs_of_kin(kin, depth):
            self.heed(log)
        return self._see(value, depth)

    def heed(self, log: Log) -> None:
        self._awaited = log
        if (origin := log.origin_at(self._position)) is not None:
            self.origins.append(origin)

    def awaited_origins(self) -> list[Origin]:
        """The origins of the changes that it could not wait for."""
        return [entry.origin for entry in self._awaited.before(self._position)] if self._awaited else []

    def restored(self, result: Any, levels: int = 2) -> Any:
        """A result in which each copy that this look made stands for its object again."""
        if not self._saw_changes or type(result) in IMMUTABLE:
            return result
        if id(result) in self._objects:
            return self._objects[id(result)][1]
        return rebuilt(result, lambda part: self.restored(part, levels - 1)) if levels else result

    def _see(self, value: Any, depth: int) -> Any:
        if type(value) in IMMUTABLE or id(value) in self._heap.untouched:
            return value
        if type(value) is Remote:
            self._touched += 1  # it may be fetched later
            seen = self._see(value.fetched[0], depth) if value.fetched else value
            return value if seen is as_fetched(value) else seen
        key, is_deep, touched = id(value), depth > _FEW_LEVELS, self._touched
        if is_deep and key in self._seen:
            self._touched += 1
            if self._seen[key] is None:
                self._cycles.add(key)
                return value
            return self._seen[key]
        self._seen[key], seen = None, value
        if log := self._heap.logs.get(key):
            self._touched += 1
            self.heed(log)
            seen = log.contents_at(self._position)
        if depth > 1:
            self._heap.cost.spend(PER_VISIT + len(parts_of(seen)) * PER_COPY)
            seen = rebuilt(seen, lambda part: self._see(part, depth - 1), always=seen is not value)
        if is_deep and touched == self._touched:  # so that a large argument of many calls is walked once
            self._heap.untouched[key] = value
        if seen is not value:
            self._saw_changes = True
            if key in self._cycles:
                raise Unsupported("this value contains itself, which a plan cannot work with")
        self._seen[key], self._objects[id(seen)] = seen, (seen, value)
        return seen


class Act(Protocol):
    """Something that is done with operands as they are at one position."""

    def view(self) -> View: ...
    def __call__(self, view: View, values: Sequence[Any]) -> Any: ...


class Look:
    """A function that looks `depth` levels into its operands, applied at one position.

    With no function it gives its one operand as that is then, to be passed out of the plan.
    """

    __slots__ = ("_depth", "_function", "_heap", "_kins", "_position")

    def __init__(
        self, heap: Heap, position: Position, function: Callable[..., Any] | None, kins: Kins, depth: int
    ) -> None:
        self._heap = heap
        self._position = position
        self._function = function
        self._kins = kins
        self._depth = depth

    def view(self) -> View:
        return View(self._heap, self._position)

    def __call__(self, view: View, values: Sequence[Any]) -> Any:
        depth = self._depth
        if depth == SEARCH.depth and (type(values[0]) in IMMUTABLE or isinstance(values[1], dict | set)):
            depth = 1
        seen = [view.of(value, kin, depth) for value, kin in zip(values, self._kins, strict=True)]
        if self._function is None:
            return seen[0]
        return view.restored(self._function(self._heap.cost, *seen), 0 if depth == 1 else 2)


class Edit:
    """A change of its first operand, made at the position of its entry."""

    __slots__ = ("_change", "_entry", "_heap")

    def __init__(self, heap: Heap, entry: Entry, change: ir.Change) -> None:
        self._heap = heap
        self._entry = entry
        self._change = change

    def view(self) -> View:
        return View(self._heap, self._entry.position)

    def __call__(self, view: View, values: Sequence[Any]) -> Any:
        target, *arguments = values
        function = functools.partial(self._change.function, self._heap.cost)
        if not is_changeable(target, self._change):
            return function(*values)
        for log in self._heap.logs_of_kin(self._change.operands[0].kin, 1):
            view.heed(log)
        view.heed(log := self._heap.log_of(target))
        return log.change(self._entry, lambda working: function(working, *arguments))


def is_changeable(value: Any, change: ir.Change | None = None) -> bool:
    """Whether the heap keeps a history of such a value. An operator such as `+=` changes no record."""
    if isinstance(value, CONTAINERS):
        return True
    return type(value) not in IMMUTABLE and not (change and change.is_update) and fields.is_record(value)


class Viewing(Compute):
    """A node that makes a `Look` or an `Edit` once its operands, and the changes before it, exist."""

    __slots__ = ("_act",)

    def __init__(self, act: Act, operands: Sequence[Any], order: Order, control: Origin) -> None:
        super().__init__(act, operands, order)
        self._act = act
        self.origin = [self.origin, control]

    def step(self, driver: Driver) -> None:
        assert isinstance(self.origin, list)
        view = self._act.view()
        try:
            driver.unit.finish(self, self._act(view, [value_of(operand) for operand in self._operands]))
        except NotYet as wait:
            if wait.node.settled:
                self.origin += [*view.origins, *view.awaited_origins()]
            driver.unit.wait(self, [wait.node], tolerant=not wait.node.settled)
            return
        except Exception as error:
            driver.unit.fail(self, error)
        self.origin += view.origins


class Placing(Node):
    """A node that moves an entry from the log of a kin to that of its object, once the object is known."""

    __slots__ = ("_change", "_entry", "_heap", "_target", "_vague")

    def __init__(self, heap: Heap, entry: Entry, target: Node, kin: Kin, change: ir.Change | None) -> None:
        Node.__init__(self, [target], target.origin)
        self._heap = heap
        self._entry = entry
        self._target = target
        self._change = change
        self._vague = heap.entry(entry.position, entry.guard, None, entry.appends)
        self._vague.node = self
        heap.log_of_kin(kin).add(self._vague)

    def step(self, driver: Driver) -> None:
        if is_changeable(target := self._target.value, self._change):
            self._vague.origin = self._target.origin  # which chose this object, and so spared the others
            self._heap.log_of(target).add(self._entry)
        driver.unit.finish(self, target)
