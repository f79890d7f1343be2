"""Drops the fields that an instance has beyond its declared type.

pydantic lets an instance through untouched, so `-> User` would pass on a `UserWithPassword`.
Validating it again would run its converting validators twice, so it is rebuilt instead.
"""

import dataclasses
import functools
import operator
import types
import typing
from typing import Any

import typing_extensions
from pydantic import BaseModel

from planstream.workers.isolation import IMMUTABLE


def narrow(value: Any, hint: Any) -> Any:
    """`value`, which is valid as `hint`, with nothing else in it. Unchanged parts are not copied."""
    if type(value) in IMMUTABLE or hint is Any:
        return value
    hint = _bare(hint)
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return narrow(value, _closest(value, arguments))
    if isinstance(value, dict):
        hints = _field_hints(origin) if typing_extensions.is_typeddict(origin) else {}
        other = arguments[1] if len(arguments) == 2 else Any
        entries = {key: narrow(item, hints.get(key, other)) for key, item in value.items()}
        return value if all(map(operator.is_, entries.values(), value.values())) else entries
    if type(value) in (list, tuple, set, frozenset) and arguments:
        each = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(value)
        items = list(map(narrow, value, each))
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    if is_record and origin in type(value).__mro__ and _field_hints(origin):
        return _narrow_record(value, origin)
    return value


def _narrow_record(value: Any, declared: type) -> Any:
    fields = {name: narrow(getattr(value, name), hint) for name, hint in _field_hints(declared).items()}
    exact = type(value) is declared and not getattr(value, "__pydantic_extra__", None)
    if exact and all(item is getattr(value, name) for name, item in fields.items()):
        return value
    if issubclass(declared, BaseModel):
        return declared.model_construct(**fields)
    record: Any = object.__new__(declared)
    for name, item in fields.items():
        object.__setattr__(record, name, item)  # works on a frozen one too
    return record


@functools.lru_cache(maxsize=1024)
def _field_hints(record: type) -> dict[str, Any]:
    if issubclass(record, BaseModel):
        return {name: field.annotation for name, field in record.model_fields.items()}
    try:
        hints = typing.get_type_hints(record)
    except NameError:  # a local type that pydantic could see and we cannot
        hints = {}
    if dataclasses.is_dataclass(record):
        return {field.name: hints.get(field.name, Any) for field in dataclasses.fields(record)}
    return hints if typing_extensions.is_typeddict(record) else {}


def _bare(hint: Any) -> Any:
    while True:
        if typing.get_origin(hint) is typing.Annotated:
            hint = hint.__origin__
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        else:
            return hint


def _closest(value: Any, options: tuple[Any, ...]) -> Any:
    """The member of a union that is nearest to the value's own class."""
    members = [_bare(option) for option in options if option is not type(None)]
    if len(members) == 1:
        return members[0]
    for cls in type(value).__mro__:
        for member in members:
            if (typing.get_origin(member) or member) is cls:
                return member
    return Any
