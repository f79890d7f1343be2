"""Encodes values as JSON from which they can be read back with their types.

JSON's own types stand for themselves, and any other value is an object with a "$" key. Reading imports
nothing, and makes only data: records are filled in field by field, with no constructor.
"""

import base64
import dataclasses
import datetime
import enum
import functools
import hashlib
import json
import re
import sys
import typing
import zoneinfo
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter

from planstream.compiler.compute.cost import BUDGET, is_larger
from planstream.resume.frames import decode_frame, encode_frame
from planstream.resume.scalars import decode_scalar, encode_scalar
from planstream.scheduler.secrets import without_keys
from planstream.workers.contracts.narrowing import bare, field_hints
from planstream.workers.documents import Document
from planstream.workers.images import Image

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict}
_LARGEST_PLAIN = 2**63

# A journal names each class by its module. These are the modules that stored runs know by an older name.
_MOVED = {
    "planstream.approval": "planstream.runs.approval",
    "planstream.compiler.cost": "planstream.compiler.compute.cost",
    "planstream.workers.contract": "planstream.workers.contracts.contract",
    "planstream.compiler.gates": "planstream.compiler.runtime.refusals",
    "planstream.compiler.runtime.hooks": "planstream.compiler.runtime.refusals",
    "planstream.workers.processes": "planstream.workers.backends.processes",
}


class Unstorable(Exception):
    """The error raised when a value holds something that is not data, or a class that cannot be found
    again.
    """


def encode(value: Any, limit: int = BUDGET) -> Any:
    """`limit` is on its size written out, at a byte for each character and 100 for each item."""
    try:
        if is_larger(value, limit):
            raise Unstorable(f"more than {limit // 10**6:,} MB")
        return _encode(value, _by_library)
    except RecursionError:
        raise Unstorable("a value that contains itself") from None


def digest(value: Any) -> str:
    """The digest of journal format 1, which must not change. `workers/identity.py` has the current one."""
    try:
        data = _encode(value, _by_appearance)
    except RecursionError:
        data = _face(value)
    return hashlib.blake2b(_canonical(data).encode(), digest_size=12).hexdigest()


_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def _encode(value: Any, other: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind in (str, bool, float) or value is None:
        return value
    if kind is int:
        return value if abs(value) < _LARGEST_PLAIN else {"$": "int", "value": hex(value)}
    if kind is list:
        return [_encode(item, other) for item in value]
    if kind is dict and "$" not in value and all(type(key) is str for key in value):
        return {key: _encode(item, other) for key, item in value.items()}
    if isinstance(value, dict):
        pairs = [[_encode(key, other), _encode(item, other)] for key, item in value.items()]
        return {"$": kind.__name__ if kind is OrderedDict else "dict", "value": pairs}
    if kind in _COLLECTIONS.values():
        items = [_encode(item, other) for item in value]
        return {
            "$": kind.__name__,
            "value": sorted(items, key=_canonical) if kind in (set, frozenset) else items,
        }
    if kind is bytes:
        return {"$": "bytes", "value": base64.b64encode(value).decode()}
    if kind in (Image, Document):
        return {"$": kind.__name__.lower(), "value": [_encode(value.data, other), value.media_type]}
    if kind in (datetime.datetime, datetime.time):
        return {
            "$": kind.__name__,
            "value": [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold],
        }
    if isinstance(value, enum.Enum):
        return {"$": "enum", **_name(kind), "value": _encode(value.value, other)}
    if (fields := _fields(value)) is not None:
        record = {"$": "record", **_name(kind), "value": _encode(fields, other)}
        if isinstance(value, BaseModel) and (unset := fields.keys() - value.model_fields_set):
            record["unset"] = sorted(unset)
        return record
    return other(value)


def _name(kind: type) -> dict[str, str]:
    return {"module": kind.__module__, "class": kind.__qualname__}


def _fields(value: Any) -> dict[str, Any] | None:
    """None if it is no record, or has private state, which may be a key and so is never stored."""
    if isinstance(value, BaseModel):
        private = value.__pydantic_private__
        if private and _face(private) != _face(value.model_construct().__pydantic_private__):
            return None
        declared = type(value).model_fields
        return {**{k: v for k, v in vars(value).items() if k in declared}, **(value.model_extra or {})}
    if dataclasses.is_dataclass(type(value)):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        added = {
            name: item
            for name, item in getattr(value, "__dict__", {}).items()
            if name not in fields and name != "__orig_class__" and not hasattr(type(value), name)
        }
        return None if any(name.startswith("_") for name in added) else fields | added
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


_adapter = functools.lru_cache(256)(TypeAdapter)


def _by_library(value: Any) -> Any:
    """The types that only the journal knows. Stored digests count these by their appearance."""
    if type(value) is bytearray:
        return {"$": "bytearray", "value": _encode(bytes(value), _by_library)}
    return encode_scalar(value) or encode_frame(value) or _by_pydantic(value)


def _by_pydantic(value: Any) -> Any:
    """Dates, decimals, paths, URLs and the like. A secret does not come back equal, so it is never stored."""
    kind: Any = type(value)
    with suppress(Exception):
        data = _adapter(kind).dump_python(value, mode="json")
        if (
            isinstance(data, str)
            and (back := _adapter(kind).validate_python(data)) == value
            and type(back) is kind
        ):
            return {"$": "text", **_name(kind), "value": data}
    raise Unstorable(f"a value of type {kind.__name__}")


def _by_appearance(value: Any) -> Any:
    """An object such as an ORM row counts by its public attributes, or else by its repr."""
    with suppress(Unstorable):
        return _by_pydantic(value)
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    public = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
    return [type(value).__name__, _encode(public, _face) if public else _face(value)]


def _face(value: Any) -> str:
    with suppress(Exception):
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))  # an address differs in each process
    return type(value).__name__


