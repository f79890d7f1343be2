"""Copies of nested values, in which some of the parts are replaced."""

import copy
import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from planstream.compiler.compute import fields
from planstream.compiler.compute.cost import PER_COPY, Cost
from planstream.workers.isolation import IMMUTABLE

CONTAINERS = (list, dict, set)


def parts_of(value: Any) -> Collection[Any]:
    """The values directly inside this one that a plan could reach, and that might be changed in place."""
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple):
        return value
    return _attributes(value).values()


def steps_of(value: Any) -> list[str]:
    """A name for each of `parts_of(value)`: its field, its key or, failing those, its position."""
    named = (
        value
        if isinstance(value, dict)
        else _attributes(value)
        if not isinstance(value, list | tuple)
        else None
    )
    if named is not None and all(type(key) is str for key in named):
        return list(named)
    return list(map(str, range(len(value))))


def _attributes(value: Any) -> dict[str, Any]:
    if type(value) in IMMUTABLE or not fields.is_record(value):
        return {}
    names = fields.field_names(value)
    if dataclasses.is_dataclass(value):
        return {name: getattr(value, name, None) for name in names}
    stored = {**vars(value), **(getattr(value, "__pydantic_extra__", None) or {})}
    return {name: stored[name] for name in names if name in stored}


def rebuilt(value: Any, replace: Callable[[Any], Any], *, always: bool = False) -> Any:
    """A copy with each part replaced. If no part differs it is the value itself, unless `always`."""
    old = parts_of(value)
    new = None if IMMUTABLE.issuperset(map(type, old)) else [replace(part) for part in old]
    if new is None or all(first is second for first, second in zip(old, new, strict=True)):
        return copy.copy(value) if always else value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), new)
    made = copy.copy(value)
    if isinstance(value, list):
        made[:] = new
    elif isinstance(value, dict):
        for key, part in zip(value, new, strict=True):
            made[key] = part
    else:
        extra = getattr(made, "__pydantic_extra__", None) or {}
        for name, part in zip(_attributes(value), new, strict=True):
            if name in extra:
                extra[name] = part
            else:
                object.__setattr__(made, name, part)
    return made


def unshared(value: Any, seen: set[int] | None = None) -> Any:
    """The value with a copy of each list, dict and set, or only of those `seen` in an earlier value."""
    made: dict[int, Any] = {}

    def fresh(part: Any) -> Any:
        if not isinstance(part, (*CONTAINERS, tuple)):
            return part
        if id(part) not in made:
            made[id(part)] = part  # in case it contains itself
            made[id(part)] = rebuilt(part, fresh, always=seen is None or id(part) in seen)
            if seen is not None:
                seen.add(id(made[id(part)]))
        return made[id(part)]

    try:
        return fresh(value)
    except RecursionError:
        return value


def frozen(cost: Cost, value: Any, depth: int) -> Any:
    """A copy of so many levels, since a change may have to be made again after its argument has changed."""
    if not depth or not isinstance(value, (*CONTAINERS, tuple)):
        return value
    cost.spend(len(value) * PER_COPY)
    below = depth - 1 if isinstance(value, list | tuple) else 0
    return rebuilt(value, lambda part: frozen(cost, part, below), always=True)
