"""Reads a schema of arguments that is a union at its top, such as "an id or an email", as one object.

A plan is checked against a list of arguments, and providers accept nothing else there.
"""

from typing import Any

from planstream.workers.contracts.contract import Schema, resolve

_UNIONS = ("anyOf", "oneOf")
_NOT_AT_THE_TOP = (*_UNIONS, "allOf", "enum", "not")


def as_one_object(schema: Schema, root: Schema, within: tuple[Schema, ...] = ()) -> Schema:
    """A schema with the properties of every branch. It allows more, and says the rest in words."""
    if schema.keys().isdisjoint(_NOT_AT_THE_TOP) or any(schema is outer for outer in within):
        return schema

    def branches(*keys: str) -> list[Schema]:
        given = (resolve(branch, root) for key in keys for branch in schema.get(key, ()))
        return [as_one_object(branch, root, (*within, schema)) for branch in given]

    parts, options = [schema, *branches("allOf")], branches(*_UNIONS)
    forms: dict[str, list[Any]] = {}
    for branch in (*parts, *options):
        for name, form in branch.get("properties", {}).items():
            if name not in schema.get("properties", {}) or branch is schema:
                forms.setdefault(name, []).append(form)
    needs = [option.get("required", []) for option in options]
    required = [name for part in parts for name in part.get("required", ())]
    required += [name for name in forms if needs and all(name in need for need in needs)]
    merged = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    merged |= {"type": "object", "required": list(dict.fromkeys(required))}
    merged["properties"] = {name: any_of(each) for name, each in forms.items()}
    if any(needs):
        sets = " or ".join(f"({', '.join(need)})" for need in needs)
        return with_sentence(merged, f"Give one of these sets of arguments: {sets}.")
    return merged


def any_of(schemas: list[Any]) -> Schema:
    distinct = [s for i, s in enumerate(schemas) if isinstance(s, dict) and s not in schemas[:i]]
    return {"anyOf": distinct} if len(distinct) > 1 else next(iter(distinct), {})


def with_sentence(schema: Schema, sentence: str) -> Schema:
    return {**schema, "description": f"{schema.get('description', '')} {sentence}".strip()}
