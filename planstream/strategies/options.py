"""The defaults and the checks of the options that strategies take."""

import typing
from typing import Any, TypeVar

from planstream.models import Model, as_model

T = TypeVar("T")

MAX_TOOLS = 30


def optional_model(model: Model | str | None) -> Model | None:
    return None if model is None else as_model(model)


def at_least(least: int, name: str, value: int) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return value


def one_of(literal: Any, name: str, value: T) -> T:
    if value not in (allowed := typing.get_args(literal)):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value
