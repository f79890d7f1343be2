"""Lowers `for` and `while`.

The turns of a `for` are all lowered at once, so their calls overlap. If a turn can leave the loop, the next
is lowered only once it is known that it did not. Each turn of a `while` waits for all of the one before.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from planstream.compiler import ir
from planstream.compiler.compute.cost import MAX_PURE_TURNS, MAX_TURNS, PER_COPY, PER_STEP, Cost, TooCostly
from planstream.compiler.compute.errors import Unsupported
from planstream.compiler.kin import Kin
from planstream.compiler.lower.bulk import BulkLoop
from planstream.compiler.lower.expressions import Lowering
from planstream.compiler.lower.jumps import jump_of
from planstream.compiler.lower.regions import Giving, Regions, Walker, known, whole_text
from planstream.compiler.runtime.frames import UNBOUND, Frame
from planstream.compiler.runtime.heap import NotYet
from planstream.compiler.runtime.nodes import Expand, has_value, origin_of, pending, value_of
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.node import DONE, Node


class _Source(NamedTuple):
    """A container that Python would read as the loop goes, in a `direction`, where a plan reads it first."""

    operand: Any
    kin: Kin | None
    direction: int


@dataclass(slots=True)
class _Run:
    """One run of a `for` statement.

    Attributes:
        start: A frame at the position just before the first turn.
        taken: How many turns come before those that are paid for together.
        watched: The sources that the body may change, each with an operand for what it held at the start.
    """

    statement: ir.For
    start: Frame
    sources: list[_Source]
    items: Sequence[Any] = ()
    taken: int = 1
    watched: list[tuple[_Source, Any]] = field(default_factory=list)


class Loops:
    """The walkers of loops. `block` walks a body."""

    def __init__(
        self,
        lowering: Lowering,
        regions: Regions,
        block: Callable[[ir.Block, Frame], Iterator[None]],
        workspace: Workspace,
    ) -> None:
        self._lowering = lowering
        self._regions = regions
        self._block = block
        self._workspace = workspace

    def for_loop(self, statement: ir.For, frame: Frame) -> Iterator[None]:
        def walk(inner: Frame) -> Walker:
            run.items = yield from known(items, inner)
            yield from self._turns(run, inner)

        sources: list[_Source] = []
        operand = self._lower_items(statement.items, 1, sources, frame)
        items = self._lowering.items(operand, statement.items.kin, frame, statement.where)
        run = _Run(statement, replace(frame, prefix=(*frame.prefix, frame.count + 0.25), count=0), sources)
        if isinstance(items, Node):
            yield from self._regions.apart(statement, walk, frame)
        else:
            run.items = items
            yield from self._turns(run, frame)
            yield from whole_text(statement)

    def while_loop(self, statement: ir.While, frame: Frame) -> Iterator[None]:
        return self._regions.apart(statement, lambda inner: self._laps(statement, inner), frame)

    def _lower_items(self, expression: ir.Expr, direction: int, sources: list[_Source], frame: Frame) -> Any:
        if isinstance(expression, ir.Apply) and expression.view:
            direction *= expression.view
            operands = [self._lower_items(part, direction, sources, frame) for part in expression.operands]
            return self._lowering.applied(expression, operands, frame)
        sources.append(_Source(self._lowering.lower(expression, frame), expression.kin, direction))
        return sources[-1].operand

    def _turns(self, run: _Run, frame: Frame) -> Iterator[None]:
        """The first turn streams. The second must see all of the first, so it waits for the end."""
        statement = run.statement
        if run.items:
            yield from self._turn(run, 0, frame)
            run.watched = [
                (
                    source,
                    self._lowering.look(
                        _contents, [source.operand], [source.kin], 1, run.start, statement.where
                    ),
                )
                for source in run.sources
                if statement.uses.may_change(source.kin)
            ]
            if statement.may_stop:
                yield from self._regions.apart(statement, lambda inner: self._one_by_one(run, inner), frame)
                return
            lowering, frame.variables[ir.JUMP] = self._lowering, None
            if (
                lowering.allows_bulk
                and not run.watched
                and (bulk := BulkLoop.of(lowering.heap, statement, run.items))
            ):
                yield from self._regions.apart(
                    statement, lambda inner: self._in_bulk(run, bulk, inner), frame
                )
                return
        yield from self._all_at_once(run, frame)

    def _all_at_once(self, run: _Run, frame: Frame) -> Iterator[None]:
        for turn in range(run.taken, len(run.items) + 1):
            frame.variables[ir.JUMP] = None  # it can only have been a `continue`
            if not self._may_begin(run, turn, frame):
                return
            if turn < len(run.items):
                yield from self._turn(run, turn, frame)
        yield from self._block(run.statement.otherwise, frame)

    def _in_bulk(self, run: _Run, bulk: BulkLoop, frame: Frame) -> Walker:
        """A turn that fails in bulk is lowered as usual, so that it fails at the right place."""
        lowering, order = self._lowering, self._lowering.order
        while run.taken < len(run.items) and lowering.now(frame) < order.ended_at:
            operands = {name: frame.variables[name] for name in bulk.names}
            if unsettled := [node for node in pending(operands.values()) if not node.settled]:
                yield self._once_settled(unsettled)
            if not all(map(has_value, pending(operands.values()))):
                break
            before = {name: value_of(operand) for name, operand in operands.items()}
            values, origins = dict(before), [frame.control, origin_of(pending(operands.values()))]
            taken, error = bulk.run(
                run.items[run.taken :], values, frame.next_position(), frame.guard, origins
            )
            run.taken += taken
            for name in run.statement.uses.assigned & values.keys():
                if values[name] is not before.get(name, UNBOUND):
                    frame.assign(name, lowering.finished(values[name], origins))
            yield from known(
                lowering.finished(None, origins), frame
            )  # even what it left alone depends on these
            if isinstance(error, NotYet) and not error.node.settled:
                yield self._once_settled([error.node])
            elif error and not (isinstance(error, NotYet) and error.node.state == DONE):
                begun = order.watch(frame.prefix)
                yield from self._turn(run, run.taken, frame)
                run.taken += 1
                yield from self._until_settled(begun)
                order.stop_watching(frame.prefix)
                break
        if run.taken < len(run.items) and frame.guard.has_failed_before(lowering.now(frame)):
            yield self._regions.unreached
        yield from self._all_at_once(run, frame)

    def _one_by_one(self, run: _Run, frame: Frame) -> Walker:
        for turn in range(1, len(run.items) + 1):
            if (yield from _has_left(frame)) or not self._may_begin(run, turn, frame):
                return
            if turn < len(run.items):
                yield from self._turn(run, turn, frame, is_lap=True)
        yield from self._block(run.statement.otherwise, frame)

    def _turn(self, run: _Run, turn: int, frame: Frame, *, is_lap: bool = False) -> Iterator[None]:
        step = self._lowering.turn(frame, frame.variables, turn, run.items[turn], run.start.prefix)
        step.lap = step.prefix if is_lap else step.lap
        if step.prefix < self._lowering.order.ended_at:
            self._lowering.bind(run.statement.target, run.items[turn], step)
            yield from self._block(run.statement.body, step)

    def _may_begin(self, run: _Run, turn: int, frame: Frame) -> bool:
        """Pay for the turns, and see that Python would find this turn's item where it was at the start."""
        lowering, uses, where = self._lowering, run.statement.uses, run.statement.where
        if turn < len(run.items) and (turn == run.taken or lowering.cost.exhausted):
            paid = lowering.pay(run.items[run.taken - 1 :], uses.size, frame, where)
            if isinstance(paid, Node):  # it has failed
                for name in uses.assigned | {name for name, _ in uses.changes if name}:
                    frame.assign(name, paid)
                return False
        for source, before in run.watched:
            operands = [source.operand, before, turn if source.direction > 0 else -1 - turn]
            lowering.look(_check_undisturbed, operands, [source.kin, None, None], 1, frame, where)
        return lowering.now(frame) < lowering.order.ended_at

    def _laps(self, statement: ir.While, frame: Frame) -> Walker:
        lowering, where, turn = self._lowering, statement.where, 0
        begun = lowering.order.watch(frame.prefix)
        while lowering.now(frame) < lowering.order.ended_at:
            step = frame.child(frame.variables, turn=turn)
            step.lap = step.prefix
            # After a failure, what the loop waits for may never happen.
            if frame.guard.has_failed_before(step.prefix) or self._workspace.closed:
                yield self._regions.unreached
            goes_on = yield from known(lowering.test(statement.test, step, where), step)
            frame.control, turn = step.control, turn + 1
            if not goes_on:
                self._after_waiting(statement)
                yield from self._block(statement.otherwise, frame)
                break
            yield from known(lowering.apply(_pay_for_turn, [turn, statement.uses], step, where), step)
            yield from self._block(statement.body, step)
            if (yield from _has_left(frame)):
                self._after_waiting(statement)
                break
            yield from self._until_settled(begun)  # any of these may yet fail, or end the plan
        lowering.order.stop_watching(frame.prefix)

    def _until_settled(self, begun: list[Node]) -> Walker:
        while begun:
            nodes, begun[:] = begun[:], []
            yield self._once_settled(nodes)

    def _once_settled(self, nodes: list[Node]) -> Node:
        gate = Expand(Node(), lambda _: None, self._lowering.order)
        self._workspace.driver.unit.wait(gate, nodes, tolerant=True)
        return gate

    def _after_waiting(self, statement: ir.While) -> None:
        if statement.uses.calls:
            self._workspace.part(Reads).forget()


