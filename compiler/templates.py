"""Turns the literals of a plan into variables, and leaves the rest of its text as it was written."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from planstream.compiler.read.reader import Reader
from planstream.compiler.source import Line


@dataclass(frozen=True, slots=True)
class Template:
    """A plan whose literals have been replaced by variables.

    Attributes:
        text: The plan. No string in it spans lines, so it can be indented.
        used: The variables that took the place of anything.
        computed_with: Those among them that are more than words of an `answer`.
    """

    text: str
    used: frozenset[str]
    computed_with: frozenset[str]


def steps_of(reply: str, callables: Collection[str]) -> str:
    """A planner's reply as plain Python, with no prose or fence. Raises `ValueError` if it is not that."""
    reader, rows, margin = Reader(callables), [], None
    for line in (*reader.feed(reply), *reader.close()):
        if isinstance(line, Line):
            if line.style != "python":
                raise ValueError("it is written in another dialect than Python")
            margin = line.indent if margin is None else margin
            rows.append(line.indent.removeprefix(margin) + line.code)
    if not rows:
        raise ValueError("it has no step")
    return "\n".join(rows)


def template_of(plan: str, values: Mapping[str, Any]) -> Template:
    """Each of `values` gives way to its name: as a whole literal, and as a word inside a string."""
    tree = _parsed(plan)
    if clash := variables_of(plan) & values.keys():
        raise ValueError(f"it assigns to {min(clash)!r}, which so cannot name a parameter")
    filler = _Filler(values)
    raw = plan.encode()
    starts = [0, *(match.end() for match in re.finditer(b"\n", raw))]
    for node, in_answer in reversed(list(_literals(tree, values.values(), False))):
        before = ast.dump(node)
        filled = filler.fill(node, in_answer)
        if ast.dump(filled) != before or node.end_lineno != node.lineno:
            assert node.end_lineno is not None
            assert node.end_col_offset is not None
            start, end = (
                starts[node.lineno - 1] + node.col_offset,
                starts[node.end_lineno - 1] + node.end_col_offset,
            )
            raw = raw[:start] + ast.unparse(filled).encode() + raw[end:]
    return Template(raw.decode(), frozenset(filler.used), frozenset(filler.computed_with))


def variables_of(plan: str) -> set[str]:
    return set(_assigned(_parsed(plan)))


def form_of(plan: str) -> str:
    """Equal for two plans that differ only in layout, comments and the names of their variables."""
    tree = _parsed(plan)
    names = {name: f"%{i}" for i, name in enumerate(dict.fromkeys(_assigned(tree)))}
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node not in called:
            node.id = names.get(node.id, node.id)
    return ast.dump(tree)


def _parsed(plan: str) -> ast.Module:
    try:
        return ast.parse(plan)
    except SyntaxError as error:
        raise ValueError(f"its line {error.lineno} is not plain Python") from None


def _assigned(tree: ast.AST) -> Iterator[str]:
    return (n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def _literals(tree: ast.AST, values: Collection[Any], in_answer: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The outermost, in the order of the text."""
    if isinstance(tree, ast.Constant | ast.JoinedStr) or (
        isinstance(tree, ast.List | ast.Dict | ast.UnaryOp) and any(_is(tree, value) for value in values)
    ):
        yield tree, in_answer
        return
    if isinstance(tree, ast.Call):
        in_answer = getattr(tree.func, "id", "") == "answer"
    found = (pair for child in ast.iter_child_nodes(tree) for pair in _literals(child, values, in_answer))
    yield from sorted(found, key=lambda pair: (pair[0].lineno, pair[0].col_offset))


def _is(node: ast.expr, value: Any) -> bool:
    try:
        literal = ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return bool(literal == value) and isinstance(literal, bool) == isinstance(value, bool)


class _Filler(ast.NodeTransformer):
    """A rewriter that replaces given values in an expression with the variables that stand for them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._by_text = {
            str(v): name for name, v in values.items() if type(v) in (str, int, float) and v != ""
        }
        words = "|".join(map(re.escape, sorted(self._by_text, key=len, reverse=True))) or "(?!)"
        self._words = re.compile(rf"(?<!\w)(?<!\d[.,])({words})(?!\w)(?![.,]\d)")
        self._in_answer = False
        self.used: set[str] = set()
        self.computed_with: set[str] = set()

    def fill(self, node: ast.expr, in_answer: bool) -> ast.expr:
        self._in_answer = in_answer
        filled: ast.expr = self.visit(node)
        return filled

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Constant | ast.List | ast.Dict | ast.UnaryOp):
            for name, value in self._values.items():
                if _is(node, value):
                    return self._variable(name, is_word=isinstance(value, str))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and self._words.search(node.value):
            return ast.JoinedStr(list(self._pieces(node.value)))
        return super().visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        in_answer, self._in_answer = self._in_answer, False
        self.generic_visit(node)
        self._in_answer = in_answer
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):  # its format, such as .2f, stays
                parts.append(ast.FormattedValue(self.visit(part.value), part.conversion, part.format_spec))
            elif isinstance(part, ast.Constant):
                parts += self._pieces(str(part.value))
        return ast.JoinedStr(parts)

    def _pieces(self, text: str) -> Iterator[ast.expr]:
        for i, piece in enumerate(self._words.split(text)):
            if i % 2:
                yield ast.FormattedValue(self._variable(self._by_text[piece], is_word=True), -1, None)
            elif piece:
                yield ast.Constant(piece)

    def _variable(self, name: str, *, is_word: bool) -> ast.Name:
        self.used.add(name)
        if not (is_word and self._in_answer):
            self.computed_with.add(name)
        return ast.Name(name, ast.Load())
