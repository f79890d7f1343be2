"""Refuses again a stored reply that was refused when it was written, as the language was smaller then.

A run that is replayed from a journal of format 1 must take the course that it took. The names of its later
calls depend on how far the checks had got, so the refusal has to come at the same point in the text. The
stored message says where that was.
"""

import ast
import re

from planstream.compiler.source import Line, Where
from planstream.scheduler.errors import PlanError

_STATEMENTS_THEN = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Pass, ast.If, ast.For)
_ON_SIGHT = re.compile(
    r"cannot change a value in place|cannot pass \*arg|a lambda can only|a generator can only|is not defined|"
    r"extract\(\) takes|give each field a type|start with an underscore"
)
_ONCE_CHECKED = re.compile(r"may share a list|cannot grow while")


class StoredRefusal(ast.NodeTransformer):
    """The error of such a reply, and a rewriter that puts a refused expression where that error points."""

    def __init__(self, message: str) -> None:
        number = re.match(r"plan line (\d+)", message)
        self.error = PlanError(message, int(number[1]) if number else 1)
        self._line = Line(1, "", "")

    def is_about(self, line: Line) -> bool:
        return line.number <= self.error.line <= line.number + line.code.count("\n")

    def comes_after(self, line: Line) -> bool:
        return self.is_about(line) and bool(_ONCE_CHECKED.search(self.error.problem))

    def restore(self, line: Line, statement: ast.stmt) -> ast.stmt:
        """The statement, changed so that the checks refuse it where they once did."""
        if not isinstance(statement, _STATEMENTS_THEN):
            raise self.error
        self._line = line
        try:
            if self.is_about(line):
                self.generic_visit(statement)
        except RecursionError:
            raise self.error from None
        return statement

    def visit(self, node: ast.AST) -> ast.AST:
        problem, refused = self.error.problem, ast.Yield()
        if isinstance(node, ast.Call) and self._points_at(node.func):
            if isinstance(node.func, ast.Attribute) and "cannot call the method" in problem:
                return ast.Tuple([node.func.value, refused])
            if "there is no tool" in problem or "can be called" in problem:
                return refused
        if isinstance(node, ast.expr) and _ON_SIGHT.search(problem) and self._points_at(node):
            return refused
        return self.generic_visit(node)

    def _points_at(self, node: ast.expr) -> bool:
        return Where.of(self._line, node).explain(self.error.problem) == str(self.error)
