"""The `Case` class, which is a task together with the check of its outcome."""

import inspect
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import regex

from planstream.compiler.text import as_json, as_text, jsonable

# A character that a word goes on with. In these scripts no space parts a word from what follows it.
_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"(?:(?![{_UNSPACED}])[\p{{L}}\p{{N}}\p{{M}}])"
_EDGE = rf"(?!(?<={_LETTER}){_LETTER}|(?<=\d)[.,]\d|(?<=\d[.,])\d)"
_NUMBER = regex.compile(
    rf"(?<!{_LETTER}_*|\.)([-\u2212](?:[A-Z]{{0,2}}\p{{Sc}})?)?"
    r"((?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?)"
)
_VERDICT = re.compile(r"[\W_]*(yes|true|no|false)(?:[\W_]*$|[*_]*[,.!;:]\s)")
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,10})(?:\.\d+)?")


class Case:
    """A task for `compare`, and how to tell whether it was done right.

    Args:
        task: What the agent is asked. A list is the messages of a chat, whose last answer is checked.
        check: What the answer must hold: a number, words in any case, or a list of these, which must all be
            there. Any other value must equal the answer. Or a function, sync or async, of the answer and
            optionally of what the try's factory made. It returns a true value if all is right.
        name: What reports call it. The task's text by default.
    """

    def __init__(self, task: str | Sequence[str], check: Any, name: str | None = None) -> None:
        self.messages: list[Any] = list(task) if isinstance(task, list | tuple) else [task]
        if not (self.messages and all(isinstance(text, str) and text.strip() for text in self.messages)):
            raise ValueError(f"a case's task must be text, or a list of messages, not {task!r:.60}")
        if _is_empty(check):
            raise ValueError(f"the case {self.messages[0]!r:.60} has nothing to check. Say what is expected.")
        self.check = check
        self.name = ("" if name is None else str(name).strip()) or str(self.messages[0])
        self._arguments = _count_of_arguments(check) if callable(check) else 0

    def __repr__(self) -> str:
        return f"<Case {self.name!r:.60}>"

    async def is_right(self, output: Any, world: Any) -> bool:
        return await self.fault(output, world) is None

    async def fault(self, output: Any, world: Any) -> str | None:
        """Why an answer is wrong, or None if it is right."""
        if callable(self.check):
            verdict = self.check(*(output, world)[: self._arguments])
            verdict = await verdict if inspect.isawaitable(verdict) else verdict
            return None if verdict else f"The check returned {verdict!r}."
        parts = self.check if isinstance(self.check, list | tuple) else [self.check]
        lacking = [as_json(part) for part in parts if not _holds(output, part)]
        return f"The answer does not give {' or '.join(lacking)}." if lacking else None

    @property
    def expected(self) -> str:
        """The check, as text for a report."""
        if not callable(self.check):
            return as_json(self.check)
        with suppress(OSError, TypeError):
            return inspect.getsource(self.check).strip()
        return getattr(self.check, "__qualname__", type(self.check).__name__)


def _count_of_arguments(check: Callable[..., Any]) -> int:
    for count in (1, 2):
        with suppress(TypeError):
            inspect.signature(check).bind(*[None] * count)
            return count
    raise TypeError("a check takes the answer, or the answer and what the factory of tools made")


def _is_empty(check: Any) -> bool:
    if isinstance(check, list | tuple):
        return not check or any(map(_is_empty, check))
    return check is None or (isinstance(check, str) and not check.strip())


def _holds(output: Any, expected: Any) -> bool:
    text = as_text(output)
    if isinstance(expected, bool):
        said = _VERDICT.match(_folded(text))
        return said is not None and (said[1] in ("yes", "true")) == expected
    if isinstance(expected, int | float):
        numbers = ((-1 if sign else 1) * float(size.replace(",", "")) for sign, size in _NUMBER.findall(text))
        return any(math.isclose(number, expected, rel_tol=1e-14) for number in numbers)
    if isinstance(expected, str):
        if _PLAIN_NUMBER.fullmatch(expected.strip()):  # as a spreadsheet's export writes one
            return _holds(output, float(expected))
        words = r"\s+".join(map(regex.escape, _folded(expected).split()))
        return bool(regex.search(_EDGE + words + _EDGE, _folded(text)))
    if isinstance(expected, list | tuple):
        return all(_holds(output, part) for part in expected)
    return bool(jsonable(output) == jsonable(expected))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
