"""Checks the generator that `any`, `all` or `next` goes through, of which Python may need only the start.

Reads are made for all its items at once. A tool with no mark may change something, so a generator that calls
one becomes a loop, which stops at the item that decides.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from planstream.compiler import ir
from planstream.compiler.check import functions
from planstream.compiler.check.symbols import OwnFunction
from planstream.compiler.check.targets import named_in
from planstream.compiler.read.syntax import dotted_name
from planstream.workers.tool import AnyTool

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions


def scanned(checks: Expressions, scanner: str, generator: ast.GeneratorExp) -> ir.Expr:
    """A list on which the `scanner` gives what it would on the generator."""
    for source in (part for loop in generator.generators for part in _lazy_parts(loop.iter)):
        if any(_writes_in(checks, source, set())):
            raise checks.symbols.where(generator).error(
                f"{scanner}() stops early, so it cannot go over a generator, map() or filter() that holds a "
                "write. Use a for loop."
            )
    if taken := next(filter(checks.symbols.is_variable, named_in(generator)), None):
        raise checks.symbols.where(generator).error(
            f"a name that := assigns inside {scanner}() is its own, and {taken!r} is taken. Use a loop."
        )
    writes = list(_writes_in(checks, generator, set()))
    if not (writes and all(tool.is_unmarked for tool in writes)):
        return checks.comprehension(generator, generator.elt, generator.generators, None, lazy=True)
    symbols, first = checks.symbols, generator.generators[0]
    items, item = (ast.Name(symbols.temporary(), ast.Store()) for _ in range(2))
    decides = {"any": item, "all": ast.UnaryOp(ast.Not(), item), "next": ast.Constant(True)}[scanner]
    body: list[ast.stmt] = [
        ast.Assign([item], generator.elt),
        ast.If(decides, [ast.Return(ast.List([item]))], []),
    ]
    for loop in reversed(generator.generators):
        for test in reversed(loop.ifs):
            body = [ast.If(test, body, [])]
        body = [ast.For(loop.target, items if loop is first else loop.iter, body, [])]
    parameters = ast.arguments([], [ast.arg(items.id)], None, [], [], None, [])
    function = ast.FunctionDef(scanner, parameters, [*body, ast.Return(ast.List([]))], [], None)
    call = ast.copy_location(ast.Call(ast.Name(scanner), [first.iter], []), generator)
    return functions.call(checks, call, OwnFunction(function, symbols.line, symbols.scope))


def _lazy_parts(source: ast.expr) -> Iterator[ast.expr]:
    """The parts of a loop's source that Python computes only as far as the loop goes."""
    match source:
        case ast.GeneratorExp() | ast.Call(ast.Name("map" | "filter")):
            yield source
        case ast.Call(ast.Name("enumerate" | "zip" | "iter"), arguments):
            yield from (part for argument in arguments for part in _lazy_parts(argument))


def _writes_in(checks: Expressions, code: ast.AST, seen: set[str]) -> Iterator[AnyTool]:
    """The writing tools that it calls, also by way of the plan's own functions."""
    for name in map(dotted_name, _callees_in(code)):
        if name not in seen:
            seen.add(name)
            if function := functions.find(checks, name):
                yield from _writes_in(checks, function.node, seen)
            elif (tool := checks.symbols.catalog.find(name)) and tool.effect == "write":
                yield tool


def _callees_in(code: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(code):
        match node:
            case (
                ast.Call(ast.Name("map" | "filter"), [callee, *_])
                | ast.Call(callee)
                | ast.keyword("key", callee)
            ):
                yield callee
