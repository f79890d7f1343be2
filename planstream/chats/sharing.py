"""Finds the objects that a chat's variables share, and makes them one again when they are read back.

Each variable is stored whole, so that it can be replaced or lost alone. Beside it is a tree of the places in
it at which a shared object stands, with that object's number.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from planstream.compiler.compute.copies import parts_of, rebuilt, steps_of
from planstream.compiler.runtime.views import is_changeable
from planstream.workers.isolation import IMMUTABLE

Places: TypeAlias = dict[str, Any]  # the "number" of the object here, and the `Places` of its "parts" by step


def shared_in(values: Mapping[str, Any]) -> dict[str, Places]:
    """By variable. An object is gone through only where it is first met."""
    numbers: dict[int, int] = {}
    seen: set[int] = set()

    def count(value: Any) -> None:
        if id(value) in seen and is_changeable(value):
            numbers.setdefault(id(value), len(numbers))
        else:
            seen.add(id(value))
            for part in _inner(parts_of(value)):
                count(part)

    def places(value: Any) -> Places:
        found: Places = {"number": numbers[id(value)]} if id(value) in numbers else {}
        if not (found and id(value) in seen):
            seen.add(id(value))
            named = zip(steps_of(value), parts_of(value), strict=True)
            if parts := {
                step: at for step, part in named if type(part) not in IMMUTABLE and (at := places(part))
            }:
                found["parts"] = parts
        return found

    names = sorted(values)  # the same from one message to the next
    for name in names:
        count(values[name])
    seen.clear()
    return {name: places(values[name]) if numbers else {} for name in names}


def _inner(parts: Iterable[Any]) -> list[Any]:
    return [part for part in parts if type(part) not in IMMUTABLE]


def joined(value: Any, places: Places, objects: dict[int, Any]) -> Any:
    """The value with the `objects` of earlier ones in its shared places. It adds its own to them."""
    if (number := places.get("number")) in objects:
        return objects[number]
    if parts := places.get("parts"):
        steps = iter(steps_of(value))
        value = rebuilt(value, lambda part: joined(part, parts.get(next(steps), {}), objects))
    if number is not None:
        objects[number] = value
    return value
