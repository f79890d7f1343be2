"""Recognises an error that a tool returns, where it might have raised it.

Two forms are common enough to go by: text that begins with `Error:`, and an object with a true `error` key.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from planstream.scheduler.secrets import without_keys
from planstream.workers.scalars import python_scalar

LONGEST_QUOTE = 1000
MAX_DEPTH = 6  # at which an argument is searched for the text that a result echoes

_BEGINNING = re.compile(r"\s*(?:(Error:)|\{)")


class ReturnedError(Exception):
    """The error that stands for a result which says that its call failed. It quotes that result."""

    @classmethod
    def of(cls, result: Any) -> "ReturnedError":
        text = result if isinstance(result, str) else repr(result)
        if isinstance(result, Mapping | BaseModel):
            with suppress(ValueError, TypeError):
                text = to_json(result).decode()
        return cls(without_keys(text)[:LONGEST_QUOTE])


def error_in(result: Any) -> Any:
    """The text of the error, or the value of the `error` key. None if the result is no error."""
    if isinstance(result, str):
        if not (beginning := _BEGINNING.match(result)):
            return None
        if beginning[1]:
            return result
        with suppress(ValueError, RecursionError):
            return error_in(json.loads(result)) if '"error"' in result else None
        return None
    fields = _fields(result)
    error = python_scalar(fields["error"]) if "error" in fields else None
    return error if isinstance(error, str | int | list | dict | BaseModel | Exception) and error else None


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def is_echo(error: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether the tool has only given back what it was given, as one that logs or saves an error does."""
    for name, given in _parts("", dict(arguments), 0):
        if isinstance(given, str) and isinstance(error, str):
            if error == given or (error_in(given) == given and error.strip().startswith(given.strip())):
                return True
        elif name == "error" and type(given) is type(error) and given == error:
            return True
        if isinstance(given, str) and error_in(given) == error:
            return True
    return False


def _parts(name: Any, value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    yield name, value
    if depth < MAX_DEPTH:
        for key, part in enumerate(value) if isinstance(value, list | tuple) else _fields(value).items():
            yield from _parts(key, part, depth + 1)


def without_quoted_keys(result: Any) -> Any:
    """A returned error without the keys of the environment. Any other result is returned as it is."""
    return _hidden(result, 0) if type(result) in (str, dict) and error_in(result) is not None else result


def _hidden(value: Any, depth: int) -> Any:
    if type(value) is dict and depth < MAX_DEPTH:
        return {key: _hidden(item, depth + 1) for key, item in value.items()}
    return without_keys(value) if type(value) is str else value
