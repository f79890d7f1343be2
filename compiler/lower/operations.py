"""The single steps of lowering, on operands: apply a function, look inside a value, change one.

Each step is done at once if its operands are values and it succeeds. Otherwise it becomes a node, which has
a place in the plan's order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from planstream.compiler import ir
from planstream.compiler.compute import changes, fields, operators
from planstream.compiler.compute.copies import frozen
from planstream.compiler.compute.cost import PER_COPY, PER_STEP, Cost
from planstream.compiler.kin import DEEP, Kin, Kins
from planstream.compiler.runtime.cluster import Fetch
from planstream.compiler.runtime.frames import UNBOUND, Frame, Variables, bound
from planstream.compiler.runtime.guards import NEVER, Position
from planstream.compiler.runtime.heap import Entry, Heap
from planstream.compiler.runtime.nodes import Compute, Expand, Gather, origin_of, pending
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.views import Act, Edit, Look, Placing, Viewing, is_changeable
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.source import Where
from planstream.scheduler.node import Node, Origin, Timing
from planstream.workers.backends.remote import remotes_in
from planstream.workers.isolation import IMMUTABLE

N = TypeVar("N", bound=Node)
_UNKNOWN = Timing()


class Merge(Expand):
    """A node for the value of a variable after a branch or a loop, which may have left it unbound."""

    __slots__ = ()


class Operations:
    """The part of the evaluator that works on operands, and knows nothing of the forms of expressions."""

    def __init__(self, workspace: Workspace, order: Order) -> None:
        self.order = order
        self.cost = Cost(workspace.budget.overtime)
        self.heap = Heap(self.cost)
        self.may_end = False  # whether a part that had to wait may end the plan
        self._workspace = workspace
        self._has_cluster = workspace.catalog.has_cluster
        self._unit = workspace.driver.unit
        self.allows_bulk = not self._has_cluster  # whether a long loop may run as one step

    def apply(self, function: Callable[..., Any], operands: Sequence[Any], frame: Frame, where: Where) -> Any:
        """`function(cost, *operands)`, for a function that looks inside nothing that can have changed."""
        if self._has_cluster and function is not bound:
            deep = function is not _paid_items
            operands = [self.here(operand, frame, where, deep=deep) for operand in operands]
        failure = None
        if not pending(operands):
            try:
                return function(self.cost, *operands)
            except Exception as error:
                failure = error
        node = Compute(functools.partial(function, self.cost), operands, self.order)
        if frame.control is not None:  # a loop's item is a plain value, with no origin of its own
            node.origin = [node.origin, frame.control]
        self._enter(node, frame.next_position(), frame, where)
        if failure:
            self._unit.fail(node, failure)
        return self._unit.add(node)

    def look(
        self,
        function: Callable[..., Any],
        operands: Sequence[Any],
        kins: Kins,
        depth: int,
        frame: Frame,
        where: Where,
    ) -> Any:
        """As `apply`, for a function that looks `depth` levels into its operands."""
        if not (depth and self.heap.is_used) or IMMUTABLE.issuperset(map(type, operands)):
            return self.apply(function, operands, frame, where)
        if self._has_cluster and depth > 1:  # any part may be elsewhere, so it works on a fetched copy
            copies = [self.export(o, kin, frame, where) for o, kin in zip(operands, kins, strict=True)]
            return self.apply(function, copies, frame, where)
        operands = [self.here(operand, frame, where, deep=False) for operand in operands]
        return self.act(Look(self.heap, self.now(frame), function, kins, depth), operands, frame, where)

    def applied(self, expression: ir.Apply, operands: Sequence[Any], frame: Frame) -> Any:
        if not self.heap.is_used:
            return self.apply(expression.function, operands, frame, expression.where)
        kins = [operand.kin for operand in expression.operands]
        return self.look(expression.function, operands, kins, expression.depth, frame, expression.where)

    def export(self, operand: Any, kin: Kin | None, frame: Frame, where: Where) -> Any:
        """The operand with all its changes made, for a tool or an answer. No later change affects that."""
        if not self.heap.is_used or type(operand) in IMMUTABLE:
            return operand
        return self.act(Look(self.heap, self.now(frame), None, [kin], DEEP), [operand], frame, where)

    def change(self, change: ir.Change, operands: list[Any], frame: Frame) -> Any:
        target, where = operands[0], change.where
        if not isinstance(target, Node) and not is_changeable(target, change):
            return self.apply(change.function, operands, frame, where)
        if change.depth:
            operands[1:] = [
                self.look(frozen, [operand, change.depth], [source.kin, None], change.depth, frame, where)
                if self.heap.is_used
                else self.here(operand, frame, where)
                for operand, source in zip(operands[1:], change.operands[1:], strict=True)
            ]
        needs = pending(operands)
        origin = [frame.control, origin_of(needs)] if needs or frame.control is not None else None
        appends = (target, operands[1]) if change.function is changes.append and len(operands) == 2 else None
        if isinstance(target, Node):
            target = self.here(target, frame, where, deep=False)
        can_fail = self._can_fail(change, target, operands, frame)
        entry = self.heap.entry(frame.next_position(), frame.guard, origin, appends)
        operands[0] = self._log(entry, target, change.operands[0].kin or Kin(), change)
        result = self.act(Edit(self.heap, entry, change), operands, frame, where, entry.position)
        if not can_fail and isinstance(result, Viewing):
            self.order.let_pass(result)
        entry.node = result if isinstance(result, Viewing) else None
        return target if change.is_update and not isinstance(target, Node) else result

    def _can_fail(self, change: ir.Change, target: Any, operands: list[Any], frame: Frame) -> bool:
        """Later writes need not wait for a change that cannot, as in `done[key] = put(key)`."""
        if change.function is changes.store:
            return not (isinstance(target, dict) and type(operands[1]) in IMMUTABLE)
        if change.function is not changes.append or len(operands) != 2:
            return True
        if isinstance(target, Node) and self.order.has_writes:  # this fails in its place, and sooner
            self.apply(changes.check_appendable, [target], frame, change.where)
        return not isinstance(target, Node | list)

    def hold(self, region: Node, uses: ir.Uses, inner: Frame) -> None:
        """Tell the order, the heap and the queue for slots what a region, whose frame is `inner`, may add."""
        end, variables = inner.prefix + NEVER, inner.variables
        before = variables if variables.outer is None else variables.outer
        self.order.hold(region, writes=uses.writes, ends=uses.ends or bool(uses.raises))
        self.may_end |= uses.ends
        if uses.ends or uses.raises:
            self.order.exits.add(end, region, self.order.root if uses.ends else inner.guard, uses.since)
        for name in uses.narrowed:  # even if the region never runs
            if before[name] is not UNBOUND:
                self.withhold(before[name], inner)
                self._workspace.bindings.narrowed += self.heap.origins_in(before[name])
        for changed, kin in uses.changes:
            entry = self.heap.entry(end, inner.guard, region.origin)
            entry.node = region
            if changed is None or changed in uses.rebound or before[changed] is UNBOUND or self._has_cluster:
                self.heap.log_of_kin(kin).add(entry)
            else:
                self._log(entry, before[changed], kin, None)
        region.timing = _UNKNOWN if uses.calls else None

    def withhold(self, operand: Any, frame: Frame) -> None:
        # A loop's item is a plain value, and came from whatever the loop waited for.
        self._workspace.bindings.narrowed.append(
            operand.origin if isinstance(operand, Node) else frame.control
        )

    def now(self, frame: Frame) -> Position:
        """The position from which the next step sees the heap."""
        return (*frame.prefix, frame.count + 0.5)

    def turn(self, frame: Frame, variables: Variables, number: int, item: Any, loop: Position) -> Frame:
        """The frame for one turn of a `for` or a comprehension, which begins at the position `loop`."""
        step = frame.child(variables, turn=number)
        if self.order.has_writes:
            step.items = (*frame.items, item)
            if self._workspace.catalog.has_resources:
                self.order.turns[step.prefix] = loop
        return step

    def variable(self, expression: ir.Var, frame: Frame) -> Any:
        operand = frame.variables[expression.name]
        if operand is UNBOUND or type(operand) is Merge:
            return self.apply(bound, [operand, expression.name], frame, expression.where)
        return operand

    def here(self, operand: Any, frame: Frame, where: Where, *, deep: bool = True) -> Any:
        """The operand, for a use that cannot be made of a value on a cluster."""
        if not self._has_cluster or not (isinstance(operand, Node) or (deep and remotes_in(operand))):
            return operand
        node = Fetch(operand, self.order, deep=deep)
        return self._unit.add(self._enter(node, frame.next_position(), frame, where))

    def gather(self, parts: Sequence[Any], kind: Callable[[Any], Any] = list) -> Any:
        return self._unit.add(Gather(kind, parts, self.order)) if pending(parts) else kind(parts)

    def finished(self, value: Any, origin: Origin) -> Node:
        """An operand for a value that exists, but has an origin."""
        self._unit.finish(node := Node(origin=origin), value)
        return node

    def merged(self, name: str, region: Node, variables: Variables) -> Node:
        """An operand for what a variable holds once a region, which has these variables, is over."""
        return self._unit.add(Merge(region, lambda _: variables[name], self.order))

    def truth(self, operand: Any, kin: Kin | None, frame: Frame, where: Where) -> Any:
        return self.look(operators.truth, [operand], [kin], 1, frame, where)

    def parts(self, operand: Any, kin: Kin | None, frame: Frame) -> Any:
        """The operands of a list's items, or a node for them, if those can be had before the list can."""
        parts = operand.parts if isinstance(operand, Gather | Expand) else None
        if not self.heap.is_used or (isinstance(operand, Gather) and operand.kind is tuple):
            return parts
        parts = operand if type(operand) is list else parts
        if parts is None:
            return None
        added = self.heap.appended(operand, kin, self.now(frame))
        if added is None or (added and isinstance(parts, Node)):
            return None
        return parts if isinstance(parts, Node) or not added else [*parts, *added]

    def items(self, operand: Any, kin: Kin | None, frame: Frame, where: Where) -> Any:
        """What a loop goes over. Its items may still be nodes."""
        if (parts := self.parts(operand, kin, frame)) is not None:
            return self.pay(parts, 0, frame, where)
        return self.look(_paid_items, [operand, 0], [kin, None], 1, frame, where)

    def pay(self, items: Any, size: int, frame: Frame, where: Where) -> Any:
        return self.apply(_paid_items, [items, size], frame, where)

    def _enter(self, node: N, position: Position, frame: Frame, where: Where) -> N:
        self.order.enter(node, position, frame.guard, where)
        self.order.hold(node)
        return node

    def act(self, act: Act, operands: Sequence[Any], frame: Frame, where: Where, at: Position = ()) -> Any:
        if not pending(operands):
            with suppress(Exception):  # the node then waits, or fails in the same way
                result = act(view := act.view(), operands)
                if frame.guard.origins is not None:  # that it did not fail also rests on what it saw
                    frame.guard.origins += view.origins
                return self.finished(result, [frame.control, *view.origins]) if view.origins else result
        node = Viewing(act, operands, self.order, frame.control)
        return self._unit.add(self._enter(node, at or frame.next_position(), frame, where))

    def _log(self, entry: Entry, target: Any, kin: Kin, change: ir.Change | None) -> Any:
        """Put an entry in the log of its target. Returns an operand for the target that exists once it is."""
        if isinstance(target, Node):
            return self._unit.add(Placing(self.heap, entry, target, kin, change))
        if is_changeable(target, change):
            self.heap.log_of(target).add(entry)
        return target


def _paid_items(cost: Cost, value: Any, size: int) -> Sequence[Any]:
    items = fields.items(value)
    cost.spend(len(items) * (size * PER_STEP or PER_COPY))
    return items.copy() if isinstance(items, list) else items
