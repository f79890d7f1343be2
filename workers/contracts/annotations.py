"""Validators and JSON Schemas for Python types, by way of pydantic."""

import functools
import operator
import sys
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import typing_extensions
from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from planstream.workers.contracts.contract import Misfit, Schema
from planstream.workers.scalars import is_numpy_scalar, python_scalar, with_python_scalars


class LenientSchema(GenerateJsonSchema):
    """A JSON Schema generator that accepts types which JSON cannot describe, such as a data frame, so that
    they can still pass between tools.
    """

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        """A record's fields also get the text that their `Annotated` holds, which pydantic ignores."""
        made = super().generate_inner(schema)
        if schema.get("type") in ("model", "dataclass", "typed-dict") and "cls" in schema:
            fields = self.resolve_ref_schema(made).get("properties", {}) if self._is_defined(made) else {}
            for name, hint in _written_hints(schema["cls"]).items():
                if name in fields:
                    fields[name] = described(fields[name], *notes_in(hint))
        return made

    def _is_defined(self, schema: JsonSchemaValue) -> bool:
        return "$ref" not in schema or self.json_to_defs_refs.get(schema["$ref"]) in self.definitions


def _written_hints(record: type) -> dict[str, Any]:
    """A record's annotations, under each name that its schema may give the field."""
    if issubclass(record, BaseModel):
        fields = record.model_fields.items()
        return {key: f.rebuild_annotation() for name, f in fields for key in (name, f.alias or name)}
    with suppress(NameError):  # a local type that pydantic could see and we cannot
        return typing.get_type_hints(record, include_extras=True)
    return {}


def notes_in(hint: Any) -> Iterator[str]:
    """The texts in an annotation such as `list[Annotated[int, "In pence."]]`."""
    parts = typing.get_args(hint)
    if typing.get_origin(hint) is typing.Annotated:
        texts = (getattr(extra, "documentation", extra) for extra in parts[1:])
        yield from (text for text in texts if isinstance(text, str))
        parts = parts[:1]
    for part in parts:
        yield from notes_in(part)


def described(schema: Schema, *notes: str) -> Schema:
    """A schema with these notes added to its description."""
    text = schema.get("description", "")
    for note in notes:
        text = text if note in text else f"{text} {note}".strip()
    return {**schema, "description": text} if text else schema


def validated(adapter: TypeAdapter[Any], value: Any, **options: Any) -> Any:
    """pydantic's validation, for which a scalar of numpy or pandas counts as Python's own where it must."""
    validate = adapter.validator.validate_python
    try:
        result = validate(value, from_attributes=True, by_name=True, **options)
    except ValidationError as error:
        refused = [problem["input"] for problem in error.errors()]
        if all(python_scalar(part) is part for part in refused):
            raise
    else:  # pydantic would read a count of nanoseconds as one of seconds
        if result is value or not is_numpy_scalar(value):
            return result
    return validate(with_python_scalars(value), from_attributes=True, by_name=True, **options)


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    annotation = _with_backported_typed_dicts(annotation, {})
    try:
        return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
    except PydanticUserError as error:
        if error.code != "type-adapter-config-unused":
            raise
    # A model, a dataclass or a TypedDict takes no config directly, but does inside a wrapper.
    wrapped: Any = typing_extensions.TypeAliasType("wrapped", annotation)
    return TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))


def misfit(error: ValidationError, *, quote: bool) -> Misfit:
    """The first problem. A result is not quoted: what broke its contract must go no further."""
    first = error.errors(include_url=False)[0]
    problem = first["msg"][0].lower() + first["msg"][1:]
    if first["type"] != "missing":
        value = first["input"]
        problem += f", got {value!r:.60}" if quote else f", got {type(value).__name__}"
    return Misfit(problem, *first["loc"])


def _with_backported_typed_dicts(annotation: Any, made: dict[Any, Any]) -> Any:
    """pydantic refuses `typing.TypedDict` on Python 3.11, so give it the backport's equal."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation):
        if annotation not in made:
            made[annotation] = dict[str, Any]  # what it is to itself, if it is recursive
            fields = {}
            for name, hint in typing.get_type_hints(annotation, include_extras=True).items():
                hint = _with_backported_typed_dicts(hint, made)
                marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
                fields[name] = (
                    hint if marked or name in annotation.__required_keys__ else typing.NotRequired[hint]
                )
            made[annotation] = typing_extensions.TypedDict(annotation.__name__, fields)  # type: ignore[operator, unused-ignore]
            made[annotation].__doc__ = annotation.__doc__
        return made[annotation]
    old = typing.get_args(annotation)
    new = tuple(_with_backported_typed_dicts(argument, made) for argument in old)
    if all(map(operator.is_, old, new)):
        return annotation
    origin: Any = typing.get_origin(annotation)
    if origin is types.UnionType:
        return functools.reduce(operator.or_, new)
    return origin[new if len(new) > 1 else new[0]]
