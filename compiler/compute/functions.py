"""The builtins and the methods that a plan may call. All are pure."""

import datetime
import decimal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planstream.compiler.compute import fields
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT, Cost, check_bits, weigh
from planstream.compiler.compute.operators import Operation


@dataclass(slots=True)
class Failure:
    """A placeholder for an item of a generator that failed, and that Python might never have reached."""

    error: BaseException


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


def _until_failure(value: Any) -> Iterator[Any]:
    for item in fields.items(value):
        if isinstance(item, Failure):
            raise item.error
        yield item


def _scanning(function: Callable[..., Any]) -> Operation:
    def operation(cost: Cost, values: Any, *default: Any) -> Any:
        cost.spend(len(fields.items(values)) * PER_VISIT)
        return function(_until_failure(values), *default)

    return operation


def _first(values: Iterator[Any], *default: Any) -> Any:
    for value in values:
        return value
    if not default:
        raise ValueError("next() found no item. Give it a default")
    return default[0]


def _listing(function: Callable[..., Any], kind: Callable[[Any], Any] = list) -> Operation:
    """A function that only rearranges the items of its first argument."""

    def operation(cost: Cost, values: Any = (), *rest: Any, **options: Any) -> Any:
        values = fields.items(values)
        cost.grow(len(values), PER_VISIT)
        return kind(function(values, *rest, **options))

    return operation


def _reducing(function: Callable[..., Any]) -> Operation:
    """A function that looks inside the items of its first argument."""

    def operation(cost: Cost, values: Any = (), **options: Any) -> Any:
        values = fields.items(values)
        cost.spend(len(values) * PER_VISIT)
        cost.read(values)
        return function(values, **options)

    return operation


def _converting(function: Callable[..., Any]) -> Operation:
    def operation(cost: Cost, *arguments: Any, **options: Any) -> Any:
        cost.read(*arguments)
        for argument in arguments:
            if isinstance(argument, decimal.Decimal) and argument.is_finite():
                check_bits(abs(argument.adjusted()))
        return function(*arguments, **options)

    return operation


def _extreme(function: Callable[..., Any]) -> Operation:
    reduce = _reducing(function)
    return lambda cost, first, *rest, **options: reduce(cost, (first, *rest) if rest else first, **options)


