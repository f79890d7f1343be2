"""What a plan can read of a data frame. Each read gives plain lists and dicts, and pays for its cells."""

from typing import Any

from planstream.compiler.compute.cost import PER_VISIT, Cost
from planstream.compiler.compute.errors import in_python
from planstream.compiler.source import suggest
from planstream.workers.tables import READ_AS, Table

PER_READ = 100_000
PER_CELL = 3 * PER_VISIT
FRAME_METHODS = ("to_dict", "to_dicts")


def attribute(cost: Cost, frame: Any, name: str) -> Any:
    if name == "shape":
        return frame.shape
    if name == "records":
        return records(cost, frame)
    return Table(frame).columns if name == "columns" else column(cost, frame, name)


def column(cost: Cost, frame: Any, name: str) -> list[Any]:
    cost.spend(PER_READ + len(frame) * PER_CELL)
    if name not in (table := Table(frame)).names:
        hint = suggest(name, table.names, "columns")
        raise in_python(KeyError(name), AttributeError(f"the frame has no column {name!r:.80}. {hint}"))
    return table.column(name)


def records(cost: Cost, frame: Any) -> list[dict[str, Any]]:
    cost.spend(PER_READ + len(frame) * frame.shape[1] * PER_CELL)
    return Table(frame).records()


def method(cost: Cost, frame: Any, name: str, arguments: list[Any]) -> Any:
    """The ways in which pandas and polars spell `records`."""
    if (name, arguments) not in (("to_dict", ["records"]), ("to_dicts", [])):
        raise TypeError(f"a plan cannot call {name}() like this on a data frame. It can read {READ_AS}")
    return records(cost, frame)
