"""Reads the data frames of pandas and polars as plain Python values, by way of narwhals.

Neither library is imported here. A frame can only exist once the program has imported its library.
"""

import sys
from typing import Any

from planstream.workers.scalars import python_scalar

FIRST_ROWS = 5
READ_AS = 'x.shape, x.columns, x["column"] and x.records'


def is_frame(value: Any) -> bool:
    return type(value) is not dict and isinstance(value, (_class_in("pandas"), _class_in("polars")))


def _class_in(library: str) -> Any:
    return getattr(sys.modules.get(library), "DataFrame", ())


class Table:
    """A view of a frame. A pandas index that is more than row numbers is read as columns before the others.

    Attributes:
        shape: The frame's own, and so without its index.
        columns: Likewise.
    """

    def __init__(self, frame: Any) -> None:
        try:
            import narwhals
        except ImportError:
            raise ImportError("reading a data frame needs: pip install 'planstream[frames]'") from None

        self.shape: tuple[int, int] = frame.shape
        if isinstance(frame, _class_in("pandas")):
            if any(frame.index.names) or frame.index.dtype.kind not in "iu":
                frame = frame.reset_index(allow_duplicates=True)
            frame = frame.set_axis(_distinct(frame.columns), axis="columns")
        self._frame: Any = narwhals.from_native(frame, eager_only=True)
        self.names: list[str] = self._frame.columns
        self.columns = self.names[len(self.names) - self.shape[1] :]

    def column(self, name: str, most: int | None = None) -> list[Any]:
        """Its values, with None for each that is missing."""
        series = self._frame.get_column(name)[:most]
        cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
        return [None if is_null else python_scalar(cell) for cell, is_null in cells]

    def records(self, most: int | None = None) -> list[dict[str, Any]]:
        rows = zip(*(self.column(name, most) for name in self.names), strict=True)
        return [dict(zip(self.names, row, strict=True)) for row in rows]

    def summary(self) -> dict[str, Any]:
        """What a model or a person is shown of it."""
        return {
            "data_frame": f"A plan can read {READ_AS}.",
            "shape": self.shape,
            "columns": {name: str(kind) for name, kind in self._frame.schema.items()},
            "first_rows": self.records(FIRST_ROWS),
        }


def _distinct(labels: Any) -> list[str]:
    """pandas allows any value as the label of a column, and the same one twice."""
    names: dict[str, None] = {}
    for label in labels:
        name = "_".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        while name in names:
            name += "_"
        names[name] = None
    return list(names)
