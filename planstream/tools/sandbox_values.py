"""Carries values into the sandbox and out of it.

Code in the sandbox gets JSON data, except that bytes stay bytes. Its strings are UTF-8, which cannot hold
the lone surrogate of a file's name, so each crosses as a private-use character, and is put back afterwards.
"""

import re
from collections.abc import Mapping, Set
from typing import Any

from planstream.compiler.text import jsonable
from planstream.workers.scalars import is_missing

_SURROGATE = re.compile("[\ud800-\udfff]")
_SHIFT = 0x10F000 - 0xD800


class Border:
    """The border of one sandbox. It remembers which surrogates have crossed, and restores only those."""

    def __init__(self) -> None:
        self._originals: dict[int, int] = {}

    def inward(self, value: Any) -> Any:
        return self._with_stand_ins(as_data(value))

    def outward(self, value: Any) -> Any:
        if not self._originals:
            return value
        if isinstance(value, dict):
            return {self.outward(key): self.outward(item) for key, item in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(self.outward, value))
        return value.translate(self._originals) if isinstance(value, str) else value

    def _with_stand_ins(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {self._with_stand_ins(key): self._with_stand_ins(item) for key, item in data.items()}
        if isinstance(data, list):
            return list(map(self._with_stand_ins, data))
        return _SURROGATE.sub(self._stand_in, data) if isinstance(data, str) else data

    def _stand_in(self, surrogate: re.Match[str]) -> str:
        self._originals[ord(surrogate[0]) + _SHIFT] = ord(surrogate[0])
        return chr(ord(surrogate[0]) + _SHIFT)


def as_data(value: Any) -> Any:
    """A value as JSON data, but with its bytes, and with None for a missing date."""
    return _restored(jsonable(value), value)


def _restored(data: Any, value: Any) -> Any:
    if isinstance(data, str):
        return bytes(value) if isinstance(value, bytes | bytearray) else None if is_missing(value) else data
    if isinstance(data, list) and isinstance(value, list | tuple | Set) and len(data) == len(value):
        return list(map(_restored, data, value))
    if not isinstance(data, dict):
        return data
    if isinstance(value, Mapping) and len(data) == len(value):
        return dict(zip(data, map(_restored, data.values(), value.values()), strict=True))
    return {name: _restored(item, getattr(value, name, None)) for name, item in data.items()}
