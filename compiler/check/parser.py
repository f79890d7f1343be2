"""The parser, which builds a plan's checked blocks from its lines as they arrive. It calls no tool."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from planstream.compiler.check.statements import Statements
from planstream.compiler.check.symbols import Symbols
from planstream.compiler.ir import Block, End, For, If
from planstream.compiler.read.dialects import Dialects
from planstream.compiler.read.prose import Dialect
from planstream.compiler.read.reader import Break, Reader
from planstream.compiler.source import Line, Where

MAX_BLOCK_DEPTH = 50
_OTHER_ARM = re.compile(r"(elif|else)\b")


@dataclass(slots=True)
class OpenBlock:
    """A block whose end has not been seen."""

    statement: If | For
    block: Block
    header: Line
    indent: str | None = None  # of its body, once that begins
    inline: bool = False  # its body is on the header's line, or is an elif


class Parser:
    """An incremental parser that is fed a plan's text and grows a tree of checked statements."""

    def __init__(self, symbols: Symbols, dialect: Dialect = "auto") -> None:
        self.symbols = symbols
        self.root = Block()
        self.open: list[OpenBlock] = []
        self.syntax: list[tuple[Line, ast.stmt]] | None = None  # each statement and header, if wanted
        self._reader = Reader(symbols.catalog.callables, dialect)
        self.dialects = Dialects(symbols.catalog, symbols.shapes)
        self._checks = Statements(symbols)
        self._indent: str | None = None

    @property
    def mid_step(self) -> bool:
        return self._reader.mid_step

    @property
    def begun(self) -> bool:
        """Whether the text has held a step."""
        return self._reader.begun

    def feed(self, text: str) -> Iterator[None]:
        """Yields each time that the blocks have changed. Raises `PlanError`."""
        if not self.root.closed:
            yield from self._take(self._reader.feed(text))
            if self._reader.ended:
                yield from self._finish()

    def close(self) -> Iterator[None]:
        if not self.root.closed:
            yield from self._take(self._reader.close())
            yield from self._finish()

    def _finish(self) -> Iterator[None]:
        self.dialects.close()
        self._close_blocks_from(None)
        self._reader.check_prose(self.symbols.called)
        self.root.closed = True
        yield

    def _take(self, lines: Iterable[Line | Break]) -> Iterator[None]:
        for line in lines:
            if isinstance(line, Break):
                self._close_blocks_from(None)
                self.symbols.passage += 1
                self._indent = None if line is Break.FENCE else self._indent
            elif line.style == "python" and (keyword := _OTHER_ARM.match(line.code)):
                self._other_arm(line, keyword[1])
            else:
                if self.open:
                    self._close_blocks_from(line.indent)
                    yield  # what waited for those blocks to end goes on, even if this line is wrong
                self._check_indent(line)
                for statement in self.dialects.translate(line):
                    self.add(line, statement)
            yield
            if self.root.closed:
                return

    def add_action(self, line: Line, node: ast.expr, variable: str) -> None:
        """Take an expression that is no part of the text, and so of no block."""
        self._close_blocks_from(None)
        self.symbols.line = line
        self.root.statements.append(self._checks.action(node, variable))

    def add(self, line: Line, node: ast.stmt) -> None:
        """Check one statement, and put it in the innermost open block."""
        if self.root.closed:
            return
        self.symbols.line = line
        if self.syntax is not None:
            self.syntax.append((line, node))
        block = self.open[-1].block if self.open else self.root
        if isinstance(node, ast.If | ast.For):
            self._open_block(line, node, block)
        elif statement := self._checks.check(node):
            if isinstance(statement, End) and block is self.root:
                self._reader.check_prose(self.symbols.called)
                block.closed = True
            block.statements.append(statement)

    def _open_block(self, line: Line, node: ast.If | ast.For, parent: Block) -> None:
        if len(self.open) >= MAX_BLOCK_DEPTH:
            raise Where(line).error(f"blocks and elifs are nested more than {MAX_BLOCK_DEPTH} deep.")
        statement = self._checks.open_block(node)
        parent.statements.append(statement)
        self.open.append(OpenBlock(statement, statement.body, line))
        self._add_inline(line, node.body)

    def _add_inline(self, line: Line, body: list[ast.stmt]) -> None:
        self.open[-1].inline = bool(body)
        for statement in body:
            self.add(line, statement)

    def _other_arm(self, line: Line, keyword: str) -> None:
        while self.open and _is_deeper(self.open[-1].header.indent, line.indent):
            self._close_block()
        top = self.open[-1] if self.open else None
        if not (top and isinstance(top.statement, If) and top.block is top.statement.body):
            raise Where(line, end=4).error(f"this {keyword} follows no if. Line it up under one.")
        if top.header.indent != line.indent:
            raise Where(line, end=4).error(f"this {keyword} is not indented like its if.")
        self._end_body(top)
        self.symbols.switch_arm()
        self.open[-1] = OpenBlock(top.statement, top.statement.otherwise, line)
        # As long as the keyword, so that columns stay right.
        header = self.dialects.syntax.parse(line, ("if  " if keyword == "elif" else "if 1") + line.code[4:])[
            0
        ]
        assert isinstance(header, ast.If)
        self._add_inline(line, [header] if keyword == "elif" else header.body)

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
        while self.open and (indent is None or not _is_deeper(indent, self.open[-1].header.indent)):
            self._close_block()

    def _close_block(self) -> None:
        top = self.open[-1]
        self._end_body(top)
        self._checks.close_block(top.statement)
        if isinstance(top.statement, If):
            top.statement.otherwise.closed = True
        self.open.pop()

    def _end_body(self, top: OpenBlock) -> None:
        if top.indent is None and not top.inline:
            raise Where(top.header).error("this block has no body. Indent its steps below it.")
        top.block.closed = True


def _is_deeper(indent: str, other: str) -> bool:
    return indent != other and indent.startswith(other)
