"""Bounds what a plan's pure expressions may cost, since they run on the event loop.

One unit is about a byte made or a nanosecond spent. An operation pays before it runs.
"""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from planstream.compiler.compute.errors import Unsupported
from planstream.compiler.compute.fields import field_names
from planstream.workers.isolation import IMMUTABLE

BUDGET = 1_000_000_000
MAX_LENGTH = 10_000_000  # of a string or a list that one operation grows
MAX_BITS = 14_000  # about the 4,300 digits that Python will print
MAX_SLEEP = 3600  # seconds, for all of a plan's sleeps
MAX_TURNS = 1000  # of a while loop that calls a tool or sleeps
MAX_PURE_TURNS = 100_000  # of any other while loop
WRITTEN_LEVELS = 200
BETWEEN_LOOKS = 1_000_000  # at the clock
FEW_KEYS = 250  # so many are quickly put in a table, even if they all collide
PER_COPY = 8  # an item that Python's own code copies or compares
PER_VISIT = 100  # an item that we look at
PER_STEP = 1000  # one expression, in one turn of a loop
PER_BULK_STEP = 100  # the same, in a long loop that calls no tool


class TooCostly(Unsupported):
    """The error raised when an expression would compute or build more than a plan is allowed to."""


class Cost:
    """The computing budget that a plan's pure expressions draw on.

    No timer can fire while they run, so it also looks at the clock now and then. `overtime` gives the error
    of a run whose time is up.
    """

    def __init__(self, overtime: Callable[[], Exception | None] = lambda: None) -> None:
        self._overtime = overtime
        self._left = BUDGET
        self._next_look = BUDGET - BETWEEN_LOOKS
        self._slept = 0.0

    @property
    def exhausted(self) -> bool:
        """Whether the next `spend` will raise. A loop asks before each turn."""
        if self._overtime():
            self._left = -1
        return self._left < 0

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < self._next_look:
            if self.exhausted:
                raise self._overtime() or TooCostly(
                    "this is more computing than a plan may do. Do it in a tool"
                )
            self._next_look = max(self._left - BETWEEN_LOOKS, 0)

    def grow(self, length: int, each: int = 1) -> None:
        """Pay for a new string or list of this length."""
        if length > MAX_LENGTH:
            raise TooCostly(f"the result would be longer than the {MAX_LENGTH:,} that a plan may build")
        self.spend(max(length, 0) * each)

    def hash_into(self, kind: type[set[Any]] | type[dict[Any, Any]], *sources: Any) -> None:
        """Pay for putting the items of some collections in one set, or their pairs in one dict.

        Keys can be chosen to collide, which takes quadratic time inside one call of Python's. So the table is
        first built here, a few keys at a time, and the time that this takes is charged.
        """
        items: list[Any] = []
        for source in sources:
            if isinstance(source, Collection):
                items += source.items() if kind is dict and isinstance(source, Mapping) else source
        if len(items) <= FEW_KEYS:
            return
        table = kind()
        for start in range(0, len(items), FEW_KEYS):
            began = time.thread_time_ns()
            with suppress(TypeError, ValueError):  # the operation itself will raise it
                table.update(items[start : start + FEW_KEYS])
            self.spend(time.thread_time_ns() - began)

    def sleep(self, seconds: float) -> None:
        if self._slept + seconds > MAX_SLEEP:
            raise TooCostly(f"a plan may sleep for {MAX_SLEEP:,} seconds in all. End it with join()")
        self._slept += seconds

    def read(self, *values: Any) -> None:
        """Pay for an operation that looks at every part of these values."""
        for value in values:
            self.spend(weigh(value))


def check_bits(bits: float) -> None:
    if bits > MAX_BITS:
        raise TooCostly(
            f"the result would be larger than the {MAX_BITS:,} bits that a plan's numbers may have"
        )


def check_exportable(value: Any, seen: dict[int, int] | None = None) -> None:
    """Refuse a value that would be too large once it is written out in full.

    `x = [x, x]` in a loop is small until a tool or a model is given it.
    """
    if type(value) not in IMMUTABLE and weigh(value, seen) > BUDGET:
        raise TooCostly("this value is too large for a plan to pass on")


def is_larger(value: Any, limit: int) -> bool:
    """Whether it would pass this size if it were written out, as far down as anything writes values."""
    return weigh(value, None, WRITTEN_LEVELS) > limit


def weigh(value: Any, seen: dict[int, int] | None = None, levels: int = -1) -> int:
    """The size of `value` written out in full. A shared part counts each time, but is walked once."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, int):
        return value.bit_length()
    if type(value) in IMMUTABLE or not levels:
        return 0
    seen = {} if seen is None else seen
    if id(value) not in seen:
        seen[id(value)] = 0
        parts: Any = value
        if isinstance(value, Mapping):
            parts = [*value, *value.values()]
        elif isinstance(value, BaseException):
            parts = value.args
        elif not isinstance(value, list | tuple | set | frozenset):
            parts = [
                part for name in field_names(value) if (part := getattr(value, "__dict__", {}).get(name))
            ]
        seen[id(value)] = PER_VISIT * len(parts) + sum([weigh(part, seen, levels - 1) for part in parts])
    return seen[id(value)]
