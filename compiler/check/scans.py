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
from planstream.compiler.read.syntax import dotted_name
from planstream.workers.tool import AnyTool

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions


def scanned(checks: Expressions, scanner: str, generator: ast.GeneratorExp) -> ir.Expr:
    """A list on which the `scanner` gives what it would on the generator."""
    writes = [tool for tool in _tools_in(checks, generator, set()) if tool.effect == "write"]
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


def _tools_in(checks: Expressions, code: ast.AST, seen: set[str]) -> Iterator[AnyTool]:
    """Those that it calls, also by way of the plan's own functions."""
    for node in ast.walk(code):
        if isinstance(node, ast.Call) and (name := dotted_name(node.func)) not in seen:
            seen.add(name)
            if function := functions.find(checks, name):
                yield from _tools_in(checks, function.node, seen)
            elif tool := checks.symbols.catalog.find(name):
                yield tool
