"""An answer that is said while it is being written, after a plan whose steps have ended.

Each part of its string is worked out as it arrives, and none may call a tool. The parts are said in order,
once every step has succeeded and the answer is not blind. So the user never hears "Cancelled" of a
cancellation that has yet to be made, and waits for no part that comes later.
"""

import ast
from collections.abc import Callable
from typing import Any

from planstream.compiler.check.parser import Parser
from planstream.compiler.lower.statements import Blocks
from planstream.compiler.read.answers import Field
from planstream.compiler.runtime.nodes import has_value, origin_of, pending, value_of
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.refusals import Excused
from planstream.compiler.runtime.unheeded import Unheeded
from planstream.compiler.source import Line, Where
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import PlanError, RunFailed
from planstream.scheduler.node import Node, Origin, call_names


class CutShort(RunFailed, Excused):
    """The failure of an answer whose reply ended too soon, as when a stream breaks or a process is killed."""


class StreamedAnswer(Node):
    """The node that speaks for one such answer. It is first stepped when the plan's steps have settled.

    Args:
        goes_well: Whether nothing that has happened so far keeps the plan from this answer.

    Attributes:
        said: What the user has been given.
        failure: What was wrong with the answer's own text, if anything was.
    """

    def __init__(
        self,
        line: Line,
        parser: Parser,
        blocks: Blocks,
        order: Order,
        unheeded: Unheeded,
        goes_well: Callable[[], bool],
        say: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._where = Where(line)
        self._parser, self._blocks, self._order, self._unheeded = parser, blocks, order, unheeded
        self._goes_well, self._say = goes_well, say
        self._fields: list[ast.expr] = []
        unheeded.answer = line, ast.Call(ast.Name("answer"), self._fields, [])
        self.parts: list[Any] = []
        self._spoken = 0
        self._is_blind = True
        self.is_open = True
        self.said = ""
        self.failure: tuple[Node, Where] | None = None

    @property
    def is_wanted(self) -> bool:
        """Whether the rest of its text could still be of use."""
        return self.is_open and (not self._order.finished.settled or self._goes_well())

    @property
    def origin_of_said(self) -> Origin:
        return origin_of(pending(self.parts[: self._spoken]))

    def add(self, part: str) -> None:
        try:
            self.parts.append(self._lowered(part) if isinstance(part, Field) else part)
        except PlanError as error:
            self.fail(RunFailed(error.problem), Where(self._parser.symbols.line))

    def _lowered(self, field: Field) -> Any:
        parser = self._parser
        line = parser.symbols.line = self._where.line._replace(code=f"({field})")
        if not field.strip():
            raise Where(line).error("these braces are empty. Write {{}} to show them.")
        # Apart, so that the expression may hold any quote or backslash, as it may from Python 3.12.
        node: Any = parser.dialects.syntax.parse(line, f'f"""{{_{field.form}}}"""')[0]
        node = node.value.values[0]
        node.value = getattr(parser.dialects.syntax.parse(line, line.code)[0], "value", None)
        with parser.symbols.recording() as uses:
            expression = parser.expressions.check(node)
        if uses.calls or uses.writes or uses.ends:
            raise Where(line).error("an answer in triple quotes may call no tool. Call it on a line above.")
        self._fields.append(node)
        return self._blocks.lower_last(expression)

    def end(self) -> None:
        if self.is_open:
            self.is_open = False
            self._blocks.answer_with(self.parts, self._where)

    def fail(self, error: Exception, where: Where | None = None) -> None:
        if self.is_open:
            self.is_open, failure = False, Node()
            failure.error = error
            self.failure = failure, where or self._where

    def step(self, driver: Driver) -> None:
        self.speak()

    def speak(self) -> None:
        """Say the parts that have their values, if it is time."""
        if self.failure or not (self._order.finished.settled and self._goes_well()):
            return
        ready = self._spoken
        while ready < len(self.parts) and has_value(self.parts[ready]):
            ready += 1
        parts = self.parts[self._spoken : ready]
        text = "".join(map(value_of, parts))
        # More text can only quote or test more, so an answer that is not blind now never will be.
        if self._is_blind and self._unheeded.unread(text, call_names([origin_of(pending(parts))])):
            return
        self._is_blind, self._spoken, self.said = False, ready, self.said + text
        if text:
            self._say(text)
