"""Builds the tree of a plan's blocks, one statement at a time.

A block is lowered while it grows, so each statement joins its block as soon as it has been checked. Those
that follow one which may jump go into an `ir.Rest`.
"""

import ast
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from planstream.compiler import ir
from planstream.compiler.check.classes import class_names
from planstream.compiler.check.expressions import Expressions
from planstream.compiler.check.statements import Context, Statements
from planstream.compiler.check.symbols import Symbols
from planstream.compiler.shapes import ANY
from planstream.compiler.source import Line, Where

MAX_BLOCK_DEPTH = 50
_TOP_LEVEL = Context()

Arm: TypeAlias = Literal["body", "else", "except", "finally"]
Header: TypeAlias = ast.If | ast.For | ast.While | ast.Try


@dataclass(slots=True)
class OpenBlock:
    """A block whose end has not been seen: an arm of `statement` or, with none, the body of a function."""

    statement: ir.Compound | None
    block: ir.Block
    header: Line
    context: Context
    arm: Arm = "body"
    indent: str | None = None  # of its body, once that begins
    inline: bool = False  # its body is on the header's line, or is an elif
    rest: ir.Rest | None = None
    may_have_jumped: bool = False
    uncaught: set[type[Exception]] = field(default_factory=set)  # of what the body of a try raises


