"""The operators of the plan language. Each is Python's own, but is first charged to the plan's `Cost`."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, TypeAlias

from planstream.compiler.compute import fields, tables
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT, Cost, check_bits, weigh
from planstream.compiler.compute.patterns import Match
from planstream.workers.tables import is_frame

Operation: TypeAlias = Callable[..., Any]
_GROWABLE = (str, bytes, list, tuple)


def _each(value: Any) -> int:
    return 1 if isinstance(value, str | bytes) else PER_COPY


def add(cost: Cost, left: Any, right: Any) -> Any:
    if isinstance(left, str) != isinstance(right, str):
        left, right = fields.as_shown(left), fields.as_shown(right)
    if isinstance(left, _GROWABLE) and isinstance(right, _GROWABLE):
        cost.grow(len(left) + len(right), _each(left))
    elif isinstance(left, dict):  # a Counter
        cost.read(left, right)
    result = left + right
    if isinstance(result, int):
        check_bits(result.bit_length())
    return result


def multiply(cost: Cost, left: Any, right: Any) -> Any:
    for sequence, times in ((left, right), (right, left)):
        if isinstance(sequence, _GROWABLE) and isinstance(times, int):
            cost.grow(len(sequence) * times, _each(sequence))
    if isinstance(left, int) and isinstance(right, int):
        check_bits(left.bit_length() + right.bit_length())
    return left * right


def power(cost: Cost, base: Any, exponent: Any) -> Any:
    if hasattr(base, "denominator") and hasattr(exponent, "denominator"):  # exact, so unbounded
        size = max(abs(base.numerator), base.denominator)
        if size > 1 and (exponent > 0 or not isinstance(base, int)):
            check_bits(math.log2(size) * min(abs(exponent), 10**9))
    return base**exponent


def modulo(cost: Cost, left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes):
        specs = re.findall(r"%(?:\([^)]*\))?([^a-zA-Z%]*)", left if isinstance(left, str) else repr(left))
        if any("*" in spec for spec in specs):
            raise ValueError("a width of * is not supported. Use an f-string")
        cost.grow(sum(map(_widths, specs)))
        cost.spend(len(left) + weigh(right) * (len(specs) if isinstance(right, Mapping) else 1))
        right = fields.all_as_shown(right)
    return left % right


def _reading(function: Callable[[Any, Any], Any]) -> Operation:
    def operation(cost: Cost, left: Any, right: Any) -> Any:
        cost.read(left, right)
        return function(left, right)

    return operation


def _comparing(function: Callable[[Any, Any], Any]) -> Operation:
    return _reading(lambda left, right: function(fields.all_as_shown(left), fields.all_as_shown(right)))


def _of_sets(function: Callable[[Any, Any], Any]) -> Operation:
    """An operator that matches up the members of sets, or the keys of dicts."""

    def members(value: Any) -> Any:
        return fields.as_shown(value) if isinstance(value, set | dict) else value

    def operation(cost: Cost, left: Any, right: Any) -> Any:
        cost.read(left, right)
        cost.hash_into(set, right)  # a dict's keys take any list
        return function(members(left), members(right))

    return operation


def contains(cost: Cost, item: Any, container: Any) -> bool:
    cost.read(item)
    if fields.has_shown_items(container):
        cost.spend(len(container) * PER_VISIT)
    item, container = fields.all_as_shown(item), fields.as_shown(container)
    if isinstance(container, str | bytes):
        cost.spend(len(container))
    elif isinstance(container, Sequence):
        cost.spend(len(container) * (PER_COPY + weigh(item) // PER_COPY))
    elif not isinstance(container, Mapping | Set):
        container = fields.as_mapping(container)
    return item in container


def _widths(spec: str) -> int:
    return sum(int(digits[:20]) for digits in re.findall(r"[1-9]\d*|[^\D0-9]+\d*", spec))


def format_value(cost: Cost, value: Any, conversion: int, spec: str) -> str:
    cost.read(value)
    cost.grow(_widths(spec))
    convert = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(conversion)
    value = fields.all_as_shown(value)
    return format(convert(value) if convert else value, spec)


def concatenate(cost: Cost, *parts: str) -> str:
    cost.spend(sum(map(len, parts)))
    return "".join(parts)


def truth(cost: Cost, value: Any) -> bool:
    return bool(value)


def field(cost: Cost, value: Any, name: str) -> Any:
    return tables.attribute(cost, value, name) if is_frame(value) else fields.field(value, name)


def index(cost: Cost, value: Any, key: Any) -> Any:
    cost.read(key)
    if type(key) is str and is_frame(value):
        return tables.column(cost, value, key)
    return value.group(key) if isinstance(value, Match) else fields.index(value, key)


def section(cost: Cost, value: Any, start: Any, stop: Any, step: Any) -> Any:
    part = fields.index(value, slice(start, stop, step))
    cost.spend(len(part) * _each(part))
    return part


def make_slice(cost: Cost, start: Any, stop: Any, step: Any) -> slice:
    return slice(start, stop, step)


def count_arguments(cost: Cost, values: list[Any], least: int, most: int) -> list[Any]:
    """The values that a `*` passes, if there are as many as the callee takes."""
    if not least <= len(values) <= most:
        wanted = least if least == most else f"{least} to {most}"
        raise TypeError(f"this call takes {wanted} positional arguments, and was given {len(values)}")
    return list(values)


def fill_arguments(cost: Cost, values: list[Any], count: int, defaults: tuple[Any, ...]) -> list[Any]:
    least = count - len(defaults)
    return [*count_arguments(cost, values, least, count), *defaults[len(values) - least :]]


def has_length(cost: Cost, values: list[Any], length: int) -> bool:
    return len(values) == length


def splice(cost: Cost, *parts: Any) -> list[Any]:
    """Join the parts of a display with starred items, as in `[*a, *b]`."""
    sequences = [fields.items(part) for part in parts]
    cost.grow(sum(map(len, sequences)), PER_COPY)
    return [item for sequence in sequences for item in sequence]


def merge(cost: Cost, *parts: Any) -> dict[Any, Any]:
    """A dict display. Each part is a list of pairs, or what follows `**`."""
    pairs: list[Any] = []
    for part in parts:
        more = part if type(part) is list else list(fields.as_mapping(part).items())
        cost.read([key for key, _ in more])
        pairs += more
    cost.hash_into(dict, pairs)
    return dict(pairs)


def unpack(cost: Cost, value: Any, count: int, star: int | None) -> Sequence[Any]:
    """Exactly `count` items, the one at `star` being a list of those left over."""
    values = fields.items(value)
    extra = len(values) - count
    if extra < -1 or (star is None and extra):
        raise ValueError(f"expected {count} values to unpack, got {len(values)}")
    if star is None:
        return tuple(values)
    cost.spend(len(values) * PER_COPY)
    return [*values[:star], list(values[star : star + extra + 1]), *values[star + extra + 1 :]]


BINARY: dict[type[ast.operator], Operation] = {
    ast.Add: add,
    ast.Sub: _of_sets(operator.sub),
    ast.Mult: multiply,
    ast.Div: _reading(operator.truediv),
    ast.FloorDiv: _reading(operator.floordiv),
    ast.Mod: modulo,
    ast.Pow: power,
    ast.BitAnd: _of_sets(operator.and_),
    ast.BitOr: _of_sets(operator.or_),
}
UNARY: dict[type[ast.unaryop], Operation] = {
    ast.Not: lambda cost, value: not value,
    ast.USub: lambda cost, value: -value,
    ast.UAdd: lambda cost, value: +value,
}
COMPARISONS: dict[type[ast.cmpop], Operation] = {
    ast.Eq: _comparing(operator.eq),
    ast.NotEq: _comparing(operator.ne),
    ast.Lt: _comparing(operator.lt),
    ast.LtE: _comparing(operator.le),
    ast.Gt: _comparing(operator.gt),
    ast.GtE: _comparing(operator.ge),
    ast.Is: lambda cost, left, right: left is right,
    ast.IsNot: lambda cost, left, right: left is not right,
    ast.In: contains,
    ast.NotIn: lambda cost, item, container: not contains(cost, item, container),
}
