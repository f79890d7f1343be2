"""A picture in a task or in a tool's result, for a model that can see."""

import base64
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import core_schema


class Image:
    """A picture for a model that can see.

    Put one in a task's list, or return one from a tool, alone or inside a list, a dict or a record.
    """

    __slots__ = ("data", "media_type")

    def __init__(self, data: bytes, media_type: str = "image/png") -> None:
        self.data = data
        self.media_type = media_type

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.data).decode()}"

    def __str__(self) -> str:
        return f"<{self.media_type} of {len(self.data):,} bytes>"

    __repr__ = __str__

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.is_instance_schema(cls, serialization=core_schema.to_string_ser_schema())


def images_in(value: Any, depth: int = 0) -> Iterator[Image]:
    if isinstance(value, Image):
        yield value
    elif depth < 6 and not isinstance(value, str | int | float | None):
        if isinstance(value, BaseModel) or dataclasses.is_dataclass(type(value)):
            value = getattr(value, "__dict__", {})
        parts = (
            value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
        )
        for part in parts:
            yield from images_in(part, depth + 1)
