"""Checks of the options that strategies take."""

import typing
from typing import Any, TypeVar

T = TypeVar("T")


def at_least(least: int, name: str, value: int) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return value


def one_of(literal: Any, name: str, value: T) -> T:
    if value not in (allowed := typing.get_args(literal)):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value
