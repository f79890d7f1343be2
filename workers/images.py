"""A picture in a task or in a tool's result, for a model that can see."""

from planstream.workers.files import File


class Image(File):
    """A picture for a model that can see. It has `data`, a `media_type` and a `name`.

    Put one in a task's list, or return one from a tool, alone or inside a list, a dict or a record.
    """

    __slots__ = ()

    def __init__(self, data: bytes, media_type: str = "image/png") -> None:
        super().__init__(data, media_type)
