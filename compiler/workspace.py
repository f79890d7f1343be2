"""What the plans of one run share, so that a replan builds on the plan before it."""

from collections.abc import Callable, Mapping
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.frames import Variables
from planstream.compiler.reuse import Reuse
from planstream.compiler.shapes import Shape, shape_of_value
from planstream.compiler.symbols import Namer
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import Call, Origin
from planstream.workers.context import Context


class Workspace:
    def __init__(self, catalog: Catalog, driver: Driver, context: Callable[[Call], Context]) -> None:
        self.catalog = catalog
        self.driver = driver
        self.context = context
        self.variables = Variables()
        self.shapes: dict[str, Shape] = {}
        self.lost: set[str] = set()
        self.namer = Namer()
        self.reuse = Reuse(driver)
        self.kept: dict[str, Any] = {}  # the operand that each keep() gave
        self.withheld: list[Origin] = []  # of what went into keep() and extract()

    def define(self, inputs: Mapping[str, Any]) -> None:
        self.shapes.update(shapes_of_inputs(inputs))
        self.variables.update(inputs)


def shapes_of_inputs(inputs: Mapping[str, Any]) -> dict[str, Shape]:
    for name in inputs:
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            raise ValueError(f"{name!r} cannot name an input. Use a Python name that starts with a letter.")
    return {name: shape_of_value(value) for name, value in inputs.items()}
