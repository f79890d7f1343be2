"""Rewrites a tool's JSON Schema into the part of the standard that every provider accepts.

One schema that is refused fails the whole request. OpenAI and Anthropic refuse a union at the top. OpenAI
refuses an array with no `items`, which is how pydantic writes a tuple, and others refuse one of the two ways
to write a tuple. The rewritten schema allows more and says the rest in words: each call is still checked
against the tool's own.
"""

import json
from typing import Any

from planstream.workers.contracts.unions import any_of, as_one_object, with_sentence

_HOLD_SCHEMAS = {
    "items",
    "prefixItems",
    "additionalItems",
    "additionalProperties",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
}
_NAME_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


def portable(tool: dict[str, Any]) -> dict[str, Any]:
    """A tool of `Request.tools`, with `parameters` that any provider takes."""
    parameters = tool["parameters"]
    return {**tool, "parameters": _with_items(as_one_object(parameters, parameters))}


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
        schema["items"] = any_of([*places, rest] if isinstance(rest, dict) else places)
        if rest is False:
            schema.setdefault("maxItems", len(places))
        if any(place != schema["items"] for place in places):
            return with_sentence(schema, f"Its items, in order: {json.dumps(places)}")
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
