"""Rewrites a tool's JSON Schema into the part of the standard that every provider accepts.

One schema that is refused fails the whole request. OpenAI and Anthropic refuse a union at the top. OpenAI
refuses an array with no `items`, which is how pydantic writes a tuple, and others refuse one of the two ways
to write a tuple. The rewritten schema allows more and says the rest in words: each call is still checked
against the tool's own.
"""

import json
from typing import Any

from planstream.workers.contracts.contract import resolve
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


def enforceable(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema of a reply, if a provider can hold a model to it without ruling out a valid answer.

    That takes an object at the top, named fields and a type everywhere, and no tuple or recursion.
    """

    def is_closed(part: Any, within: tuple[str, ...]) -> bool:
        if not isinstance(part, dict) or part.get("$ref") in within:
            return False
        if "$ref" in part:
            return is_closed(resolve(part, schema or {}), (*within, part["$ref"]))
        if part.get("type") == "object":
            inner = [] if part.get("additionalProperties") else list(part.get("properties", {}).values())
        elif part.get("type") == "array":
            inner = [] if "prefixItems" in part else [part.get("items")]
        elif not (inner := part.get("anyOf") or part.get("oneOf") or []):
            return bool(part.keys() & {"type", "enum", "const"})
        return bool(inner) and all(is_closed(one, within) for one in inner)

    return schema if schema and schema.get("type") == "object" and is_closed(schema, ()) else None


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
