"""Checks an expression against what the tools' schemas say, and reduces it to the IR."""

import ast
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from planstream.compiler import kin
from planstream.compiler.check import changes, functions, library, names
from planstream.compiler.check.calls import check_call
from planstream.compiler.check.comprehensions import check_comprehension
from planstream.compiler.check.literals import collect, const
from planstream.compiler.check.symbols import Symbols
from planstream.compiler.compute import operators
from planstream.compiler.compute.functions import BUILTINS, class_name
from planstream.compiler.compute.modules import CONSTANTS, MODULES
from planstream.compiler.ir import Apply, Block, Choose, Const, Each, Expr, Let, Named, Var
from planstream.compiler.read.syntax import Syntax, dotted_name
from planstream.compiler.shapes import ANY, BOOLEAN, NUMBER, STRING, Shape, either, field_shape, list_of
from planstream.compiler.source import suggest

MAX_DEPTH = 64
_CONSTANTS = {"true": True, "false": False, "null": None, "__name__": "__main__"}
_REFUSED: dict[type, str] = {
    ast.Lambda: "a lambda can only be given a name, be a key=, or be passed to map() or filter().",
    ast.GeneratorExp: "a generator can only be passed straight to a function. Use [...] here.",
    ast.Starred: "a plan cannot pass *arguments here. Write each one out.",
}
_ACCESS: dict[type, kin.Access] = {
    **dict.fromkeys((ast.Add, ast.Mult, ast.BitOr, ast.BitAnd, ast.Sub), kin.COPY),
    **dict.fromkeys((ast.Is, ast.IsNot), kin.NONE),
    **dict.fromkeys((ast.In, ast.NotIn), kin.SEARCH),
}
_TOO_DEEP = f"this step is nested more than {MAX_DEPTH} deep. Split it into several, or use sum([...])."


