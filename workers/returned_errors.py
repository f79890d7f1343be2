"""Recognises a failure that a tool returns, where it might have raised it.

These forms are common enough to go by: `False`, text that begins with "error", and a record with a true
`error`, a false `ok` or `success`, or a `status` of "error" or "failed". Each may also come as JSON text.
"""

import dataclasses
import enum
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

_WHOLE = ""  # in place of a field's name, where the result itself is the sign of failure
_ERROR_TEXT = re.compile(r"\s*error(?!s)", re.IGNORECASE)  # but not a count, as in "Errors: 0"
_ERROR_MESSAGE = re.compile(r"\s*error.*\w", re.IGNORECASE)  # more than the bare word
_FALSE_TEXT = re.compile(r"\s*false\s*", re.IGNORECASE)
_JSON_RECORD = re.compile(r'\s*\{.*?"(?:error|ok|success|status)"', re.DOTALL)
_SETTINGS = ("value", "enabled", "on", "flag")  # the names of an argument that a setter may give back


class ReturnedError(Exception):
    """The error that stands for a result which says that its call failed. It quotes that result."""

    @classmethod
    def of(cls, result: Any) -> "ReturnedError":
        text = result if isinstance(result, str) else repr(result)
        if isinstance(result, Mapping | BaseModel):
            with suppress(ValueError, TypeError):
                text = to_json(result).decode()
        return cls(without_keys(text)[:LONGEST_QUOTE])


def error_in(result: Any, *, of_read: bool = False) -> dict[str, Any] | None:
    """The parts of a result which say that its call failed, by field. None if the result is no error.

    To a read, `False` or a failed `status` may be the very thing that was looked up. So with `of_read`,
    only a true `error` and text that begins with "Error:" count.
    """
    result = _plain(result)
    if result is False or (isinstance(result, str) and _ERROR_TEXT.match(result)):
        return None if of_read and not str(result).lstrip().startswith("Error:") else {_WHOLE: result}
    fields, names = _fields(result), ("error",) if of_read else ("error", "ok", "success", "status")
    values = {name: _plain(fields[name]) for name in names if name in fields}
    return {name: value for name, value in values.items() if _says_failed(name, value)} or None


def _says_failed(name: str, value: Any) -> bool:
    if name == "error":
        return isinstance(value, str | int | list | dict | BaseModel | Exception) and bool(value)
    if name == "status":
        return isinstance(value, str) and value.lower() in ("error", "failed")
    return isinstance(value, int | float) and not value


def _plain(value: Any) -> Any:
    """What a member of an enum, a scalar of numpy, or JSON text that may tell of a failure stands for."""
    value = value.value if isinstance(value, enum.Enum) else python_scalar(value)
    if isinstance(value, str) and _JSON_RECORD.match(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return False if isinstance(value, str) and _FALSE_TEXT.fullmatch(value) else value


def _fields(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def is_echo(error: Mapping[str, Any], arguments: Mapping[str, Any]) -> bool:
    """Whether the tool was given all that `error_in` found, as when it logs an error or sets a flag."""
    given = list(_parts("", dict(arguments), 0))

    def is_given(field: str, found: Any) -> bool:
        if isinstance(found, str):
            return any(isinstance(text, str) and _repeats(found, text) for _, text in given)
        # The False of cancel(7, force=False) is no echo, but that of set_flag(False) is.
        names = (field,) if field != _WHOLE else tuple(arguments) if len(arguments) == 1 else _SETTINGS
        return any(name in names and type(part) is type(found) and part == found for name, part in given)

    return all(is_given(field, found) for field, found in error.items())


def _repeats(found: str, given: str) -> bool:
    return found == given or bool(_ERROR_MESSAGE.match(given) and found.strip().startswith(given.strip()))


def _parts(name: Any, value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    yield name, (value := _plain(value))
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
