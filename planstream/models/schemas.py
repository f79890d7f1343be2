"""Rewrites a tool's JSON Schema into the part of the standard that every provider accepts.

One schema that is refused fails the whole request. OpenAI and Anthropic refuse a union at the top. OpenAI
refuses an array with no `items`, which is how pydantic writes a tuple, and others refuse one of the two ways
to write a tuple. The rewritten schema allows more and says the rest in words: each call is still checked
against the tool's own.
"""

import json
from typing import Any

from planstream.workers.contracts.contract import Schema, resolve

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_UNIONS, "allOf", "enum", "not")
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalItems", "additionalProperties", *_UNIONS, "allOf", "not"}
_NAME_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


def portable(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool of `Request.tools`, with `parameters` that any provider takes."""
    parameters = tool["parameters"]
    return {**tool, "parameters": _with_items(_as_one_object(parameters, parameters))}


def _as_one_object(schema: Schema, root: Schema, within: tuple[Schema, ...] = ()) -> Schema:
    if schema.keys().isdisjoint(_NOT_AT_THE_TOP) or any(schema is outer for outer in within):
        return schema

    def branches(*keys: str) -> list[Schema]:
        given = (resolve(branch, root) for key in keys for branch in schema.get(key, ()))
        return [_as_one_object(branch, root, (*within, schema)) for branch in given]

    parts, options = [schema, *branches("allOf")], branches(*_UNIONS)
    forms: dict[str, list[Any]] = {}
    for branch in (*parts, *options):
        for name, form in branch.get("properties", {}).items():
            forms.setdefault(name, []).append(form)
    needs = [option.get("required", []) for option in options]
    required = [name for part in parts for name in part.get("required", ())]
    required += [name for name in forms if needs and all(name in need for need in needs)]
    merged = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    merged |= {"type": "object", "required": list(dict.fromkeys(required))}
    merged["properties"] = {name: _any_of(each) for name, each in forms.items()}
    if any(needs):
        sets = " or ".join(f"({', '.join(need)})" for need in needs)
        return _described(merged, f"Give one of these sets of arguments: {sets}.")
    return merged


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_with_items, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: _inner(key, value) for key, value in schema.items()}
    if isinstance(schema.get("items"), list):  # a tuple, as drafts before 2020-12 write it
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", None)
    if (places := schema.pop("prefixItems", None)) is not None:
        rest = schema.get("items")
        schema["items"] = _any_of([*places, rest] if isinstance(rest, dict) else places)
        if rest is False:
            schema.setdefault("maxItems", len(places))
        if any(place != schema["items"] for place in places):
            return _described(schema, f"Its items, in order: {json.dumps(places)}")
    kinds = schema.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]) and not isinstance(
        schema.get("items"), dict
    ):
        schema["items"] = {}
    return schema


def _inner(key: str, value: Any) -> Any:
    if key in _NAME_SCHEMAS and isinstance(value, dict):
        return {name: _with_items(part) for name, part in value.items()}
    return _with_items(value) if key in _HOLD_SCHEMAS else value


def _any_of(schemas: list[Any]) -> Schema:
    distinct = [s for i, s in enumerate(schemas) if isinstance(s, dict) and s not in schemas[:i]]
    return {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), {})


def _described(schema: Schema, sentence: str) -> Schema:
    return {**schema, "description": f"{schema.get('description', '')} {sentence}".strip()}