class Expressions:
    """The checker for expressions. It turns each Python expression into the IR, or raises `PlanError`.

    Attributes:
        check_body: Checks the statements of one of the plan's functions. Whoever builds blocks provides it.
        calling: The functions whose bodies are being checked, and in `returned`, what each may return.
        copied: How much of their syntax has been checked in all.
    """

    check_body: Callable[[list[ast.stmt]], Block]

    def __init__(self, symbols: Symbols, syntax: Syntax) -> None:
        self.symbols = symbols
        self.syntax = syntax
        self.calling: list[ast.AST] = []
        self.returned: list[list[Expr]] = []
        self.copied = 0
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
            self._depth += 1
            if depth >= MAX_DEPTH:
                raise symbols.where(node).error(_TOO_DEEP)
            return rule(self, node, name)
        finally:
            self._depth = depth

    @contextmanager
    def deeper(self, node: ast.expr, levels: int) -> Iterator[None]:
        depth = self._depth
        try:
            self._depth += levels
            if self._depth > MAX_DEPTH:
                raise self.symbols.where(node).error(_TOO_DEEP)
            yield
        finally:
            self._depth = depth

    def apply(
        self,
        node: ast.expr,
        function: Callable[..., Any],
        *operands: Expr,
        shape: Shape = ANY,
        access: kin.Access = kin.READ,
    ) -> Apply:
        gives = access.gives([operand.kin for operand in operands] or [None])
        return Apply(function, list(operands), self.symbols.where(node), shape, access.depth, gives)

    def variable_to_assign(self, target: ast.Name) -> str:
        if target.id.startswith("_") and target.id != "_":
            raise self.symbols.where(target).error("a name in a plan cannot start with an underscore.")
        return self.symbols.resolve(target.id)

    def keywords(self, keywords: list[ast.keyword]) -> tuple[list[str], list[Expr]]:
        for keyword in keywords:
            if keyword.arg is None:
                raise self.symbols.where(keyword).error(
                    "a plan cannot pass **arguments here. Write each one out."
                )
        return [keyword.arg or "" for keyword in keywords], [self.check(k.value) for k in keywords]

    def is_builtin(self, name: str, among: Collection[str]) -> bool:
        return name in among and not (self.symbols.catalog.find(name) or functions.find(self, name))

    def builtin(self, name: str, node: ast.Call) -> Expr:
        return library.builtin(self, name, node)

    def comprehension(
        self,
        node: ast.expr,
        element: ast.expr,
        loops: list[ast.comprehension],
        name: str | None,
        *,
        lazy: bool = False,
    ) -> Each:
        with self.deeper(node, sum(1 + len(loop.ifs) for loop in loops)):
            return check_comprehension(self, node, element, loops, name, lazy=lazy)

    def iterable(self, node: ast.expr) -> Expr:
        """As `check`, in a place where a generator is used up at once."""
        if type(node) in (ast.Call, ast.GeneratorExp) and (generator := library.as_generator(self, node)):
            return self.comprehension(node, generator.elt, generator.generators, None)
        return self.check(node)

    def _constant(self, node: ast.Constant, name: str | None) -> Expr:
        if node.value is ...:
            raise self.symbols.where(node).error("... is not a value. Write out what belongs here.")
        return const(node.value)

    def _name(self, node: ast.Name, name: str | None) -> Expr:
        symbols = self.symbols
        variable = symbols.resolve(node.id)
        if variable in symbols.shapes:
            shape, kin = symbols.read(variable)
            return Var(variable, symbols.where(node), shape, kin)
        if node.id in _CONSTANTS:
            return const(_CONSTANTS[node.id])
        if (full_name := names.full_name(symbols, node.id)) in CONSTANTS:
            return const(CONSTANTS[full_name])
        if variable in symbols.lost:
            problem = f"{node.id!r} has no value, because its step did not succeed. Assign it again first."
        elif symbols.catalog.find(node.id) or node.id in library.NAMES or functions.find(self, node.id):
            problem = f"{node.id} is a function, not a value. Call it: {node.id}(...)."
        elif node.id in MODULES and variable in symbols.meanings:
            problem = f"{node.id} is a module, not a value. Call one of its functions."
        else:
            known = (other.partition("%")[0] for other in symbols.shapes if not other.startswith("%"))
            problem = f"{node.id!r} is not defined before this line. {suggest(node.id, known, 'variables')}"
        raise symbols.where(node).error(problem)

    def _attribute(self, node: ast.Attribute, name: str | None) -> Expr:
        match node:
            case ast.Attribute(ast.Call(ast.Name("type"), [whole], []), "__name__"):
                return self.apply(node, class_name, self.check(whole), shape=STRING, access=kin.NONE)
        written = dotted_name(node)
        if written and not self.symbols.is_variable(written.partition(".")[0]):
            if (full_name := names.full_name(self.symbols, written)) in CONSTANTS:
                return const(CONSTANTS[full_name])
            if full_name:
                raise self.symbols.where(node).error(f"{written} is a function, not a value. Call it.")
            if lack := names.lack_in_module(self.symbols, written):
                raise self.symbols.where(node).error(lack)
        value = self.check(node.value)
        where = self.symbols.where(node)
        if where.end is not None:
            where = where._replace(start=where.end - len(node.attr.encode()))
        if node.attr.startswith("_"):
            raise where.error('a name in a plan cannot start with an underscore. For a key, write x["_key"].')
        shape = field_shape(value.shape, node.attr, where)
        return Apply(operators.field, [value, const(node.attr)], where, shape, 1, kin.inside(value.kin))

    def _subscript(self, node: ast.Subscript, name: str | None) -> Expr:
        value = self.check(node.value)
        if isinstance(node.slice, ast.Slice):
            bounds = (node.slice.lower, node.slice.upper, node.slice.step)
            operands = [self.check(bound) if bound else const(None) for bound in bounds]
            return self.apply(node, operators.section, value, *operands, shape=value.shape, access=kin.COPY)
        key = self.check(node.slice)
        if value.shape.kind == "defaultdict":
            return changes.item_or_default(self, node, value, key)
        shape = value.shape.element
        if isinstance(key, Const) and isinstance(key.value, str):
            shape = field_shape(value.shape, key.value, self.symbols.where(node.slice))
        return self.apply(node, operators.index, value, key, shape=shape, access=kin.ITEM)

    def _sequence(self, node: ast.List | ast.Tuple | ast.Set, name: str | None) -> Expr:
        whole: Expr
        if any(isinstance(item, ast.Starred) for item in node.elts):
            parts = [
                self.iterable(item.value)
                if isinstance(item, ast.Starred)
                else collect([self.check(item)], list)
                for item in node.elts
            ]
            whole = self.apply(node, operators.splice, *parts, shape=list_of(ANY), access=kin.COPY)
            if isinstance(node, ast.Tuple):
                whole = self.apply(node, BUILTINS["tuple"].operation, whole, access=kin.COPY)
        else:
            whole = collect(
                [self.check(item) for item in node.elts], tuple if isinstance(node, ast.Tuple) else list
            )
        return self.apply(node, BUILTINS["set"].operation, whole) if isinstance(node, ast.Set) else whole

    def _dict(self, node: ast.Dict, name: str | None) -> Expr:
        parts, values = [], []
        for key, source in zip(node.keys, node.values, strict=True):
            pair = [self.check(key), self.check(source)] if key else [self.check(source)]
            values.append(pair[1].kin if key else kin.inside(pair[0].kin))
            parts.append(collect([collect(pair, tuple)], list) if key else pair[0])
        literals = [part.value[0] for part in parts if isinstance(part, Const)] if all(node.keys) else []
        if len(literals) == len(parts) and all(isinstance(key, str | int) for key, _ in literals):
            return const(dict(literals))
        return self.apply(node, operators.merge, *parts, access=kin.Access(1, lambda _: kin.holding(*values)))

    def _list_comprehension(self, node: ast.ListComp, name: str | None) -> Expr:
        return self.comprehension(node, node.elt, node.generators, name)

    def _set_comprehension(self, node: ast.SetComp, name: str | None) -> Expr:
        items = self.comprehension(node, node.elt, node.generators, None)
        return self.apply(node, BUILTINS["set"].operation, items)

    def _dict_comprehension(self, node: ast.DictComp, name: str | None) -> Expr:
        value: ast.expr | None = node.value
        if value is None:  # Python 3.15 has {**d for d in ds}
            raise self.symbols.where(node).error(
                "a plan cannot unpack in a comprehension. Add a second `for`."
            )
        pairs = self.comprehension(node, ast.Tuple([node.key, value]), node.generators, None)
        return self.apply(node, operators.merge, pairs, access=kin.ITEM)

    def _f_string(self, node: ast.JoinedStr, name: str | None) -> Expr:
        return self.apply(
            node, operators.concatenate, *map(self.check, node.values), shape=STRING, access=kin.NONE
        )

    def _formatted(self, node: ast.FormattedValue, name: str | None) -> Expr:
        value = self.check(node.value)
        spec = self.check(node.format_spec) if node.format_spec else const("")
        return self.apply(node, operators.format_value, value, const(node.conversion), spec)

    def operator(self, node: ast.BinOp) -> operators.Operation:
        if type(node.op) not in operators.BINARY:
            raise self.symbols.where(node).error("a plan has no such operator. Use + - * / // % ** & or |.")
        return operators.BINARY[type(node.op)]

    def _binary(self, node: ast.BinOp, name: str | None) -> Expr:
        operation, left, right = self.operator(node), self.check(node.left), self.check(node.right)
        numeric = {left.shape.kind, right.shape.kind} <= {"integer", "number"}
        shape = (
            NUMBER if numeric else either(left.shape, right.shape) if isinstance(node.op, ast.Add) else ANY
        )
        return self.apply(
            node, operation, left, right, shape=shape, access=_ACCESS.get(type(node.op), kin.READ)
        )

    def _unary(self, node: ast.UnaryOp, name: str | None) -> Expr:
        if type(node.op) not in operators.UNARY:
            raise self.symbols.where(node).error("a plan has no ~ operator.")
        value = self.check(node.operand)
        if (
            isinstance(node.op, ast.USub)
            and isinstance(value, Const)
            and isinstance(value.value, int | float)
        ):
            return const(-value.value)
        return self.apply(node, operators.UNARY[type(node.op)], value, access=kin.GLANCE)

    def _choose(
        self, node: ast.expr, test: Expr, then: Callable[[], Expr], otherwise: Callable[[], Expr]
    ) -> Expr:
        with self.symbols.recording() as uses:
            first, second = then(), otherwise()
        where, shape = self.symbols.where(node), either(first.shape, second.shape)
        return Choose(test, first, second, uses, where, shape, kin.any_of(first.kin, second.kin))

    def let(self, value: Expr, body: Callable[[ast.Name], Expr]) -> Expr:
        """Evaluate `value` once, for a `body` that may mention it several times."""
        symbols = self.symbols
        temporary = symbols.temporary()
        symbols.shapes[temporary], symbols.kinship.kins[temporary] = value.shape, value.kin or kin.Kin()
        try:
            result = body(ast.Name(temporary))
        finally:
            del symbols.shapes[temporary]
        return Let(temporary, value, result, result.shape, result.kin)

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
            access = _ACCESS.get(type(node.ops[0]), kin.READ)
            return self.apply(node, compare, left, right, shape=BOOLEAN, access=access)

        def chain(first: ast.Name, middle: ast.Name) -> Expr:  # a < b < c is a < b and b < c
            links: list[ast.expr] = [
                ast.copy_location(ast.Compare(first, node.ops[:1], [middle]), node),
                ast.copy_location(ast.Compare(middle, node.ops[1:], node.comparators[1:]), node),
            ]
            return self.check(ast.copy_location(ast.BoolOp(ast.And(), links), node))

        return self.let(left, lambda first: self.let(right, lambda middle: chain(first, middle)))

    def _named(self, node: ast.NamedExpr, name: str | None) -> Expr:
        value, variable = self.check(node.value, node.target.id), self.variable_to_assign(node.target)
        return Named(
            variable, value, value.shape, self.symbols.assign_midway(variable, value.shape, value.kin)
        )

    def _await(self, node: ast.Await, name: str | None) -> Expr:
        return self.check(node.value, name)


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
    ast.NamedExpr: Expressions._named,
    ast.Set: Expressions._sequence,
    ast.SetComp: Expressions._set_comprehension,
    ast.Subscript: Expressions._subscript,
    ast.Tuple: Expressions._sequence,
    ast.UnaryOp: Expressions._unary,
}
