"""The checks for a call: of a tool, of `keep`, `attempt` or `extract`, of a builtin, or of a method.

This module also turns the types that a plan gives to the fields of `extract` into JSON Schema.
"""

from __future__ import annotations

import ast
import builtins
import functools
from typing import TYPE_CHECKING, Any

from planstream.compiler.catalog import RESERVED
from planstream.compiler.compute import fields
from planstream.compiler.compute.functions import BUILTINS, METHODS, by_key, call_method, with_keywords
from planstream.compiler.ir import Apply, Attempt, Const, Expr, Invoke, Keep
from planstream.compiler.read.syntax import dotted_name
from planstream.compiler.shapes import ANY, INTEGER, STRING, Shape, field_shape, list_of, shape_of_schema
from planstream.compiler.source import Line, Where, suggest
from planstream.workers.contracts.contract import Misfit, Schema
from planstream.workers.tool import AnyTool

if TYPE_CHECKING:
    from planstream.compiler.check.expressions import Expressions

_METHOD_FIXES = {
    "format": "Use an f-string.",
    "append": "append() must be a statement of its own, on a variable: xs.append(x).",
    "extend": "Use xs += [...].",
    "sort": "Use xs = sorted(xs).",
    "strftime": 'Use an f-string: f"{day:%Y-%m-%d}".',
}


def check_call(checks: Expressions, node: ast.Call, name: str | None) -> Expr:
    symbols = checks.symbols
    callee = dotted_name(node.func)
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
    if callee == "again" and callee not in symbols.shapes:
        return _again(checks, node, name)
    if callee in BUILTINS:
        return _builtin(checks, node, callee)
    if isinstance(node.func, ast.Attribute) and (not callee or callee.partition(".")[0] in symbols.shapes):
        return _method(checks, node, node.func)

    if callee in ("answer", "join", "print"):
        problem = f"{callee}() gives no value, so it must be a statement of its own."
    elif callee == "again":
        problem = "a variable has the name 'again' here, so it cannot be called."
    elif callee in ("extract", "LLM"):
        problem = f"{callee} asks a model, and this run has none. Pass one as `model`."
    elif callee and hasattr(builtins, callee):
        problem = f"there is no tool {callee!r}, and the only builtins are: {', '.join(BUILTINS)}."
    elif callee:
        hint = suggest(callee.removeprefix("functions."), symbols.catalog.tools or RESERVED, "tools")
        problem = f"there is no tool {callee!r}. {hint}"
    else:
        problem = "only a tool, a builtin or a method can be called."
    raise symbols.where(node.func).error(problem)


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
    symbols = checks.symbols
    arguments: dict[str, Expr] = {}
    sources = _bind_arguments(checks, node, tool)
    for parameter, source in sources.items():
        value = arguments[parameter] = checks.iterable(source)
        if isinstance(value, Const):
            try:
                tool.contract.check_argument(parameter, value.value)
            except Misfit as misfit:
                raise symbols.where(source).error(f"{tool.refusal(misfit)}.") from None
    telling = ""
    if tool.order_effect == "write":
        symbols.uses.writes.add(None if tool.resource_arguments else tool.resource)
    if tool.effect == "write":
        text = str((tool.name, sorted((key, ast.dump(source)) for key, source in sources.items())))
        if symbols.writes_by_text.setdefault(text, symbols.passage) != symbols.passage:
            raise symbols.where(node).error(
                "this write is also in an earlier part of the reply, so it would run twice. "
                "Write the plan once, with no prose between its steps."
            )
        telling = symbols.tellings.of_call(tool.name, sources) if symbols.tellings else ""
        symbols.write_sites.add(symbols.line.number, tool.name, telling, again=again)
    return Invoke(
        _call_name(checks, name, tool.name),
        tool,
        "model" if tool.name in symbols.catalog.supplied else "tool",
        arguments,
        symbols.where(node),
        symbols.catalog.result_shape(tool),
        again=again,
        telling=telling,
    )


def _bind_arguments(checks: Expressions, node: ast.Call, tool: AnyTool) -> dict[str, ast.expr]:
    where, schema = checks.symbols.where, tool.parameters
    parameters = schema["properties"]
    if len(node.args) > len(parameters):
        takes = f"only these arguments: {', '.join(parameters)}" if parameters else "no arguments"
        raise where(node.args[len(parameters)]).error(f"{tool.name}() takes {takes}.")
    bound = dict(zip(parameters, node.args, strict=False))
    for keyword in node.keywords:
        for key, value in [(keyword.arg, keyword.value)] if keyword.arg else _spread(checks, keyword):
            if key in bound:
                raise where(keyword).error(f"{tool.name}() is given {key!r} twice.")
            if key not in parameters and not schema.get(
                "additionalProperties", not parameters and "required" not in schema
            ):
                hint = suggest(key, parameters, "arguments")
                raise where(keyword).error(f"{tool.name}() has no argument {key!r}. {hint}")
            bound[key] = value
    for required in schema.get("required", ()):
        if required not in bound:
            raise where(node).error(f"{tool.name}() needs the argument {required!r}.")
    return bound


def _spread(checks: Expressions, keyword: ast.keyword) -> list[tuple[str, ast.expr]]:
    if isinstance(keyword.value, ast.Dict):
        keys = [
            k.value for k in keyword.value.keys if isinstance(k, ast.Constant) and isinstance(k.value, str)
        ]
        if len(keys) == len(keyword.value.values):
            return list(zip(keys, keyword.value.values, strict=True))
    raise checks.symbols.where(keyword).error("a plan cannot pass **arguments. Write each one out.")


