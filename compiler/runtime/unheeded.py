"""No blind answer: a plan goes on from a write, or answers after it, only if something knows how it went.

A model writes `cancel(7)` and `answer("Cancelled.")` before it has seen any result. If the tool returns
"Error: already shipped", nothing has raised, and the user would be told that it was done. So unless the plan
tests that result, the plan fails at that place: no later write runs, and the model is shown why. The call
stays done and keeps its value, so no `attempt` or `except` can hide it.

A result such as "Already shipped" may be a failure too, and no rule can tell. So the answer is held back
until the model has read it, unless the plan tests or quotes it.

The plan also stops after a call that a person has edited, since the rest of it still has the old values.
"""

from __future__ import annotations

import ast
import dataclasses
import numbers
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from planstream.compiler.catalog import Catalog
from planstream.compiler.check.conditions import Statement, is_tested, own_nodes, statements_of
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.refusals import Excused
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.runtime.writes import writes_within
from planstream.compiler.source import Line, Where
from planstream.compiler.text import as_json, as_text, jsonable
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import DONE, Node
from planstream.workers.contracts.contract import resolve
from planstream.workers.returned_errors import ReturnedError, error_in, is_echo

_PLAIN_SUCCESS = ("ok", "done", "success")


class Unread(list[ToolCall]):
    """The writes whose outcome a workspace's answer did not look at, where no model of its own could."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()


class WasEdited(RunFailed, Excused):
    """The failure at which a plan stops after a call whose arguments a person has changed."""

    @classmethod
    def of(cls, call: ToolCall) -> WasEdited:
        return cls(
            f"a person changed the arguments of {call.tool}(), and it was made with those. No later step ran."
        )


def _is_heeded(call: ToolCall) -> bool:
    return call.state == DONE and call.callee.effect == "write" and call.workspace.heeds_results


def returned_an_error(call: ToolCall) -> bool:
    """Whether this is a write, under an agent, whose result says that it failed."""
    error = error_in(call.value) if _is_heeded(call) and call.callee.fails_if is not False else None
    return error is not None and not is_echo(error, call.args)


def is_unclear(call: ToolCall) -> bool:
    """Whether this is a write, under an agent, whose result may be a failure that only a reader could see."""
    value, returns = call.value, call.callee.contract.returns
    if not _is_heeded(call) or call.callee.fails_if is not None or call.twin:
        return False
    if isinstance(value, str):
        return value.strip().rstrip(".!").lower() not in _PLAIN_SUCCESS
    if isinstance(value, dict):
        options = resolve(returns, returns).get("anyOf", [returns])
        return all(value.keys().isdisjoint(resolve(each, returns).get("properties", ())) for each in options)
    is_record = isinstance(value, BaseModel) or dataclasses.is_dataclass(value) or hasattr(value, "_asdict")
    return not (value is None or isinstance(value, numbers.Number) or is_record)


def is_shown(result: Any, answer: str) -> bool:
    """Whether an answer has a result's text, or some part of it if it is a record or a list."""
    if isinstance(plain := jsonable(result), dict | list) and plain:
        return any(is_shown(part, answer) for part in (plain.values() if isinstance(plain, dict) else plain))
    text = as_text(plain).strip()
    return any(form.casefold() in answer.casefold() for form in (text, as_json(text)[1:-1], repr(text)[1:-1]))


def unread_within(call: ToolCall) -> Iterator[ToolCall]:
    """A recipe has no model, so what its own answer did not look at is left to its caller."""
    return (write for inner in call.inner[-1:] if call.state == DONE for write in inner.part(Unread))


def failure_of(call: ToolCall) -> ReturnedError:
    return ReturnedError(
        f"{call.tool}() returned an error that nothing checks: {ReturnedError.of(call.value)}"
    )


def _statements_in(line: Line, node: ast.stmt) -> list[Statement]:
    """The parser takes a block one statement at a time, but a function whole."""
    above, indent = line.number - 1, len(line.indent)
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [Statement(node, line.number, line.number + line.code.count("\n"), indent)]
    return [
        Statement(each.node, above + each.first_line, above + each.last_line, indent + each.indent)
        for each in statements_of(node)
    ]


