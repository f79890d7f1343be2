"""The checks for a call of a tool, or of `keep`, `attempt`, `again` or `extract`.

`check_call` also says what any other name that is called stands for.
"""

from __future__ import annotations

import ast
import builtins
import functools
import itertools
import re
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from planstream.compiler import ir, kin
from planstream.compiler.catalog import RESERVED
from planstream.compiler.check import functions, library, names
from planstream.compiler.check.extraction import schema_of_fields
from planstream.compiler.check.literals import const
from planstream.compiler.check.symbols import OwnFunction
from planstream.compiler.compute import fields, operators
from planstream.compiler.compute.copies import unshared
from planstream.compiler.compute.errors import RAISABLE
from planstream.compiler.compute.functions import keyword_arguments
from planstream.compiler.ir import Attempt, Const, Expr, Invoke, Keep
from planstream.compiler.read.syntax import dotted_name
from planstream.compiler.shapes import ANY, Shape, field_shape, list_of, shape_of_schema
from planstream.compiler.source import Where, suggest
from planstream.workers.contracts.contract import Misfit
from planstream.workers.tool import AnyTool

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions

MAX_SPREAD = 16  # optional parameters that a * may fill
_INCIDENTAL = re.compile(r"%\d+|(?<=\d)\.0\b")  # the number of a temporary, and 5.0 for 5


def check_call(checks: Expressions, node: ast.Call, name: str | None) -> Expr:
    symbols = checks.symbols
    callee = dotted_name(node.func)
    if function := functions.find(checks, callee):
        return functions.call(checks, node, function)
    tool = symbols.catalog.find(callee) if callee else None
    if tool is not None:
        symbols.uses.calls = True
        symbols.called.add(tool.name)
        if symbols.catalog.supplied.get("extract") is tool:
            return _extract(checks, node, tool, name)
        return _tool_call(checks, node, tool, name)
    if callee == "keep":
        return _keep(checks, node, name)
    if callee == "attempt":
        return _attempt(checks, node, name)
    if callee == "again" and not symbols.is_variable(callee):
        return _again(checks, node, name)
    if callee in library.NAMES:
        return library.builtin(checks, callee, node)
    if callee in RAISABLE:
        return library.exception(checks, callee, node)
    if full_name := names.full_name(symbols, callee):
        return library.module_call(checks, full_name, node, name)
    match node:
        case ast.Call(ast.Lambda() as body):
            return functions.call(checks, node, OwnFunction(body, symbols.line, symbols.scope))
        case ast.Call(ast.Attribute() as method) if not callee or symbols.is_variable(
            callee.partition(".")[0]
        ):
            return library.method(checks, node, method)
        case ast.Call(ast.Attribute(ast.Name("str"), attribute), [first, *rest]):  # as in key=str.lower
            method = ast.copy_location(ast.Attribute(first, attribute), node.func)
            return library.method(
                checks, ast.copy_location(ast.Call(method, rest, node.keywords), node), method
            )
    raise symbols.where(node.func).error(names.lack_in_module(symbols, callee) or _why_not(checks, callee))


def _why_not(checks: Expressions, callee: str) -> str:
    if callee in ("answer", "join", "print"):
        return f"{callee}() gives no value, so it must be a statement of its own."
    if callee and checks.symbols.is_variable(callee):
        return f"a variable has the name {callee!r} here, so it cannot be called."
    if callee in ("extract", "LLM"):
        return f"{callee} asks a model, and this run has none. Pass one as `model`."
    if callee.endswith(("Error", "Exception")):
        return f"a plan cannot make a {callee}. {suggest(callee, RAISABLE, 'exceptions')}"
    if callee and hasattr(builtins, callee):
        return f"there is no tool {callee!r}, and the only builtins are: {', '.join(library.NAMES)}."
    if callee:
        hint = suggest(callee.removeprefix("functions."), checks.symbols.catalog.tools or RESERVED, "tools")
        return f"there is no tool {callee!r}. {hint}"
    return "only a tool, a function or a method can be called."


