"""The operations that change a list, a dict or a set in place.

Each is given a working copy, never a value that anything else holds: see `runtime.heap`. Each does all of its
work or none, and does the same again when given the same arguments, so that an older state can be rebuilt.
"""

import ast
import functools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from planstream.compiler.compute import fields, operators
from planstream.compiler.compute.copies import CONTAINERS, unshared
from planstream.compiler.compute.cost import PER_COPY, PER_VISIT, Cost
from planstream.compiler.compute.errors import Unsupported
from planstream.compiler.compute.methods import no_method
from planstream.compiler.compute.operators import Operation


class Method(NamedTuple):
    """A method that changes its receiver.

    Attributes:
        depth: 0 if it stores its arguments themselves, or else how many levels of them it takes apart.
        gives_item: Whether it returns something that is, or was, in the receiver.
    """

    operation: Operation
    depth: int = 0
    gives_item: bool = False


@dataclass(frozen=True, slots=True)
class Default:
    """The factory of a plan's `defaultdict`, which gives copies of one value."""

    template: Any

    def __call__(self) -> Any:
        return unshared(self.template)


def default_of(cost: Cost, mapping: Any) -> Any:
    factory = mapping.default_factory if isinstance(mapping, defaultdict) else None
    if not (isinstance(factory, Default) or factory in (list, dict, set, int, float, str)):
        raise Unsupported("this is not the defaultdict that it was earlier in the plan. Use setdefault()")
    assert factory is not None
    cost.read(getattr(factory, "template", None))
    return factory()


def default_dict(cost: Cost, empty: defaultdict[Any, Any], contents: dict[Any, Any]) -> Any:
    return defaultdict(empty.default_factory, contents)


def _own(name: str, *kinds: type) -> Operation:
    """The builtin type's own method, never that of a subclass."""

    def operation(cost: Cost, target: Any, /, *arguments: Any) -> Any:
        kind = next((kind for kind in kinds if isinstance(target, kind)), None)
        if kind is None:
            raise no_method(target, name)
        if kind is list:
            is_at_end = name == "append" or (name == "pop" and not arguments)
            cost.spend(PER_VISIT if is_at_end else len(target))
        elif arguments:
            cost.read(arguments[0])
            arguments = (fields.key_in(target, arguments[0]), *arguments[1:])
        elif kind is set and name == "pop" and target:  # its own order differs from process to process
            cost.spend(len(target) * PER_VISIT)
            target.remove(first := fields.items(target)[0])
            return first
        return getattr(kind, name)(target, *arguments)

    return operation


def _extend(cost: Cost, target: Any, values: Any, /) -> None:
    if not isinstance(target, list):
        raise no_method(target, "extend")
    values = fields.items(values)
    cost.grow(len(target) + len(values), 0)
    cost.spend(len(values) * PER_COPY)
    list.extend(target, values)


def _merging(name: str) -> Operation:
    """`update`, or a Counter's `subtract`."""

    def operation(cost: Cost, target: Any, /, *sources: Any, **named: Any) -> None:
        cost.read(*sources)
        given = [fields.as_mapping(s) if fields.is_record(s) else s for s in sources]
        given = [source if isinstance(source, Mapping) else fields.items(source) for source in given]
        cost.hash_into(set if isinstance(target, Counter | set) else dict, *given)
        if isinstance(target, Counter):
            getattr(Counter, name)(target, Counter(*given, **named))
        elif isinstance(target, dict) and name == "update":
            dict.update(target, dict(*given, **named))
        elif isinstance(target, set) and name == "update":
            set.update(target, set().union(*given, **named))
        else:
            raise no_method(target, name)

    return operation


def locate(cost: Cost, container: Any, item: Any) -> Any:
    """The pure half of `remove`: where a list has the item. Finding that out looks inside the other items."""
    cost.read(item)
    if not isinstance(container, list):
        return item
    cost.read(container)
    if (item := fields.key_in(container, item)) not in container:
        raise ValueError("list.remove(x): x not in list")
    return container.index(item)


def _remove(cost: Cost, target: Any, place: Any) -> None:
    if isinstance(target, list):
        delete(cost, target, place)
    else:
        _own("remove", set)(cost, target, place)


def _sort(cost: Cost, target: Any, ordered: Sequence[Any]) -> None:
    if not isinstance(target, list):
        raise no_method(target, "sort")
    store(cost, target, slice(None), ordered)


def store(cost: Cost, target: Any, key: Any, value: Any) -> None:
    cost.read(key)
    if isinstance(target, dict):
        target[fields.key_in(target, key)] = value
    elif not isinstance(target, list):
        raise TypeError(f"{type(target).__name__!r} object does not support item assignment")
    elif isinstance(key, slice):
        cost.grow(len(target) + len(values := fields.items(value)), PER_COPY)
        target[key] = values
    else:
        target[key] = value


def delete(cost: Cost, target: Any, key: Any) -> None:
    if not isinstance(target, list | dict):
        raise TypeError(f"{type(target).__name__!r} object doesn't support item deletion")
    cost.read(key)
    cost.spend(len(target) if isinstance(target, list) else 0)
    del target[fields.key_in(target, key) if isinstance(target, dict) else key]


def _update(pure: Operation, in_place: Callable[[Any, Any], Any], cost: Cost, left: Any, right: Any) -> Any:
    if not isinstance(left, CONTAINERS):
        return pure(cost, left, right)
    if isinstance(left, list) and in_place is operator.iadd:
        _extend(cost, left, right)
    elif isinstance(left, list):
        left[:] = pure(cost, left, right)
    else:
        cost.read(right)
        cost.spend(len(left) * PER_COPY)
        cost.hash_into(set if isinstance(left, set) else dict, right)
        in_place(left, set(right) if isinstance(left, set) and isinstance(right, list) else right)
    return left


def check_appendable(cost: Cost, target: Any) -> None:
    if not isinstance(target, list):
        raise no_method(target, "append")


def update_scalar(pure: Operation, cost: Cost, left: Any, right: Any) -> Any:
    """`left += right`, where the text says that `left` is a number or a string."""
    result = pure(cost, left, right)
    if isinstance(left, CONTAINERS):
        raise Unsupported("this was a number or a string on an earlier turn. Use a variable of its own")
    return result


append = _own("append", list)

CHANGES = {
    "add": Method(_own("add", set)),
    "append": Method(append),
    "clear": Method(_own("clear", list, dict, set)),
    "discard": Method(_own("discard", set)),
    "extend": Method(_extend, depth=1),
    "insert": Method(_own("insert", list)),
    "pop": Method(_own("pop", list, dict, set), gives_item=True),
    "popitem": Method(_own("popitem", dict), gives_item=True),
    "remove": Method(_remove),
    "reverse": Method(_own("reverse", list)),
    "setdefault": Method(_own("setdefault", dict), gives_item=True),
    "sort": Method(_sort, depth=1),
    "subtract": Method(_merging("subtract"), depth=2),
    "update": Method(_merging("update"), depth=2),
}
_IN_PLACE: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.iadd,
    ast.Sub: operator.isub,
    ast.Mult: operator.imul,
    ast.BitAnd: operator.iand,
    ast.BitOr: operator.ior,
}
UPDATES: dict[type[ast.operator], Operation] = {
    kind: functools.partial(_update, operators.BINARY[kind], in_place) for kind, in_place in _IN_PLACE.items()
}
