"""A file that is not a picture, and the other forms in which a tool may return a file of either kind."""

import io
import re
import sys
from collections.abc import Iterator
from typing import Any

from planstream.workers.files import File, leaves_of, replaced
from planstream.workers.images import Image

PDF = "application/pdf"
BINARY = "application/octet-stream"
LONGEST_KEY = 256  # bytes. A shorter value of no known format is more likely a hash or an id than a file.

_SIGNATURES = {
    PDF: rb"%PDF-",
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff[\xdb\xe0-\xef]",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/zip": rb"PK\x03\x04",
}


class Document(File):
    """A file such as a PDF or a CSV, which is part of a task or the result of a tool. It also has a `name`.

    Args:
        data: Its bytes. Text must be UTF-8.
        media_type: Such as "application/pdf" or "text/csv".
    """

    __slots__ = ()

    def __init__(self, data: bytes, media_type: str = PDF) -> None:
        super().__init__(data, media_type)


def as_file(data: bytes, media_type: str | None) -> Image | Document:
    """The value for a file that a server has sent."""
    if not media_type or media_type == BINARY:
        media_type = _type_of(data) or BINARY
    return (Image if media_type.startswith("image/") else Document)(data, media_type)


def _type_of(data: bytes | bytearray) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)


def file_of(value: Any) -> Image | Document | None:
    """The file that a value is. Bytes are one if they begin like a known format, or are long and no text."""
    if not isinstance(value, bytes | bytearray):
        return value if isinstance(value, Image | Document) else None
    is_file = _type_of(value) or (len(value) > LONGEST_KEY and not _is_text(value))
    return as_file(bytes(value), None) if is_file else None


def _is_text(data: bytes | bytearray) -> bool:
    return data.decode(errors="ignore").encode() == data


def files_in(value: Any) -> Iterator[Image | Document]:
    return filter(None, map(file_of, leaves_of(value)))


def with_own_files(result: Any) -> Any:
    """A result with an `Image` or a `Document` for each matplotlib figure and each file of pydantic-ai's."""
    figure: Any = getattr(sys.modules.get("matplotlib.figure"), "Figure", ())
    content: Any = getattr(sys.modules.get("pydantic_ai.messages"), "BinaryContent", ())

    def own(part: Any) -> Any:
        if isinstance(part, figure):
            part.savefig(png := io.BytesIO(), format="png")
            return Image(png.getvalue())
        return as_file(part.data, part.media_type) if isinstance(part, content) else part

    return replaced(result, own) if figure or content else result
