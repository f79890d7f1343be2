"""Writes values as JSON or as text, for a model or a person to read."""

import json
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

from planstream.compiler.compute.fields import as_mapping, field_names


def jsonable(value: Any) -> Any:
    """Any value as JSON data, as nearly as it can be."""
    try:
        return to_jsonable_python(
            value, by_alias=False, bytes_mode="utf8", inf_nan_mode="strings", fallback=_other
        )
    except ValueError:  # bytes that are not text, or a cycle
        try:
            return to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=_other)
        except ValueError:
            return _written(value, repr)


def _other(value: Any) -> Any:
    has_own_text = any("__str__" in vars(cls) for cls in type(value).__mro__[:-1])
    return dict(as_mapping(value)) if field_names(value) and not has_own_text else _written(value, str)


def _written(value: Any, write: Callable[[Any], str]) -> str:
    try:
        return write(value)
    except Exception:  # such as an ORM row whose session has closed
        return f"<{type(value).__name__}>"


def as_json(value: Any) -> str:
    return json.dumps(jsonable(value), ensure_ascii=False)


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    plain = jsonable(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def cut(text: str, limit: int) -> str:
    """A text of about `limit` characters. It keeps the tail too, where a log or a command has its verdict."""
    if len(text) <= limit:
        return text
    tail = max(limit, 0) // 4
    return f"{text[: limit - tail]} [cut: {len(text) - limit:,} characters] {text[len(text) - tail :]}"


def without_tags(text: str) -> str:
    """Data with its plan tags escaped as JSON would, so that a model which quotes it runs nothing."""
    return text.replace("<plan>", "\\u003cplan>").replace("</plan>", "\\u003c/plan>")
