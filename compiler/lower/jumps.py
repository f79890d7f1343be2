"""What the variable `ir.JUMP` holds while a block is being left early.

A jump is only an assignment to that variable. The statements after one that may jump are a branch on it, and
the loop, the function or the try that it is meant for clears it. So a jump that depends on a call needs no
mechanism of its own, and all that it decides has that call among its origins.
"""

from dataclasses import dataclass
from typing import Any

from planstream.compiler import ir
from planstream.compiler.lower.regions import Giving, known
from planstream.compiler.runtime.frames import UNBOUND, Frame
from planstream.scheduler.node import Origin


@dataclass(slots=True, eq=False)
class Returned:
    """A `return`, with the operand of its value."""

    operand: Any


@dataclass(slots=True, eq=False)
class Ending:
    """The `answer` or `join` that a plan reached.

    Attributes:
        values: The operands of its arguments, each with its label.
        control: The calls that decided on it.
    """

    statement: ir.End
    values: list[tuple[str, Any]]
    control: Origin = None


def jump_of(frame: Frame) -> Giving[ir.Exit | Returned | Ending | None]:
    jump = yield from known(frame.variables[ir.JUMP], frame)
    return None if jump is UNBOUND else jump
