"""Checks a statement that has no blocks, and reduces it to the IR."""

import ast
from typing import Literal, NamedTuple

from planstream.compiler import ir
from planstream.compiler.check import changes, functions, names
from planstream.compiler.check.expressions import Expressions
from planstream.compiler.check.literals import collect
from planstream.compiler.check.targets import assign_to
from planstream.compiler.compute.errors import RAISABLE
from planstream.compiler.kin import Kin, inside
from planstream.compiler.read.syntax import dotted_name
from planstream.compiler.shapes import ANY

_NO_OUTER_ASSIGNMENT = "a function cannot assign a variable outside it. Return the value, or change a dict."
_REFUSED: dict[type, str] = {
    ast.ClassDef: "a plan cannot define a class. Use a dict.",
    ast.Global: _NO_OUTER_ASSIGNMENT,
    ast.Nonlocal: _NO_OUTER_ASSIGNMENT,
    ast.Match: "a plan has no match. Use if and elif.",
}


class Context(NamedTuple):
    """What a statement is inside, which decides where it may jump to.

    Attributes:
        in_block: It may not run, or may run again, when the plan or the function around it runs once.
        in_callers_try: It is in a function that was called inside a try.
        handled: Inside an `except`, the variable that holds the error.
    """

    is_top_level: bool = True
    in_block: bool = False
    in_loop: bool = False
    in_function: bool = False
    in_try: bool = False
    in_callers_try: bool = False
    may_retry: bool = False
    handled: str | None = None


