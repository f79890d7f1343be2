"""What an `Image` and a `Document` share, and how files are found inside a value.

A file is written as its name wherever text is needed: in a result, an answer, a trace or the sandbox. The
name comes from the content, so it is the same in every process, and leads back to the file.
"""

import base64
import dataclasses
import hashlib
import mimetypes
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import core_schema

MAX_DEPTH = 8  # at which a file is still found
STEM = "file_[0-9a-f]{12}"  # of a name

_SCALARS = frozenset({str, int, float, bool, type(None)})


class File:
    """Some bytes and their media type. Its `name`, such as `file_3f9a1c22b7e0.png`, stands for it in text."""

    __slots__ = ("data", "media_type", "name")

    def __init__(self, data: bytes, media_type: str) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"a file takes bytes, as Path.read_bytes() gives, not {type(data).__name__}")
        self.data = bytes(data)
        self.media_type = media_type
        extension = mimetypes.guess_extension(re.sub(r"\s*;.*", "", str(media_type))) or ""
        extension = extension if extension[1:].isalnum() else ".bin"
        self.name = f"file_{hashlib.sha256(data).hexdigest()[:12]}{extension}"

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self.media_type, self.data) == (other.media_type, other.data)

    def __hash__(self) -> int:
        return hash(self.name)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls, serialization=core_schema.to_string_ser_schema())


def leaves_of(value: Any) -> Iterator[Any]:
    """All in a value that is neither a collection, a record nor one of JSON's scalars, in order."""
    seen: set[int] = set()
    stack = [(value, 0)]
    while stack:
        part, depth = stack.pop()
        if type(part) in _SCALARS or id(part) in seen or depth > MAX_DEPTH:
            continue
        seen.add(id(part))
        if isinstance(part, Mapping | list | tuple):
            inner = list(part.values() if isinstance(part, Mapping) else part)
        elif isinstance(part, BaseModel):
            inner = [item for _, item in part]
        elif dataclasses.is_dataclass(type(part)):
            inner = [getattr(part, field.name, None) for field in dataclasses.fields(part)]
        else:
            yield part
            continue
        if not _SCALARS.issuperset(map(type, inner)):
            stack += ((item, depth + 1) for item in reversed(inner))


def replaced(value: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """A value with `replace` applied to each part, through lists, tuples and dicts, which are copied."""
    if type(value) in _SCALARS:
        return value
    if (new := replace(value)) is not value or depth > MAX_DEPTH or type(value) not in (list, tuple, dict):
        return new
    old = list(value.values()) if type(value) is dict else value
    if _SCALARS.issuperset(map(type, old)):
        return value
    items = [replaced(item, replace, depth + 1) for item in old]
    if all(item is before for item, before in zip(items, old, strict=True)):
        return value
    return dict(zip(value, items, strict=True)) if type(value) is dict else type(value)(items)
