"""Checks a call of a builtin, of a module's function, or of a method that changes nothing.

A function that is passed to one of them, as to `map` or as a `key=`, becomes the body of a comprehension. So
it may call tools, and those calls overlap.
"""

from __future__ import annotations

import ast
import functools
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from planstream.compiler import ir, kin
from planstream.compiler.check import changes, names
from planstream.compiler.check.classes import class_names
from planstream.compiler.check.literals import const
from planstream.compiler.check.scans import scanned
from planstream.compiler.check.targets import named_in
from planstream.compiler.compute import modules
from planstream.compiler.compute.changes import CHANGES, Default, default_dict
from planstream.compiler.compute.errors import RAISABLE
from planstream.compiler.compute.functions import (
    BUILTINS,
    Function,
    by_key,
    converting,
    is_instance,
    with_keywords,
    with_spread,
)
from planstream.compiler.compute.methods import METHODS
from planstream.compiler.read.syntax import dotted_name
from planstream.compiler.shapes import ANY, BOOLEAN, INTEGER, NUMBER, STRING, Shape, list_of
from planstream.compiler.source import suggest

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions

LAZY = ("map", "filter")
NAMES = sorted([*BUILTINS, *LAZY, "isinstance"])

_SHAPES = {"len": INTEGER, "int": INTEGER, "str": STRING}
_EMPTY: dict[str, object] = {"list": [], "dict": {}, "set": set(), "int": 0, "float": 0.0, "str": ""}
_METHOD_FIXES = {"format_map": "Use format(**values)."}


def _applied(
    checks: Expressions, node: ast.Call, function: Function, *leading: ir.Expr, shape: Shape = ANY
) -> ir.Apply:
    operation, access, view = function
    if any(isinstance(argument, ast.Starred) for argument in node.args):
        operands = [checks.check(ast.copy_location(ast.List(node.args), node))]
        operation, view = with_spread(operation, len(leading)), 0
        access = kin.Access(access.depth + 1, kin.ANYTHING.gives)
    else:
        operands = [checks.iterable(argument) for argument in node.args]
    keywords, options = [k.arg or "" for k in node.keywords], [checks.check(k.value) for k in node.keywords]
    if not all(keywords):
        access, view = kin.Access(min(access.depth + 1, kin.DEEP), kin.ANYTHING.gives), 0
    operation = with_keywords(operation, keywords)
    result = checks.apply(node, operation, *leading, *operands, *options, shape=shape, access=access)
    result.view = view
    return result


def builtin(checks: Expressions, name: str, node: ast.Call) -> ir.Expr:
    key = next((keyword for keyword in node.keywords if keyword.arg == "key"), None)
    match name, node.args:
        case (("map" | "filter"), _):
            problem = f"{name}() can only be passed straight to a function. Write list({name}(...)) here."
            raise checks.symbols.where(node).error(problem)
        case "isinstance", [value, classes]:
            test = functools.partial(is_instance, class_names(checks.symbols, classes))
            return checks.apply(node, test, checks.check(value), shape=BOOLEAN, access=kin.NONE)
        case "isinstance", _:
            raise checks.symbols.where(node).error("isinstance() takes a value and a class.")
        case (("sorted" | "min" | "max"), [_, *_]) if key:
            return _keyed(checks, node, name, key)
        case "next", [ast.Call(ast.Name("iter"), [items], []), *rest]:
            return builtin(
                checks, name, ast.copy_location(ast.Call(node.func, [items, *rest], node.keywords), node)
            )
        case (("any" | "all" | "next"), [first, *rest]) if generator := as_generator(checks, first):
            lazy = scanned(checks, name, generator)
            others = ast.copy_location(ast.Call(node.func, rest, node.keywords), node)
            return _applied(checks, others, BUILTINS[name], lazy)
    function = BUILTINS[name]
    if name in ("min", "max") and len(node.args) > 1:
        function = function._replace(access=kin.EITHER)
    result = _applied(checks, node, function, shape=_SHAPES.get(name, ANY))
    if name in ("sorted", "list", "reversed") and node.args and not isinstance(node.args[0], ast.Starred):
        result.shape = list_of(result.operands[0].shape.element)
    return result


def as_generator(checks: Expressions, node: ast.expr) -> ast.GeneratorExp | None:
    """A generator, or the one that means the same as this `map` or `filter`."""
    if isinstance(node, ast.GeneratorExp):
        return node
    if not (isinstance(node, ast.Call) and checks.is_builtin(name := dotted_name(node.func), LAZY)):
        return None
    if len(node.args) < 2 or node.keywords or (name == "filter" and len(node.args) > 2):
        raise checks.symbols.where(node).error(f"{name}() takes a function and a list.")
    function, *sources = node.args
    items: list[ast.expr] = [ast.Name(checks.symbols.temporary(), ast.Store()) for _ in sources]
    loop = ast.comprehension(items[0], sources[0], [], 0)
    if sources[1:]:
        loop = ast.comprehension(ast.Tuple(items), ast.Call(ast.Name("zip"), sources, []), [], 0)
    result: ast.expr = ast.copy_location(ast.Call(function, items, []), function)
    if name == "filter":
        is_none = isinstance(function, ast.Constant) and function.value is None
        loop.ifs, result = [items[0] if is_none else result], items[0]
    return ast.copy_location(ast.GeneratorExp(result, [loop]), node)