class Statements:
    """The checker for simple statements. It turns each into the IR, or raises `PlanError`."""

    def __init__(self, expressions: Expressions) -> None:
        self._symbols = expressions.symbols
        self._expressions = expressions

    def action(self, node: ast.expr, variable: str) -> ir.Statement:
        """An assignment whose calls are named after their tools, and not after the variable."""
        value = self._expressions.check(node)
        target = assign_to(self._expressions, ast.Name(variable), value.shape, value.kin)
        return ir.Assign([target], value)

    def bind_item(self, target: ast.expr, items: ir.Expr) -> ir.Target:
        return assign_to(self._expressions, target, items.shape.element, inside(items.kin))

    def check(self, node: ast.stmt, context: Context) -> ir.Statement | None:
        checks = self._expressions
        self._symbols.uses.size += 1
        match node:
            case ast.Assign() if type(node.value) is not ast.Lambda:
                return self._assign(node.targets, node.value)
            case ast.Assign([ast.Name(name)], ast.Lambda() as function):
                functions.define(checks, name, function, in_block=context.in_block)
            case ast.Assign(targets, value):
                return self._assign(targets, value)
            case ast.Expr(value):
                return self._bare(value, context)
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self._assign([target], value)
            case ast.AugAssign():
                return changes.update(checks, node)
            case ast.Delete(targets):
                return ir.Assign([], collect([changes.delete(checks, target) for target in targets], tuple))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                functions.define(checks, node.name, node, in_block=context.in_block)
            case ast.Import() | ast.ImportFrom():
                names.take_import(self._symbols, node, in_block=context.in_block)
            case ast.Break() | ast.Continue() | ast.Return():
                return self._jump(node, context)
            case ast.Raise():
                return self._raise(node, context)
            case ast.Assert():
                return self._assert(node, context)
            case ast.Pass():
                pass
            case _:
                problem = _REFUSED.get(type(node), "a plan cannot use this kind of statement.")
                raise self._symbols.where(node).error(problem)
        return None

    def _assign(self, targets: list[ast.expr], source: ast.expr) -> ir.Statement:
        checks, first = self._expressions, targets[0]
        if isinstance(first, ast.Name):
            value = checks.check(source, first.id)
        elif not isinstance(first, ast.Tuple | ast.List):
            value = checks.check(source)
        elif isinstance(first, ast.Tuple) and isinstance(source, ast.Tuple) and _pair_up(first, source):
            labels = [getattr(target, "id", None) for target in first.elts]  # a, b = f(), g()
            parts = list(map(checks.check, source.elts, labels))
            if len(targets) == 1 and all(labels):
                return self._assign_each(first, parts)
            value = collect(parts, tuple)
        else:
            value = checks.iterable(source)
        kin = value.kin or Kin()
        return ir.Assign([assign_to(checks, target, value.shape, kin) for target in targets], value)

    def _assign_each(self, target: ast.Tuple, parts: list[ir.Expr]) -> ir.Statement:
        """`a, b = x, y`, in which each variable has the kin of its own value, and not that of the tuple's."""
        symbols, variables = self._symbols, []
        for name, part in zip(target.elts, parts, strict=True):
            assert isinstance(name, ast.Name)
            variables.append(self._expressions.variable_to_assign(name))
            symbols.assign(variables[-1], part.shape if part.shape.kind == "defaultdict" else ANY, part.kin)
        literals = all(isinstance(part, ir.Const) for part in parts)
        values = collect(parts, tuple) if literals else ir.Collect(parts, tuple, ANY, None)
        return ir.Assign([ir.Unpack([*variables], None, symbols.where(target), Kin())], values)

    def _bare(self, node: ast.expr, context: Context) -> ir.Statement:
        if isinstance(node, ast.Await):
            return self._bare(node.value, context)
        if isinstance(node, ast.Call):
            callee = dotted_name(node.func)
            if not (self._symbols.catalog.find(callee) or functions.find(self._expressions, callee)):
                match callee.removeprefix("functions."), node.args:
                    case (("answer" | "join") as kind, _):
                        return self._end("answer" if kind == "answer" else "join", node, context)
                    case "print", [only] if not isinstance(only, ast.Starred):
                        return self._bare(only, context)
                    case "print", _:
                        node = ast.copy_location(ast.Tuple(node.args), node)
        return ir.Assign([], self._expressions.check(node))

    def _leave_by(self, exit: ir.Exit) -> None:
        self._symbols.uses.exits.add(exit)
        self._symbols.uses.assigned.add(ir.JUMP)

    def _jump(self, node: ast.Break | ast.Continue | ast.Return, context: Context) -> ir.Statement:
        where = self._symbols.where(node)
        if isinstance(node, ast.Return):
            if not context.in_function:
                raise where.error("a plan has no return outside a def. End it with answer(...).")
            value = self._expressions.check(node.value or ast.Constant(None))
            self._expressions.returned[-1].append(value)
            self._leave_by(ir.Exit.RETURN)
            return ir.Jump(ir.Exit.RETURN, value)
        exit = ir.Exit.BREAK if isinstance(node, ast.Break) else ir.Exit.CONTINUE
        if not context.in_loop:
            raise where.error(f"this {exit.name.lower()} is in no loop. Indent it under one.")
        self._leave_by(exit)
        return ir.Jump(exit)

    def _raise(self, node: ast.Raise, context: Context) -> ir.Raise:
        symbols, source = self._symbols, node.exc
        where = symbols.where(node)
        if source is None:
            if context.handled is None:
                raise where.error("a bare raise belongs inside an except. Write raise ValueError(...).")
            symbols.uses.names.add(context.handled)
            symbols.uses.raises.add(Exception)
            return ir.Raise(ir.Var(context.handled, where, ANY, Kin()), where)
        if isinstance(source, ast.Name) and source.id in RAISABLE and not symbols.is_variable(source.id):
            source = ast.copy_location(ast.Call(source, [], []), source)
        callee = dotted_name(source.func) if isinstance(source, ast.Call) else ""
        symbols.uses.raises.add(RAISABLE.get(callee, Exception))
        return ir.Raise(self._expressions.check(source), where)

    def _assert(self, node: ast.Assert, context: Context) -> ir.Statement:
        test, where = self._expressions.check(node.test), self._symbols.where(node)
        error = ast.Call(ast.Name("AssertionError"), [node.msg] if node.msg else [], [])
        with self._symbols.recording() as uses:
            failure = self._raise(ast.copy_location(ast.Raise(error), node), context)
        passed, failed = ir.Block(closed=True), ir.Block([failure], closed=True)
        return ir.If(where, uses, test, body=passed, otherwise=failed)

    def _end(self, kind: Literal["answer", "join"], node: ast.Call, context: Context) -> ir.Statement:
        symbols = self._symbols
        where = symbols.where(node)
        if kind == "answer" and (len(node.args) != 1 or node.keywords):
            raise where.error(
                "answer() takes exactly one value. For several, pass a list, a dict or an f-string."
            )
        if context.in_callers_try:
            raise where.error(f"a function that is called inside a try cannot {kind}(). Return the value.")
        named = [(None, value) for value in node.args] + [(k.arg, k.value) for k in node.keywords]
        values = [(label, source, self._expressions.check(source)) for label, source in named]
        symbols.uses.ends = True
        symbols.endings += 1
        if context.in_try:
            self._leave_by(ir.Exit.END)
        labelled = [(label or (_text_of(source) if kind == "join" else ""), v) for label, source, v in values]
        rewind = None if context.is_top_level else symbols.checkpoint()
        return ir.End(kind, labelled, where, is_jump=context.in_try, rewind=rewind)


def _pair_up(targets: ast.Tuple, sources: ast.Tuple) -> bool:
    has_star = any(isinstance(source, ast.Starred) for source in sources.elts)
    return len(targets.elts) == len(sources.elts) and not has_star


def _text_of(node: ast.expr) -> str:
    try:
        return ast.unparse(node)
    except ValueError:  # Python cannot write out every f-string or integer that it can read
        return "value"
