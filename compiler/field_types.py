"""The types that a plan may give to the fields of `extract`, as JSON Schema."""

import ast

from planstream.compiler.source import Line, Where
from planstream.workers.contract import Schema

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
