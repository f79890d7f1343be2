"""Encodes the data frames of pandas and polars as Arrow IPC, a format that holds only data."""

import base64
import importlib
import io
import sys
from contextlib import suppress
from typing import Any

MAX_BYTES = 300_000_000


def encode_frame(value: Any) -> dict[str, Any] | None:
    """None if it is no frame, or would not come back the same, as one with a column of objects may not."""
    library = type(value).__module__.partition(".")[0]
    if library not in ("pandas", "polars") or type(value) is not sys.modules[library].DataFrame:
        return None
    with suppress(Exception):
        if library == "pandas":
            arrow, file = importlib.import_module("pyarrow"), io.BytesIO()
            table = arrow.Table.from_pandas(value)
            with arrow.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
        elif "Object" in str(value.schema):  # of which polars would write the addresses
            return None
        else:
            file = value.write_ipc_stream(None)
        if len(raw := file.getvalue()) <= MAX_BYTES:
            back = _read(library, raw)
            if back.equals(value) and (library == "polars" or _has_same_cells(value, back)):
                about = f"<a data frame of shape {value.shape}>"
                return {
                    "$": "frame",
                    "library": library,
                    "arrow": base64.b64encode(raw).decode(),
                    "value": about,
                }
    return None


def _has_same_cells(frame: Any, back: Any) -> bool:
    """pandas takes a list to equal the array that Arrow makes of it."""
    objects = [i for i, kind in enumerate(frame.dtypes) if str(kind) == "object"]
    return all(list(map(type, frame.iloc[:, i])) == list(map(type, back.iloc[:, i])) for i in objects)


def decode_frame(data: dict[str, Any]) -> Any:
    return _read(data["library"], base64.b64decode(data["arrow"]))


def _read(library: str, raw: bytes) -> Any:
    if library == "polars":
        return importlib.import_module("polars").read_ipc_stream(raw)
    table = importlib.import_module("pyarrow").ipc.open_stream(raw).read_all()
    objects = [c["name"] for c in table.schema.pandas_metadata["columns"] if c["numpy_type"] == "object"]
    frame = table.to_pandas().copy()  # or else it is a view of the bytes, which a tool could not change
    return frame.astype({name: object for name in objects if name in frame.columns})