class Builder:
    """The builder of one plan's blocks. It checks each statement, and knows nothing of indents."""

    def __init__(self, symbols: Symbols, expressions: Expressions) -> None:
        self.root = ir.Block()
        self.open: list[OpenBlock] = []
        self.statements = Statements(expressions)
        self._symbols = symbols
        self._expressions = expressions
        expressions.check_body = self._function_body

    @property
    def _context(self) -> Context:
        return self.open[-1].context if self.open else _TOP_LEVEL

    def check(self, node: ast.stmt) -> ir.Statement | None:
        """Check a statement that has no blocks, as the next one."""
        self._current_block()
        return self.statements.check(node, self._context)

    def add(self, statement: ir.Statement) -> None:
        self._current_block().statements.append(statement)
        if type(statement) is ir.Jump or (type(statement) is ir.End and statement.is_jump):
            self.open[-1].may_have_jumped = True

    def begin(self, node: Header) -> None:
        """Take the header of a statement that has blocks."""
        symbols, check = self._symbols, self._expressions.check
        if len(self.open) >= MAX_BLOCK_DEPTH:
            raise Where(symbols.line).error(f"blocks and elifs are nested more than {MAX_BLOCK_DEPTH} deep.")
        parent, uses = self._current_block(), ir.Uses()
        context = self._context._replace(in_block=True, is_top_level=False)
        statement: ir.Compound
        if isinstance(node, ast.If):
            statement = ir.If(symbols.where(node.test), uses, check(node.test))
            symbols.enter_region(uses)
        elif isinstance(node, ast.For):
            items, context = check(node.iter), context._replace(in_loop=True)
            symbols.enter_region(uses)
            target = self.statements.bind_item(node.target, items)
            statement = ir.For(symbols.where(node.iter), uses, target, items)
        elif isinstance(node, ast.While):
            symbols.enter_region(uses)
            symbols.may_retry, context = True, context._replace(in_loop=True, may_retry=True)
            statement = ir.While(symbols.where(node.test), uses, check(node.test))
        else:
            symbols.enter_region(uses)
            statement = ir.Try(Where(symbols.line), uses, is_outermost=not context.in_try)
            symbols.may_retry, context = True, context._replace(in_try=True, may_retry=True)
        parent.statements.append(statement)
        self.open.append(OpenBlock(statement, statement.body, symbols.line, context))

    def allows(self, arm: Arm, *, is_elif: bool = False) -> bool:
        """Whether the innermost open statement can go on with such an arm."""
        top = self.open[-1]
        if isinstance(top.statement, ir.Try) and not is_elif:
            may_follow = {
                "except": ("body", "except"),
                "else": ("except",),
                "finally": ("body", "except", "else"),
            }
            return top.arm in may_follow[arm]
        return arm == "else" and top.arm == "body" and (isinstance(top.statement, ir.If) or not is_elif)

    def begin_arm(self, arm: Arm, clause: ast.ExceptHandler | None = None) -> None:
        top, symbols = self.open[-1], self._symbols
        statement = top.statement
        assert statement is not None
        self._end_arm()
        (symbols.switch_arm if isinstance(statement, ir.If) else symbols.follow_arm)()
        outer = self.open[-2].context if self.open[1:] else Context()
        context = top.context._replace(in_loop=outer.in_loop, handled=outer.handled)
        block = statement.otherwise
        if isinstance(statement, ir.Try) and clause:
            handler = self._handler(clause)
            statement.handlers.append(handler)
            block, context = handler.body, context._replace(handled=handler.variables[0])
            top.uncaught -= {e for e in top.uncaught if handler.classes & {c.__name__ for c in e.__mro__}}
        elif isinstance(statement, ir.Try) and arm == "finally":
            block = statement.final
        self.open[-1] = OpenBlock(statement, block, symbols.line, context, arm, uncaught=top.uncaught)

    def end(self) -> None:
        """Close the innermost open statement."""
        top = self.open[-1]
        statement = top.statement
        assert statement is not None
        if isinstance(statement, ir.Try) and top.arm == "body":
            raise Where(top.header).error("this try has no except and no finally. Add one below it.")
        self._end_arm()
        uses = statement.uses
        uses.raises |= top.uncaught
        if isinstance(statement, ir.Try) and statement.is_outermost:
            uses.exits.discard(ir.Exit.END)
        if not uses.exits:
            uses.assigned.discard(ir.JUMP)
        self._symbols.leave_region()
        statement.otherwise.closed = True
        self.open.pop()
        self._symbols.may_retry = self._context.may_retry
        if uses.exits:
            self.open[-1].may_have_jumped = True

    def _handler(self, clause: ast.ExceptHandler) -> ir.Handler:
        symbols = self._symbols
        classes = class_names(symbols, clause.type) if clause.type else frozenset({"Exception"})
        variables = [symbols.temporary()]  # for a bare raise
        if clause.name:
            variables.append(self._expressions.variable_to_assign(ast.Name(clause.name)))
            symbols.assign(variables[1], ANY, None)
        return ir.Handler(classes, variables, ir.Block())

    def _end_arm(self) -> None:
        top = self.open[-1]
        statement = top.statement
        self._end_rest(top)
        if isinstance(statement, ir.For | ir.While) and top.arm == "body":
            uses = statement.uses
            if isinstance(statement, ir.For):
                statement.may_stop = bool(uses.exits - {ir.Exit.CONTINUE})
            elif uses.calls:  # it may be waiting for something to happen, which later reads must see
                uses.writes.add(None)
            uses.exits -= {ir.Exit.BREAK, ir.Exit.CONTINUE}
        if isinstance(statement, ir.Try) and top.arm == "body":
            top.uncaught, statement.uses.raises = statement.uses.raises, set()
        # That `otherwise` is closed says that the whole statement is.
        top.block.closed = statement is None or top.block is not statement.otherwise

    def _current_block(self) -> ir.Block:
        if not self.open:
            return self.root
        top = self.open[-1]
        if top.may_have_jumped:
            self._end_rest(top)
            top.rest, top.may_have_jumped = ir.Rest(Where(self._symbols.line), ir.Uses()), False
            top.block.statements.append(top.rest)
            self._symbols.enter_region(top.rest.uses)
        return top.rest.body if top.rest else top.block

    def _end_rest(self, top: OpenBlock) -> None:
        if top.rest:
            self._symbols.leave_region()
            top.rest.body.closed = top.rest.otherwise.closed = True
            top.rest = None

    def _function_body(self, nodes: list[ast.stmt]) -> ir.Block:
        outer, depth = self._context, len(self.open)
        context = Context(
            is_top_level=False,
            in_function=True,
            in_callers_try=outer.in_try or outer.in_callers_try,
            may_retry=self._symbols.may_retry,
        )
        self.open.append(body := OpenBlock(None, ir.Block(), self._symbols.line, context))
        try:
            self._add_whole(nodes)
            self._end_arm()
        finally:
            del self.open[depth:]
        return body.block

    def _add_whole(self, nodes: list[ast.stmt]) -> None:
        """Take statements whose blocks are all there, as in the text of a function."""
        for node in nodes:
            if not isinstance(node, Header):
                if statement := self.check(node):
                    self.add(statement)
                continue
            self.begin(node)
            self._add_whole(node.body)
            for clause in node.handlers if isinstance(node, ast.Try) else ():
                self.begin_arm("except", clause)
                self._add_whole(clause.body)
            if node.orelse:
                self.begin_arm("else")
                self._add_whole(node.orelse)
            if isinstance(node, ast.Try) and node.finalbody:
                self.begin_arm("finally")
                self._add_whole(node.finalbody)
            self.end()
