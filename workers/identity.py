"""The one rule for whether two calls are the same call.

Arguments are compared by a digest of their whole content, so NaN equals itself, and an array or a data frame
counts by every cell. What a mistake would cost decides how fine the comparison is:

    likeness    decides whether                 and so it
    exact       two reads share one result      keeps apart all that a tool could tell apart
    equal       a write is an earlier one       goes by Python's ==: 5 is 5.0, and keys have no order
    stored      a call is one in the journal    is as `equal`, with only what another process would see too

Two calls that differ here may still be one write, retold after a read has changed. `runtime/history.py` finds
those by their text, and they are neither skipped nor made.
"""

import dataclasses
import datetime
import decimal
import enum
import hashlib
import re
import types
import uuid
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from planstream.workers.contracts.contract import Contract

Likeness: TypeAlias = Literal["exact", "equal", "stored"]

_OWN_IDENTITY = frozenset({str, int})
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_WORTH_KEEPING = 64  # parts. A value with fewer is digested again sooner than it is looked up.
_DEEPEST_OBJECT = 3  # An object that is not data may refer to half of the program.


class Identities:
    """A maker of keys for calls, which digests a large value once however many calls are given it.

    A value must not change between its first use and `forget`.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, Likeness], tuple[Any, str]] = {}
        self._handles: dict[int, Any] = {}  # count by their address, which nothing else may then take
        self._parts = 0

    def of_call(self, contract: Contract, arguments: Mapping[str, Any], likeness: Likeness) -> Hashable:
        """A key that is equal for two sets of arguments if they are alike. It holds in this process only."""
        arguments = {**contract.defaults, **arguments}
        if _OWN_IDENTITY.issuperset(map(type, arguments.values())):
            return frozenset(arguments.items())
        return frozenset([(name, self._of_argument(value, likeness)) for name, value in arguments.items()])

    def _of_argument(self, value: Any, likeness: Likeness) -> Hashable:
        if likeness != "exact":
            value = _plain(value)
        return value if type(value) in _OWN_IDENTITY else (self.digest(value, likeness),)

    def digest(self, value: Any, likeness: Likeness = "stored") -> str:
        try:
            return _hashed(self._form(value, likeness, 0))
        except RecursionError:
            return _hashed(self._handle(value, likeness))

    @classmethod
    def of_content(cls, value: Any) -> str | None:
        """An exact digest, or None if a part is known only by its address, and so may change unseen."""
        digest = (identities := cls()).digest(value, "exact")
        is_plain = all(isinstance(part, enum.Enum | type) for part in identities._handles.values())
        return digest if is_plain else None

    def forget(self) -> None:
        self._known.clear()

    def _form(self, value: Any, likeness: Likeness, depth: int) -> str:
        """A short text that only values which are alike share. `depth` counts the objects around it."""
        self._parts += 1
        if likeness != "exact" and type(value) not in _OWN_IDENTITY:
            value = _plain(value)
        if (scalar := _scalar_form(value, likeness)) is not None:
            return scalar
        if known := self._known.get((id(value), likeness)):
            self._parts += _WORTH_KEEPING
            return known[1]
        before = self._parts
        form = self._compound_form(value, likeness, depth)
        if self._parts - before >= _WORTH_KEEPING:
            form = _hashed(form)
            if not depth:
                self._known[id(value), likeness] = value, form
        return form

    def _compound_form(self, value: Any, likeness: Likeness, depth: int) -> str:
        def forms(parts: Iterable[Any]) -> list[str]:
            return [self._form(part, likeness, depth) for part in parts]

        exact, kind = likeness == "exact", type(value)
        if isinstance(value, str | bytes):
            self._parts += _WORTH_KEEPING
            name, parts = "text", [repr(value)]
        elif (fields := _fields(value, likeness)) is not None:
            name, parts = (
                kind.__name__,
                sorted(map(":".join, zip(fields, forms(fields.values()), strict=True))),
            )
        elif isinstance(value, Mapping):
            pairs = map(":".join, zip(forms(value), forms(value.values()), strict=True))
            name, parts = "mapping", list(pairs) if exact else sorted(pairs)
        elif isinstance(value, list | tuple | deque):
            name, parts = "sequence", forms(value)
        elif isinstance(value, Set):
            name, parts = "set", sorted(forms(value))
        elif cells := _cells(value):
            name, parts = "array", forms(cells)
        elif depth < _DEEPEST_OBJECT and (state := _state(value, likeness)):
            name, parts = kind.__name__, [self._form(part, likeness, depth + 1) for part in state]
        else:
            return self._handle(value, likeness)
        return f"{id(kind) if exact else name}({','.join(parts)})"

    def _handle(self, value: Any, likeness: Likeness) -> str:
        """The form of something whose content cannot be read, such as a connection."""
        if likeness == "stored":
            return f"{type(value).__name__}({_face(value)})"
        self._handles[id(value)] = value
        return f"at({id(value)})"


def _hashed(form: str) -> str:
    return hashlib.blake2b(form.encode(errors="backslashreplace"), digest_size=12).hexdigest()


def _plain(value: Any) -> Any:
    """The plain number or string that a value equals, or that a model is shown for it."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, str):
        return value if type(value) is str else str.__str__(value)
    if hasattr(type(value), "__array__") and getattr(value, "shape", None) == ():
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _scalar_form(value: Any, likeness: Likeness) -> str | None:
    kind = type(value)
    if kind is int:
        return hex(value)
    if value is None or kind is bool or kind is float:
        return repr(value)
    if kind is str or kind is bytes:
        return repr(value) if len(value) < 1000 else None
    if isinstance(value, datetime.datetime | datetime.time):
        # In the hour that a clock repeats, the fold tells two moments apart. A UTC offset says as much.
        if likeness == "exact" or not value.tzinfo:
            return f"{kind.__name__}({value.isoformat()},{value.tzinfo},{value.fold})"
        return f"{kind.__name__}({value.isoformat()})"
    if isinstance(value, decimal.Decimal):
        whole = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
        return f"Decimal({value if likeness == 'exact' else value.normalize(whole)})"
    return None


