"""The stream reader, which takes chunks of text and gives back whole statements.

A statement is handed over at the newline that ends it. Text is held in pieces until its line ends,
and each line is scanned once, so the work is linear however the text is chunked.
"""

import enum
import re
from collections.abc import Collection, Iterator

from planstream.compiler.read.prose import REACT_WORD, THOUGHT, Dialect, StepFinder
from planstream.compiler.read.reasoning import ReasoningLines
from planstream.compiler.source import Line, Where
from planstream.scheduler.errors import PlanError

MAX_PLAN_CHARACTERS = 16_000_000

_NEWLINE = re.compile(r"\r\n?|\n")
_FENCE = re.compile(r"\s*+(?:```+|~~~+)\s*+([\w+-]*+)\s*+$")
_ANSWER_OR_ACTION = re.compile(r"\**(?:Final Answer|Action)\b")
_BRACKETED = re.compile(r"[\w.-]+ ?\[")
_TOKEN = re.compile(r"""'''|\"\"\"|['"#()\[\]{}]|\\$""")
_NO_BRACKET = r"""(?:[^'"#\\()\[\]{}]++|"(?!"")[^"\\]*+"|'(?!'')[^'\\]*+')*+"""
_PLAINLY_COMPLETE = re.compile(rf"{_NO_BRACKET}(?:\({_NO_BRACKET}\))?")  # most lines, which need no scan
_STRING_END = {quote: re.compile(rf"\\.?|{quote}") for quote in ("'''", '"""', "'", '"')}


class Break(enum.Enum):
    """An interruption between statements: prose or a code fence.

    Either ends every open block. After a fence, the steps may have a new indent.
    """

    PROSE = enum.auto()
    FENCE = enum.auto()


class Reader:
    """A reader that is fed a model's reply in chunks, and yields each statement as soon as it is complete."""

    def __init__(
        self, callables: Collection[str], dialect: Dialect = "auto", *, one_turn: bool = False
    ) -> None:
        self._steps = StepFinder(callables, dialect, one_turn=one_turn)
        self._pieces: list[str] = []
        self._after_return = False
        self._length = 0
        self._number = 0
        self._reasoning = ReasoningLines()
        self._open: _Statement | None = None

    @property
    def begun(self) -> bool:
        return self._steps.begun

    @property
    def lines_read(self) -> int:
        return self._number

    @property
    def ended(self) -> bool:
        """Whether the text has said that the plan is over."""
        return self._steps.ended

    @property
    def turn_is_over(self) -> bool:
        """Whether the text after an action is already plainly not another, even if its line has not ended."""
        if not self.begun or self._open:
            return False
        start = "".join(self._pieces[:20]).lstrip(" *`")[: len("Action")]
        return self.ended or not "Action".startswith(start)

    @property
    def mid_step(self) -> bool:
        """Whether the next text goes on with a statement, or with reasoning, that an earlier line began."""
        return self._reasoning.inside or bool(self._open and not self._open.runs_on)

    def check_prose(self, called: Collection[str]) -> None:
        self._steps.check_prose(called)

    def feed(self, text: str) -> Iterator[Line | Break]:
        """Each statement that `text` completes, and each break between statements."""
        self._length += len(text)
        if self._length > MAX_PLAN_CHARACTERS:
            raise PlanError(
                f"plan line {self._number + 1}: the plan is longer than {MAX_PLAN_CHARACTERS:,} characters. "
                "Use a loop, or pass large data as an input.",
                self._number + 1,
            )
        if not text:
            return
        start = 1 if self._after_return and text[0] == "\n" else 0
        self._after_return = text[-1] == "\r"
        for newline in _NEWLINE.finditer(text, start):
            self._pieces.append(text[start : newline.start()])
            start = newline.end()
            yield from self._end_line()
        self._pieces.append(text[start:])

    def close(self) -> Iterator[Line | Break]:
        last = "".join(self._pieces)
        if (
            not self._open
            and not self._reasoning.inside
            and not self.ended
            and self._steps.is_cut_short(last)
        ):
            raise Where(Line(self._number + 1, "", last)).error("the plan ends in the middle of this step.")
        yield from self._end_line()
        if self._open:
            line = self._open.line()
            if not self._open.runs_on:
                raise Where(line).error(f"the plan ends in the middle of this step: {self._open.lack()}.")
            yield line

    def _end_line(self) -> Iterator[Line | Break]:
        text = "".join(self._pieces)
        self._pieces.clear()
        self._number += 1
        if self._open and self._open.runs_on and self._open.line_style == "input" and REACT_WORD.match(text):
            line, self._open = self._open.line(), None
            yield line
        if self._open:
            complete = self._open.extend(text)
        else:
            visible: str | None = text.lstrip("\ufeff")
            if self._reasoning.inside or not _ANSWER_OR_ACTION.match(text):
                visible = self._reasoning.outside(text.lstrip("\ufeff"))
                if self._reasoning.restarted and self._steps.begun:
                    raise Where(Line(self._number, "", text)).error(
                        "the lines above were reasoning, but looked like steps. Reply with the plan alone."
                    )
            if visible is None or self.ended:
                return
            fence = _FENCE.match(visible)
            first = None if fence else self._steps.find(self._number, visible)
            if fence:
                self._steps.fence(fence[1])
                yield Break.FENCE
            if first is None:
                if self._steps.begun and not fence and _is_prose(visible):
                    yield Break.PROSE
                return
            if first.style == "python" and _PLAINLY_COMPLETE.fullmatch(first.code):
                yield first
                return
            self._open = _Statement(first)
            complete = self._open.extend(first.code)
        if complete:
            line, self._open = self._open.line(), None
            yield line


