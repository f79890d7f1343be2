"""Copies a call's arguments, so that a tool cannot change a value that another call sees."""

import copy
import datetime
import decimal
from typing import Any

IMMUTABLE = frozenset(
    {str, int, float, bool, bytes, type(None), decimal.Decimal, datetime.date, datetime.datetime}
)


def detach(value: Any, made: dict[int, Any] | None = None) -> Any:
    """A part that it has in several places is copied once."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is list or kind is dict:
        made = {} if made is None else made
        if id(value) not in made:
            if IMMUTABLE.issuperset(map(type, value if kind is list else value.values())):  # a row of a table
                made[id(value)] = value.copy()
            elif kind is list:
                made[id(value)] = [detach(item, made) for item in value]
            else:
                made[id(value)] = {key: detach(item, made) for key, item in value.items()}
        return made[id(value)]
    try:
        return copy.deepcopy(value)
    except Exception:
        return value  # a handle, such as a connection or a lock, can only be shared
