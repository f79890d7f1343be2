"""Tells from syntax alone whether code tests the result of a call, or quotes it in its answer.

The result is followed forward through the variables that are made from it. Any node with a `test` is a
condition, so a new kind of statement needs nothing here. In doubt the answer is no, which costs only a look.
"""

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple


class Statement(NamedTuple):
    """A statement, or the header of a block, with the place where it stands."""

    node: ast.stmt
    first_line: int
    last_line: int
    indent: int


def statements_of(tree: ast.AST) -> list[Statement]:
    nodes = sorted(
        (n for n in ast.walk(tree) if isinstance(n, ast.stmt)), key=lambda n: (n.lineno, n.col_offset)
    )
    return [Statement(node, node.lineno, node.end_lineno or node.lineno, node.col_offset) for node in nodes]


def own_nodes(statement: ast.AST) -> Iterator[ast.AST]:
    """All that is in a statement, but for the statements of its body."""
    stack = [statement]
    while stack:
        yield (node := stack.pop())
        stack += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.stmt)]


def is_tested(
    call: ast.Call, statements: Sequence[Statement], tools: Collection[str], *, or_quoted: bool = False
) -> bool:
    """Whether a condition depends on `call`, other than by way of what one of the `tools` returns."""
    start = next(i for i, statement in enumerate(statements) if call in own_nodes(statement.node))
    flow, previous = _Flow(call, tools), statements[start]
    in_a_row = True  # so far, each statement is sure to run if the call has
    loops = _loops_around(statements, start)
    for index, statement in enumerate(statements[start:], start):
        while loops and index > start and statement.indent <= loops[0].indent:  # a turn ends with its test
            if flow.is_tested_in(loops.pop(0).node):
                return True
        in_a_row &= statement.indent == previous.indent and statement.first_line <= previous.last_line + 1
        if flow.is_tested_in(statement.node) or (or_quoted and flow.is_quoted_in(statement.node)):
            return True
        flow.follow(statement.node, is_certain=in_a_row or statement.indent <= statements[0].indent)
        if isinstance(statement.node, ast.Return) and flow.reaches(statement.node):
            functions = (s.node for s in statements[:index] if s.indent < statement.indent)
            flow.names.update(
                [n.name for n in functions if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)][-1:]
            )
        previous = statement
    return any(flow.is_tested_in(loop.node) for loop in loops)


def _loops_around(statements: Sequence[Statement], index: int) -> list[Statement]:
    """The headers of the `while` loops that a statement is in, innermost first."""
    loops, inner = [], statements[index]
    for statement in reversed(statements[:index]):
        if statement.indent < inner.indent or inner.node in getattr(statement.node, "body", ()):
            inner = statement
            loops += [statement] if isinstance(statement.node, ast.While) else []
    return loops


class _Flow:
    """The names that hold something of one call's result."""

    def __init__(self, call: ast.Call, tools: Collection[str]) -> None:
        self._call = call
        self._tools = tools
        self.names: set[str] = set()
        self._alone: set[str] = set()  # those among them that hold this result alone, and no list of many

    def is_quoted_in(self, statement: ast.stmt) -> bool:
        return any(_callee(node) == "answer" and self.reaches(node) for node in own_nodes(statement))

    def reaches(self, node: ast.AST) -> bool:
        if node is self._call or (isinstance(node, ast.Name) and node.id in self.names):
            return True
        if _callee(node) == "len":  # of a list of results, that says nothing of what any call returned
            return any(map(self._is_alone, ast.iter_child_nodes(node)))
        return _callee(node) not in self._tools and any(map(self.reaches, ast.iter_child_nodes(node)))

    def _is_alone(self, node: ast.AST) -> bool:
        """Whether this is the result itself, or a part of it."""
        if isinstance(node, ast.Attribute | ast.Subscript):
            return self._is_alone(node.value)
        return node is self._call or (isinstance(node, ast.Name) and node.id in self._alone & self.names)

    def is_tested_in(self, statement: ast.stmt) -> bool:
        nodes, before = list(own_nodes(statement)), set(self.names)
        for node in nodes:
            if isinstance(node, ast.comprehension) and self.reaches(node.iter):
                self.names |= _names(node.target)
        tests = [
            test for node in nodes for test in getattr(node, "ifs", [getattr(node, "test", None)]) if test
        ]
        tests += [node for node in nodes if _callee(node) in ("any", "all")]
        found, self.names = any(map(self.reaches, tests)), before
        return found

    def follow(self, statement: ast.stmt, *, is_certain: bool) -> None:
        for node in own_nodes(statement):
            if isinstance(node, ast.NamedExpr):
                (self.names.add if self.reaches(node.value) else self.names.discard)(node.target.id)
        match statement:
            case ast.Assign(targets, value) if not self.reaches(value):
                self.names -= {t.id for t in targets if isinstance(t, ast.Name) and is_certain}
            case ast.Assign(targets, value):
                plain = {target.id for target in targets if isinstance(target, ast.Name)}
                self._alone = self._alone | plain if self._is_alone(value) else self._alone - plain
                self.names.update(*map(_names, targets))
            case ast.AugAssign(target, _, source) | ast.For(target, source) if self.reaches(source):
                self.names |= _names(target)
            case ast.AnnAssign(target, _, ast.expr() as source) if self.reaches(source):
                self.names |= _names(target)
            case ast.Expr(ast.Call(ast.Attribute(owner), arguments)) if any(map(self.reaches, arguments)):
                self.names |= _names(owner)  # such as results.append(x)


def _callee(node: ast.AST) -> str:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def _names(target: ast.expr) -> set[str]:
    """The variables that an assignment to this changes."""
    match target:
        case ast.Name(name):
            return {name}
        case ast.Subscript(inner) | ast.Attribute(inner) | ast.Starred(inner) | ast.Call(inner):
            return _names(inner)
        case ast.Tuple(parts) | ast.List(parts):
            return {name for part in parts for name in _names(part)}
    return set()
