"""The `Case` class, which is a task together with the check of its outcome."""

import inspect
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from planstream.compiler.text import as_json, as_text, jsonable

_NUMBER = re.compile(r"(?<![\w.])[-\u2212]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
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
        if not callable(self.check):
            return _holds(output, self.check)
        verdict = self.check(*(output, world)[: self._arguments])
        return bool(await verdict if inspect.isawaitable(verdict) else verdict)

    def identity(self) -> list[Any]:
        """What must be the same for an earlier try of this case to count."""
        if not callable(self.check):
            return [self.messages, as_json(self.check)]
        with suppress(OSError, TypeError):
            return [self.messages, inspect.getsource(self.check)]
        return [self.messages, getattr(self.check, "__qualname__", type(self.check).__name__)]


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
        return text.strip(" .\n").casefold() in (("true", "yes") if expected else ("false", "no"))
    if isinstance(expected, int | float):
        numbers = (float(found.replace(",", "").replace("\u2212", "-")) for found in _NUMBER.findall(text))
        return any(math.isclose(number, expected, rel_tol=1e-14) for number in numbers)
    if isinstance(expected, str):
        if _PLAIN_NUMBER.fullmatch(expected.strip()):  # as a spreadsheet's export writes one
            return _holds(output, float(expected))
        words = r"\s+".join(map(re.escape, _folded(expected).split()))
        return bool(re.search(rf"(?<![a-z0-9])(?<!\d[.,]){words}(?![a-z0-9]|[.,]\d)", _folded(text)))
    if isinstance(expected, list | tuple):
        return all(_holds(output, part) for part in expected)
    return bool(jsonable(output) == jsonable(expected))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
