"""No blind answer: a plan does not go on from a write that returned an error which it never looks at.

A model writes `cancel(7)` and `answer("Cancelled.")` before it has seen any result. If the tool returns
"Error: already shipped", nothing has raised, and the user would be told that it was done. So unless the plan
has a condition on that result, the plan fails at that place: no later write runs, and the model is shown why.
The call stays done and keeps its value, so no `attempt` or `except` can hide it, and no repair repeats it.
"""

import ast
from collections.abc import Sequence
from typing import Any

from planstream.compiler.check.conditions import Statement, is_tested, own_nodes, statements_of
from planstream.compiler.runtime.order import Order, Place
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.source import Line, Where
from planstream.scheduler.node import DONE, Call, Node
from planstream.workers.returned_errors import ReturnedError, error_in, is_echo


def returned_an_error(call: ToolCall) -> bool:
    """Whether this is a write, under an agent, whose result says that it failed."""
    tool = call.callee
    if call.state != DONE or tool.order_effect != "write" or tool.fails_if is False:
        return False
    error = error_in(call.value) if call.workspace.hooks.heeds_errors else None
    if error is None or is_echo(error, call.args):
        return False
    while call.twin:
        call = call.twin
    # A run that went on from such a result when it was recorded must go on from it again.
    return bool(call.workspace.hooks.journal.decide(f"{call.name}<error>", not _is_replayed(call)))


def _is_replayed(call: Call) -> bool:
    """A recipe or an agent always runs again, and it is its own calls that are replayed."""
    if not (isinstance(call, ToolCall) and call.callee.policy.nested):
        return call.replayed
    inner = [made for child in call.workspace.children if child.caller is call for made in child.calls]
    return any(map(_is_replayed, inner)) and all(_is_replayed(made) for made in inner if made.attempts)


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


class UnheededErrors:
    """The watch that one plan keeps on the results of its writes.

    Args:
        statements: Those of the plan, which grow as it arrives. No write starts until they are all there.
    """

    def __init__(
        self, workspace: Workspace, order: Order, statements: Sequence[tuple[Line, ast.stmt]]
    ) -> None:
        self._workspace = workspace
        self._root = order.root
        self._statements = statements
        self._tested: dict[Where, bool] = {}
        self._found: dict[Node, ToolCall] = {}  # by the node that stands for its failure
        order.on_leave = self._look_at

    def _look_at(self, call: Node, place: Place) -> None:
        if isinstance(call, ToolCall) and returned_an_error(call) and not self._is_tested(place.where):
            failure = Node(origin=call.name)  # so that its text is withheld if the result's would be
            failure.error, self._found[failure] = failure_of(call), call
            self._root.failed_at = min(self._root.failed_at, place.position)
            self._root.failures.append((place.position, failure, place.where))

    def _is_tested(self, where: Where) -> bool:
        if where not in self._tested:
            placed = [(line, each) for line, node in self._statements for each in _statements_in(line, node)]
            nodes = (node for line, each in placed if line == where.line for node in own_nodes(each.node))
            calls = [n for n in nodes if isinstance(n, ast.Call) and Where.of(where.line, n) == where]
            statements, tools = [each for _, each in placed], self._workspace.catalog.tools
            self._tested[where] = bool(calls) and all(is_tested(call, statements, tools) for call in calls)
        return self._tested[where]

    def excuse(self, joined: Sequence[Any]) -> None:
        """The plan ends by showing a model these values, or with none, all its results.

        If no write was held back, an error among them has stopped nothing, and needs no repair.
        """
        caller = self._workspace.caller
        is_recipe = caller and caller.callee.policy.nested and not caller.callee.policy.nested.has_model
        if self._root.lost_writes or is_recipe:
            return
        shown = set(map(id, joined))
        for value in joined:
            if isinstance(value, list | dict):
                shown.update(map(id, value.values() if isinstance(value, dict) else value))
        excused = {node for node, call in self._found.items() if not joined or id(call.value) in shown}
        self._root.failures[:] = [failure for failure in self._root.failures if failure[1] not in excused]