def decode(data: Any, hint: Any = None) -> Any:
    """`hint` is the value's declared type, whose classes are found even if they have moved."""
    if type(data) is list:
        return [decode(item, hint) for item in data]
    if type(data) is not dict:
        return data
    if "$" not in data:
        return {key: decode(item, hint) for key, item in data.items()}
    tag, value = data["$"], decode(data["value"], hint)
    try:
        if "class" in data:
            return _instance(
                tag, _class_named(data["module"], data["class"], hint), value, data.get("unset", [])
            )
        if tag in ("numpy", "pandas"):
            return decode_scalar(data)
        if tag == "frame":
            return decode_frame(data)
        if tag in ("datetime", "time"):
            moment = getattr(datetime, tag).fromisoformat(value[0])
            return moment.replace(
                tzinfo=zoneinfo.ZoneInfo(value[1]) if value[1] else moment.tzinfo, fold=value[2]
            )
        return {**_COLLECTIONS, **_MAPPINGS, **_OTHERS}[tag](value)
    except Unstorable:
        raise
    except Exception as error:
        raise Unstorable(f"a value of type {data.get('class', tag)}, which has changed since") from error


_OTHERS = {
    "int": lambda text: int(text, 16),
    "bytes": base64.b64decode,
    "bytearray": bytearray,
    "image": lambda parts: Image(*parts),
    "document": lambda parts: Document(*parts),
}


def _instance(tag: str, kind: Any, value: Any, unset: list[str]) -> Any:
    if tag == "text" and isinstance(value, str):
        return _adapter(kind).validate_python(value)
    if tag == "enum" and issubclass(kind, enum.Enum):
        return kind(value)
    if issubclass(kind, BaseModel):
        return kind.model_construct(value.keys() - set(unset), **value)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [(kind._field_defaults | value)[name] for name in kind._fields])
    for field in dataclasses.fields(kind):  # an optional one may have been added since
        if field.name not in value and field.default_factory is not dataclasses.MISSING:
            value[field.name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            value.setdefault(field.name, field.default)
    record = object.__new__(kind)
    for name in (*(field.name for field in dataclasses.fields(kind)), *value):
        object.__setattr__(record, name, value[name])
    return record


def _class_named(module: str, name: str, hint: Any) -> type:
    declared = [kind for kind in _classes_in(hint, set()) if kind.__qualname__ == name]
    if declared:
        return next((kind for kind in declared if kind.__module__ == module), declared[0])
    found: Any = sys.modules.get(_MOVED.get(module, module))
    for part in name.split("."):
        found = vars(found).get(part) if hasattr(found, "__dict__") else None
    if isinstance(found, type):
        return found
    raise Unstorable(f"a value of type {module}.{name}, which is not imported, nor in the tool's return type")


def _classes_in(hint: Any, seen: set[type]) -> Iterator[type]:
    hint = bare(hint)
    kind = typing.get_origin(hint) or hint
    parts: list[Any] = list(typing.get_args(hint))
    if isinstance(kind, type) and kind not in seen:
        seen.add(kind)
        yield kind
        parts += field_hints(kind).values()
    for part in parts if not isinstance(hint, Mapping) else ():
        yield from _classes_in(part, seen)


def encode_error(error: BaseException) -> dict[str, Any]:
    return {**_name(type(error)), "text": without_keys(str(error))}


def decode_error(data: Mapping[str, Any]) -> Exception:
    """One of the same name and text, and of the same class if that is imported. Its attributes are lost."""
    name, text = data["class"].rpartition(".")[2], data["text"]
    with suppress(Exception):
        if issubclass(kind := _class_named(data["module"], data["class"], None), Exception):
            return _error_like(kind, name, text)
    return _error_like(Exception, name, text)


def _error_like(base: Any, name: str, text: str) -> Exception:
    members = {"__str__": lambda self: text, "__repr__": lambda self: f"{name}({text!r})"}
    error: Exception = base.__new__(type(name, (base,), {"__module__": base.__module__, **members}))
    error.args = (text,)
    return error
