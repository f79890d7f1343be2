"""Frames, which say where in a running plan some text is being lowered, and what its variables stand for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final

from planstream.compiler.runtime.order import Guard, Position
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

    def capture(self, names: Iterable[str]) -> Variables:
        """These variables as they are now, whatever later statements assign to them."""
        captured = Variables()
        for name in names:
            operand = self[name]
            captured[name] = operand.frozen() if isinstance(operand, Growing) else operand
        return captured


@dataclass(slots=True)
class Growing:
    """A list and what was appended to it since it was last read, so that appending stays linear."""

    base: Any
    added: list[Any]
    owner: Variables | None

    def frozen(self) -> Growing:
        return Growing(self.base, self.added.copy(), None)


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
        )
