"""Frames, which say where in a running plan some text is being lowered, and what its variables stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final

from planstream.compiler.compute.cost import Cost
from planstream.compiler.ir import Uses
from planstream.compiler.runtime.guards import Guard, Position, Trail
from planstream.scheduler.node import Origin

UNBOUND: Final = object()  # a variable that only a branch not taken assigns


class Variables(dict[str, Any]):
    """A mapping from variable names to values or nodes.

    While a block is still arriving, it looks up the names that it lacks in `outer`.
    """

    __slots__ = ("outer",)

    def __init__(self, outer: Variables | None = None) -> None:
        self.outer = outer

    def __missing__(self, name: str) -> Any:
        return UNBOUND if self.outer is None else self.outer[name]

    def capture(self, uses: Uses) -> Variables:
        """What a part of a plan needs of these variables, as they are now, whatever is assigned later."""
        captured = Variables()
        for name in (*uses.names, *uses.assigned):
            captured[name] = self[name]
        return captured


@dataclass(slots=True)
class Frame:
    """The context in which one part of a plan is lowered: its variables, its position and how far its
    failures reach.
    """

    variables: Variables
    guard: Guard
    prefix: Position = ()
    control: Origin = None  # the calls that decided that this part of the plan runs
    suffix: str = ""  # the turns of the loops around it, as in `prices[2]`
    lap: Position = ()  # the turn that it is in, of a loop that may be waiting for a read to change
    items: tuple[Any, ...] = ()  # the operand of each loop round it, and the text of each function's call
    count: int = 0

    def next_position(self) -> Position:
        self.count += 1
        return (*self.prefix, self.count)

    def child(self, variables: Variables, *, control: Origin = None, turn: int | None = None) -> Frame:
        """A frame for a part of the plan that belongs here, whenever it comes to be lowered."""
        return Frame(
            variables,
            self.guard,
            self.next_position(),
            self.control if control is None else [self.control, control],
            self.suffix if turn is None else f"{self.suffix}[{turn}]",
            self.lap,
            self.items,
        )

    def assign(self, name: str, operand: Any) -> None:
        if self.guard.trails:
            step = self.next_position(), (name, self.variables[name], operand)
            for trail in self.guard.trails:
                trail.append(step)
        self.variables[name] = operand


def operands_at(trail: Trail, position: Position) -> dict[str, Any]:
    """What each variable that was assigned along this trail stood for at one position in it."""
    operands: dict[str, Any] = {}
    for at, step in sorted(trail, key=lambda entry: entry[0]):
        if isinstance(step, tuple):
            name, old, new = step
            operands[name] = new if at < position else operands.get(name, old)
    return operands


def bound(cost: Cost, value: Any, name: str) -> Any:
    if value is UNBOUND:
        name, is_local, _ = name.partition("%")
        problem = f"{name!r} has no value, because the branch or loop that assigns it did not run"
        raise UnboundLocalError(problem) if is_local else NameError(problem)
    return value
