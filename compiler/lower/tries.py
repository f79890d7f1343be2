"""Lowers `try`.

Its body is lowered like any block, so the calls in it overlap, and some of it may be done although an earlier
step then fails. So it leaves a trail of what it assigns and changes. Once all of it has settled, whatever
came after the first failure is taken back. Writes need no taking back: none starts before the steps above it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from planstream.compiler import ir
from planstream.compiler.compute.errors import as_caught
from planstream.compiler.lower.expressions import Lowering
from planstream.compiler.lower.jumps import jump_of
from planstream.compiler.lower.regions import Giving, Regions, Walker, known, whole_text
from planstream.compiler.runtime.frames import UNBOUND, Frame, Variables, operands_at
from planstream.compiler.runtime.guards import NEVER, Guard, Position, Trail
from planstream.compiler.runtime.heap import Entry
from planstream.compiler.runtime.trust import Unsettled
from planstream.compiler.source import Where
from planstream.scheduler.fetch_unit import FetchUnit
from planstream.scheduler.node import Node


class _Failure(NamedTuple):
    """The first node in a block to fail, and its error as the plan sees it, which is None if it may not."""

    node: Node
    where: Where
    error: BaseException | None


class Tries:
    """The walker of `try` statements. `block` walks one of their blocks."""

    def __init__(
        self,
        lowering: Lowering,
        regions: Regions,
        block: Callable[[ir.Block, Frame], Iterator[None]],
        unit: FetchUnit,
    ) -> None:
        self._lowering = lowering
        self._regions = regions
        self._block = block
        self._unit = unit

    def walk(self, statement: ir.Try, frame: Frame) -> Walker:
        frame.variables[ir.JUMP] = None
        failure = yield from self._guarded(statement.body, frame)
        yield from whole_text(statement)
        if failure is None:
            if statement.otherwise.statements and (yield from jump_of(frame)) is None:
                failure = yield from self._arm(statement, statement.otherwise, frame)
        elif handler := _handler_for(statement, failure.error):
            for name in handler.variables:
                frame.assign(
                    name, self._lowering.finished(failure.error, [frame.control, failure.node.origin])
                )
            failure = yield from self._arm(statement, handler.body, frame)
            for name in handler.variables:
                frame.assign(name, UNBOUND)
        if statement.final.statements and (failure is None or failure.error is not None):
            jump = yield from jump_of(frame)
            frame.variables[ir.JUMP] = None
            yield from self._block(statement.final, frame)
            if (yield from jump_of(frame)) is not None:
                return  # which drops the failure, as in Python
            frame.variables[ir.JUMP] = jump
        if failure:
            frame.guard.fail(frame.next_position(), failure.node, failure.where)
            yield self._regions.unreached

    def _arm(self, statement: ir.Try, block: ir.Block, frame: Frame) -> Giving[_Failure | None]:
        """An `except` or an `else`. Its failure must be waited for only if there is a `finally` to run."""
        if statement.final.statements:
            return (yield from self._guarded(block, frame))
        yield from self._block(block, frame)
        return None

    def _guarded(self, block: ir.Block, frame: Frame) -> Giving[_Failure | None]:
        trail: Trail = []
        inside = frame.child(Variables(frame.variables))
        guard = inside.guard = Guard(frame.guard)
        guard.trails, guard.end = (*guard.trails, trail), inside.prefix + NEVER
        guard.origins, guard.judged = Unsettled(), Node()
        yield from self._block(block, inside)
        if guard.origins:
            guard.quiet = Node(origin=guard.origins)
            if not guard.unsettled:
                self._unit.finish(guard.quiet)
            yield from known(guard.quiet, frame)
        self._unit.finish(guard.judged)
        if not guard.failures:
            frame.variables.update(inside.variables)
            return None
        position, node, where = min(guard.failures, key=lambda failure: failure[0])
        _take_back(trail, position, inside.variables, frame)
        assert node.error is not None
        return _Failure(node, where, as_caught(node.error))


def _take_back(trail: Trail, failed_at: Position, assigned: Variables, frame: Frame) -> None:
    """Leave the variables and the heap as they were at the failure."""
    for position, step in reversed(trail):
        if isinstance(step, Entry) and position >= failed_at:
            step.withdraw()
    operands = operands_at(trail, failed_at)
    for name in assigned:
        frame.assign(name, None if name == ir.JUMP else operands.get(name, frame.variables[name]))


def _handler_for(statement: ir.Try, error: BaseException | None) -> ir.Handler | None:
    """Classes go by name, since a plan cannot import those of a tool's exceptions."""
    names = {kind.__name__ for kind in type(error).__mro__} if error is not None else set()
    return next((handler for handler in statement.handlers if handler.classes & names), None)
