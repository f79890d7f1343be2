"""The variables that the plans of one scope share, so that a later plan can build on an earlier one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planstream.compiler.check.symbols import Definition
from planstream.compiler.runtime.frames import Variables
from planstream.compiler.shapes import Shape, shape_of_value
from planstream.scheduler.node import Origin


@dataclass(slots=True)
class Bindings:
    """The table of a scope's variables: what each stands for, and which values the plans have narrowed.

    Attributes:
        variables: The operand of each: a value, or the node that gives it.
        shapes: What the checks know of each.
        definitions: The functions and the imports.
        lost: Those that an earlier plan assigned, but left without a value.
        kept: The operand that each `keep` gave, and the conditions under which it ran.
        narrowed: The origins of what went into `keep` and `extract`. A model sees only what came out.
        settle: While a plan is going on, brings the variables up to date with all that it has done.
    """

    variables: Variables = field(default_factory=Variables)
    shapes: dict[str, Shape] = field(default_factory=dict)
    definitions: dict[str, Definition] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    kept: dict[str, tuple[Any, Origin]] = field(default_factory=dict)
    narrowed: list[Origin] = field(default_factory=list)
    settle: Callable[[], None] | None = None

    def define(self, inputs: Mapping[str, Any]) -> None:
        self.shapes.update(shapes_of_inputs(inputs))
        self.variables.update(inputs)

    def drop(self, name: str) -> None:
        self.variables.pop(name, None)
        del self.shapes[name]
        self.lost.add(name)


def shapes_of_inputs(inputs: Mapping[str, Any]) -> dict[str, Shape]:
    for name in inputs:
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            raise ValueError(f"{name!r} cannot name an input. Use a Python name that starts with a letter.")
    return {name: shape_of_value(value) for name, value in inputs.items()}
