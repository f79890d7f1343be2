"""Checks an expression against what the tools' schemas say, and reduces it to the IR."""

import ast
from collections.abc import Callable
from typing import Any

from planstream.compiler.check.calls import check_call
from planstream.compiler.check.symbols import Symbols
from planstream.compiler.compute import operators
from planstream.compiler.compute.functions import BUILTINS
from planstream.compiler.ir import Apply, Choose, Clause, Collect, Const, Each, Expr, Let, Target, Unpack, Var
from planstream.compiler.shapes import (
    ANY,
    BOOLEAN,
    NUMBER,
    STRING,
    Shape,
    either,
    field_shape,
    list_of,
    shape_of_value,
)
from planstream.compiler.source import suggest

MAX_DEPTH = 64
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_REFUSED: dict[type, str] = {
    ast.Lambda: "a lambda can only be the key= of sorted(), min() or max().",
    ast.GeneratorExp: "a generator can only be passed straight to a function. Use [...] here.",
    ast.NamedExpr: "a plan has no := operator. Assign on a line of its own.",
    ast.Starred: "a plan cannot pass *arguments. Write each one out.",
}


class Expressions:
    """The checker for expressions. It turns each Python expression into the IR, or raises `PlanError`."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._depth = 0

    def check(self, node: ast.expr, name: str | None = None) -> Expr:
        """Check one expression and return its IR.

        `name` is the variable that the value is assigned to, which a call takes as its own.
        """
        symbols = self.symbols
        symbols.uses.size += 1
        rule = _RULES.get(type(node))
        if rule is None:
            raise symbols.where(node).error(
                _REFUSED.get(type(node), "a plan cannot use this kind of expression.")
            )
        depth = self._depth
        try:
            self._descend(node, 1)
            return rule(self, node, name)
        finally:
            self._depth = depth

    def _descend(self, node: ast.expr, levels: int) -> None:
        self._depth += levels
        if self._depth > MAX_DEPTH:
            raise self.symbols.where(node).error(
                f"this step is nested more than {MAX_DEPTH} deep. Split it into several, or use sum([...])."
            )

    def apply(
        self, node: ast.expr, function: Callable[..., Any], *operands: Expr, shape: Shape = ANY
    ) -> Apply:
        return Apply(function, list(operands), self.symbols.where(node), shape)

    def bind(self, target: ast.expr, shape: Shape, shapes: dict[str, Shape]) -> Target:
        """Check an assignment's target, and put the shapes of its variables in `shapes`."""
        where = self.symbols.where(target)
        if isinstance(target, ast.Name):
            if target.id.startswith("_") and target.id != "_":
                raise where.error("a name in a plan cannot start with an underscore.")
            shapes[target.id] = shape
            return target.id
        if not isinstance(target, ast.Tuple | ast.List):
            raise where.error(
                "a plan cannot change a value in place. Build a new one, with {**old, key: value}."
            )
        stars = [i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
        if len(stars) > 1:
            raise where.error("only one variable can have a *.")
        parts = [
            self.bind(part.value, list_of(ANY), shapes)
            if isinstance(part, ast.Starred)
            else self.bind(part, shape.element, shapes)
            for part in target.elts
        ]
        return Unpack(parts, stars[0] if stars else None, where)

    def comprehension(
        self,
        node: ast.expr,
        element: ast.expr,
        loops: list[ast.comprehension],
        name: str | None,
        *,
        lazy: bool = False,
    ) -> Each:
        symbols, shapes = self.symbols, self.symbols.shapes
        hidden: dict[str, Shape | None] = {}
        clauses = []
        levels = sum(1 + len(loop.ifs) for loop in loops)
        self._descend(node, levels)
        first = self.iterable(loops[0].iter)
        try:
            with symbols.recording() as uses:
                for loop in loops:
                    source = first if loop is loops[0] else self.iterable(loop.iter)
                    bound: dict[str, Shape] = {}
                    clauses.append(Clause(self.bind(loop.target, source.shape.element, bound), source))
                    hidden = {variable: shapes.get(variable) for variable in bound} | hidden
                    shapes.update(bound)
                    clauses += [Clause(None, self.check(test)) for test in loop.ifs]
                value = self.check(element, name)
        finally:
            for variable, shape in hidden.items():
                if shape is None:
                    del shapes[variable]
                else:
                    shapes[variable] = shape
        self._depth -= levels
        if lazy and uses.writes:
            raise symbols.where(node).error(
                "any(), all() and next() stop early, so they cannot hold a write. Use a for loop."
            )
        return Each(clauses, value, lazy, uses, symbols.where(node), list_of(value.shape))

    def iterable(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.GeneratorExp):
            return self.comprehension(node, node.elt, node.generators, None)
        return self.check(node)

    def _constant(self, node: ast.Constant, name: str | None) -> Expr:
        if node.value is ...:
            raise self.symbols.where(node).error("... is not a value. Write out what belongs here.")
        return _const(node.value)

    def _name(self, node: ast.Name, name: str | None) -> Expr:
        symbols = self.symbols
        shape = symbols.shapes.get(node.id)
        if shape is not None:
            symbols.uses.names.add(node.id)
            return Var(node.id, symbols.where(node), shape)
        if node.id in _JSON_CONSTANTS:
            return _const(_JSON_CONSTANTS[node.id])
        if node.id in symbols.lost:
            problem = f"{node.id!r} has no value, because its step did not succeed. Assign it again first."
        elif symbols.catalog.find(node.id) or node.id in BUILTINS:
            problem = f"{node.id} is a function, not a value. Call it: {node.id}(...)."
        else:
            known = (variable for variable in symbols.shapes if not variable.startswith("%"))
            problem = f"{node.id!r} is not defined before this line. {suggest(node.id, known, 'variables')}"
        raise symbols.where(node).error(problem)

    def _attribute(self, node: ast.Attribute, name: str | None) -> Expr:
        value = self.check(node.value)
        where = self.symbols.where(node)
        if where.end is not None:
            where = where._replace(start=where.end - len(node.attr.encode()))
        if node.attr.startswith("_"):
            raise where.error('a name in a plan cannot start with an underscore. For a key, write x["_key"].')
        return Apply(
            operators.field, [value, _const(node.attr)], where, field_shape(value.shape, node.attr, where)
        )

    def _subscript(self, node: ast.Subscript, name: str | None) -> Expr:
        value = self.check(node.value)
        if isinstance(node.slice, ast.Slice):
            bounds = (node.slice.lower, node.slice.upper, node.slice.step)
            operands = [self.check(bound) if bound else _const(None) for bound in bounds]
            return self.apply(node, operators.section, value, *operands, shape=value.shape)
        key = self.check(node.slice)
        shape = value.shape.element
        if isinstance(key, Const) and isinstance(key.value, str):
            shape = field_shape(value.shape, key.value, self.symbols.where(node.slice))
        return self.apply(node, operators.index, value, key, shape=shape)

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set, name: str | None) -> Expr:
        whole: Expr
        if any(isinstance(item, ast.Starred) for item in node.elts):
            parts = [
                self.iterable(item.value)
                if isinstance(item, ast.Starred)
                else collect([self.check(item)], list)
                for item in node.elts
            ]
            whole = self.apply(node, operators.splice, *parts, shape=list_of(ANY))
            if isinstance(node, ast.Tuple):
                whole = self.apply(node, BUILTINS["tuple"], whole)
        else:
            whole = collect(
                [self.check(item) for item in node.elts], tuple if isinstance(node, ast.Tuple) else list
            )
        return self.apply(node, BUILTINS["set"], whole) if isinstance(node, ast.Set) else whole

    def _dict(self, node: ast.Dict, name: str | None) -> Expr:
        parts = [
            collect([collect([self.check(key), self.check(value)], tuple)], list)
            if key
            else self.check(value)
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        literals = [part.value[0] for part in parts if isinstance(part, Const)] if all(node.keys) else []
        if len(literals) == len(parts) and all(isinstance(key, str | int) for key, _ in literals):
            return _const(dict(literals))
        return self.apply(node, operators.merge, *parts)

    def _list_comprehension(self, node: ast.ListComp, name: str | None) -> Expr:
        return self.comprehension(node, node.elt, node.generators, name)

    def _set_comprehension(self, node: ast.SetComp, name: str | None) -> Expr:
        return self.apply(node, BUILTINS["set"], self.comprehension(node, node.elt, node.generators, None))

    def _dict_comprehension(self, node: ast.DictComp, name: str | None) -> Expr:
        value: ast.expr | None = node.value
        if value is None:  # Python 3.15 has {**d for d in ds}
            raise self.symbols.where(node).error(
                "a plan cannot unpack in a comprehension. Add a second `for`."
            )
        pairs = self.comprehension(node, ast.Tuple([node.key, value]), node.generators, None)
        return self.apply(node, operators.merge, pairs)

    def _f_string(self, node: ast.JoinedStr, name: str | None) -> Expr:
        return self.apply(node, operators.concatenate, *map(self.check, node.values), shape=STRING)

    def _formatted(self, node: ast.FormattedValue, name: str | None) -> Expr:
        value = self.check(node.value)
        spec = self.check(node.format_spec) if node.format_spec else _const("")
        return self.apply(node, operators.format_value, value, _const(node.conversion), spec)

    def _binary(self, node: ast.BinOp, name: str | None) -> Expr:
        if type(node.op) not in operators.BINARY:
            raise self.symbols.where(node).error("a plan has no such operator. Use + - * / // % ** & or |.")
        left, right = self.check(node.left), self.check(node.right)
        numeric = {left.shape.kind, right.shape.kind} <= {"integer", "number"}
        shape = (
            NUMBER if numeric else either(left.shape, right.shape) if isinstance(node.op, ast.Add) else ANY
        )
        return self.apply(node, operators.BINARY[type(node.op)], left, right, shape=shape)

    def _unary(self, node: ast.UnaryOp, name: str | None) -> Expr:
        if type(node.op) not in operators.UNARY:
            raise self.symbols.where(node).error("a plan has no ~ operator.")
        value = self.check(node.operand)
        if (
            isinstance(node.op, ast.USub)
            and isinstance(value, Const)
            and isinstance(value.value, int | float)
        ):
            return _const(-value.value)
        return self.apply(node, operators.UNARY[type(node.op)], value)

    def _choose(
        self, node: ast.expr, test: Expr, then: Callable[[], Expr], otherwise: Callable[[], Expr]
    ) -> Expr:
        with self.symbols.recording() as uses:
            first, second = then(), otherwise()
        return Choose(test, first, second, uses, self.symbols.where(node), either(first.shape, second.shape))

    def let(self, value: Expr, body: Callable[[ast.Name], Expr]) -> Expr:
        """Evaluate `value` once, for a `body` that may mention it several times."""
        temporary = self.symbols.temporary()
        self.symbols.shapes[temporary] = value.shape
        try:
            result = body(ast.Name(temporary))
        finally:
            del self.symbols.shapes[temporary]
        return Let(temporary, value, result, result.shape)

    def _conditional(self, node: ast.IfExp, name: str | None) -> Expr:
        test = self.check(node.test)
        return self._choose(node, test, lambda: self.check(node.body), lambda: self.check(node.orelse))

    def _boolean(self, node: ast.BoolOp, name: str | None) -> Expr:
        first, *others = node.values
        rest = ast.copy_location(ast.BoolOp(node.op, others), node) if others[1:] else others[0]

        def body(left: ast.Name) -> Expr:
            arms = [lambda: self.check(rest), lambda: self.check(left)]
            return self._choose(
                node, self.check(left), *(arms if isinstance(node.op, ast.And) else arms[::-1])
            )

        return self.let(self.check(first), body)

    def _comparison(self, node: ast.Compare, name: str | None) -> Expr:
        left, right = self.check(node.left), self.check(node.comparators[0])
        compare = operators.COMPARISONS[type(node.ops[0])]
        if len(node.ops) == 1:
            return self.apply(node, compare, left, right, shape=BOOLEAN)

        def chain(first: ast.Name, middle: ast.Name) -> Expr:  # a < b < c is a < b and b < c
            links: list[ast.expr] = [
                ast.copy_location(ast.Compare(first, node.ops[:1], [middle]), node),
                ast.copy_location(ast.Compare(middle, node.ops[1:], node.comparators[1:]), node),
            ]
            return self.check(ast.copy_location(ast.BoolOp(ast.And(), links), node))

        return self.let(left, lambda first: self.let(right, lambda middle: chain(first, middle)))

    def _await(self, node: ast.Await, name: str | None) -> Expr:
        return self.check(node.value, name)


def _const(value: Any) -> Const:
    return Const(value, shape_of_value(value))


def collect(items: list[Expr], kind: type[list[Any]] | type[tuple[Any, ...]]) -> Expr:
    alike = items and all(item.shape is items[0].shape for item in items)
    shape = list_of(items[0].shape if alike else ANY) if kind is list else ANY
    literals = [item.value for item in items if isinstance(item, Const)]
    return Const(kind(literals), shape) if len(literals) == len(items) else Collect(items, kind, shape)


_RULES: dict[type, Callable[[Expressions, Any, str | None], Expr]] = {
    ast.Attribute: Expressions._attribute,
    ast.Await: Expressions._await,
    ast.BinOp: Expressions._binary,
    ast.BoolOp: Expressions._boolean,
    ast.Call: check_call,
    ast.Compare: Expressions._comparison,
    ast.Constant: Expressions._constant,
    ast.Dict: Expressions._dict,
    ast.DictComp: Expressions._dict_comprehension,
    ast.FormattedValue: Expressions._formatted,
    ast.IfExp: Expressions._conditional,
    ast.JoinedStr: Expressions._f_string,
    ast.List: Expressions._sequence,
    ast.ListComp: Expressions._list_comprehension,
    ast.Name: Expressions._name,
    ast.Set: Expressions._sequence,
    ast.SetComp: Expressions._set_comprehension,
    ast.Subscript: Expressions._subscript,
    ast.Tuple: Expressions._sequence,
    ast.UnaryOp: Expressions._unary,
}
