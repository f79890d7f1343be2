"""The `re` module of the plan language.

Python's own engine cannot be interrupted, and one pattern can keep it busy for years. So it only checks the
syntax, and the searches run on the `regex` package, which takes a time limit.
"""

from __future__ import annotations

import itertools
import math
import re
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from planstream.compiler.compute import fields
from planstream.compiler.compute.cost import PER_COPY, PER_STEP, Cost, TooCostly
from planstream.compiler.compute.errors import Unsupported

MAX_SECONDS = 0.5  # for one search
MAX_PATTERN = 100_000  # characters, with its counted repeats written out, as `regex` does to compile it
FLAGS = {"A": re.A, "I": re.I, "M": re.M, "S": re.S, "U": re.U, "X": re.X}

_COUNT = re.compile(r"(?:(\))\s*+)?\{\s*(\d{1,12})")
_READ_OTHERWISE = re.compile(r"\[:\^?\w+:\]|(?<!\\)\{[\d<=+, ]*[eids][eids\d<=+, ]*[}:]")


@dataclass(frozen=True, slots=True)
class Pattern:
    """What `re.compile` gives a plan."""

    pattern: str
    flags: int


class Match:
    """What a search gives a plan: a match's groups and their places, without the engine behind them."""

    __slots__ = ("_found",)

    def __init__(self, found: Any) -> None:
        self._found = found

    def __repr__(self) -> str:
        return f"<re.Match object; span={self.span()}, match={self.group()!r:.50}>"

    def group(self, *groups: int | str) -> Any:
        if len(groups) > 100 or any(isinstance(group, int) and group < 0 for group in groups):
            raise IndexError("no such group")
        return self._found.group(*groups)

    def groups(self, default: str | None = None) -> Any:
        return self._found.groups(default and str(default))

    def groupdict(self, default: str | None = None) -> Any:
        return self._found.groupdict(default and str(default))

    def span(self, group: int | str = 0) -> Any:
        return self._found.span(group)

    def start(self, group: int | str = 0) -> Any:
        return self._found.start(group)

    def end(self, group: int | str = 0) -> Any:
        return self._found.end(group)


def compile_pattern(cost: Cost, pattern: Any, flags: int = 0) -> Pattern:
    if isinstance(pattern, Pattern):
        if flags:
            raise Unsupported("a compiled pattern takes no flags and no position. Slice the text instead")
        return pattern
    if not isinstance(pattern, str) or flags & ~sum(FLAGS.values()):
        raise TypeError("a pattern must be a str, and its flags among re.A, re.I, re.M, re.S and re.X")
    cost.spend(len(pattern) * PER_STEP // 10)
    if _written_out(pattern) > MAX_PATTERN:
        raise TooCostly("this pattern is too long, or repeats too much. Use * or + in place of a count")
    if _READ_OTHERWISE.search(pattern):
        raise Unsupported("this pattern is ambiguous. Put a backslash before a literal { or [")
    return Pattern(pattern, int(flags))


def _written_out(pattern: str) -> int:
    """An upper bound on its length with each `{n}` expanded. Counts after groups may be nested."""
    counts = [(found[1], int(found[2])) for found in _COUNT.finditer(pattern[:MAX_PATTERN])]
    length = len(pattern) + sum(count for before, count in counts if before != ")")
    return length * math.prod(max(count, 1) for before, count in counts if before == ")")


def _matches(cost: Cost, how: str, pattern: Any, text: Any, flags: int) -> Iterator[Any]:
    """The matches that one of the engine's methods finds. The time that it takes is charged."""
    import regex

    given, text = compile_pattern(cost, pattern, flags), fields.as_shown(text)
    if not isinstance(text, str):
        raise TypeError(f"expected string or bytes-like object, got {type(text).__name__!r}")
    began = time.thread_time_ns()
    with warnings.catch_warnings(action="ignore"):
        re.compile(given.pattern, given.flags)
    own_flags = sum(getattr(regex, name) for name, flag in FLAGS.items() if given.flags & flag)
    try:
        found = getattr(regex.compile(given.pattern, own_flags | regex.V0), how)(text, timeout=MAX_SECONDS)
        for match in found if how == "finditer" else filter(None, [found]):
            cost.spend(PER_STEP + sum(end - start for start, end in match.regs))
            yield match
    except TimeoutError:
        cost.spend(int(MAX_SECONDS * 1e9))
        raise TooCostly(
            "this pattern takes too long. Make it simpler, with no repeat inside a repeat"
        ) from None
    cost.spend(time.thread_time_ns() - began)


def _first(how: str) -> Callable[..., Match | None]:
    def operation(cost: Cost, pattern: Any, string: str, flags: int = 0) -> Match | None:
        found = list(_matches(cost, how, pattern, string, flags))
        return Match(found[0]) if found else None

    return operation


def _finditer(cost: Cost, pattern: Any, string: str, flags: int = 0) -> list[Match]:
    return [Match(found) for found in _matches(cost, "finditer", pattern, string, flags)]


def _findall(cost: Cost, pattern: Any, string: str, flags: int = 0) -> list[Any]:
    rows = [found.groups("") or (found[0],) for found in _matches(cost, "finditer", pattern, string, flags)]
    return [row[0] if len(row) == 1 else row for row in rows]


def _pieces(
    cost: Cost, pattern: Any, string: str, limit: int, flags: int, between: Callable[[Any], list[Any]]
) -> list[Any]:
    """The text around the first `limit` matches, or all if that is 0, with what stands for each."""
    found = list(_matches(cost, "finditer", pattern, string, flags))
    pieces, position = [], 0
    for match in itertools.islice(found, max(limit, 0) if limit else None):
        pieces += [string[position : match.start()], *between(match)]
        position = match.end()
    return [*pieces, string[position:]]


def _split(cost: Cost, pattern: Any, string: str, maxsplit: int = 0, flags: int = 0) -> list[Any]:
    return _pieces(cost, pattern, string, maxsplit, flags, lambda match: list(match.groups()))


def _sub(cost: Cost, pattern: Any, repl: str, string: str, count: int = 0, flags: int = 0) -> str:
    if not isinstance(repl, str):
        raise TypeError("the replacement must be a str")

    def expanded(match: Any) -> list[Any]:
        longest = max(end - start for start, end in match.regs)
        cost.spend(len(repl) * PER_COPY + repl.count("\\") * (longest + PER_STEP))
        return [match.expand(repl)]

    pieces = _pieces(cost, pattern, string, count, flags, expanded)
    cost.grow(sum(map(len, pieces)))
    return "".join(pieces)


SEARCHES: dict[str, Callable[..., Any]] = {
    "findall": _findall,
    "finditer": _finditer,
    "fullmatch": _first("fullmatch"),
    "match": _first("match"),
    "search": _first("search"),
    "split": _split,
    "sub": _sub,
}
