"""Access to the fields and items of a value. A plan can reach a value's data, and never its code."""

import dataclasses
import datetime
import enum
import itertools
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any

from pydantic import BaseModel

from planstream.compiler.compute.errors import Unsupported, in_python
from planstream.compiler.source import suggest
from planstream.workers.isolation import IMMUTABLE
from planstream.workers.tables import READ_AS, Table, is_frame

MAX_SUGGESTED = 200  # keys that are searched for a near miss

_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond")
_SHOWN_AS_PLAIN = (enum.Enum, uuid.UUID)
_PLAIN_FIELDS: list[tuple[type, tuple[str, ...]]] = [
    (enum.Enum, ("name", "value")),
    (datetime.datetime, (*_DATE, *_TIME)),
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
    if callable(value) or type(value).__module__ == "builtins" or is_frame(value):
        return ()
    if dataclasses.is_dataclass(value):
        return [f.name for f in dataclasses.fields(value) if not f.name.startswith("_")]
    attributes = getattr(value, "__dict__", {})
    return [name for name, item in attributes.items() if not name.startswith("_") and not callable(item)]


def is_record(value: Any) -> bool:
    """Whether it is an object that a model is shown as a dict."""
    is_plain = isinstance(value, (tuple, BaseException, *(kind for kind, _ in _PLAIN_FIELDS)))
    return not is_plain and not isinstance(value, Mapping) and bool(field_names(value))


def as_shown(value: Any) -> Any:
    """An enum or a UUID as the plain value that a model is told it is, also among a collection's items."""
    if isinstance(value, _SHOWN_AS_PLAIN):
        return value.value if isinstance(value, enum.Enum) else str(value)
    if not has_shown_items(value):
        return value
    if isinstance(value, dict):
        shown = {as_shown(key): item for key, item in value.items()}
        return Counter(shown) if type(value) is Counter else shown
    return type(value)(map(as_shown, value))


def all_as_shown(value: Any) -> Any:
    """As `as_shown`, at any depth. It is for operations that have paid to read the whole value."""
    if type(value) in IMMUTABLE:
        return value
    if type(value) is dict:
        return {all_as_shown(key): all_as_shown(item) for key, item in value.items()}
    if type(value) in (list, tuple) and not IMMUTABLE.issuperset(map(type, value)):
        return type(value)(map(all_as_shown, value))
    return as_shown(value)


def has_shown_items(value: Any) -> bool:
    """It goes by the first item, so that a lookup in a large set stays quick."""
    is_collection = isinstance(value, dict) or type(value) in (list, tuple, set)
    return is_collection and isinstance(next(iter(value), None), _SHOWN_AS_PLAIN)


def key_in(container: Any, key: Any) -> Any:
    """The form in which a container has this key or item: an enum and its value stand for each other."""
    if has_shown_items(container):
        return next((own for own in container if as_shown(own) == as_shown(key)), key)
    return as_shown(key) if isinstance(key, _SHOWN_AS_PLAIN) and key not in container else key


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
        return _missing(value, name)
    if isinstance(value, BaseException) and name == "args":
        return value.args
    names = field_names(value)
    if name in names:
        return getattr(value, name)
    hint = f" {suggest(str(name), names, 'fields')}" if names else ""
    raise AttributeError(f"{kind_of(value)} has no field {name!r:.80}.{hint}")


def _missing(mapping: Mapping[Any, Any], key: Any) -> Any:
    if (own := key_in(mapping, key)) in mapping:
        return mapping[own]
    if isinstance(mapping, Counter):
        return 0
    if isinstance(mapping, defaultdict):
        raise Unsupported(f"this defaultdict cannot add the key {key!r:.80} here. Use get() or setdefault()")
    hint = suggest(str(key), map(str, itertools.islice(mapping, MAX_SUGGESTED)), "keys")
    raise in_python(KeyError(key), KeyError(_Plain(f"there is no key {key!r:.80}. {hint}")))


def index(value: Any, key: Any) -> Any:
    if isinstance(value, Sequence) and not isinstance(key, str):
        return value[key]
    if isinstance(key, str) or isinstance(value, Mapping):
        try:
            return field(value, key)
        except AttributeError as error:
            raise in_python(KeyError(key) if is_record(value) else TypeError(str(error)), error) from None
    if isinstance(value, _SHOWN_AS_PLAIN):
        return index(as_shown(value), key)
    raise TypeError(f"{kind_of(value)} cannot be indexed{_how_to_read(value)}")


def items(value: Any) -> Sequence[Any]:
    """What a loop over `value` gives."""
    if isinstance(value, Sequence):
        return value
    if isinstance(value, set | frozenset) and all(type(item) is str for item in value):
        return sorted(value)  # its own order differs from process to process, and a resumed run's must not
    if isinstance(value, Mapping | Set):
        return list(value)
    raise TypeError(f"{kind_of(value)} is not a list, so there is nothing to loop over{_how_to_read(value)}")


def _how_to_read(value: Any) -> str:
    return f". A plan can read {READ_AS}" if is_frame(value) else ""


def project(value: Any, paths: Mapping[str, Any]) -> Any:
    """Only the fields in the tree `paths`, looking through lists."""
    if not paths or value is None:
        return value
    if is_frame(value):
        value = Table(value).records()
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
