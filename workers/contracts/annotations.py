"""Validators and JSON Schemas for Python types, by way of pydantic."""

import functools
import operator
import sys
import types
import typing
from typing import Any

import typing_extensions
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from planstream.workers.contracts.contract import Misfit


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
        return made[annotation]
    old = typing.get_args(annotation)
    new = tuple(_with_backported_typed_dicts(argument, made) for argument in old)
    if all(map(operator.is_, old, new)):
        return annotation
    origin: Any = typing.get_origin(annotation)
    if origin is types.UnionType:
        return functools.reduce(operator.or_, new)
    return origin[new if len(new) > 1 else new[0]]
