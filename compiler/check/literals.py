"""The IR for literals, and for the lists and tuples that are written out."""

from typing import Any

from planstream.compiler.ir import Collect, Const, Expr
from planstream.compiler.kin import holding
from planstream.compiler.shapes import ANY, list_of, shape_of_value


def const(value: Any) -> Const:
    return Const(value, shape_of_value(value))


def collect(items: list[Expr], kind: type[list[Any]] | type[tuple[Any, ...]]) -> Expr:
    alike = items and all(item.shape is items[0].shape for item in items)
    shape = list_of(items[0].shape if alike else ANY) if kind is list else ANY
    literals = [item.value for item in items if isinstance(item, Const)]
    if len(literals) == len(items):
        return Const(kind(literals), shape)
    return Collect(items, kind, shape, holding(*(item.kin for item in items)))