def _has_left(frame: Frame) -> Giving[bool]:
    jump = yield from jump_of(frame)
    if jump is None or isinstance(jump, ir.Exit):
        frame.variables[ir.JUMP] = None
    return jump not in (None, ir.Exit.CONTINUE)


def _pay_for_turn(cost: Cost, turn: int, uses: ir.Uses) -> None:
    most = MAX_TURNS if uses.writes else MAX_PURE_TURNS
    if turn > most:
        raise TooCostly(f"this loop has not ended after {most:,} turns. Check its condition")
    cost.spend((uses.size + 3) * PER_STEP if turn > 1 else 0)


def _contents(cost: Cost, container: Any) -> Sequence[Any] | None:
    if not isinstance(container, list | dict | set):
        return None
    cost.spend(len(container) * PER_COPY)
    return tuple(container.items() if isinstance(container, dict) else container)


def _check_undisturbed(cost: Cost, container: Any, before: Sequence[Any] | None, index: int) -> None:
    if before is None:
        return
    is_same = len(container) == len(before)
    if is_same and -len(before) <= index < len(before) and not isinstance(container, set):
        key, item = before[index] if isinstance(container, dict) else (index, before[index])
        is_same = (isinstance(container, list) or key in container) and container[key] is item
    if not is_same:
        raise Unsupported(
            "this was changed while the loop went over it. Loop over a copy, list(...), or use while"
        )
