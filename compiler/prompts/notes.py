"""What a schema says beyond its types, in words for a model: descriptions, bounds and defaults."""

import json
from typing import Any

from planstream.workers.contracts.contract import Schema, resolve

_BOUNDS = {
    "minimum": ">= {}",
    "exclusiveMinimum": "> {}",
    "maximum": "<= {}",
    "exclusiveMaximum": "< {}",
    "multipleOf": "a multiple of {}",
    "minLength": "length >= {}",
    "maxLength": "length <= {}",
    "minItems": "length >= {}",
    "maxItems": "length <= {}",
    "minProperties": "length >= {}",
    "maxProperties": "length <= {}",
    "pattern": "matches {}",
}
_TYPE_FORMATS = ("date", "date-time", "time", "binary")  # which are written as types of their own


def notes_on(schema: Any, root: Schema) -> list[str]:
    """Those of a schema itself and of what it refers to, but not of its fields or items."""
    if not isinstance(schema, dict):
        return []
    target = resolve(schema, root)
    whole = {**target, **schema}
    notes = [" ".join(str(part.get("description", "")).split()) for part in (schema, target)]
    if "prefixItems" not in whole and not _is_decimal(whole.get("pattern")):  # a tuple shows its length
        notes += [bound.format(whole[keyword]) for keyword, bound in _BOUNDS.items() if keyword in whole]
    if whole.get("uniqueItems"):
        notes.append("no duplicates")
    if "format" in whole and whole["format"] not in _TYPE_FORMATS:
        notes.append(str(whole["format"]))
    if whole.get("default") not in (None, "", [], {}):
        notes.append(f"default {_written(whole['default'])}")
    if isinstance(examples := whole.get("examples"), list) and examples:
        notes.append(f"such as {', '.join(map(_written, examples))}")
    return list(dict.fromkeys(filter(None, notes)))


def _is_decimal(pattern: Any) -> bool:
    """pydantic spells out a `Decimal` as a long pattern, which no user wrote."""
    return str(pattern).startswith("^(?!^[-+.]*$)")


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
