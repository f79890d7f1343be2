"""Carries values into the sandbox and out of it.

Code in the sandbox gets JSON data, except that bytes stay bytes. Its strings are UTF-8, which cannot hold
the lone surrogate of a file's name, so each crosses as a private-use character, and is put back afterwards.
A file crosses as its name, and a data frame as a dict with its records. Each is put back too.
"""

import re
from collections.abc import Mapping, Set
from typing import Any

from planstream.compiler.text import jsonable
from planstream.workers.documents import file_of
from planstream.workers.files import File
from planstream.workers.scalars import is_missing
from planstream.workers.tables import Table, is_frame

_SURROGATE = re.compile("[\ud800-\udfff]")
_SHIFT = 0x10F000 - 0xD800


class Border:
    """The border of one sandbox. It remembers which surrogates have crossed, and restores only those."""

    def __init__(self) -> None:
        self._originals: dict[int, int] = {}
        self._files: dict[str, File] = {}
        self._frames: list[tuple[dict[str, Any], Any]] = []
        self._printed: dict[bytes, str] = {}  # the name of each file that has crossed as bytes

    def inward(self, value: Any) -> Any:
        return self._with_stand_ins(as_data(value))

    def outward(self, value: Any) -> Any:
        if not (self._originals or self._files or self._frames):
            return value
        if isinstance(value, str) and value in self._files:
            return self._files[value]
        if isinstance(value, dict):
            for data, frame in self._frames:
                if value == data:
                    return frame
            return {self.outward(key): self.outward(item) for key, item in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(self.outward, value))
        return value.translate(self._originals) if isinstance(value, str) else value

    def printed(self, text: str) -> str:
        """What code has printed, with a file's name in place of its bytes."""
        for data, name in self._printed.items():
            text = text.replace(repr(data), name)
        return text.translate(self._originals)

    def _with_stand_ins(self, data: Any) -> Any:
        if isinstance(data, File):
            self._files[data.name] = data
            return data.name
        if isinstance(data, bytes) and (file := file_of(data)):
            self._printed[data] = file.name
        if is_frame(data):
            table = Table(data)
            crossed = self.inward(
                {"shape": table.shape, "columns": table.columns, "records": table.records()}
            )
            self._frames.append((crossed, data))
            return crossed
        if isinstance(data, dict):
            return {self._with_stand_ins(key): self._with_stand_ins(item) for key, item in data.items()}
        if isinstance(data, list):
            return list(map(self._with_stand_ins, data))
        return _SURROGATE.sub(self._stand_in, data) if isinstance(data, str) else data

    def _stand_in(self, surrogate: re.Match[str]) -> str:
        self._originals[ord(surrogate[0]) + _SHIFT] = ord(surrogate[0])
        return chr(ord(surrogate[0]) + _SHIFT)


def as_data(value: Any) -> Any:
    """A value as JSON data, but with its bytes, files and frames, and with None for a missing date."""
    return _restored(jsonable(value), value)


def _restored(data: Any, value: Any) -> Any:
    if isinstance(value, File) or is_frame(value):
        return value
    if isinstance(data, str):
        return bytes(value) if isinstance(value, bytes | bytearray) else None if is_missing(value) else data
    if isinstance(data, list) and isinstance(value, list | tuple | Set) and len(data) == len(value):
        return list(map(_restored, data, value))
    if not isinstance(data, dict):
        return data
    if isinstance(value, Mapping) and len(data) == len(value):
        return dict(zip(data, map(_restored, data.values(), value.values()), strict=True))
    return {name: _restored(item, getattr(value, name, None)) for name, item in data.items()}