class Unheeded(Stage[ToolCall]):
    """The stage at which one plan keeps watch on the results of its writes.

    Args:
        statements: Those of the plan, which grow as it arrives. No write starts until they are all there.

    Attributes:
        answer: The call of a streamed answer, as far as it has come. It is written while the writes run, so
            it counts only for whether the answer is blind, and cannot let the plan go on past an error.
    """

    rank = Rank.RESULT

    def __init__(
        self, workspace: Workspace, order: Order, statements: Sequence[tuple[Line, ast.stmt]]
    ) -> None:
        self._workspace = workspace
        self._order = order
        self._root = order.root
        self._statements = statements
        self._tested: dict[tuple[Where, bool, int], bool] = {}
        self.answer: tuple[Line, ast.Call] | None = None
        self._writes: list[ToolCall] = []
        self._found: dict[Node, ToolCall] = {}  # by the node that stands for its failure

    def is_on(self, catalog: Catalog) -> bool:
        return catalog.may_ask

    def end(self, call: ToolCall) -> None:
        if call.state != DONE or (place := self._order.places.get(call)) is None:
            return
        self._writes += [call] if _is_heeded(call) else []
        failure = Node(origin=call.name)  # so that its text is withheld if the result's would be
        made = [call, *writes_within(call.inner[-1:])] if call.inner else [call]
        if edited := next((each for each in made if each.is_changed_by("person")), None):
            failure.error = WasEdited.of(edited)
        elif returned_an_error(call) and not self._is_tested(place.where):
            failure.error = failure_of(call)
        if failure.error:
            self._found[failure] = call
            self._order.stop(place, failure)

    def unread(self, answer: Any, sources: Collection[str]) -> list[ToolCall]:
        """The writes that a model must read before the answer, which came from these calls, may go out."""
        unclear = [write for write in self._writes if is_unclear(write)]
        text = as_text(answer) if unclear else ""
        quoted = {write for write in unclear if write.name in sources and is_shown(write.value, text)}
        own = [w for w in unclear if not self._is_tested(w.site.where, self.answer, or_quoted=w in quoted)]
        return [*own, *(inner for write in self._writes for inner in unread_within(write))]

    def _is_tested(
        self, where: Where, answer: tuple[Line, ast.Call] | None = None, *, or_quoted: bool = False
    ) -> bool:
        if (key := (where, or_quoted, len(answer[1].args) if answer else 0)) not in self._tested:
            written = [*self._statements, *([(answer[0], ast.Expr(answer[1]))] if answer else ())]
            placed = [(line, each) for line, node in written for each in _statements_in(line, node)]
            nodes = (node for line, each in placed if line == where.line for node in own_nodes(each.node))
            calls = [n for n in nodes if isinstance(n, ast.Call) and Where.of(where.line, n) == where]
            statements, tools = [each for _, each in placed], self._workspace.catalog.tools
            tested = (is_tested(call, statements, tools, or_quoted=or_quoted) for call in calls)
            self._tested[key] = bool(calls) and all(tested)
        return self._tested[key]

    def excuse(self, joined: Sequence[Any], *, is_answer: bool) -> None:
        """The plan ends with these values. A `join` with none shows a model all its results.

        If no write was held back, an error or an edit among what a model is shown has stopped nothing. Nor
        has an edit whose result is the whole answer of a plan that has no model to show it to.
        """
        if (
            self._root.lost_writes
            or not self._workspace.has_model
            or (is_answer and self._workspace.heeds_results)
        ):
            return
        shown = set(map(id, joined))
        for value in joined:
            if isinstance(value, list | dict):
                shown.update(map(id, value.values() if isinstance(value, dict) else value))
        excused = {node for node, call in self._found.items() if not joined or id(call.value) in shown}
        self._root.failures[:] = [failure for failure in self._root.failures if failure[1] not in excused]
