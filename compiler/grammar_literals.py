"""GBNF for the literals that a JSON Schema allows.

Types, choices, lengths, dates and simple bounds are enforced. A `pattern`, or any other bound, is
left to the checks, and so to a repair.
"""

import json
import math
from collections.abc import Iterable
from typing import Any

from planstream.workers.contract import Schema, resolve

LITERALS = {
    "letter": r'[^"\\\n\r\x00]',
    "unbraced": r'[^"\\\n\r\x00{}]',
    "text": r'"\"" letter{0,300} "\""',
    "positive": "[1-9] [0-9]{0,14}",
    "whole": '"-"? ("0" | positive)',
    "decimal": 'whole ("." [0-9]{1,8})?',
    "day": '[12] [0-9]{3} "-" ("0" [1-9] | "1" [0-2]) "-" ("0" [1-9] | [12] [0-9] | "3" [01])',
    "clock": '([01] [0-9] | "2" [0-3]) ":" [0-5] [0-9] ":" [0-5] [0-9]',
    "name-end": "[a-z0-9_]{0,24}",
}
_FORMATS = {"date": "day", "time": "clock", "date-time": 'day "T" clock'}
MAX_LISTED_NUMBERS = 128


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def one_of(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def literal_rule(schema: Any, root: Schema, depth: int = 0) -> str:
    schema = resolve(schema, root)
    kind = schema.get("type")
    if "enum" in schema or "const" in schema:
        return one_of(quoted(quoted(value)) for value in schema.get("enum") or [schema.get("const")])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return one_of(literal_rule(option, root, depth) for option in options)
    if isinstance(kind, list):
        return one_of(literal_rule({**schema, "type": one}, root, depth) for one in kind)
    if kind == "string":
        least = min(schema.get("minLength", 0), 300)
        inside = (
            _FORMATS.get(schema.get("format", ""))
            or f"letter{{{least},{min(schema.get('maxLength', 300), 300)}}}"
        )
        return f'"\\"" {inside} "\\""'
    if kind in ("integer", "number"):
        return _number(schema)
    if kind == "array":
        return _array(schema, root, depth + 1) if depth < 4 else '"[]"'
    if kind == "object":
        return _object(schema, root, depth + 1) if depth < 4 else '"{}"'
    return {"boolean": '("True" | "False")', "null": '"None"'}.get(str(kind), "(text | decimal)")


def _number(schema: Schema) -> str:
    low = max(math.ceil(schema.get("minimum", -1e18)), math.floor(schema.get("exclusiveMinimum", -1e18)) + 1)
    high = min(math.floor(schema.get("maximum", 1e18)), math.ceil(schema.get("exclusiveMaximum", 1e18)) - 1)
    if schema["type"] == "integer":
        if 0 <= high - low < MAX_LISTED_NUMBERS:
            return one_of(f'"{number}"' for number in range(low, high + 1))
        return "whole" if low < 0 else '("0" | positive)' if low == 0 else "positive"
    return "decimal" if low < 0 else '("0" | positive) ("." [0-9]{1,8})?'


def _array(schema: Schema, root: Schema, depth: int) -> str:
    if "prefixItems" in schema:
        return (
            '"[" ' + ' ", " '.join(literal_rule(item, root, depth) for item in schema["prefixItems"]) + ' "]"'
        )
    item = literal_rule(schema.get("items"), root, depth)
    least = schema.get("minItems", 0)
    most = max(min(schema.get("maxItems", 20), 20), least, 1)
    return f'"[" ({item} (", " {item}){{{max(least - 1, 0)},{most - 1}}}){"" if least else "?"} "]"'


def _object(schema: Schema, root: Schema, depth: int) -> str:
    fields = schema.get("properties")
    if not fields:
        entry = f'text ": " {literal_rule(schema.get("additionalProperties"), root, depth)}'
        return f'"{{" ({entry} (", " {entry}){{0,9}})? "}}"'
    names = [name for name in fields if name in schema.get("required", ())] or list(fields)[:1]
    entries = {
        name: f"{quoted(quoted(name) + ': ')} {literal_rule(field, root, depth)}"
        for name, field in fields.items()
    }
    optional = " ".join(f'(", " {entries[name]})?' for name in fields if name not in names)
    return '"{" ' + ' ", " '.join(entries[name] for name in names) + f' {optional} "}}"'
