"""Turns OpenAPI's schemas into JSON Schemas that stand alone, as a tool's contract needs them."""

import re
from typing import Any

from planstream.workers.contracts.contract import Schema
from planstream.workers.openapi.spec import Spec

# In a large spec each record may lead to hundreds of others, more than a prompt can hold.
MOST_DEFINITIONS = 30
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_ANYTHING = {"additionalProperties": True}  # so that under `allOf` too, its fields are passed on
_DESCRIBE = ("type", "description", "title", "default", "enum", "const", "format")
# These are checked only in a request. A write that has been made should not fail for a text that is too long.
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern", "uniqueItems")


class Schemas:
    """The schemas of one request or response. Each that is referred to is converted once, so cycles end."""

    def __init__(self, spec: Spec, *, of_request: bool) -> None:
        self._spec = spec
        self._of_request = of_request
        self._names: dict[str, str] = {}  # by reference
        self._taken: set[str] = set()

    def whole(self, schema: Schema) -> Schema:
        """A converted schema, together with all that it refers to."""
        definitions: Schema = {}
        while len(definitions) < len(self._names):
            for reference, name in list(self._names.items())[len(definitions) :]:
                self._spec.follow({"$ref": reference})  # which refuses one that leads only to itself
                has_room = len(definitions) < MOST_DEFINITIONS
                definitions[name] = self.convert(self._spec.lookup(reference)) if has_room else _ANYTHING
        return {**schema, "$defs": definitions} if definitions else schema

    def convert(self, given: Any) -> Any:
        if isinstance(given, list):
            return list(map(self.convert, given))
        if not isinstance(given, dict):
            return given
        schema = {key: given[key] for key in (*_DESCRIBE, *_BOUNDS * self._of_request) if key in given}
        schema |= {key: self.convert(given[key]) for key in _HOLD_SCHEMAS if key in given}
        if "oneOf" in schema and "anyOf" not in schema:  # a discriminator's options often overlap
            schema["anyOf"] = schema.pop("oneOf")
        if reference := given.get("$ref"):
            schema["$ref"] = f"#/$defs/{self._name(reference)}"
        if "patternProperties" in given:
            schema["additionalProperties"] = True
        fields, other_way = given.get("properties") or {}, "readOnly" if self._of_request else "writeOnly"
        absent = {name for name, field in fields.items() if self._spec.follow(field).get(other_way)}
        if fields:
            schema["properties"] = {n: self.convert(field) for n, field in fields.items() if n not in absent}
        if isinstance(given.get("required"), list):
            schema["required"] = [name for name in dict.fromkeys(given["required"]) if name not in absent]
        if self._of_request:
            for strict, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
                if given.get(strict) is True and bound in schema:  # as 3.0 writes it
                    schema[strict] = schema.pop(bound)
                elif type(given.get(strict)) in (int, float):
                    schema[strict] = given[strict]
        return or_null(schema) if given.get("nullable") is True else schema

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"\W", "_", reference.rpartition("/")[2])
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._names[reference] = name
        return self._names[reference]


def or_null(schema: Schema) -> Schema:
    null = {"type": "null"}
    if null in schema.get("anyOf", ()) or not schema.keys() - {"description", "title", "default"}:
        return schema
    notes: Schema = {key: schema[key] for key in ("description", "default") if key in schema}
    return {"anyOf": [{key: part for key, part in schema.items() if key not in notes}, null], **notes}
