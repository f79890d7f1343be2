"""The builtins that a plan may call. All are pure."""

import decimal
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

from planstream.compiler import kin
from planstream.compiler.compute import fields
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT, Cost, check_bits
from planstream.compiler.compute.errors import in_python
from planstream.compiler.compute.operators import Operation
from planstream.workers.isolation import IMMUTABLE


class Function(NamedTuple):
    """A function that a plan may call, and what it does with the containers that it is given."""

    operation: Operation
    access: kin.Access = kin.READ
    view: int = 0  # as for `ir.Apply`


@dataclass(slots=True)
class Failure:
    """A placeholder for an item of a generator that failed, and that Python might never have reached."""

    error: BaseException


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
        raise in_python(StopIteration(), ValueError("next() found no item. Give it a default"))
    return default[0]


def _listing(function: Callable[..., Any], kind: Callable[[Any], Any] = list) -> Operation:
    """A function that only rearranges the items of its first argument."""

    def operation(cost: Cost, values: Any = (), *rest: Any, **options: Any) -> Any:
        values = fields.items(values)
        cost.grow(len(values), PER_VISIT)
        return kind(function(values, *rest, **options))

    return operation


def reducing(function: Callable[..., Any]) -> Operation:
    """A function that looks inside the items of its first argument."""

    def operation(cost: Cost, values: Any = (), **options: Any) -> Any:
        values = fields.items(values)
        cost.spend(len(values) * PER_VISIT)
        cost.read(values)
        if function is set:
            cost.hash_into(set, values)
        if options.get("key") is not None:  # the checks turn a key that is written out into a comprehension
            raise TypeError("key= must be a lambda or the name of a function")
        if function in (sorted, min, max) and not IMMUTABLE.issuperset(map(type, values)):
            options["key"] = fields.all_as_shown
        return function(values, **options)

    return operation


def converting(function: Callable[..., Any]) -> Operation:
    def operation(cost: Cost, *arguments: Any, **options: Any) -> Any:
        cost.read(*arguments)
        for argument in arguments:
            if isinstance(argument, decimal.Decimal) and argument.is_finite():
                check_bits(abs(argument.adjusted()))
        return function(*map(fields.all_as_shown, arguments), **options)

    return operation


def _extreme(function: Callable[..., Any]) -> Operation:
    reduce = reducing(function)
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
    return converting(round)(cost, number, ndigits)


def _zip(cost: Cost, *values: Any, strict: bool = False) -> list[Any]:
    sequences = [fields.items(value) for value in values]
    cost.spend(min(map(len, sequences), default=0) * len(sequences) * PER_VISIT)
    return list(zip(*sequences, strict=strict))


def _dict(cost: Cost, source: Any = (), /, **named: Any) -> dict[Any, Any]:
    cost.read(source)
    cost.hash_into(dict, source)
    return dict(source if isinstance(source, Sequence) else fields.as_mapping(source), **named)


def by_key(name: str, cost: Cost, values: Sequence[Any], keys: list[Any], **options: Any) -> Any:
    """`sorted`, `min` or `max` with `key=`, whose keys have been worked out like a comprehension."""
    cost.read(keys)
    keys = fields.all_as_shown(keys)
    if name == "sorted":
        return [values[i] for i in sorted(range(len(keys)), key=keys.__getitem__, **options)]
    pick: Callable[..., Any] = min if name == "min" else max
    return values[pick(range(len(keys)), key=keys.__getitem__)] if keys else pick((), **options)


def is_instance(classes: frozenset[str], cost: Cost, value: Any) -> bool:
    """`isinstance`, by the names of classes. A value is also of the class that a model is shown for it."""
    shown = dict if fields.is_record(value) else type(fields.as_shown(value))
    return any(kind.__name__ in classes for kind in (*type(value).__mro__, *shown.__mro__))


def class_name(cost: Cost, value: Any) -> str:
    return type(value).__name__


def _length(cost: Cost, value: Any) -> int:
    return len(value if isinstance(value, Sized) else fields.as_shown(value))


def _has_attribute(cost: Cost, value: Any, name: str) -> bool:
    """A plan can read a key as an attribute, but only a record's fields are attributes to Python."""
    if type(value).__module__ == "builtins":
        return hasattr(value, name)
    return name in fields.field_names(value) or hasattr(type(value), name)


BUILTINS: dict[str, Function] = {
    "abs": Function(converting(abs)),
    "all": Function(_scanning(all), kin.READ._replace(depth=2)),
    "any": Function(_scanning(any), kin.READ._replace(depth=2)),
    "bool": Function(lambda cost, value=False: bool(value), kin.GLANCE),
    "dict": Function(_dict, kin.ANYTHING._replace(depth=2)),
    "divmod": Function(converting(divmod)),
    "enumerate": Function(_listing(enumerate), kin.PAIRS, view=1),
    "float": Function(converting(float)),
    "hasattr": Function(_has_attribute, kin.GLANCE),
    "int": Function(converting(int)),
    "len": Function(_length, kin.GLANCE),
    "list": Function(_listing(iter), kin.COPY),
    "max": Function(_extreme(max), kin.PICK),
    "min": Function(_extreme(min), kin.PICK),
    "next": Function(_scanning(_first), kin.PICK._replace(depth=1)),
    "range": Function(_range),
    "repr": Function(converting(repr)),
    "reversed": Function(_listing(reversed), kin.COPY, view=-1),
    "round": Function(_round),
    "set": Function(reducing(set)),
    "sorted": Function(reducing(sorted), kin.SORT),
    "str": Function(converting(str)),
    "sum": Function(_sum, kin.FLATTEN),
    "tuple": Function(_listing(iter, tuple), kin.COPY),
    "zip": Function(_zip, kin.PAIRS, view=1),
}


def with_keywords(function: Operation, names: Sequence[str]) -> Operation:
    """Lets the last operands of an `Apply` be keyword arguments. One with no name follows `**`."""
    if not names:
        return function

    def operation(cost: Cost, *values: Any) -> Any:
        options: dict[str, Any] = {}
        for name, value in zip(names, values[-len(names) :], strict=True):
            more = {name: value} if name else keyword_arguments(cost, value)
            if twice := options.keys() & more.keys():
                raise TypeError(f"got multiple values for keyword argument {min(twice)!r:.80}")
            options |= more
        return function(cost, *values[: -len(names)], **options)

    return operation


def keyword_arguments(cost: Cost, value: Any) -> dict[str, Any]:
    """What `**value` passes."""
    given = fields.as_shown(dict(fields.as_mapping(value)))
    cost.spend(len(given) * PER_VISIT)
    if not all(isinstance(name, str) for name in given):
        raise TypeError("keywords must be strings")
    return dict(given)


def with_spread(function: Operation, leading: int) -> Operation:
    """Lets one operand of an `Apply`, after the `leading` ones, be the list of its further arguments."""
    return lambda cost, /, *values, **options: function(cost, *values[:leading], *values[leading], **options)