def _narrowed(checks: Expressions, node: ast.expr) -> Expr:
    with checks.symbols.recording() as uses:
        value = checks.check(node)
        uses.narrowed |= uses.names
    return value


def _extract(checks: Expressions, node: ast.Call, tool: AnyTool, name: str | None) -> Expr:
    where = checks.symbols.where(node)
    if len(node.args) != 1 or not node.keywords:
        raise where.error("extract() takes one value, then the fields to read from it: extract(x, year=int).")
    schema = schema_of_fields(node.keywords, checks.symbols.line)
    arguments = {"value": _narrowed(checks, node.args[0]), "fields": Const(schema, ANY)}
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
    return fields.project(value, tree)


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
    body = checks.check(arguments[0], name)
    with checks.symbols.recording() as uses:
        default = checks.check(arguments[1])
    # A default of None or [] is there to be tested for or looped over, and adds no fields.
    empty = isinstance(default, Const) and not default.value
    return Attempt(body, default, uses, where, body.shape if empty or default.shape is body.shape else ANY)


def _keywords(checks: Expressions, keywords: list[ast.keyword]) -> tuple[list[str], list[Expr]]:
    for keyword in keywords:
        if keyword.arg is None:
            raise checks.symbols.where(keyword).error("a plan cannot pass **arguments. Write each one out.")
    return [keyword.arg or "" for keyword in keywords], [checks.check(keyword.value) for keyword in keywords]


def _builtin(checks: Expressions, node: ast.Call, function: str) -> Expr:
    key = next((keyword for keyword in node.keywords if keyword.arg == "key"), None)
    if key and node.args and function in ("sorted", "min", "max"):
        return _keyed(checks, node, function, key)
    operands = [
        checks.comprehension(argument, argument.elt, argument.generators, None, lazy=True)
        if function in ("any", "all", "next") and isinstance(argument, ast.GeneratorExp)
        else checks.iterable(argument)
        for argument in node.args
    ]
    names, options = _keywords(checks, node.keywords)
    shape = {"len": INTEGER, "int": INTEGER, "str": STRING}.get(function, ANY)
    if function in ("sorted", "list", "reversed") and operands:
        shape = list_of(operands[0].shape.element)
    return checks.apply(node, with_keywords(BUILTINS[function], names), *operands, *options, shape=shape)


def _keyed(checks: Expressions, node: ast.Call, function: str, key: ast.keyword) -> Expr:
    """The keys are a comprehension over the items, so a key may call tools, all at once."""
    variable: ast.Name = ast.Name(checks.symbols.temporary())
    body: ast.expr
    match key.value:
        case ast.Lambda(ast.arguments(args=[parameter], defaults=[]), body):
            variable = ast.Name(parameter.arg)
        case ast.Attribute(ast.Name("str"), method):
            body = ast.Call(ast.Attribute(variable, method), [], [])
        case ast.Name() | ast.Attribute():
            body = ast.Call(key.value, [variable], [])
        case _:
            raise checks.symbols.where(key).error(
                "key= must be a function of one item: key=lambda x: x.price."
            )

    def pick(values: ast.Name) -> Expr:
        keys = checks.comprehension(node, body, [ast.comprehension(variable, values, [], 0)], None)
        names, options = _keywords(checks, [keyword for keyword in node.keywords if keyword is not key])
        operation = with_keywords(functools.partial(by_key, function), names)
        shape = listed.shape if function == "sorted" else ANY if names else listed.shape.element
        return checks.apply(node, operation, checks.check(values), keys, *options, shape=shape)

    source = checks.iterable(node.args[0] if len(node.args) == 1 else ast.List(node.args))
    listed: Apply = checks.apply(node, BUILTINS["list"], source, shape=list_of(source.shape.element))
    return checks.let(listed, pick)


def _method(checks: Expressions, node: ast.Call, method: ast.Attribute) -> Expr:
    value = checks.check(method.value)
    if method.attr not in METHODS:
        fix = _METHOD_FIXES.get(method.attr) or suggest(method.attr, sorted(METHODS), "methods")
        raise checks.symbols.where(method).error(f"a plan cannot call the method {method.attr}(). {fix}")
    operands = [checks.iterable(argument) for argument in node.args]
    names, options = _keywords(checks, node.keywords)
    operation = with_keywords(functools.partial(call_method, method.attr), names)
    return checks.apply(node, operation, value, *operands, *options)


_PLAIN = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_USAGE = 'give each field a type: str, int, float, bool, list[str], Literal["a", "b"], or int | None.'


def schema_of_fields(keywords: list[ast.keyword], line: Line) -> Schema:
    fields = {}
    for keyword in keywords:
        if keyword.arg is None:
            raise Where.of(line, keyword).error(_USAGE)
        fields[keyword.arg] = _schema(keyword.value, line)
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _schema(node: ast.expr, line: Line) -> Schema:
    match node:
        case ast.Name(name) if name in _PLAIN:
            return {"type": _PLAIN[name]}
        case ast.Constant(None):
            return {"type": "null"}
        case ast.BinOp(left, ast.BitOr(), right):
            return {"anyOf": [_schema(left, line), _schema(right, line)]}
        case ast.Subscript(ast.Name("Optional"), inner):
            return {"anyOf": [_schema(inner, line), {"type": "null"}]}
        case ast.Subscript(ast.Name("list" | "List"), inner):
            return {"type": "array", "items": _schema(inner, line)}
        case ast.Subscript(ast.Name("Literal"), inner):
            options = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            values = [
                o.value for o in options if isinstance(o, ast.Constant) and isinstance(o.value, str | int)
            ]
            if values and len(values) == len(options):
                return {"enum": values}
    raise Where.of(line, node).error(_USAGE)
