"""Access to the fields and items of a value. A plan can reach a value's data, and never its code."""

import dataclasses
import datetime
import enum
from collections.abc import Mapping, Sequence, Set
from typing import Any

from pydantic import BaseModel

from planstream.compiler.source import suggest

_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond")
_PLAIN_FIELDS: list[tuple[type, tuple[str, ...]]] = [
    (enum.Enum, ("name", "value")),
    (datetime.datetime, _DATE + _TIME),
    (datetime.date, _DATE),
    (datetime.time, _TIME),
    (datetime.timedelta, ("days", "seconds", "microseconds")),
]


def field_names(value: Any) -> Sequence[str]:
    """The fields of a record. Properties and methods are code, so they are not among them."""
    if isinstance(value, BaseModel):
        model = type(value)
        return [*model.model_fields, *model.model_computed_fields, *(value.model_extra or ())]
    if isinstance(value, tuple):
        return getattr(value, "_fields", ())
    for kind, names in _PLAIN_FIELDS:
        if isinstance(value, kind):
            return names
    if callable(value) or type(value).__module__ == "builtins":
        return ()
    if dataclasses.is_dataclass(value):
        return [f.name for f in dataclasses.fields(value) if not f.name.startswith("_")]
    attributes = getattr(value, "__dict__", {})
    return [name for name, item in attributes.items() if not name.startswith("_") and not callable(item)]


def as_mapping(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if names := field_names(value):
        return {name: getattr(value, name) for name in names}
    raise TypeError(f"{kind_of(value)} has no fields")


def field(value: Any, name: Any) -> Any:
    """`value.name` and `value[name]`, which mean the same on a dict and on a record."""
    if isinstance(value, Mapping):
        if name in value:  # asked first, so that a defaultdict does not grow
            return value[name]
        raise KeyError(_Plain(f"there is no key {name!r:.80}. {suggest(str(name), map(str, value), 'keys')}"))
    names = field_names(value)
    if name in names:
        return getattr(value, name)
    hint = f" {suggest(str(name), names, 'fields')}" if names else ""
    raise AttributeError(f"{kind_of(value)} has no field {name!r:.80}.{hint}")


def index(value: Any, key: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(key, str):
        return value[key]
    if isinstance(key, str) or isinstance(value, Mapping):
        return field(value, key)
    raise TypeError(f"{kind_of(value)} cannot be indexed")


def items(value: Any) -> Sequence[Any]:
    """What a loop over `value` gives."""
    if isinstance(value, Sequence):
        return value
    if isinstance(value, set | frozenset) and all(type(item) is str for item in value):
        return sorted(value)  # its own order differs from process to process, and a resumed run's must not
    if isinstance(value, Mapping | Set):
        return list(value)
    raise TypeError(f"{kind_of(value)} is not a list, so there is nothing to loop over")


def project(value: Any, paths: Mapping[str, Any]) -> Any:
    """Only the fields in the tree `paths`, looking through lists."""
    if not paths or value is None:
        return value
    if isinstance(value, list | tuple) and not field_names(value):
        return [project(item, paths) for item in value]
    return {name: project(field(value, name), below) for name, below in paths.items()}


def kind_of(value: Any) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"


class _Plain(str):
    """An error message whose repr has no quotes.

    KeyError shows the repr of its argument, which would put a whole sentence in quotes.
    """

    __repr__ = str.__str__
