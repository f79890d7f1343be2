"""Checks the functions that a plan defines, with `def` or `lambda`.

A function is never a value. Each call of one is checked as a fresh copy of its body, with the shapes of that
call's arguments, so the tools in it get their checks, their names and their overlap as any others do.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from planstream.compiler import ir, kin
from planstream.compiler.check.literals import const
from planstream.compiler.check.symbols import OwnFunction
from planstream.compiler.check.targets import named_in
from planstream.compiler.compute import operators
from planstream.compiler.shapes import ANY, either
from planstream.compiler.source import Line, Where

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions

MAX_COPIED = 200_000  # parts of syntax, in all the copies of a plan's functions

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_OWN_SCOPE = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def define(checks: Expressions, name: str, node: FunctionNode, *, in_block: bool) -> None:
    symbols, where = checks.symbols, Where(checks.symbols.line)
    variable = checks.variable_to_assign(ast.Name(name))
    if in_block and (variable in symbols.shapes or variable in symbols.meanings):
        raise where.error(f"a block cannot define {name!r} again. Give this function another name.")
    _defaults(node, where)
    symbols.define(name, OwnFunction(node, symbols.line, symbols.scope))


def find(checks: Expressions, name: str) -> OwnFunction | None:
    """The function of this name, which an earlier plan may have defined."""
    symbols = checks.symbols
    variable = symbols.resolve(name)
    earlier = symbols.definitions.get(variable)
    if variable not in symbols.meanings and earlier and earlier.kind == "def":
        line = Line(1, "", earlier.text)
        for statement in checks.syntax.parse(line, line.code):
            for node in ast.walk(statement):
                if function := _defined_by(node, name):
                    symbols.meanings[variable] = OwnFunction(function, line, {})
                    break
    meaning = symbols.meanings.get(variable)
    return meaning if isinstance(meaning, OwnFunction) else None


def _defined_by(node: ast.AST, name: str) -> FunctionNode | None:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() if node.name == name:
            return node
        case ast.Assign([ast.Name(target)], ast.Lambda() as function) if target == name:
            return function
    return None


def _body(node: FunctionNode) -> list[ast.stmt]:
    return [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body


def _defaults(node: FunctionNode, where: Where) -> dict[str, object]:
    given = node.args
    if given.vararg or given.kwarg or getattr(node, "decorator_list", None):
        raise where.error("a function in a plan takes no *args, no **kwargs and no decorator.")
    positional = [*given.posonlyargs, *given.args]
    pairs = [
        *zip(reversed(positional), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    try:
        defaults = {parameter.arg: ast.literal_eval(value) for parameter, value in pairs if value}
        hash(tuple(defaults.values()))
    except (ValueError, TypeError, RecursionError, OverflowError):
        raise where.error("a default must be a number, a string or None. Pass other values in.") from None
    return defaults


def call(checks: Expressions, node: ast.Call, function: OwnFunction) -> ir.Expr:
    symbols, where, given = checks.symbols, checks.symbols.where(node), function.node.args
    defaults = _defaults(function.node, where)
    positional = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
    parameters = [*positional, *(parameter.arg for parameter in given.kwonlyargs)]
    if function.node in checks.calling:
        raise where.error("a function in a plan cannot call itself. Use a while loop and a list of work.")
    if any(isinstance(argument, ast.Starred) for argument in node.args):
        return _call_with_spread(checks, node, function, positional, defaults)
    if len(node.args) > len(positional):
        raise where.error(f"this function takes only these arguments: {', '.join(positional) or 'none'}.")
    sources = dict(zip(positional, node.args, strict=False))
    for keyword in node.keywords:
        if keyword.arg is None or keyword.arg in sources or keyword.arg not in parameters:
            raise where.error(f"this function's arguments are {', '.join(parameters) or 'none'}, once each.")
        sources[keyword.arg] = keyword.value
    with symbols.recording() as passed:
        arguments = {name: checks.iterable(source) for name, source in sources.items()}
    for name in parameters:
        if name not in arguments and name not in defaults:
            raise where.error(f"this function needs the argument {name!r}.")
        if name not in arguments:
            arguments[name] = const(defaults[name])
    checks.copied += sum(1 for _ in ast.walk(function.node))
    if checks.copied > MAX_COPIED:
        raise where.error("the plan's functions call one another in too many places. Use a loop.")
    own = {name: symbols.temporary(name) for name in (*parameters, *_local_names(function.node))}
    with checks.deeper(node, 2):
        inline = _inline(checks, function, own, arguments)
    inline.text = ast.dump(node) if inline.uses.writes else ""
    inline.uses.include(passed)
    return inline


def _inline(
    checks: Expressions, function: OwnFunction, own: dict[str, str], arguments: dict[str, ir.Expr]
) -> ir.Inline:
    symbols, line = checks.symbols, checks.symbols.line
    checks.calling.append(function.node)
    returned: list[ir.Expr] = []
    checks.returned.append(returned)
    symbols.line = function.line
    try:
        with symbols.recording() as uses, symbols.locals({**function.scope, **own}, list(own.values())):
            for name, argument in arguments.items():
                symbols.assign(own[name], argument.shape, argument.kin)
            body = checks.check_body(_body(function.node))
    finally:
        symbols.line = line
        checks.calling.pop()
        checks.returned.pop()
    shape = functools.reduce(either, [value.shape for value in returned] or [ANY])
    bound = {own[name]: argument for name, argument in arguments.items()}
    return ir.Inline(bound, body, uses, shape, kin.any_of(*(value.kin for value in returned)))


def _call_with_spread(
    checks: Expressions,
    node: ast.Call,
    function: OwnFunction,
    positional: list[str],
    defaults: dict[str, object],
) -> ir.Expr:
    named = {keyword.arg for keyword in node.keywords}
    wanted = [name for name in positional if name not in named]
    optional = const(tuple(defaults[name] for name in wanted if name in defaults))
    listed = ast.copy_location(ast.List(node.args), node)
    operands = checks.check(listed), const(len(wanted)), optional
    filled = checks.apply(node, operators.fill_arguments, *operands, access=kin.COPY)

    def body(values: ast.Name) -> ir.Expr:
        parts: list[ast.expr] = [ast.Subscript(values, ast.Constant(i)) for i in range(len(wanted))]
        return call(checks, ast.copy_location(ast.Call(node.func, parts, node.keywords), node), function)

    return checks.let(filled, body)


def _local_names(function: FunctionNode) -> Iterator[str]:
    """As in Python, a name that is assigned anywhere in a function is local in all of it."""
    nodes: list[ast.AST] = [*_body(function)]
    while nodes:
        match node := nodes.pop():
            case ast.Name(name, ast.Store()) | ast.ExceptHandler(_, str(name)):
                yield name
            case ast.alias(name, other):
                yield other or name
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                yield name
                continue
        if not isinstance(node, _OWN_SCOPE):
            nodes += ast.iter_child_nodes(node)
        else:
            yield from named_in(node)
