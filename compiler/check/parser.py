"""The parser, which follows a plan's lines and their indents as they arrive. It calls no tool."""

import ast
import re
from collections.abc import Iterable, Iterator

from planstream.compiler.check.blocks import Arm, Builder, Header
from planstream.compiler.check.expressions import Expressions
from planstream.compiler.check.symbols import Symbols
from planstream.compiler.ir import End
from planstream.compiler.read.dialects import Dialects
from planstream.compiler.read.prose import Dialect
from planstream.compiler.read.reader import Break, Reader
from planstream.compiler.read.syntax import dotted_name
from planstream.compiler.source import Line, Where

_OTHER_ARM = re.compile(r"(elif|else|except|finally)\b")
_ARMS: dict[str, Arm] = {"elif": "else", "else": "else", "except": "except", "finally": "finally"}
_NO_BODY = "this block has no body. Indent its steps below it."


class Parser:
    """An incremental parser that is fed a plan's text and grows a tree of checked statements.

    Args:
        offer: The steps that `on_yes()` stands for: "" if no offer stands, and None outside a chat.
    """

    def __init__(self, symbols: Symbols, dialect: Dialect = "auto", offer: str | None = None) -> None:
        self.symbols = symbols
        self._offer = offer
        self.has_taken_offer = False
        self._offers_ending: tuple[Line, ast.stmt] | None = None  # which counts only if no step follows
        self.syntax: list[tuple[Line, ast.stmt]] | None = None  # each statement and header, if wanted
        self._reader = Reader(symbols.catalog.callables, dialect)
        self.dialects = Dialects(symbols.catalog, symbols.shapes)
        self.expressions = Expressions(symbols, self.dialects.syntax)
        self._builder = Builder(symbols, self.expressions)
        self.root = self._builder.root
        self.open = self._builder.open
        self._indent: str | None = None
        self._has_other_style = False  # than Python, so that a string may refer to a step
        self._function: list[Line] = []  # the lines of a def, which is taken once it is whole

    @property
    def begun(self) -> bool:
        """Whether the text has held a step."""
        return self._reader.begun

    @property
    def lines_read(self) -> int:
        return self._reader.lines_read

    def may_answer_at(self, indent: str) -> bool:
        """Whether an `answer(` that begins the next line, with this indent, ends the plan's top level."""
        outermost = self.open[0].header if self.open else self._function[0] if self._function else None
        fits = (self._indent if outermost is None else outermost.indent) or ""
        is_shadowed = self.symbols.catalog.find("answer") or "answer" in self.symbols.definitions
        is_free = not (self.root.closed or self._reader.mid_step or self._has_other_style or is_shadowed)
        return is_free and (fits.startswith(indent) or not self.begun)

    def feed(self, text: str) -> Iterator[None]:
        """Yields each time that the blocks have changed. Raises `PlanError`."""
        if not self.root.closed:
            yield from self._take(self._reader.feed(text))
            if self._reader.ended:
                yield from self._finish()

    def close(self, *, is_answered: bool = False) -> Iterator[None]:
        """If the plan `is_answered`, its answer is read elsewhere."""
        if not self.root.closed:
            yield from self._take(self._reader.close())
            self._offers_ending = None if is_answered else self._offers_ending
            yield from self._finish()

    def _finish(self) -> Iterator[None]:
        self.dialects.close()
        self._close_blocks_from(None)
        if self._offers_ending:
            self.add(*self._offers_ending)
        self._end()
        yield

    def _end(self) -> None:
        self._reader.check_prose(self.symbols.called)
        self.root.closed = True

    def _take(self, lines: Iterable[Line | Break], *, is_offer: bool = False) -> Iterator[None]:
        for line in lines:
            if isinstance(line, Break):
                self._close_blocks_from(None)
                self.symbols.passage += 1
                self._indent = None if line is Break.FENCE else self._indent
            elif self._function and _is_deeper(line.indent, self._function[0].indent):
                self._function.append(line)
            elif line.style == "python" and (keyword := _OTHER_ARM.match(line.code)):
                self._other_arm(line, keyword[1])
            else:
                if self.open or self._function:
                    self._close_blocks_from(line.indent)
                    yield  # what waited for those blocks to end goes on, even if this line is wrong
                self._check_indent(line)
                self._has_other_style |= line.style != "python"
                for statement in self.dialects.translate(line):
                    self._offers_ending = None
                    if self._offer is None:
                        self.add(line, statement)
                    elif _callee(statement) == "on_yes":
                        yield from self._take_offer(line, statement)
                    elif is_offer and not self.open and _callee(statement) in ("answer", "join"):
                        self._offers_ending = line, statement
                        return
                    else:
                        self.add(line, statement)
            yield
            if self.root.closed:
                return

    def _take_offer(self, line: Line, call: ast.stmt) -> Iterator[None]:
        if not self._offer or self.has_taken_offer:
            raise Where(line).error("no offer stands: it has lapsed, or has been run. Write out the steps.")
        if self.open or ast.unparse(call) != "on_yes()":
            raise Where(line).error("on_yes() takes nothing, and stands alone, in no block.")
        self.has_taken_offer, reader = True, Reader(self.symbols.catalog.callables)
        indent, self._indent = self._indent, None
        yield from self._take([*reader.feed(self._offer), *reader.close()], is_offer=True)
        self._close_blocks_from(None)
        self._indent = indent

    def add_action(self, line: Line, node: ast.expr, variable: str) -> None:
        """Take an expression that is no part of the text, and so of no block."""
        self._close_blocks_from(None)
        self.symbols.line = line
        self.root.statements.append(self._builder.statements.action(node, variable))

    def add(self, line: Line, node: ast.stmt) -> None:
        """Check one statement, and put it in the innermost open block."""
        if self.root.closed:
            return
        self.symbols.line = line
        if self.syntax is not None and not _is_bare_def(node):
            self.syntax.append((line, node))
        if isinstance(node, Header):
            self._builder.begin(node)
            self._add_inline(line, node.body)
        elif _is_bare_def(node):
            self._function = [line]
        elif statement := self._builder.check(node):
            if isinstance(statement, End) and not self.open:
                self._end()
            self._builder.add(statement)

    def _add_inline(self, line: Line, body: list[ast.stmt]) -> None:
        self.open[-1].inline = bool(body)
        for statement in body:
            self.add(line, statement)

    def _other_arm(self, line: Line, keyword: str) -> None:
        self._end_function()
        while self.open and _is_deeper(self.open[-1].header.indent, line.indent):
            self._close_block()
        where = Where(line, end=len(keyword))
        opener = "try" if keyword in ("except", "finally") else "if"
        if not (self.open and self._builder.allows(_ARMS[keyword], is_elif=keyword == "elif")):
            raise where.error(f"this {keyword} follows no {opener}. Line it up under one.")
        if self.open[-1].header.indent != line.indent:
            raise where.error(f"this {keyword} is not indented like its {opener}.")
        self._check_has_body()
        self.symbols.line = line
        header = self.dialects.syntax.parse_arm(line, keyword)
        self._builder.begin_arm(_ARMS[keyword], header if isinstance(header, ast.ExceptHandler) else None)
        self._add_inline(line, [header] if keyword == "elif" and isinstance(header, ast.If) else header.body)

    def _check_indent(self, line: Line) -> None:
        if self.open:
            top = self.open[-1]
            top.indent = line.indent if top.indent is None else top.indent
            fits = not top.inline and line.indent == top.indent
        else:
            fits = self._indent is None or self._indent.startswith(line.indent)
            self._indent = line.indent
        if not fits:
            raise Where(line).error(
                "this line's indent matches no block. Indent it like the steps beside it."
            )

    def _close_blocks_from(self, indent: str | None) -> None:
        self._end_function()
        while self.open and (indent is None or not _is_deeper(indent, self.open[-1].header.indent)):
            self._close_block()

    def _close_block(self) -> None:
        self._check_has_body()
        self._builder.end()

    def _check_has_body(self) -> None:
        top = self.open[-1]
        if top.indent is None and not top.inline:
            raise Where(top.header).error(_NO_BODY)

    def _end_function(self) -> None:
        if not self._function:
            return
        lines, self._function = self._function, []
        whole = _joined(lines)
        function = self.dialects.syntax.parse(whole, whole.code)[0]
        if not getattr(function, "body", None):
            raise Where(lines[-1]).error(_NO_BODY)
        self.add(whole, function)


def _callee(node: ast.stmt) -> str:
    match node:
        case ast.Expr(ast.Call(callee)):
            return dotted_name(callee)
    return ""


def _is_bare_def(node: ast.stmt) -> bool:
    return isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)) and not node.body


def _joined(lines: list[Line]) -> Line:
    """The lines of a function as one, in which each row keeps its number."""
    header, pieces, number = lines[0], [], lines[0].number
    for line in lines:
        pieces += ["\n" * (line.number - number), line.indent.removeprefix(header.indent), line.code]
        number = line.number + line.code.count("\n")
    return header._replace(code="".join(pieces))


def _is_deeper(indent: str, other: str) -> bool:
    return indent != other and indent.startswith(other)
