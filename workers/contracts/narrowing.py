"""Drops the fields that an instance has beyond its declared type.

pydantic lets an instance through untouched, so `-> User` would pass on a `UserWithPassword`.
Validating it again would run its converting validators twice, so it is rebuilt instead.
"""

import dataclasses
import functools
import operator
import types
import typing
from collections import deque
from typing import Any

import typing_extensions
from pydantic import BaseModel

from planstream.workers.isolation import IMMUTABLE


def narrow(value: Any, hint: Any) -> Any:
    """`value`, which is valid as `hint`, with nothing else in it. Unchanged parts are not copied."""
    if type(value) in IMMUTABLE or hint is Any:
        return value
    hint = bare(hint)
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return narrow(value, _closest(value, arguments))
    if isinstance(value, dict):
        hints = field_hints(origin) if typing_extensions.is_typeddict(origin) else {}
        other = arguments[1] if len(arguments) == 2 else Any
        entries = {key: narrow(item, hints.get(key, other)) for key, item in value.items()}
        return value if all(map(operator.is_, entries.values(), value.values())) else entries
    if isinstance(value, tuple) and hasattr(origin, "_fields"):
        hints = field_hints(origin)
        return origin(*(narrow(getattr(value, name), hints.get(name, Any)) for name in origin._fields))
    if type(value) in (list, tuple, set, frozenset, deque) and arguments:
        each = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(value)
        items = list(map(narrow, value, each))
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    if is_record and origin in type(value).__mro__ and field_hints(origin):
        return _narrow_record(value, origin, arguments)
    return value


def _narrow_record(value: Any, declared: type, arguments: tuple[Any, ...]) -> Any:
    given = dict(zip(getattr(declared, "__parameters__", ()), arguments, strict=False))
    hints = {name: _substituted(hint, given) for name, hint in field_hints(declared).items()}
    fields = {name: narrow(getattr(value, name), hint) for name, hint in hints.items()}
    exact = type(value) is declared and not getattr(value, "__pydantic_extra__", None)
    if exact and all(item is getattr(value, name) for name, item in fields.items()):
        return value
    if issubclass(declared, BaseModel):
        return declared.model_construct(**fields)
    record: Any = object.__new__(declared)
    for name, item in fields.items():
        object.__setattr__(record, name, item)  # works on a frozen one too
    return record


def _substituted(hint: Any, given: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return given.get(hint, Any)
    variables = getattr(hint, "__parameters__", ()) if given and typing.get_origin(hint) else ()
    return hint[tuple(given.get(variable, Any) for variable in variables)] if variables else hint


@functools.lru_cache(maxsize=1024)
def field_hints(record: type) -> dict[str, Any]:
    if issubclass(record, BaseModel):
        return {name: field.annotation for name, field in record.model_fields.items()}
    try:
        hints = typing.get_type_hints(record)
    except NameError:  # a local type that pydantic could see and we cannot
        hints = {}
    if dataclasses.is_dataclass(record):
        return {field.name: hints.get(field.name, Any) for field in dataclasses.fields(record)}
    return hints if typing_extensions.is_typeddict(record) or issubclass(record, tuple) else {}


def bare(hint: Any) -> Any:
    while True:
        if typing.get_origin(hint) is typing.Annotated:
            hint = hint.__origin__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        elif hasattr(hint, "__supertype__"):
            hint = hint.__supertype__
        else:
            return hint


def _is_instance(value: Any, kind: Any) -> bool:
    return isinstance(kind, type) and not typing_extensions.is_typeddict(kind) and isinstance(value, kind)


def _closest(value: Any, options: tuple[Any, ...]) -> Any:
    """The member of a union that is nearest to the value's own class."""
    members = [bare(option) for option in options if option is not type(None)]
    if len(members) == 1:
        return members[0]
    containers = [m for m in members if typing.get_args(m) and _is_instance(value, typing.get_origin(m))]
    if containers and isinstance(value, dict | list | tuple | set | frozenset | deque):
        # It may be any of these, so each item is narrowed to the nearest of all their item types.
        if len(containers) == 1:
            return containers[0]
        items = tuple(a for member in containers for a in typing.get_args(member) if a is not ...)
        item: Any = typing.Union[items]  # noqa: UP007
        return dict[Any, item] if isinstance(value, dict) else list[item]
    for cls in type(value).__mro__:
        for member in members:
            if (typing.get_origin(member) or member) is cls:
                return member
    return Any