def _keyed(checks: Expressions, node: ast.Call, function: str, key: ast.keyword) -> ir.Expr:
    variable = ast.Name(checks.symbols.temporary())
    body: ast.expr
    match key.value:
        case ast.Lambda(ast.arguments(args=[parameter], defaults=[], posonlyargs=[], kwonlyargs=[]), body):
            variable = ast.Name(parameter.arg)
            if any(named_in(body)):
                raise checks.symbols.where(key).error("this lambda cannot use :=. Define a function.")
        case ast.Name() | ast.Attribute():
            body = ast.Call(key.value, [variable], [])
        case _:
            raise checks.symbols.where(key).error(
                "key= must be a function of one item: key=lambda x: x.price."
            )

    def pick(values: ast.Name) -> ir.Expr:
        keys = checks.comprehension(node, body, [ast.comprehension(variable, values, [], 0)], None)
        keywords, options = checks.keywords([keyword for keyword in node.keywords if keyword is not key])
        operation = with_keywords(functools.partial(by_key, function), keywords)
        shape = listed.shape if function == "sorted" else ANY if keywords else listed.shape.element
        result = checks.apply(node, operation, checks.check(values), keys, *options, shape=shape)
        items = kin.inside(result.operands[0].kin)
        result.kin = (
            kin.holding(items) if function == "sorted" else kin.any_of(items, *(o.kin for o in options))
        )
        return result

    is_alone = len(node.args) == 1 and not isinstance(node.args[0], ast.Starred)
    written = node.args[0] if is_alone else ast.List(node.args)
    source = checks.iterable(written)
    shape = list_of(source.shape.element)
    listed = checks.apply(node, BUILTINS["list"].operation, source, shape=shape, access=kin.COPY)
    return checks.let(listed, pick)


def exception(checks: Expressions, name: str, node: ast.Call) -> ir.Expr:
    return _applied(checks, node, Function(converting(RAISABLE[name])))


def method(checks: Expressions, node: ast.Call, attribute: ast.Attribute) -> ir.Expr:
    if attribute.attr in CHANGES:
        return changes.method_call(checks, node, attribute)
    value = checks.check(attribute.value)
    if attribute.attr not in METHODS:
        fix = _METHOD_FIXES.get(attribute.attr) or suggest(attribute.attr, [*METHODS, *CHANGES], "methods")
        raise checks.symbols.where(attribute).error(
            f"a plan cannot call the method {attribute.attr}(). {fix}"
        )
    return _applied(checks, node, METHODS[attribute.attr], value)


def module_call(checks: Expressions, full_name: str, node: ast.Call, variable: str | None) -> ir.Expr:
    where = checks.symbols.where(node)
    if full_name in modules.CLOCKS:
        return _applied(checks, node, Function(modules.CLOCKS[full_name]), _clock(checks, node, None))
    if full_name == "collections.defaultdict":
        return _default_dict(checks, node)
    if full_name == "json.dumps":
        node = ast.copy_location(
            ast.Call(node.func, node.args, list(map(_without_default, node.keywords))), node
        )
    if full_name in modules.FUNCTIONS:
        return _applied(checks, node, modules.FUNCTIONS[full_name])
    if full_name in modules.CONSTANTS:
        raise where.error(f"{full_name} is a value, and cannot be called.")
    if full_name == "asyncio.gather":
        if node.keywords:
            raise where.error("gather() takes no options in a plan. Put try around a call that may fail.")
        match node.args:
            case [ast.Starred(ast.ListComp() | ast.GeneratorExp() as calls)]:
                return checks.comprehension(calls, calls.elt, calls.generators, variable)
        return checks.check(ast.copy_location(ast.List(node.args), node))
    if len(node.args) != 1 or node.keywords:
        raise where.error(f"{full_name}() takes one argument.")
    if full_name in names.SLEEPS:
        return _clock(checks, node, checks.check(node.args[0]))
    return checks.check(node.args[0], variable)


def _without_default(keyword: ast.keyword) -> ast.keyword:
    if keyword.arg == "default" and dotted_name(keyword.value) == "str":
        return ast.keyword("default", ast.Constant(True))
    return keyword


def _clock(checks: Expressions, node: ast.Call, seconds: ir.Expr | None) -> ir.Clock:
    symbols = checks.symbols
    if seconds is not None:
        symbols.uses.writes.add(None)  # later reads wait for it, as they would for a write
    return ir.Clock(symbols.namer.numbered("<clock>"), seconds, symbols.where(node), NUMBER)


def _default_dict(checks: Expressions, node: ast.Call) -> ir.Expr:
    template: ir.Expr | None = None
    match node.args[:1]:
        case [ast.Name(name)] if name in _EMPTY:
            template = const(_EMPTY[name])
        case [ast.Name("Counter") | ast.Attribute(_, "Counter")]:
            template = const(Counter())
        case [ast.Lambda(ast.arguments(args=[]), body)]:
            template = checks.check(body)
    if not isinstance(template, ir.Const):
        raise checks.symbols.where(node).error(
            "defaultdict() takes list, set, dict, int, float, str, or a lambda that gives a literal."
        )
    empty = const(defaultdict(Default(template.value)))
    if len(node.args) == 1 and not node.keywords:
        return empty
    rest = ast.copy_location(ast.Call(node.func, node.args[1:], node.keywords), node)
    contents = _applied(checks, rest, BUILTINS["dict"])
    return checks.apply(node, default_dict, empty, contents, shape=empty.shape, access=kin.COPY)
