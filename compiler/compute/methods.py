"""The methods that a plan may call and that change nothing. Those that do are in `changes`."""

import datetime
import enum
import functools
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from planstream.compiler import kin
from planstream.compiler.compute import fields, tables
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT, Cost, weigh
from planstream.compiler.compute.errors import in_python
from planstream.compiler.compute.formatting import format_text
from planstream.compiler.compute.functions import Function
from planstream.compiler.compute.patterns import SEARCHES, Match, Pattern
from planstream.workers.tables import is_frame


class _View(list[Any]):
    """A dict's keys or items: a list, so that it can be passed on, that compares like a set."""

    def __eq__(self, other: object) -> bool:
        return set(self) == set(other) if isinstance(other, _View | set) else list.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __and__(self, other: Any) -> set[Any]:
        return set(self).intersection(other)

    def __or__(self, other: Any) -> set[Any]:
        return set(self).union(other)

    def __sub__(self, other: Any) -> set[Any]:
        return set(self).difference(other)


_STRING_METHODS = """capitalize casefold center count endswith find index isalnum isalpha isdigit islower
    isnumeric isspace isupper join ljust lower lstrip partition removeprefix removesuffix replace rfind rjust
    rpartition rsplit rstrip split splitlines startswith strip title upper zfill"""
_SET_METHODS = "copy difference intersection isdisjoint issubset issuperset symmetric_difference union"
_DATE_METHODS = ("isocalendar", "isoformat", "isoweekday", "replace", "strftime", "toordinal", "weekday")
_AS_LIST = ("tolist", "to_list")
_DICT_METHODS = ("get", "items", "keys", "values", "copy")
_METHODS_OF: list[tuple[type, Sequence[str]]] = [
    (str, _STRING_METHODS.split()),
    (list, ("count", "index", "copy")),
    (tuple, ("count", "index")),
    (set, _SET_METHODS.split()),
    (bytes, ("hex",)),
    (Counter, ("copy", "most_common", "total")),
    (defaultdict, ("copy",)),
    (datetime.datetime, (*_DATE_METHODS, "astimezone", "date", "time", "timestamp")),
    (datetime.date, _DATE_METHODS),
    (datetime.time, ("isoformat", "replace", "strftime")),
    (datetime.timedelta, ("total_seconds",)),
    (Match, ("end", "group", "groupdict", "groups", "span", "start")),
]
_ACCESS = {
    **dict.fromkeys(("copy", *_AS_LIST), kin.COPY),
    "get": kin.LOOKUP,
    "items": kin.PAIRS,
    "keys": kin.GLANCE,
    "values": kin.COPY,
}
_VIEWS = ("items", "keys", "values")


def call_method(name: str, cost: Cost, value: Any, /, *arguments: Any, **options: Any) -> Any:
    if isinstance(value, Pattern) and name in SEARCHES:
        return SEARCHES[name](cost, value, *arguments, **options)
    if isinstance(value, enum.Enum | uuid.UUID):
        value = fields.as_shown(value)
    if is_frame(value):
        return tables.method(cost, value, name, [*arguments, *options.values()])
    if name in _AS_LIST and type(value) is list:  # a frame's column, or its columns
        name = "copy"
    if name == "format" and isinstance(value, str):
        return format_text(cost, value, *arguments, **options)
    for kind, names in _METHODS_OF:
        if isinstance(value, kind) and name in names:
            if name == "join" and len(arguments) == 1:
                arguments = (fields.as_shown(fields.items(arguments[0])),)
            _pay_for_method(cost, name, value, (*arguments, *options.values()))
            if name in ("count", "index") or kind in (str, set):  # these compare, and give back no part
                value, arguments = fields.all_as_shown(value), fields.all_as_shown(arguments)
            # The builtin type's own method, never a subclass's.
            return getattr(kind, name)(value, *arguments, **options)
    if name not in _DICT_METHODS or not (isinstance(value, Mapping) or fields.field_names(value)):
        raise no_method(value, name)
    mapping = fields.as_mapping(value)
    if name == "get":
        cost.read(arguments[:1])
        keys = [fields.key_in(mapping, key) for key in arguments[:1]]
        return mapping.get(*keys, *arguments[1:], **options)
    cost.spend(len(mapping) * PER_VISIT)
    result = getattr(dict(mapping), name)(*arguments, **options)
    return result if name == "copy" else list(result) if name == "values" else _View(result)


def no_method(value: Any, name: str) -> Exception:
    problem = f"{fields.kind_of(value)} has no method {name}()"
    return in_python(
        AttributeError(f"{type(value).__name__!r} object has no attribute {name!r}"), TypeError(problem)
    )


def _pay_for_method(cost: Cost, name: str, value: Any, arguments: tuple[Any, ...]) -> None:
    cost.read(value, *arguments)
    if isinstance(value, set):
        cost.hash_into(set, *arguments)
    if name == "strftime":
        cost.spend(sum(map(weigh, arguments)) * PER_VISIT)
    if not isinstance(value, str):
        return
    match name, arguments:
        case (("center" | "ljust" | "rjust" | "zfill"), (int(width), *_)):
            cost.grow(width)
        case "replace", (str(old), str(new), *_):
            cost.grow(value.count(old) * (len(new) - len(old)))
        case "join", (parts,):
            cost.grow(len(value) * len(parts))
        case "rsplit", _:  # a search from the right can be quadratic
            separator = sum(len(argument) for argument in arguments if isinstance(argument, str))
            cost.spend(len(value) * (PER_COPY + separator // PER_COPY))
        case (("split" | "splitlines"), _):
            cost.spend(len(value) * PER_COPY)
        case (("strip" | "lstrip" | "rstrip" | "rfind" | "rpartition"), (other, *_)):
            cost.spend(len(value) * weigh(other) // PER_COPY)


METHODS = {
    name: Function(functools.partial(call_method, name), _ACCESS.get(name, kin.READ), int(name in _VIEWS))
    for name in sorted(
        {*_DICT_METHODS, *_AS_LIST, *tables.FRAME_METHODS, *SEARCHES, "format"}.union(
            *(names for _, names in _METHODS_OF)
        )
    )
}
