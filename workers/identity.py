"""Makes a key from a call's arguments, to tell when two calls are the same call."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

from pydantic import BaseModel

from planstream.workers.contracts.contract import Contract
from planstream.workers.isolation import IMMUTABLE

_OWN_IDENTITY = frozenset({str, int})


def identity(contract: Contract, checked: Mapping[str, Any], *, loose: bool = False) -> Hashable:
    """Return a key that is equal for equal arguments.

    It holds only while the arguments are kept: an object that cannot be hashed counts by its address.
    """
    arguments = {**contract.defaults, **checked}
    if _OWN_IDENTITY.issuperset(map(type, arguments.values())):
        return frozenset(arguments.items())
    return frozenset([(name, _frozen(value, loose)) for name, value in arguments.items()])


def _frozen(value: Any, loose: bool) -> Any:
    """Equal only where a tool could not tell two values apart: 1, 1.0 and True differ, unless `loose`."""
    kind = type(value)
    if kind in _OWN_IDENTITY or (loose and kind is float):
        return value
    if kind in IMMUTABLE:
        return kind, value, getattr(value, "tzinfo", None)
    if isinstance(value, Mapping):
        return kind, frozenset([(_frozen(key, loose), _frozen(item, loose)) for key, item in value.items()])
    if isinstance(value, list | tuple):
        return kind, tuple([_frozen(item, loose) for item in value])
    if isinstance(value, set | frozenset):
        return kind, frozenset([_frozen(item, loose) for item in value])
    if isinstance(value, BaseModel):
        return kind, _frozen(dict(value), loose)
    if dataclasses.is_dataclass(kind):
        return kind, tuple(_frozen(getattr(value, field.name), loose) for field in dataclasses.fields(value))
    try:
        hash(value)
    except TypeError:
        return kind, id(value)
    return kind, value