def _call_name(checks: Expressions, variable: str | None, stem: str) -> str:
    namer = checks.symbols.namer
    return namer.variable(variable) if variable else namer.numbered(stem)


def _again(checks: Expressions, node: ast.Call, name: str | None) -> Expr:
    symbols = checks.symbols
    match node:
        case ast.Call(_, [ast.Call(func) as call], []):
            if (tool := symbols.catalog.find(dotted_name(func))) and tool.name in symbols.catalog.tools:
                symbols.uses.calls = True
                symbols.called.add(tool.name)
                return _tool_call(checks, call, tool, name, again=True)
    raise symbols.where(node).error("again() takes one call of a tool: again(pay(5)).")


def _tool_call(
    checks: Expressions, node: ast.Call, tool: AnyTool, name: str | None, *, again: bool = False
) -> Expr:
    if ast.Starred in map(type, node.args):
        return _call_with_spread(checks, node, tool, name, again)
    return _invocation(checks, node, tool, name, again)


def _call_with_spread(
    checks: Expressions, node: ast.Call, tool: AnyTool, name: str | None, again: bool
) -> Expr:
    """`tool(*values)`: a choice among calls of one name, by how many values there turn out to be."""
    symbols, where, parameters = checks.symbols, checks.symbols.where(node), tool.parameters["properties"]
    named = {keyword.arg for keyword in node.keywords}
    free = list(itertools.takewhile(lambda parameter: parameter not in named, parameters))
    least = max((i + 1 for i, p in enumerate(free) if p in tool.parameters.get("required", ())), default=0)
    del free[least + MAX_SPREAD :]
    least = 0 if None in named else least  # a `**` may give any of them
    listed = ast.copy_location(ast.List(node.args), node)
    bounds = const(least), const(len(free))
    counted = checks.apply(node, operators.count_arguments, checks.check(listed), *bounds, access=kin.COPY)

    def body(values: ast.Name) -> Expr:
        parts: list[ast.expr] = [ast.Subscript(values, ast.Constant(i)) for i in range(len(free))]
        with symbols.recording() as uses:
            whole = ast.copy_location(ast.Call(node.func, parts, node.keywords), node)
            call = _invocation(checks, whole, tool, name, again)
            call.text = call.text and ast.dump(node)
            result: Expr = call
            for count in range(least, len(free)):
                fewer = replace(
                    call, arguments={k: v for k, v in call.arguments.items() if k not in free[count:]}
                )
                test = checks.apply(
                    node, operators.has_length, checks.check(values), const(count), access=kin.NONE
                )
                result = ir.Choose(test, fewer, result, uses, where, call.shape, None)
        return result

    return checks.let(counted, body)


def _invocation(checks: Expressions, node: ast.Call, tool: AnyTool, name: str | None, again: bool) -> Invoke:
    symbols = checks.symbols
    arguments: dict[str, Expr] = {}
    sources = _bind_arguments(checks, node, tool)
    spreads: dict[str, Shape] = {}
    for parameter, source in sources.items():
        if isinstance(source, ast.keyword):
            spreads[parameter] = (mapping := checks.check(source.value)).shape
            arguments[parameter] = checks.apply(source.value, keyword_arguments, mapping, access=kin.COPY)
            continue
        value = arguments[parameter] = checks.iterable(source)
        if isinstance(value, Const):
            try:
                tool.contract.check_argument(parameter, value.value)
            except Misfit as misfit:
                raise symbols.where(source).error(f"{tool.refusal(misfit)}.") from None
    if spreads:
        _check_spreads(tool, sources.keys() - spreads.keys(), list(spreads.values()), symbols.where(node))
    text = ""
    if tool.effect == "write":
        symbols.uses.writes.add(None if tool.resource_arguments else tool.resource)
        text = str((tool.name, sorted((key, ast.dump(source)) for key, source in sources.items())))
        is_in_two_parts = symbols.writes_by_text.setdefault(text, symbols.passage) != symbols.passage
        if is_in_two_parts and not checks.calling:
            raise symbols.where(node).error(
                "this write is also in an earlier part of the reply, so it would run twice. "
                "Write the plan once, with no prose between its steps."
            )
    # In the other dialects a step's name is only its place, so its text says nothing of what it means.
    is_python = symbols.line.style == "python"
    return Invoke(
        _call_name(checks, name, tool.name),
        tool,
        "model" if tool.name in symbols.catalog.supplied else "tool",
        arguments,
        symbols.where(node),
        symbols.catalog.result_shape(tool),
        again,
        _INCIDENTAL.sub("", text) if text and is_python else "",
        name if name and is_python and name != "_" else "",
        symbols.may_retry,
        spreads=tuple(spreads),
    )


