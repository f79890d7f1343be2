"""The nodes that a plan's expressions become.

An operand is a value, or a node if its value may not exist yet.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from planstream.compiler.runtime.order import Order
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import DONE, Node, Origin

_NOTHING = Node()


class Narrowed(list[Origin]):
    """The origin of what `keep` gives, which holds nothing that a model may not see."""


def pending(operands: Iterable[Any]) -> list[Node]:
    nodes = []
    for operand in operands:  # before Python 3.12 a comprehension is a call, and this is the hot path
        if isinstance(operand, Node):
            nodes.append(operand)
    return nodes


def value_of(operand: Any) -> Any:
    return operand.value if isinstance(operand, Node) else operand


def has_value(operand: Any) -> bool:
    return not isinstance(operand, Node) or operand.state == DONE


def origin_of(needs: Sequence[Node]) -> Origin:
    if not needs:
        return None
    return needs[0].origin if len(needs) == 1 else [need.origin for need in needs]


class Compute(Node):
    """A node that applies a pure function to its operands."""

    __slots__ = ("_function", "_operands", "_order")

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any], order: Order) -> None:
        needs = pending(operands)
        Node.__init__(self, needs, origin_of(needs))
        self._function = function
        self._operands = operands
        self._order = order

    def step(self, driver: Driver) -> None:
        driver.unit.finish(self, self._function(*map(value_of, self._operands)))

    def on_settled(self) -> None:
        self._operands = ()
        self._order.leave(self)


class Gather(Compute):
    """A node that collects operands into a list.

    A loop over it can start on each without waiting for the others.
    """

    __slots__ = ("kind", "parts")

    def __init__(self, kind: Callable[[Any], Any], parts: Sequence[Any], order: Order) -> None:
        super().__init__(lambda *values: kind(values), parts, order)
        self.kind = kind
        self.parts = parts


class Expand(Node):
    """A node that adds the rest of an expression once its need settles.

    Its value is that of the operand which `body` returns. `parts` is as for `Gather`, but may itself
    be a node, when the length of the list is not known yet.
    """

    __slots__ = ("_body", "_order", "_result", "parts")

    def __init__(self, need: Node, body: Callable[[Node], Any], order: Order) -> None:
        Node.__init__(self, [need], [need.origin])
        self._body: Callable[[Node], Any] | None = body
        self._order = order
        self._result = need
        self.parts: Node | None = None

    def step(self, driver: Driver) -> None:
        if self._body is None:
            driver.unit.finish(self, self._result.value)
            return
        body, self._body = self._body, None
        result = body(self._result)
        if isinstance(result, Node):
            assert isinstance(self.origin, list)
            self.origin.append(result.origin)
            self._result = result
            self._order.leave(self, expanded=True)
            driver.unit.wait(self, [result])
        else:
            driver.unit.finish(self, result)

    def on_settled(self) -> None:
        self._body, self._result = None, _NOTHING
        self._order.leave(self)
