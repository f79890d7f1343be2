"""Encodes the scalars of numpy and pandas for the journal, so that they come back with their types.

A call's digest depends on the types of its arguments, so a mean that came back as a plain float would make
the write that it feeds look like another write.
"""

import importlib
import sys
from typing import Any

from planstream.workers.scalars import is_numpy_scalar

_KINDS = "biufcMmU"  # of numpy's types, those that are data: no objects and no raw memory


def encode_scalar(value: Any) -> dict[str, Any] | None:
    """None if it is no such scalar."""
    if is_numpy_scalar(value) and value.dtype.kind in _KINDS:
        plain = value.astype("int64").item() if value.dtype.kind == "m" else value.item()
        is_json = type(plain) in (bool, int, float) and value.dtype.kind != "M"
        return {"$": "numpy", "type": value.dtype.str, "value": plain if is_json else str(value)}
    pandas: Any = sys.modules.get("pandas")
    if pandas is None:
        return None
    if value is pandas.NaT or value is pandas.NA:
        return {"$": "pandas", "type": "NaT" if value is pandas.NaT else "NA", "value": None}
    if type(value) is pandas.Period:
        return {"$": "pandas", "type": "Period", "unit": value.freqstr, "value": str(value)}
    if type(value) in (pandas.Timestamp, pandas.Timedelta):
        zone = getattr(value, "tzinfo", None)
        name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
        kind = type(value).__name__
        return {"$": "pandas", "type": kind, "unit": value.unit, "zone": name, "value": str(value)}
    return None


def decode_scalar(data: dict[str, Any]) -> Any:
    """Imports that one library, which the tool may have imported only when it was called."""
    kind, value = data["type"], data["value"]
    if data["$"] == "numpy":
        numpy = importlib.import_module("numpy")
        if numpy.dtype(kind).kind not in _KINDS:
            raise TypeError(kind)
        return numpy.array(value, kind)[()]
    pandas = importlib.import_module("pandas")
    if value is None:
        return {"NaT": pandas.NaT, "NA": pandas.NA}[kind]
    if kind == "Period":
        return pandas.Period(value, data["unit"])
    made = {"Timestamp": pandas.Timestamp, "Timedelta": pandas.Timedelta}[kind](value).as_unit(data["unit"])
    return made.tz_convert(data["zone"]) if data["zone"] else made
