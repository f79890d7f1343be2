"""Copies a call's arguments, so that a tool cannot change a value that another call sees."""

import copy
import datetime
import decimal
from typing import Any

IMMUTABLE = frozenset(
    {str, int, float, bool, bytes, type(None), decimal.Decimal, datetime.date, datetime.datetime}
)


def detach(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is list:
        return [detach(item) for item in value]
    if kind is dict:
        if IMMUTABLE.issuperset(map(type, value.values())):  # a row of a table
            return value.copy()
        return {key: detach(item) for key, item in value.items()}
    try:
        return copy.deepcopy(value)
    except Exception:
        return value  # a handle, such as a connection or a lock, can only be shared
