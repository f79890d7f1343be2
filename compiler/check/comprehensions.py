"""Checks a comprehension or a generator, whose variables are its own."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from planstream.compiler import ir, kin
from planstream.compiler.check.targets import assign_to, named_in, names_in
from planstream.compiler.shapes import list_of

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions


def check_comprehension(
    checks: Expressions,
    node: ast.expr,
    element: ast.expr,
    loops: list[ast.comprehension],
    name: str | None,
    *,
    lazy: bool,
) -> ir.Each:
    symbols, where = checks.symbols, checks.symbols.where(node)
    first = checks.iterable(loops[0].iter)
    scope, variables, clauses = dict(symbols.scope), list[str](), []
    for own in named_in(node) if lazy else ():  # all its items are computed, and Python may stop sooner
        scope[own] = symbols.temporary(own)
        variables.append(scope[own])
    with symbols.recording() as uses, symbols.locals(scope, variables, keeps_names=True):
        for loop in loops:
            source = first if loop is loops[0] else checks.iterable(loop.iter)
            for own in names_in(loop.target):
                scope[own] = symbols.temporary(own)
                variables.append(scope[own])
            target = assign_to(checks, loop.target, source.shape.element, kin.inside(source.kin))
            clauses += [
                ir.Clause(target, source),
                *(ir.Clause(None, checks.check(test)) for test in loop.ifs),
            ]
        value = checks.check(element, name)
    if lazy and (uses.writes or uses.changes or uses.ends):
        raise where.error(
            "any(), all() and next() stop early, so they cannot hold a write or a change. Use a for loop."
        )
    if any(clause.target is not None and uses.may_change_items(clause.value) for clause in clauses):
        raise where.error("this may change what it goes over. Go over a copy: list(...).")
    return ir.Each(clauses, value, lazy, uses, where, list_of(value.shape), kin.holding(value.kin))
