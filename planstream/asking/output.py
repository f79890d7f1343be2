"""Turns a value or a model's reply into an answer of the type that the caller asked for."""

import functools
import itertools
import json
import re
from typing import Annotated, Any

from pydantic import BaseModel, ValidationError, WithJsonSchema, model_validator

from planstream.compiler.prompts.language import type_text
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.text import as_text
from planstream.workers.contracts.annotations import LenientSchema, adapter_for, misfit
from planstream.workers.contracts.contract import Misfit, Schema, resolve


# The base of the structured replies that strategies ask a model for. Its docstring is sent to models.
class RoleReply(BaseModel):
    """What a role replies. Models write null for a field that they mean to leave out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value is not None}
            if isinstance(data, dict)
            else data
        )


class OutputType:
    """The type that an answer must have, with its schema and its validator.

    `of_value` makes an answer from a value, and `of_reply` from a model's text. Both raise `Misfit`.
    """

    def __init__(self, annotation: Any) -> None:
        self.is_text = annotation is str
        self._adapter = adapter_for(annotation)
        self.schema = self._adapter.json_schema(schema_generator=LenientSchema)
        self.written = type_text(self.schema, self.schema)

    @property
    def as_field(self) -> Any:
        """Any JSON value, with this type's schema. It is checked afterwards, by `of_value`."""
        return Annotated[
            Any, WithJsonSchema({"anyOf": [_inlined(self.schema, self.schema), {"type": "null"}]})
        ]

    @property
    def allows_none(self) -> bool:
        return not self.is_text and self._adapter.validator.isinstance_python(None)

    def of_value(self, value: Any) -> Any:
        if self.is_text:
            return as_text(value)
        try:
            return self._adapter.validator.validate_python(value, from_attributes=True, by_name=True)
        except ValidationError as error:
            raise misfit(error, quote=True) from None

    def complaint(self, misfit: Misfit, *, quote: bool = True) -> str:
        where = f"at {misfit.explain('answer')}" if quote else self.written
        return f"the answer is not of the type asked for, {where}"

    def of_reply(self, text: str) -> Any:
        if self.is_text:
            return text
        try:
            value = json_in(text)
        except ValueError:
            value = text  # a bare word may still be a member of an enum, or a date
        return self.of_value(value)


def _inlined(part: Any, root: Schema, depth: int = 0) -> Any:
    """Without references, which would lead nowhere inside another schema. Recursion is cut off."""
    if isinstance(part, list):
        return [_inlined(item, root, depth) for item in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        return _inlined(resolve(part, root), root, depth + 1) if depth < 4 else {}
    return {key: _inlined(value, root, depth) for key, value in part.items() if key != "$defs"}


def output_of(annotation: Any) -> OutputType:
    if isinstance(annotation, OutputType):
        return annotation
    return _output_of_class(annotation) if isinstance(annotation, type) else OutputType(annotation)


_output_of_class = functools.lru_cache(128)(OutputType)


def json_in(text: str) -> Any:
    """The JSON value of a reply, which may have a fence or a sentence around it."""
    text = without_reasoning(text)
    fenced = re.search(r"```\w*\n(.*?)```", text, re.DOTALL)
    try:
        return json.loads(text)
    except ValueError:
        if fenced:
            return json.loads(fenced[1])
    position = 0
    for opening in itertools.islice(re.finditer(r"[{\[]", text), 20):
        if opening.start() >= position:
            try:
                return json.JSONDecoder().raw_decode(text, opening.start())[0]
            except json.JSONDecodeError as error:
                position = error.pos  # what is inside a broken value is no value of its own
    return json.JSONDecoder().raw_decode(text)[0]


_ANSWER = re.compile(r"^[ *#>-]*(?:\d+[.)] )?\**(?:final )?answer\**:", re.IGNORECASE | re.MULTILINE)


def marked_answer(text: str) -> str | None:
    """What follows the last `Answer:`, without its emphasis, or the chat after a one-line answer."""
    *before, answer = _ANSWER.split(text)
    answer = answer.lstrip("*").strip()
    first = answer.partition("\n\n")[0].strip()
    return (
        ((answer if "\n" in first or first.endswith(":") else first).removesuffix("**") or None)
        if before
        else None
    )
