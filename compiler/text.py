"""Writes values as JSON or as text, for a model or a person to read."""

import dataclasses
import json
import math
import re
import warnings
from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from planstream.compiler.compute.cost import BUDGET, is_larger
from planstream.compiler.compute.fields import as_mapping, field_names
from planstream.workers.documents import file_of
from planstream.workers.files import leaves_of
from planstream.workers.scalars import is_missing, is_numpy_scalar, python_scalar
from planstream.workers.tables import Table, is_frame

TOO_LARGE = "<a value too large to write out>"
MAX_KEPT = 1000  # keys of a dict that is too large
MAX_DEPTH = 100  # of a value that has to be written part by part


def jsonable(value: Any) -> Any:
    """Any value as JSON data, as nearly as it can be. This never raises."""
    with suppress(Exception):
        if type(value) is not str and is_larger(value, BUDGET):
            value = _without_large(value)
        if not _has_file_as_bytes(value):
            return _whole(value)
    return _by_parts(value, ())


def _has_file_as_bytes(value: Any) -> bool:
    """pydantic would write those out, where a file's name should stand."""
    return any(isinstance(leaf, bytes | bytearray) and file_of(leaf) for leaf in leaves_of(value))


def _without_large(value: Any) -> Any:
    """A dict, such as a call's arguments, keeps its keys and its smaller values."""
    if type(value) is not dict or len(value) > MAX_KEPT:
        return TOO_LARGE
    return {key: TOO_LARGE if is_larger(item, BUDGET // len(value)) else item for key, item in value.items()}


def _whole(value: Any) -> Any:
    try:
        return to_jsonable_python(
            value, by_alias=False, bytes_mode="utf8", inf_nan_mode="strings", fallback=_other
        )
    except ValueError:  # bytes that are not text
        return to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=_other)


def _by_parts(value: Any, within: tuple[int, ...]) -> Any:
    """For a value that pydantic refuses whole, so that one odd part, such as `NaT`, spoils no other."""
    if len(within) > MAX_DEPTH or id(value) in within:
        return "..."
    within = (*within, id(value))
    if isinstance(value, dict):
        return {_key(key): _by_parts(item, within) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_by_parts(item, within) for item in value]
    if file := file_of(value):
        return file.name
    with suppress(Exception):
        if not _has_file_as_bytes(value):
            return _whole(value)
    with suppress(Exception):
        if isinstance(value, BaseModel):  # which alone knows the fields that it leaves out
            return _by_parts(value.model_dump(by_alias=False, warnings=False), within)
        if dataclasses.is_dataclass(value):
            return _by_parts(as_mapping(value), within)
    return _written(value, str)


def _key(key: Any) -> str:
    return key if type(key) is str else as_text(key)


def _other(value: Any) -> Any:
    if is_numpy_scalar(value) and not is_missing(value):
        return python_scalar(value)
    if is_frame(value):
        try:
            return jsonable(Table(value).summary())
        except ImportError as missing:
            warnings.warn(f"{missing}. Until then a model sees only a few of its columns.", stacklevel=2)
    has_own_text = any("__str__" in vars(cls) for cls in type(value).__mro__[:-1])
    return dict(as_mapping(value)) if field_names(value) and not has_own_text else _written(value, str)


def _written(value: Any, write: Callable[[Any], str]) -> str:
    try:
        return write(value)
    except Exception:  # such as an ORM row whose session has closed
        return f"<{type(value).__name__}>"


def as_json(value: Any) -> str:
    return _dumped(jsonable(value))


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    plain = jsonable(value)
    return plain if isinstance(plain, str) else _dumped(plain)


def _dumped(data: Any) -> str:
    try:
        return json.dumps(data, ensure_ascii=False)
    except ValueError:  # Python will not write a number of thousands of digits in decimal
        return json.dumps(strictly_json(data), ensure_ascii=False)


def strictly_json(data: Any) -> Any:
    """JSON data as any reader takes it, with no NaN and no number of 5,000 digits."""
    if isinstance(data, dict):
        return {key: strictly_json(item) for key, item in data.items()}
    if isinstance(data, list):
        return list(map(strictly_json, data))
    if isinstance(data, float) and not math.isfinite(data):
        return json.dumps(data)
    return hex(data) if isinstance(data, int) and data.bit_length() > 10_000 else data


def encodable(data: Any) -> Any:
    """Text or JSON data that can be sent as UTF-8.

    A file's name that is not UTF-8 holds a lone surrogate. It is written as the escape that gives it back,
    in a plan and in JSON alike.
    """
    if isinstance(data, str):
        return data if data.isascii() else data.encode(errors="backslashreplace").decode()
    if isinstance(data, dict):
        return {encodable(key): encodable(item) for key, item in data.items()}
    return list(map(encodable, data)) if isinstance(data, list) else data


def cut(text: str, limit: int) -> str:
    """A text of about `limit` characters. It keeps the tail too, where a log or a command has its verdict."""
    if len(text) <= limit:
        return text
    tail = max(limit, 0) // 4
    return f"{text[: limit - tail]} [cut: {len(text) - limit:,} characters] {text[len(text) - tail :]}"


def without_tags(text: str) -> str:
    """Data with the tags of plans and offers escaped as JSON would, so that quoting it runs nothing."""
    return re.sub(r"<(?=/?(?:plan|on_yes)>)", r"\\u003c", text)
