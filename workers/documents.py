"""A file that is not a picture, in a task or in a tool's result."""

from planstream.workers.images import Image

PDF = "application/pdf"


class Document:
    """A file such as a PDF or a CSV, which is part of a task or the result of a tool.

    Args:
        data: Its bytes. Text must be UTF-8.
        media_type: Such as "application/pdf" or "text/csv".
    """

    __slots__ = ("data", "media_type")

    def __init__(self, data: bytes, media_type: str = PDF) -> None:
        self.data = data
        self.media_type = media_type

    def __repr__(self) -> str:
        return f"<{self.media_type} of {len(self.data):,} bytes>"


def as_file(data: bytes, media_type: str | None) -> Image | Document:
    """The value for a file that a server has sent."""
    media_type = media_type or "application/octet-stream"
    return (Image if media_type.startswith("image/") else Document)(data, media_type)
