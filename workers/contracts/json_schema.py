"""A contract declared in JSON Schema."""

import base64
import functools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import jsonschema
import referencing
from pydantic_core import (
    PydanticSerializationError,
    SchemaError,
    SchemaValidator,
    core_schema,
    to_jsonable_python,
)

from planstream.workers.contracts.contract import Misfit, Schema, is_closed, resolve
from planstream.workers.contracts.unions import as_one_object
from planstream.workers.files import File, replaced
from planstream.workers.scalars import with_python_scalars
from planstream.workers.tables import Table, is_frame

# Tool catalogues often spell JSON's types as Python does.
_TYPE_NAMES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
_HOLD_SCHEMAS = {"items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"}
_NAME_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions"}


class SchemaContract:
    """The `Contract` of a tool that is described by JSON Schemas, such as one on an MCP server."""

    positional = ()

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Schema,
        returns: Schema | None,
        *,
        context_parameter: str | None = None,
    ) -> None:
        self.description = description
        self.context_parameter = context_parameter
        top = {**parameters, **resolve(parameters, parameters)}  # the whole may be a $ref
        top.pop("$ref", None)
        self.parameters: Schema = {"type": "object", "properties": {}, **_normalised(top)}
        self.returns: Schema = _normalised(returns or {})
        self._input = _validator(self.parameters, f"tool {name!r}: `parameters`")
        # An argument that only a branch of a union names is an argument all the same.
        own, named = (
            self.parameters["properties"],
            as_one_object(self.parameters, self.parameters)["properties"],
        )
        self.parameters = {**self.parameters, "properties": {**named, **own}}
        self._output = _validator(self.returns, f"tool {name!r}: `returns`")
        self.defaults = {
            argument: schema["default"]
            for argument, schema in self.parameters["properties"].items()
            if isinstance(schema, dict) and "default" in schema
        }

    def check_argument(self, name: str, value: Any) -> Any:
        value = self._argument(name, value)
        schema = self.parameters["properties"].get(name, True)
        _check(self._input.evolve(schema=schema), value, name, quote=True)
        return value

    def _argument(self, name: str, value: Any) -> Any:
        """As JSON. A frame is its records, and a file is its text, or base64 if the parameter says so."""

        def plain(part: Any) -> Any:
            if is_frame(part):
                return Table(part).records()
            if not isinstance(part, File | bytes):
                return part
            data = part.data if isinstance(part, File) else part
            schema = resolve(self.parameters["properties"].get(name), self.parameters)
            return base64.b64encode(data) if re.search("(?i)base.?64|'format': 'byte'", str(schema)) else data

        return _as_json(replaced(value, plain), name)

    def check_arguments(
        self, arguments: Mapping[str, Any], known: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        known, validator = known or {}, self._input
        checked = {
            name: known[name] if name in known else self._argument(name, value)
            for name, value in arguments.items()
        }
        if known:
            unchecked = {name: name in known or part for name, part in self.parameters["properties"].items()}
            validator = validator.evolve(schema={**self.parameters, "properties": unchecked})
        _check(validator, checked, quote=True)
        return checked

    def check_result(self, value: Any) -> Any:
        if not self.returns:
            return value
        value = self._declared_part(_as_json(value), self.returns)
        _check(self._output, value, quote=False)
        return value

    def _declared_part(self, value: Any, schema: Any) -> Any:
        schema = resolve(schema, self.returns)
        if parts := [resolve(part, self.returns) for part in schema.get("allOf", ())]:
            merged = {key: item for part in (*parts, schema) for key, item in part.items() if key != "allOf"}
            fields = {name: f for part in (*parts, schema) for name, f in part.get("properties", {}).items()}
            schema = {**merged, "properties": fields}
        for option in schema.get("anyOf") or schema.get("oneOf") or ():
            part = self._declared_part(value, option)
            if "properties" not in schema and self._output.evolve(schema=option).is_valid(part):
                return part
        if isinstance(value, list):
            return [self._declared_part(item, schema.get("items")) for item in value]
        if isinstance(value, dict):
            fields, others = schema.get("properties", {}), schema.get("additionalProperties")
            closed = is_closed(schema)
            return {
                key: self._declared_part(item, fields.get(key, others))
                for key, item in value.items()
                if key in fields or not closed
            }
        return value


def _normalised(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_normalised(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for key, value in schema.items():
        if key in _HOLD_SCHEMAS:
            result[key] = _normalised(value)
        elif key in _NAME_SCHEMAS and isinstance(value, dict):
            result[key] = {name: _normalised(item) for name, item in value.items()}
    if isinstance(named := result.get("patternProperties"), dict) and not all(map(_is_python_pattern, named)):
        del result["patternProperties"]  # jsonschema would give these to `re`, in several places
        result["additionalProperties"] = True
    if isinstance(kind := result.get("type"), str):
        result["type"] = _TYPE_NAMES.get(kind.lower(), kind.lower())
        if result["type"] == "any":
            del result["type"]
        elif result.pop("nullable", False):  # OpenAPI's way to allow null
            result["type"] = [result["type"], "null"]
    return result


def _validator(schema: Schema, subject: str) -> Any:
    kind: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema, format_checker=None)  # which would have each pattern be Python's
    except jsonschema.SchemaError as error:
        raise ValueError(f"{subject} is not a JSON Schema, at {error.json_path}: {error.message}") from None
    schema = {key: part for key, part in schema.items() if key != "$schema"}  # it would select `kind` again
    return _with_any_pattern(kind)(schema, registry=referencing.Registry())  # an empty one fetches no $ref


@functools.cache
def _with_any_pattern(kind: Any) -> Any:
    def pattern(validator: Any, wanted: str, text: Any, schema: Any) -> Iterator[jsonschema.ValidationError]:
        if isinstance(text, str) and not _matcher(wanted)(text):
            yield jsonschema.ValidationError(f"{text!r} does not match {wanted!r}")

    return jsonschema.validators.extend(kind, {"pattern": pattern})  # type: ignore[no-untyped-call]


@functools.lru_cache(256)
def _matcher(pattern: str) -> Callable[[str], object]:
    r"""A schema's patterns are JavaScript's. pydantic's engine reads most that `re` does not, such as \p{L}.

    One that neither reads is left for the tool itself to check.
    """
    if _is_python_pattern(pattern):
        return re.compile(pattern).search
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    return lambda text: True


def _is_python_pattern(pattern: str) -> bool:
    with suppress(re.error), warnings.catch_warnings(action="ignore"):
        return bool(re.compile(pattern))
    return False


def _as_json(value: Any, *path: str) -> Any:
    try:
        return to_jsonable_python(with_python_scalars(value))
    except (PydanticSerializationError, ValueError, TypeError, RecursionError):
        raise Misfit(f"a {type(value).__name__} cannot be written as JSON", *path) from None


def _check(validator: Any, value: Any, *path: str, quote: bool) -> None:
    error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    if error is not None:
        rule = f"must have {error.validator} {error.validator_value!r}"
        problem = error.message if quote or error.validator == "required" else rule
        raise Misfit(f"{problem:.200}", *path, *error.absolute_path)
