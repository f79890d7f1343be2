"""The one mechanism of control flow among statements: a walk that can wait.

A statement is lowered by a generator, its walker. That yields None when it has caught up with the text, and a
node when it cannot go on without that node's value. The first time that it needs one, it is set apart as a
region of the graph, which resumes it. The statements after it go on at once, and each variable that it might
assign stands for a node until it is over. A walk that never has to wait leaves no node behind.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from planstream.compiler import ir
from planstream.compiler.lower.operations import Operations
from planstream.compiler.runtime.frames import Frame, Variables
from planstream.compiler.runtime.guards import NEVER
from planstream.compiler.runtime.order import Order
from planstream.scheduler.driver import Driver
from planstream.scheduler.fetch_unit import FetchUnit
from planstream.scheduler.node import DONE, Node

T = TypeVar("T")
Walker: TypeAlias = Iterator[Node | None]
Giving: TypeAlias = Generator[Node | None, None, T]  # a walker with a result


def known(operand: Any, frame: Frame) -> Giving[Any]:
    """The operand's value. All that the frame does from then on depends on it."""
    if not isinstance(operand, Node):
        return operand
    yield operand
    frame.control = operand.origin if frame.control is None else [frame.control, operand.origin]
    return operand.value


def whole_text(statement: ir.Compound) -> Iterator[None]:
    while not statement.otherwise.closed:
        yield None


class Regions:
    """The maker of one plan's regions. It wakes those that wait for text.

    Attributes:
        unreached: A node that never gives a value. A walker yields it where Python would not go on.
    """

    def __init__(self, operations: Operations, unit: FetchUnit) -> None:
        self.unreached = Node()
        self._operations = operations
        self._unit = unit
        self._more_text: Node | None = None
        self._abandoned = False
        unit.skip(self.unreached)

    def more_text(self) -> Node:
        if self._abandoned:
            return self.unreached
        self._more_text = self._more_text or Node()
        return self._more_text

    def resume(self) -> None:
        if self._more_text:
            self._unit.finish(self._more_text)
            self._more_text = None

    def abandon(self) -> None:
        self._abandoned = True
        if self._more_text:
            self._unit.skip(self._more_text)

    def apart(
        self,
        statement: ir.Compound,
        walk: Callable[[Frame], Walker],
        frame: Frame,
        meanwhile: Iterable[None] = (),
    ) -> Iterator[None]:
        """Walk a statement, in a region of its own if it has to wait. This itself waits only for text."""
        inner = frame.child(Variables(frame.variables))
        walker = walk(inner)
        for awaited in walker:
            if awaited:
                break
            yield None
        else:
            frame.variables.update(inner.variables)
            yield from whole_text(statement)
            return
        order, uses = self._operations.order, statement.uses
        region = Region(walker, awaited, self, order)
        order.enter(region, inner.prefix + NEVER, inner.guard, statement.where)  # after all that it will add
        self._unit.add(region)
        # No later statement exists yet, so the outer variables stand still and nothing needs holding.
        yield from meanwhile
        yield from whole_text(statement)
        inner.variables.outer = frame.variables.capture(uses)
        self._operations.hold(region, uses, inner)
        if region.settled and region.state != DONE:  # before it was known what it might write
            order.lose_writes(
                {None} if uses.ends or uses.raises else uses.writes, inner.prefix + NEVER, inner.guard
            )
        for name in uses.assigned:
            frame.assign(name, self._operations.merged(name, region, inner.variables))


class Region(Node):
    """A node that resumes a walker whenever what it awaits is there, and is done when the walk is over."""

    __slots__ = ("_order", "_regions", "_walker")

    def __init__(self, walker: Walker, awaited: Node, regions: Regions, order: Order) -> None:
        Node.__init__(self, [awaited], [awaited.origin])
        self._walker = walker
        self._regions = regions
        self._order = order

    def step(self, driver: Driver) -> None:
        assert isinstance(self.origin, list)
        for awaited in self._walker:
            if awaited:
                self.origin.append(awaited.origin)
            driver.unit.wait(self, [awaited or self._regions.more_text()])
            return
        driver.unit.finish(self)

    def on_settled(self) -> None:
        self._walker = iter(())
        self._order.leave(self)
