"""Tells a run's listeners a typed answer while a model is still writing its JSON."""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from planstream.workers.contracts.contract import Schema, resolve

_BEFORE_JSON = re.compile(r"\s*(?:`{1,3}\w*\s*)?")
_GROWTH = 1.01  # the text is parsed from its start each time, so a long one is parsed less often


class PartialReader:
    """Reads one reply, and gives `tell` each new state of it, for as long as it may be of this schema."""

    def __init__(self, schema: Schema, tell: Callable[[Any], None]) -> None:
        options = schema.get("anyOf") or schema.get("oneOf") or [schema]
        self._options = [resolve(option, schema) for option in options]
        self._tell = tell
        self._text = ""
        self._parsed = 0
        self._value: Any = None
        self._is_over = False

    def feed(self, text: str) -> None:
        if self._is_over:
            return
        self._text += text
        if len(self._text) < self._parsed * _GROWTH:
            return
        self._parsed = len(self._text)
        if not (body := _BEFORE_JSON.sub("", self._text, 1)):
            return
        try:
            value = from_json(body, allow_partial="trailing-strings") if body[0] in "{[" else None
        except ValueError:
            value = None
        self._is_over = not any(_may_be(value, option) for option in self._options)
        if value and value != self._value and not self._is_over:
            self._value = value
            self._tell(value)


def _may_be(value: Any, schema: Schema) -> bool:
    if isinstance(value, dict):
        return schema.get("type") == "object" and value.keys() <= schema.get("properties", value).keys()
    return isinstance(value, list) and schema.get("type") == "array"