def _sum(cost: Cost, values: Any, start: Any = 0) -> Any:
    values = fields.items(values)
    cost.spend(len(values) * PER_VISIT)
    if isinstance(start, list | tuple):  # each step copies all that came before
        length = len(start) + sum(map(len, values))
        cost.grow(length, len(values) * PER_COPY // 2)
    return sum(values, start)


def _range(cost: Cost, *bounds: int) -> list[int]:
    numbers = range(*bounds)
    cost.grow((numbers.stop - numbers.start) // numbers.step, PER_VISIT + numbers.stop.bit_length())
    return list(numbers)


def _round(cost: Cost, number: Any, ndigits: int | None = None) -> Any:
    check_bits(abs(ndigits or 0))
    return _converting(round)(cost, number, ndigits)


def _zip(cost: Cost, *values: Any, strict: bool = False) -> list[Any]:
    sequences = [fields.items(value) for value in values]
    cost.spend(min(map(len, sequences), default=0) * len(sequences) * PER_VISIT)
    return list(zip(*sequences, strict=strict))


def _dict(cost: Cost, source: Any = (), /, **named: Any) -> dict[Any, Any]:
    cost.read(source)
    return dict(source if isinstance(source, Sequence) else fields.as_mapping(source), **named)


def by_key(name: str, cost: Cost, values: Sequence[Any], keys: list[Any], **options: Any) -> Any:
    """`sorted`, `min` or `max` with `key=`, whose keys have been worked out like a comprehension."""
    cost.read(keys)
    if name == "sorted":
        return [values[i] for i in sorted(range(len(keys)), key=keys.__getitem__, **options)]
    pick: Callable[..., Any] = min if name == "min" else max
    return values[pick(range(len(keys)), key=keys.__getitem__)] if keys else pick((), **options)


BUILTINS: dict[str, Operation] = {
    "abs": _converting(abs),
    "all": _scanning(all),
    "any": _scanning(any),
    "bool": lambda cost, value=False: bool(value),
    "dict": _dict,
    "divmod": _converting(divmod),
    "enumerate": _listing(enumerate),
    "float": _converting(float),
    "int": _converting(int),
    "len": lambda cost, value: len(value),
    "list": _listing(iter),
    "max": _extreme(max),
    "min": _extreme(min),
    "next": _scanning(_first),
    "range": _range,
    "repr": _converting(repr),
    "reversed": _listing(reversed),
    "round": _round,
    "set": _reducing(set),
    "sorted": _reducing(sorted),
    "str": _converting(str),
    "sum": _sum,
    "tuple": _listing(iter, tuple),
    "zip": _zip,
}

_STRING_METHODS = """capitalize casefold center count endswith find index isalnum isalpha isdigit islower
    isnumeric isspace isupper join ljust lower lstrip partition removeprefix removesuffix replace rfind rjust
    rpartition rsplit rstrip split splitlines startswith strip title upper zfill"""
_DICT_METHODS = ("get", "items", "keys", "values", "copy")
_METHODS_OF: list[tuple[type, Sequence[str]]] = [
    (str, _STRING_METHODS.split()),
    (list, ("count", "index", "copy")),
    (tuple, ("count", "index")),
    (bytes, ("hex",)),
    (datetime.datetime, ("date", "isoformat", "time", "timestamp", "weekday")),
    (datetime.date, ("isoformat", "weekday")),
    (datetime.time, ("isoformat",)),
    (datetime.timedelta, ("total_seconds",)),
]
METHODS = frozenset(_DICT_METHODS).union(*(names for _, names in _METHODS_OF))


def call_method(name: str, cost: Cost, value: Any, /, *arguments: Any, **options: Any) -> Any:
    for kind, names in _METHODS_OF:
        if isinstance(value, kind) and name in names:
            if name == "join" and len(arguments) == 1:
                arguments = (fields.items(arguments[0]),)
            _pay_for_method(cost, name, value, arguments)
            # The builtin type's own method, never a subclass's.
            return getattr(kind, name)(value, *arguments, **options)
    if name not in _DICT_METHODS or not (isinstance(value, Mapping) or fields.field_names(value)):
        raise TypeError(f"{fields.kind_of(value)} has no method {name}()")
    mapping = fields.as_mapping(value)
    if name == "get":
        cost.read(arguments[:1])
        return mapping.get(*arguments, **options)
    cost.spend(len(mapping) * PER_VISIT)
    result = getattr(dict(mapping), name)(*arguments, **options)
    return result if name == "copy" else list(result) if name == "values" else _View(result)


def _pay_for_method(cost: Cost, name: str, value: Any, arguments: tuple[Any, ...]) -> None:
    cost.read(value, *arguments)
    if not isinstance(value, str):
        return
    match name, arguments:
        case (("center" | "ljust" | "rjust" | "zfill"), (int(width), *_)):
            cost.grow(width)
        case "replace", (str(old), str(new), *_):
            cost.grow(value.count(old) * (len(new) - len(old)))
        case "join", (parts,):
            cost.grow(len(value) * len(parts))
        case (("split" | "rsplit" | "splitlines"), _):
            cost.spend(len(value) * PER_COPY)
        case (("strip" | "lstrip" | "rstrip" | "rfind" | "rpartition"), (other, *_)):
            cost.spend(len(value) * weigh(other) // PER_COPY)


def with_keywords(function: Operation, names: Sequence[str]) -> Operation:
    """Lets the last operands of an `Apply` be keyword arguments."""
    if not names:
        return function
    split = -len(names)
    return lambda cost, *values: function(
        cost, *values[:split], **dict(zip(names, values[split:], strict=True))
    )
