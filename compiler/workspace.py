"""What the plans of one run share, so that a replan builds on the plan before it."""

from collections.abc import Mapping
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.frames import Variables
from planstream.compiler.history import History
from planstream.compiler.nodes import ToolCall
from planstream.compiler.reuse import Reuse
from planstream.compiler.shapes import Shape, shape_of_value
from planstream.compiler.symbols import Namer
from planstream.scheduler.limits import Budget
from planstream.scheduler.node import Call, Origin
from planstream.workers.job import Host


class Workspace:
    """`prefix` begins the names of its calls, if it is a nested agent's."""

    def __init__(self, catalog: Catalog, host: Host, budget: Budget, prefix: str = "") -> None:
        self.catalog = catalog
        self.host = host
        self.driver = host.driver
        self.budget = budget
        self.calls: list[Call] = []
        self.children: list[tuple[Call, Workspace]] = []  # of nested agents, each with its caller
        self.variables = Variables()
        self.shapes: dict[str, Shape] = {}
        self.lost: set[str] = set()
        self.namer = Namer(prefix)
        self.reuse = Reuse(host.driver)
        self.kept: dict[str, Any] = {}  # the operand that each keep() gave
        self.withheld: list[Origin] = []  # of what went into keep() and extract()

    def add_call(self, call: Call) -> Call:
        call.budget = self.budget
        call.nested = bool(self.namer.prefix)
        self.calls.append(call)
        return self.driver.add_call(call)

    def adopt(self, caller: Call, child: "Workspace") -> None:
        """A nested agent repeats no write of an earlier plan, or of an earlier try of the same call."""
        tried = self.nested_writes(caller) if caller.attempts > 1 else []
        child.reuse.inherited = [History(tried), *self.reuse.histories]
        self.children.append((caller, child))

    def nested_writes(self, caller: Call | None = None) -> list[ToolCall]:
        children = (child for call, child in self.children if caller in (None, call))
        return [write for child in children for write in (*child.reuse.writes, *child.nested_writes())]

    def define(self, inputs: Mapping[str, Any]) -> None:
        self.shapes.update(shapes_of_inputs(inputs))
        self.variables.update(inputs)


def shapes_of_inputs(inputs: Mapping[str, Any]) -> dict[str, Shape]:
    for name in inputs:
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            raise ValueError(f"{name!r} cannot name an input. Use a Python name that starts with a letter.")
    return {name: shape_of_value(value) for name, value in inputs.items()}