def _fields(value: Any, likeness: Likeness) -> dict[str, Any] | None:
    """The fields of a record.

    Those that were left at their defaults do not count in a journal, so a deploy may add optional ones.
    """
    stored = likeness == "stored"
    if isinstance(value, BaseModel):
        if stored:
            return {name: item for name, item in value if name in value.model_fields_set}
        return {**dict(value), **(value.__pydantic_private__ or {})}
    if dataclasses.is_dataclass(type(value)):
        declared = dataclasses.fields(value)
        fields = {field.name: getattr(value, field.name, None) for field in declared}
        defaults = {f.name: _default_of(f) for f in declared if stored}
    elif isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields, defaults = value._asdict(), getattr(value, "_field_defaults", {}) if stored else {}
    else:
        return None
    return {
        name: item for name, item in fields.items() if not (name in defaults and _is(item, defaults[name]))
    }


def _default_of(field: dataclasses.Field[Any]) -> Any:
    """Any other factory may count or be random, so it is not called."""
    return field.default_factory() if field.default_factory in (list, dict, set) else field.default


def _is(value: Any, default: Any) -> bool:
    with suppress(Exception):  # an array's == has no one answer
        return type(value) is type(default) and bool(value == default)
    return False


def _cells(value: Any) -> list[Any] | None:
    """The labels and cells of an array, a series or a data frame."""
    if not hasattr(type(value), "__array__"):
        return None
    with suppress(Exception):
        # A frame is taken by column, since one array for all would round its large integers.
        if hasattr(value, "columns") and hasattr(value, "items"):
            return [part for column in value.items() for part in column]
        array = value.__array__()
        labels = [list(getattr(value, name)) for name in ("columns", "index") if hasattr(value, name)]
        cells = array.tolist() if array.dtype.hasobject else array.tobytes()
        return [labels, array.shape, str(array.dtype), cells]
    return None


def _state(value: Any, likeness: Likeness) -> list[Any] | None:
    """The content of any other object, if that is what makes it the one that it is."""
    if likeness == "exact" and getattr(type(value).__eq__, "__objclass__", None) is object:
        return None
    if isinstance(value, _NAMED) or (
        likeness == "stored" and isinstance(value, Secret | SecretStr | SecretBytes)
    ):
        return None
    if likeness == "stored":  # an ORM row's private state is its session's, and differs in each process
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        if public := {name: getattr(value, name, None) for name in names if not name.startswith("_")}:
            return [public, _face(value)]
    with suppress(Exception):
        _, *state = value.__reduce_ex__(4)  # what a copy of it would be made from
        return [list(part) if isinstance(part, Iterator) else part for part in state]
    return None


def _face(value: Any) -> str:
    with suppress(Exception):
        return re.sub(r"0x[0-9a-fA-F]+", "", repr(value))  # an address differs in each process
    return ""
