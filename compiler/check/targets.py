"""Checks what is assigned to: a name, an item, or several of them at once."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from planstream.compiler import ir
from planstream.compiler.check import changes
from planstream.compiler.kin import Kin
from planstream.compiler.shapes import ANY, Shape, list_of

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions


def assign_to(checks: Expressions, target: ast.expr, shape: Shape, kin: Kin | None) -> ir.Target:
    """Check a target that is given a value of this shape and kin, and declare its variables."""
    kin = kin or Kin()
    if isinstance(target, ast.Name):
        variable = checks.variable_to_assign(target)
        checks.symbols.assign(variable, shape, kin)
        return variable
    if not isinstance(target, ast.Tuple | ast.List):
        return changes.store(checks, target, kin)
    where = checks.symbols.where(target)
    stars = [i for i, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
    if len(stars) > 1:
        raise where.error("only one variable can have a *.")
    with checks.deeper(target, 1):
        parts = [
            assign_to(checks, part.value, list_of(ANY), Kin(kin.inside))
            if isinstance(part, ast.Starred)
            else assign_to(checks, part, shape.element, kin.inside)
            for part in target.elts
        ]
    return ir.Unpack(parts, stars[0] if stars else None, where, kin)


def names_in(target: ast.expr) -> Iterator[str]:
    """The names that a target assigns."""
    parts = [target]
    while parts:
        match parts.pop():
            case ast.Name(name):
                yield name
            case ast.Starred(part):
                parts.append(part)
            case ast.Tuple(inner) | ast.List(inner):
                parts += inner


def named_in(code: ast.AST) -> Iterator[str]:
    """The names that `:=` assigns in an expression, outside its lambdas."""
    parts = [code]
    while parts:
        if isinstance(part := parts.pop(), ast.NamedExpr):
            yield part.target.id
        if not isinstance(part, ast.Lambda):
            parts += ast.iter_child_nodes(part)