def _bind_arguments(checks: Expressions, node: ast.Call, tool: AnyTool) -> dict[str, ast.expr | ast.keyword]:
    """The source of each argument. A `**` whose keys are not written out is kept whole, as `**0`."""
    where, parameters = checks.symbols.where, tool.parameters["properties"]
    if len(node.args) > len(parameters):
        takes = f"only these arguments: {', '.join(parameters)}" if parameters else "no arguments"
        raise where(node.args[len(parameters)]).error(f"{tool.name}() takes {takes}.")
    bound: dict[str, ast.expr | ast.keyword] = dict(zip(parameters, node.args))  # noqa: B905, for its cost
    is_whole = True
    for keyword in node.keywords:
        if (named := [(keyword.arg, keyword.value)] if keyword.arg else _written_out(keyword.value)) is None:
            bound[f"**{len(bound)}"], is_whole = keyword, False
        for key, value in named or ():
            _check_name(tool, key, bound, where(keyword))
            bound[key] = value
    if is_whole:
        _check_required(tool, bound, where(node))
    return bound


def _check_name(tool: AnyTool, key: str, given: Collection[str], where: Where) -> None:
    if key in given:
        raise where.error(f"{tool.name}() is given {key!r} twice.")
    if not tool.takes(key):
        hint = suggest(key, tool.parameters["properties"], "arguments")
        raise where.error(f"{tool.name}() has no argument {key!r}. {hint}")


def _check_required(tool: AnyTool, given: Collection[str], where: Where) -> None:
    for required in tool.parameters.get("required", ()):
        if required not in given:
            raise where.error(f"{tool.name}() needs the argument {required!r}.")


