"""Checks a statement, or the header of a block, and reduces it to the IR."""

import ast
from typing import Literal

from planstream.compiler.check.aliases import Aliases
from planstream.compiler.check.expressions import Expressions, collect
from planstream.compiler.check.symbols import Symbols
from planstream.compiler.compute import operators
from planstream.compiler.ir import Append, Apply, Assign, End, Expr, For, If, Statement, Target, Uses
from planstream.compiler.read.syntax import dotted_name
from planstream.compiler.shapes import ANY, Shape, list_of

_REFUSED: dict[type, str] = {
    ast.Import: "a plan cannot import anything. Use the tools and the builtins.",
    ast.ImportFrom: "a plan cannot import anything. Use the tools and the builtins.",
    ast.While: "a plan has no while loop. Use for, or end with join() and plan again.",
    ast.FunctionDef: "a plan cannot define functions. Write the steps out.",
    ast.AsyncFunctionDef: "a plan cannot define functions. Write the steps out.",
    ast.Return: "a plan has no return. End it with answer(...).",
    ast.Try: "a plan has no try. Use attempt(expression, default).",
    ast.Break: "a plan has no break. Filter the list first, or end the plan with answer(...).",
    ast.Continue: "a plan has no continue. Put the rest of the loop under an if.",
}


class Statements:
    """The checker for statements and block headers. It turns each into the IR, or raises `PlanError`."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._expressions = Expressions(symbols)
        self._aliases = Aliases()

    def _value(self, node: ast.expr, name: str | None = None) -> Expr:
        """Check one of a statement's outermost expressions."""
        if self._symbols.tellings:
            self._symbols.tellings.outermost = node
        result = self._expressions.check(node, name)
        self._aliases.read(node, self._symbols.line)
        return result

    def _bind(self, target: ast.expr, shape: Shape, source: ast.expr, *, part: bool = False) -> Target:
        bound: dict[str, Shape] = {}
        result = self._expressions.bind(target, shape, bound)
        for name, bound_shape in bound.items():
            self._symbols.assign(name, bound_shape)
        self._symbols.tell(bound, source)
        self._aliases.bind(bound, source, part=part or not isinstance(result, str))
        return result

    def open_block(self, node: ast.If | ast.For) -> If | For:
        source = node.test if isinstance(node, ast.If) else node.iter
        value, where, uses = self._value(source), self._symbols.where(source), Uses()
        self._symbols.enter_region(uses)
        if isinstance(node, ast.If):
            return If(value, where, uses)
        self._aliases.enter_loop(source)
        return For(self._bind(node.target, value.shape.element, source, part=True), value, where, uses)

    def close_block(self, statement: If | For) -> None:
        if isinstance(statement, For):
            self._aliases.leave_loop()
        self._symbols.leave_region()

    def action(self, node: ast.expr, variable: str) -> Statement:
        """An assignment whose calls are named after their tools, and not after the variable."""
        value = self._value(node)
        return Assign([self._bind(ast.Name(variable), value.shape, node)], value)

    def check(self, node: ast.stmt) -> Statement | None:
        self._symbols.uses.size += 1
        match node:
            case ast.Assign(targets, value):
                return self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                return self._assign([target], value)
            case ast.AugAssign():
                return self._update(node)
            case ast.Expr(value):
                return self._bare(value)
            case ast.Pass():
                return None
        raise self._symbols.where(node).error(
            _REFUSED.get(type(node), "a plan cannot use this kind of statement.")
        )

    def _assign(self, targets: list[ast.expr], source: ast.expr) -> Statement:
        first = targets[0]
        if (
            isinstance(first, ast.Tuple)
            and isinstance(source, ast.Tuple)
            and len(first.elts) == len(source.elts)
        ):
            names = [getattr(target, "id", None) for target in first.elts]  # a, b = f(), g()
            value = collect(list(map(self._value, source.elts, names)), tuple)
        else:
            value = self._value(source, first.id if isinstance(first, ast.Name) else None)
        bound = [self._bind(target, value.shape, source) for target in targets]
        for other in bound[1:]:
            if isinstance(other, str) and isinstance(bound[0], str):
                self._aliases.share(other, bound[0])
        return Assign(bound, value)

    def _update(self, node: ast.AugAssign) -> Statement:
        where = self._symbols.where(node)
        if not isinstance(node.target, ast.Name):
            self._expressions.bind(node.target, ANY, {})  # refuses it
        name: str = getattr(node.target, "id", "")
        old = ast.copy_location(ast.Name(name), node.target)
        value = self._value(ast.copy_location(ast.BinOp(old, node.op, node.value), node))
        assert isinstance(value, Apply)
        kinds = {operand.shape.kind for operand in value.operands}
        if isinstance(node.op, ast.Add):
            value.function = operators.add_in_place
        if "array" in kinds:
            self._aliases.change(name, node.value, where)
        elif value.operands[0].shape.kind in ("any", "object") and (others := self._aliases.sharing(name)):
            value.function = operators.unless_shared(value.function, name, min(others))
        self._symbols.assign(name, value.shape)
        self._symbols.tell([name], ast.BinOp(old, node.op, node.value))
        return Assign([name], value)

    def _bare(self, node: ast.expr) -> Statement:
        if isinstance(node, ast.Await):
            return self._bare(node.value)
        if isinstance(node, ast.Call) and not self._symbols.catalog.find(callee := dotted_name(node.func)):
            match callee.removeprefix("functions."), node:
                case (("answer" | "join") as kind, _):
                    return self._end("answer" if kind == "answer" else "join", node)
                case "print", ast.Call(args=[only]):
                    return self._bare(only)
                case "print", _:
                    return Assign([], self._value(ast.copy_location(ast.Tuple(node.args), node)))
                case _, ast.Call(ast.Attribute(ast.Name(name) as whole, "append"), [item], []):
                    return self._append(name, whole, item)
        return Assign([], self._value(node))

    def _append(self, name: str, whole: ast.expr, item: ast.expr) -> Statement:
        where = self._symbols.where(whole)
        self._value(whole)
        value = self._value(item)
        self._aliases.change(name, item, where)
        self._symbols.assign(name, list_of(ANY))
        self._symbols.tell([name], whole, item)
        return Append(name, value, where)

    def _end(self, kind: Literal["answer", "join"], node: ast.Call) -> Statement:
        where = self._symbols.where(node)
        if kind == "answer" and (len(node.args) != 1 or node.keywords):
            raise where.error(
                "answer() takes exactly one value. For several, pass a list, a dict or an f-string."
            )
        named = [(None, value) for value in node.args] + [
            (keyword.arg, keyword.value) for keyword in node.keywords
        ]
        values = [(label, source, self._value(source)) for label, source in named]
        self._symbols.uses.ends = True
        labelled = [
            (label or (ast.unparse(source) if kind == "join" else ""), v) for label, source, v in values
        ]
        return End(kind, labelled, where)
