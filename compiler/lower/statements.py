"""Turns checked statements into nodes as they arrive.

Each block is walked by a generator, which yields when it has caught up with the text. A branch or
a loop over a value that does not exist yet gets a walker of its own once the value does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias, assert_never

from planstream.compiler import ir
from planstream.compiler.compute import operators
from planstream.compiler.compute.cost import Cost, check_exportable
from planstream.compiler.lower.expressions import Lowering, Merge, appendable
from planstream.compiler.runtime.frames import Frame, Growing, Variables
from planstream.compiler.runtime.nodes import Gather, ToolCall
from planstream.compiler.runtime.order import NEVER
from planstream.compiler.shapes import ANY
from planstream.scheduler.fetch_unit import FetchUnit
from planstream.scheduler.node import DONE, Node, Origin

Walker: TypeAlias = Iterator[None]


@dataclass(slots=True)
class Ending:
    """The `answer` or `join` that a plan reached, with its values and the calls that decided on it."""

    kind: str
    values: list[tuple[str, Any]]
    control: Origin


class Blocks:
    """The walker that goes through a plan's blocks and lowers each statement as it arrives."""

    def __init__(self, lowering: Lowering, unit: FetchUnit, root: ir.Block, frame: Frame) -> None:
        self.ending: Ending | None = None
        self._lowering = lowering
        self._order = lowering.order
        self._unit = unit
        self._paused: list[tuple[Walker, Node]] = []
        self._abandoned = False
        self._start(self._top_level(root, frame))

    def resume(self) -> None:
        """Lower whatever has arrived since the last time."""
        paused, self._paused = self._paused, []
        for walker, gate in paused:
            if next(walker, True):
                self._unit.finish(gate)
            else:
                self._paused.append((walker, gate))

    def abandon(self) -> None:
        """Give up on the open blocks, because the rest of their text will never come."""
        self._abandoned = True
        for _, gate in self._paused:
            self._unit.skip(gate)
        self._paused.clear()

    def _start(self, walker: Walker) -> Node | None:
        """None if the walk is over, or else a node that is done when it is."""
        if next(walker, True):
            return None
        self._paused.append((walker, gate := Node()))
        if self._abandoned:
            self.abandon()
        return gate

    def _top_level(self, root: ir.Block, frame: Frame) -> Walker:
        while root.statements or not root.closed:
            arrived, root.statements = root.statements, []  # each runs once, so none is kept
            for statement in arrived:
                yield from self._statement(statement, frame)
            if not arrived:
                yield

    def _block(self, block: ir.Block, frame: Frame) -> Walker:
        done = 0
        while done < len(block.statements) or not block.closed:
            if done == len(block.statements):
                yield
            else:
                done += 1
                yield from self._statement(block.statements[done - 1], frame)

    def _statement(self, statement: ir.Statement, frame: Frame) -> Walker:
        if (*frame.prefix, frame.count + 1) > self._order.ended_at:
            return
        lowering = self._lowering
        if isinstance(statement, ir.Assign):
            operand = lowering.lower(statement.value, frame)
            for target in statement.targets:
                lowering.bind(target, operand, frame)
        elif isinstance(statement, ir.Append):
            self._append(statement, frame)
        elif isinstance(statement, ir.End):
            self._end(statement, frame)
        elif isinstance(statement, ir.If):
            test = lowering.apply(
                operators.truth, [lowering.lower(statement.test, frame)], frame, statement.where
            )
            yield from self._when(statement, statement.otherwise, test, self._branch, frame)
        elif isinstance(statement, ir.For):
            items = lowering.items(lowering.lower(statement.items, frame), 1, frame, statement.where)
            yield from self._when(statement, statement.body, items, self._loop, frame)
        else:
            assert_never(statement)

    def _when(
        self,
        statement: ir.If | ir.For,
        last: ir.Block,
        operand: Any,
        body: Callable[..., Walker],
        frame: Frame,
    ) -> Walker:
        """Like `Lowering.when`, but what the body uses is known only once its `last` block has ended."""
        if not isinstance(operand, Node):
            yield from body(statement, operand, frame)
            while not last.closed:
                yield
            return
        guesses = (
            self._lowering.guess(operand, statement, copy(frame)) if isinstance(statement, ir.If) else ()
        )
        inner = frame.child(Variables(frame.variables), control=operand.origin)
        region = self._lowering.region(
            operand, lambda need: self._start(body(statement, need.value, inner)), inner, statement.where
        )
        self._unit.add(region)
        # No later statement exists yet, so the outer variables stand still and nothing needs holding.
        yield from guesses
        while not last.closed:
            yield
        uses = statement.uses
        for name in uses.names | uses.assigned:
            self._lowering.read(name, frame.variables)
        inner.variables.outer = frame.variables.capture(uses.names | uses.assigned)
        self._lowering.hold(region, uses, frame)
        if uses.ends:
            self._order.may_end(inner.prefix, operand.origin)
        if region.settled and region.state != DONE:  # before it was known what it might write
            self._order.lose_writes(uses.writes, inner.prefix + NEVER, inner.guard)
        for name in uses.assigned:
            frame.variables[name] = self._merged(name, region, inner.variables)

    def _merged(self, name: str, region: Node, variables: Variables) -> Node:
        return self._unit.add(Merge(region, lambda _: self._lowering.read(name, variables), self._order))

    def _branch(self, statement: ir.If, taken: bool, frame: Frame) -> Walker:
        return self._block(statement.body if taken else statement.otherwise, frame)

    def _loop(self, statement: ir.For, items: Sequence[Any], frame: Frame) -> Walker:
        """The first turn streams. The second must see all of the first, so it waits for the end."""
        for turn, item in enumerate(items):
            if turn == 1 or self._lowering.cost.exhausted:
                paid = self._lowering.items(items, statement.uses.size, frame, statement.where)
                if isinstance(paid, Node):  # it has failed
                    frame.variables.update(dict.fromkeys(statement.uses.assigned, paid))
                    return
            step = frame.child(frame.variables, turn=turn)
            if step.prefix > self._order.ended_at:
                return
            self._lowering.bind(statement.target, item, step)
            yield from self._block(statement.body, step)

    def _append(self, statement: ir.Append, frame: Frame) -> None:
        variables, lowering = frame.variables, self._lowering
        growing = variables[statement.name]
        if not (isinstance(growing, Growing) and growing.owner is variables):
            base = lowering.lower(ir.Var(statement.name, statement.where, ANY), frame)
            if not (isinstance(base, Gather) and base.kind is list):
                base = lowering.apply(appendable, [base, statement.name], frame, statement.where)
            growing = Growing(base, [], variables)
        item = lowering.lower(statement.value, frame)
        growing.added.append(item)
        variables[statement.name] = growing

    def _end(self, statement: ir.End, frame: Frame) -> None:
        values = []
        for label, expression in statement.values:
            operand = self._lowering.lower(expression, frame)
            if not isinstance(operand, ToolCall) or operand.callee.policy.on_cluster:
                operand = self._lowering.apply(_exported, [operand], frame, statement.where)
            values.append((label, operand))
        self.ending = Ending(statement.kind, values, frame.control)
        self._order.end_at(frame.next_position())


def _exported(cost: Cost, value: Any) -> Any:
    check_exportable(value)
    return value
