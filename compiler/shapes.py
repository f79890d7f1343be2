"""Shapes, which say what is known of a value before it exists. They are read from the tools' JSON Schemas."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from planstream.compiler.source import Where, suggest
from planstream.workers.contracts.contract import Schema, is_closed, resolve


@dataclass(slots=True, eq=False)
class Shape:
    """The static type of a value in a plan, as far as it is known: its kind, its fields and its items."""

    kind: str = "any"  # a JSON Schema type, "defaultdict" or "any"
    fields: dict[str, Shape] | None = None  # all that an object has, where that is known
    item: Shape | None = None
    owner: str = ""  # the tool that returns it, for errors

    @property
    def element(self) -> Shape:
        """The shape of what a loop over this gives."""
        return (self.item or ANY) if self.kind == "array" else ANY


ANY = Shape()
STRING = Shape("string")
INTEGER = Shape("integer")
NUMBER = Shape("number")
BOOLEAN = Shape("boolean")
_OF_TYPE = {str: STRING, int: INTEGER, float: NUMBER, bool: BOOLEAN, list: Shape("array")}


def list_of(item: Shape) -> Shape:
    return Shape("array", item=item)


def shape_of_value(value: Any) -> Shape:
    if type(value) is defaultdict:
        return Shape("defaultdict", item=shape_of_value(getattr(value.default_factory, "template", None)))
    return _OF_TYPE.get(type(value), ANY)


def either(first: Shape, second: Shape) -> Shape:
    if first is second:
        return first
    if first.kind == second.kind == "defaultdict":
        return Shape("defaultdict", item=either(first.item or ANY, second.item or ANY))
    if NUMBER in (first, second) and {first.kind, second.kind} <= {"integer", "number"}:
        return NUMBER
    return list_of(ANY) if first.kind == second.kind == "array" else ANY


def after_changes(shape: Shape) -> Shape:
    """What is still known of a value once it, or something inside it, may have been changed."""
    if shape.kind == "defaultdict":
        return Shape("defaultdict", item=after_changes(shape.item or ANY))
    if shape.kind == "array":
        return list_of(ANY)
    return ANY if shape.kind == "object" else shape


def shape_of_schema(root: Schema, owner: str) -> Shape:
    made: dict[int, Shape] = {}  # lets a recursive schema end

    def read(schema: Any) -> Shape:
        schema = resolve(schema, root)
        if not schema:
            return ANY
        if id(schema) in made:
            return made[id(schema)]
        shape = made[id(schema)] = Shape(owner=owner)
        kind = schema.get("type", "object" if "properties" in schema else "any")
        if options := [o for o in schema.get("anyOf", ()) if resolve(o, root).get("type") != "null"]:
            made[id(schema)] = read(options[0]) if len(options) == 1 else ANY
            return made[id(schema)]
        # A date, an enum or a named tuple is more in Python than its JSON form shows.
        if not isinstance(kind, str) or schema.keys() & {"format", "enum", "pattern", "prefixItems"}:
            return shape
        shape.kind = kind
        if kind == "array":
            shape.item = read(schema.get("items"))
        elif is_closed(schema):
            shape.fields = {name: read(field) for name, field in schema["properties"].items()}
        return shape

    return read(root)


def field_shape(shape: Shape, name: str, where: Where) -> Shape:
    """The shape of a field. Raises a `PlanError` if the schemas show that there is no such field."""
    if shape.fields is not None:
        if name not in shape.fields:
            raise where.error(
                f"{shape.owner}() returns no field {name!r}. {suggest(name, shape.fields, 'fields')}"
            )
        return shape.fields[name]
    if shape.owner and shape.kind == "array":
        raise where.error(
            f"{shape.owner}() returns a list here, which has no field {name!r}. "
            f"Take one item with [0], or loop: [x.{name} for x in ...]."
        )
    if shape.owner and shape.kind not in ("any", "object"):
        raise where.error(f"{shape.owner}() returns a plain {shape.kind} here, which has no field {name!r}.")
    return ANY