def _written_out(mapping: ast.expr) -> list[tuple[str, ast.expr]] | None:
    if not isinstance(mapping, ast.Dict):
        return None
    keys = [key.value for key in mapping.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    return list(zip(keys, mapping.values, strict=True)) if len(set(keys)) == len(mapping.values) else None


def _check_spreads(tool: AnyTool, named: set[str], shapes: list[Shape], where: Where) -> None:
    """As far as the fields of each dict are known. The call checks the rest when it has them."""
    for shape in shapes:
        if shape.kind not in ("object", "defaultdict", "any"):
            raise where.error("only a dict or a record can follow **.")
        for key in shape.fields or ():
            _check_name(tool, key, named, where)
            named.add(key)
    if all(shape.fields is not None for shape in shapes):
        _check_required(tool, named, where)


def _narrowed(checks: Expressions, node: ast.expr) -> Expr:
    with checks.symbols.recording() as uses:
        value = checks.check(node)
        uses.narrowed |= uses.names
    return value


def _extract(checks: Expressions, node: ast.Call, tool: AnyTool, name: str | None) -> Expr:
    where = checks.symbols.where(node)
    if len(node.args) not in (1, 2) or not node.keywords:
        raise where.error(
            "extract() takes one value, an instruction if it needs one, and then the fields to read: "
            "extract(x, year=int)."
        )
    schema = schema_of_fields(node.keywords, checks.symbols.line)
    arguments = {"value": _narrowed(checks, node.args[0]), "fields": Const(schema, ANY)}
    if node.args[1:]:
        arguments["instruction"] = checks.check(node.args[1])
    shape = shape_of_schema(schema, "extract")
    return Invoke(_call_name(checks, name, "extract"), tool, "model", arguments, where, shape)


def _keep(checks: Expressions, node: ast.Call, name: str | None) -> Expr:
    where = checks.symbols.where
    usage = 'keep() takes a value, then its fields in quotes: keep(order, "id", "items.sku").'
    if len(node.args) < 2 or node.keywords:
        raise where(node).error(usage)
    value = _narrowed(checks, node.args[0])
    given = []
    for argument in node.args[1:]:
        for path in argument.elts if isinstance(argument, ast.List) else [argument]:
            if not (isinstance(path, ast.Constant) and isinstance(path.value, str)):
                raise where(path).error(usage)
            given.append(path.value.split("."))
    if not given:
        raise where(node).error(usage)
    tree: dict[str, Any] = {}
    for *stem, leaf in given:
        if not any(stem[:length] in given for length in range(1, len(stem) + 1)):  # "a" covers "a.b"
            functools.reduce(lambda branch, key: branch.setdefault(key, {}), stem, tree)[leaf] = {}
    shape = _kept_shape(value.shape, tree, where(node))
    projection = checks.apply(node, _project, value, Const(tree, ANY), shape=shape)
    return Keep(_call_name(checks, name, "keep"), projection, shape)


def _project(cost: Any, value: Any, tree: dict[str, Any]) -> Any:
    cost.read(value)
    return unshared(fields.project(value, tree))


def _kept_shape(shape: Shape, tree: dict[str, Any], where: Where) -> Shape:
    if not tree:
        return shape
    if shape.kind == "array":
        return list_of(_kept_shape(shape.element, tree, where))
    fields = {key: _kept_shape(field_shape(shape, key, where), below, where) for key, below in tree.items()}
    return Shape("object", fields, owner="keep") if shape.kind == "object" else ANY


def _attempt(checks: Expressions, node: ast.Call, name: str | None) -> Expr:
    where = checks.symbols.where(node)
    arguments = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "default")]
    if len(arguments) != 2 or len(node.args) + len(node.keywords) != 2:
        raise where.error("attempt() takes an expression and a default: attempt(get(...), None).")
    symbols = checks.symbols
    with symbols.recording() as tried:
        body = checks.check(arguments[0], name)
    with symbols.recording() as uses:
        default = checks.check(arguments[1])
    if tried.assigned or uses.assigned:
        raise where.error("attempt() cannot hold :=. Put that outside: (x := attempt(...)).")
    if tried.ends:
        raise where.error("attempt() cannot hold a function that ends the plan. Have it return the value.")
    # A default of None or [] is there to be tested for or looped over, and adds no fields.
    empty = isinstance(default, Const) and not default.value
    shape = body.shape if empty or default.shape is body.shape else ANY
    attempt = Attempt(body, default, uses, where, shape, kin.any_of(body.kin, default.kin))
    return _as_try(attempt, tried) if tried.changes else attempt


def _as_try(attempt: Attempt, tried: ir.Uses) -> Expr:
    """Only a try can take back the changes that follow a failure."""

    def returning(value: Expr) -> ir.Block:
        return ir.Block([ir.Jump(ir.Exit.RETURN, value)], closed=True)

    uses = ir.Uses(assigned={ir.JUMP}, exits={ir.Exit.RETURN})
    uses.include(tried)
    uses.include(attempt.uses)
    handler = ir.Handler(frozenset({"Exception"}), [], returning(attempt.default))
    statement = ir.Try(attempt.where, uses, False, [handler], body=returning(attempt.body))
    statement.otherwise.closed = True
    return ir.Inline({}, ir.Block([statement], closed=True), uses, attempt.shape, attempt.kin)
