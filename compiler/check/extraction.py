"""Turns the types that a plan gives to the fields of `extract` into JSON Schema."""

import ast

from planstream.compiler.source import Line, Where
from planstream.workers.contracts.contract import Schema

MAX_DEPTH = 20

_PLAIN = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_USAGE = (
    'give each field a type: str, int, float, bool, list[str], list[{"name": str, "age": int}], '
    'Literal["a", "b"], or int | None.'
)


def schema_of_fields(keywords: list[ast.keyword], line: Line) -> Schema:
    fields = {}
    for keyword in keywords:
        if keyword.arg is None:
            raise Where.of(line, keyword).error(_USAGE)
        fields[keyword.arg] = _schema(keyword.value, line, 0)
    return _record(fields)


def _record(fields: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def _schema(node: ast.expr, line: Line, depth: int) -> Schema:
    def part(inner: ast.expr) -> Schema:
        return _schema(inner, line, depth + 1)

    if depth > MAX_DEPTH:
        raise Where.of(line, node).error(f"this type is nested more than {MAX_DEPTH} deep.")
    match node:
        case ast.Name(name) if name in _PLAIN:
            return {"type": _PLAIN[name]}
        case ast.Constant(None):
            return {"type": "null"}
        case ast.BinOp(left, ast.BitOr(), right):
            return {"anyOf": [part(left), part(right)]}
        case ast.Subscript(ast.Name("Optional"), inner):
            return {"anyOf": [part(inner), {"type": "null"}]}
        case ast.Subscript(ast.Name("list" | "List"), inner) | ast.List([inner]):
            return {"type": "array", "items": part(inner)}
        case ast.Dict(keys, types):
            names = [
                key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)
            ]
            if names and len(names) == len(keys):
                return _record(dict(zip(names, map(part, types), strict=True)))
        case ast.Call(ast.Name("dict"), [], [_, *_] as keywords) if all(k.arg for k in keywords):
            return _record({str(keyword.arg): part(keyword.value) for keyword in keywords})
        case ast.Subscript(ast.Name("Literal"), inner):
            options = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            values = [
                o.value for o in options if isinstance(o, ast.Constant) and isinstance(o.value, str | int)
            ]
            if values and len(values) == len(options):
                return {"enum": values}
    raise Where.of(line, node).error(_USAGE)
