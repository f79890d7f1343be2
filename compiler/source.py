"""Places in a plan's text, and errors that point at them."""

import ast
import difflib
from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from planstream.scheduler.errors import PlanError

Style: TypeAlias = Literal["python", "numbered", "rewoo", "action", "input", "final"]
EXCERPT_WIDTH = 120


class Line(NamedTuple):
    """One whole statement, or the header of a block. It may span several lines of text."""

    number: int
    indent: str
    code: str
    style: Style = "python"
    label: str = ""  # the step's name, in a dialect that numbers its steps


class Where(NamedTuple):
    """A span of a `Line`. Columns count UTF-8 bytes, as in `ast`."""

    line: Line
    row: int = 1
    start: int = 0
    end: int | None = None

    @classmethod
    def of(cls, line: Line, node: ast.expr | ast.stmt | ast.keyword) -> "Where":
        try:
            end = node.end_col_offset if node.end_lineno == node.lineno else None
            return tuple.__new__(cls, (line, node.lineno, node.col_offset, end))  # twice as fast as cls()
        except AttributeError:  # a dialect made this node
            return cls(line)

    @property
    def number(self) -> int:
        return self.line.number + min(self.row - 1, self.line.code.count("\n"))

    def explain(self, problem: str) -> str:
        raw = self.line.code.split("\n")[self.number - self.line.number].encode(errors="replace")
        before, span, after = (
            part.decode(errors="ignore").replace("\t", " ")
            for part in (raw[: self.start], raw[self.start : self.end], raw[self.end or len(raw) :])
        )
        before = before.lstrip()[-EXCERPT_WIDTH // 2 :]
        excerpt = (before + span + after)[:EXCERPT_WIDTH]
        marks = (" " * len(before) + "^" * max(len(span), 1))[:EXCERPT_WIDTH]
        return f"plan line {self.number}: {problem}\n    {excerpt}\n    {marks}"

    def error(self, problem: str) -> PlanError:
        return PlanError(self.explain(problem), self.number)


def suggest(wrong: str, known: Iterable[str], plural: str) -> str:
    """A sentence that leads from a wrong name to the right one."""
    names = list(known)
    if close := difflib.get_close_matches(wrong[:100], names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return f"There are no {plural}."
    return f"The {plural} are: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
