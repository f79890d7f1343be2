"""Checks the ways to change a list, a dict or a set: its methods, `x[k] = v`, `del x[k]` and `+=`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from planstream.compiler import ir, kin
from planstream.compiler.check.literals import const
from planstream.compiler.compute import changes, operators
from planstream.compiler.compute.functions import with_keywords
from planstream.compiler.kin import Kin
from planstream.compiler.shapes import ANY, NUMBER, STRING, Shape, after_changes

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions

_NUMBERS = ("integer", "number", "boolean")


def _change(
    checks: Expressions,
    node: ast.expr,
    function: Callable[..., Any],
    target: ir.Expr,
    *arguments: ir.Expr,
    depth: int = 0,
    gives_item: bool = False,
) -> ir.Change:
    changed = target.kin or Kin()
    variable = target.name if isinstance(target, ir.Var) else "%"
    checks.symbols.change(None if variable.startswith("%") else variable, changed)
    where = checks.symbols.where(node)
    return ir.Change(
        function, [target, *arguments], where, ANY, depth, changed.inside if gives_item else None
    )


def _once(checks: Expressions, value: ir.Expr, body: Callable[[ast.Name], ir.Expr]) -> ir.Expr:
    """As `Expressions.let`, but a variable stays itself, so that it is known which object is changed."""
    return body(ast.Name(value.name)) if isinstance(value, ir.Var) else checks.let(value, body)


def _put_in(target: ir.Expr, *items: Kin | None) -> None:
    if target.kin:
        kin.any_of(target.kin.inside, *items)


def method_call(checks: Expressions, node: ast.Call, attribute: ast.Attribute) -> ir.Expr:
    name, method = attribute.attr, changes.CHANGES[attribute.attr]
    target = checks.check(attribute.value)
    result: ir.Expr
    if name == "sort":
        result = _once(checks, target, functools.partial(_sort, checks, node))
    elif name == "remove" and len(node.args) == 1 and not node.keywords:
        result = _once(checks, target, functools.partial(_remove, checks, node))
    else:
        arguments = [checks.iterable(argument) for argument in node.args]
        names, options = checks.keywords(node.keywords)
        for source, argument in zip(node.args, arguments, strict=True):
            _refuse_reading_target(checks, source, argument, target)
            _put_in(target, *_kins_stored(method, source, argument))
        _put_in(target, *(option.kin for option in options))
        operation = with_keywords(method.operation, names)
        operands = [target, *arguments, *options]
        result = _change(checks, node, operation, *operands, depth=method.depth, gives_item=method.gives_item)
    return result


def _kins_stored(method: changes.Method, source: ast.expr, argument: ir.Expr) -> list[Kin | None]:
    if method.depth == 0:
        return [argument.kin]
    items = kin.inside(argument.kin)
    may_be_pairs = method.depth == 2 and not isinstance(source, ast.Dict | ast.DictComp)
    return [items, kin.inside(items)] if may_be_pairs else [items]


def _refuse_reading_target(checks: Expressions, source: ast.expr, argument: ir.Expr, target: ir.Expr) -> None:
    """Python would show a generator the items that it has already added."""
    if isinstance(argument, ir.Each) and not isinstance(source, ast.ListComp) and target.kin:
        symbols = checks.symbols
        if any(target.kin.root in symbols.kinship.of(name).levels() for name in argument.uses.names):
            raise symbols.where(source).error("this generator reads what it is filling. Use a for loop.")


def _sort(checks: Expressions, node: ast.Call, target: ast.Name) -> ir.Expr:
    if node.args:
        raise checks.symbols.where(node).error("sort() takes only key= and reverse=.")
    ordered = checks.builtin("sorted", ast.copy_location(ast.Call(target, [target], node.keywords), node))
    return _change(checks, node, changes.CHANGES["sort"].operation, checks.check(target), ordered, depth=1)


def _remove(checks: Expressions, node: ast.Call, target: ast.Name) -> ir.Expr:
    place = checks.apply(node, changes.locate, checks.check(target), checks.check(node.args[0]))
    return _change(checks, node, changes.CHANGES["remove"].operation, checks.check(target), place)


def item_or_default(checks: Expressions, node: ast.expr, mapping: ir.Expr, key: ir.Expr) -> ir.Expr:
    """`mapping[key]` for a defaultdict, which adds the key if it lacks it."""

    def read(name: ast.Name) -> ir.Expr:
        default = checks.apply(node, changes.default_of, checks.check(name), access=kin.NONE)
        setdefault = changes.CHANGES["setdefault"].operation
        item = _change(checks, node, setdefault, checks.check(name), key, default, gives_item=True)
        item.shape = mapping.shape.item or ANY
        return item

    return _once(checks, mapping, read)


def _container_and_key(checks: Expressions, target: ast.expr) -> tuple[ir.Expr, ir.Expr]:
    match target:
        case ast.Subscript(whole, ast.Slice(lower, upper, step)):
            container = checks.check(whole)
            bounds = [checks.check(bound) if bound else const(None) for bound in (lower, upper, step)]
            return container, checks.apply(target, operators.make_slice, *bounds, access=kin.NONE)
        case ast.Subscript(whole, key):
            return checks.check(whole), checks.check(key)
        case ast.Attribute(whole, name) if not name.startswith("_"):
            return checks.check(whole), const(name)
    raise checks.symbols.where(target).error('only an item or a field can be changed here, as in x["key"].')


def store(checks: Expressions, target: ast.expr, stored: Kin) -> ir.Store:
    symbols = checks.symbols
    container, key = _container_and_key(checks, target)
    is_slice = isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice)
    _put_in(container, stored.inside if is_slice else stored)
    value = ir.Var(symbols.temporary(), symbols.where(target), ANY, stored)
    change = _change(checks, target, changes.store, container, key, value, depth=int(is_slice))
    return ir.Store(value.name, change)


def delete(checks: Expressions, target: ast.expr) -> ir.Expr:
    return _change(checks, target, changes.delete, *_container_and_key(checks, target))


def update(checks: Expressions, node: ast.AugAssign) -> ir.Statement:
    symbols, target = checks.symbols, node.target
    whole = ast.copy_location(ast.BinOp(target, node.op, node.value), node)
    if isinstance(target, ast.Name):
        variable, value = checks.variable_to_assign(target), _updated(checks, whole, checks.check(target))
        symbols.assign(variable, value.shape, value.kin, is_update=True)
        return ir.Assign([variable], value)
    if isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice):
        raise symbols.where(target).error("a plan cannot update a slice. Write x[a:b] = x[a:b] + ...")

    def change(container: ast.Name, key: ast.Name) -> ir.Expr:
        new = _updated(checks, whole, checks.check(ast.copy_location(ast.Subscript(container, key), target)))
        _put_in(checks.check(container), new.kin)
        return _change(checks, target, changes.store, checks.check(container), checks.check(key), new)

    container, key = _container_and_key(checks, target)
    result = _once(checks, container, lambda first: checks.let(key, lambda second: change(first, second)))
    return ir.Assign([], result)


def _updated(checks: Expressions, node: ast.BinOp, old: ir.Expr) -> ir.Expr:
    """The value of `old += ...`. Only what may be a container needs the heap."""
    pure, right = checks.operator(node), checks.check(node.right)
    in_place = changes.UPDATES.get(type(node.op))
    adds_number = isinstance(node.op, ast.Add | ast.Sub) and isinstance(right, ir.Const)
    adds_number = adds_number and right.shape.kind in _NUMBERS
    if in_place is None or adds_number or old.shape.kind in (*_NUMBERS, "string"):
        function = functools.partial(changes.update_scalar, pure)
        return checks.apply(node, function, old, right, shape=_scalar(old.shape))
    _put_in(old, kin.inside(right.kin))
    change = _change(checks, node, in_place, old, right, depth=1)
    change.is_update, change.kin = True, old.kin
    change.shape = after_changes(old.shape)
    return change


def _scalar(shape: Shape) -> Shape:
    if shape.kind in _NUMBERS:
        return NUMBER
    return STRING if shape.kind == "string" else ANY