def _is_prose(text: str) -> bool:
    text = text.lstrip()
    return bool(text) and not text.startswith("#") and not THOUGHT.match(text)


class _Statement:
    """A statement that is still being read.

    It follows brackets and quotes from line to line, to tell where it ends.
    """

    __slots__ = ("_depth", "_first", "_is_text", "_quote", "_rows", "line_style", "runs_on")

    def __init__(self, first: Line) -> None:
        self._first = first
        self._rows: list[str] = []
        self._depth = 0
        self._quote = ""
        self.line_style = first.style
        # Free text has no end of its own: it goes on to the next ReAct keyword, or the end of the reply.
        self.runs_on = first.style == "final" or (first.style == "input" and not first.code.startswith("{"))
        # In `Search[it's]` an apostrophe opens no string.
        self._is_text = first.style in ("rewoo", "action") and bool(_BRACKETED.match(first.code))

    def line(self) -> Line:
        return self._first if len(self._rows) == 1 else self._first._replace(code="\n".join(self._rows))

    def lack(self) -> str:
        return f"a {self._quote} string is never closed" if self._quote else "a bracket is never closed"

    def extend(self, text: str) -> bool:
        """Take one more line of text. True if the statement is now complete."""
        self._rows.append(text)
        if self.runs_on:
            return False
        if self._is_text:
            self._depth += text.count("[") - text.count("]")
            return self._depth <= 0
        continued = self._scan(text)
        if len(self._quote) == 1 and not continued:
            return True  # a broken string: let the parser say so now
        return self._depth <= 0 and not self._quote and not continued

    def _scan(self, text: str) -> bool:
        """True if the line ends with a backslash that joins it to the next."""
        position = 0
        while match := (_STRING_END[self._quote] if self._quote else _TOKEN).search(text, position):
            token, position = match[0], match.end()
            if token == "\\":
                return True
            if self._quote:
                if token == self._quote:
                    self._quote = ""
            elif token == "#":
                if self._first.style != "rewoo":
                    break
            elif token in "([{":
                self._depth += 1
            elif token in ")]}":
                self._depth -= 1
            else:
                self._quote = token
        return False
