"""Turns a value or a model's reply into an answer of the type that the caller asked for."""

import copy
import functools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, ValidationError, WithJsonSchema

from planstream.compiler.prompts.language import type_text
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.text import as_text
from planstream.workers.contracts.annotations import (
    LenientSchema,
    adapter_for,
    described,
    misfit,
    notes_in,
    validated,
)
from planstream.workers.contracts.contract import Misfit, Schema, resolve

MAX_DEPTH = 100  # of an answer that is validated as JSON, whose parser has a limit too
_KINDS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}


class OutputType:
    """The type that an answer must have, with its schema and its validator.

    `of_value` makes an answer from a value, and `of_reply` from a model's text. Both raise `Misfit`.
    """

    def __init__(self, annotation: Any) -> None:
        self.is_text = annotation is str
        self.annotation = annotation
        self._adapter = adapter_for(annotation)
        self.schema = described(
            self._adapter.json_schema(schema_generator=LenientSchema), *notes_in(annotation)
        )
        self.written = type_text(self.schema, self.schema)
        self._kinds = _kinds_in(self.schema, self.schema)
        self._made: list[Any] | None = None  # the answers that it has validated, for one task
        self._read: dict[str, Any] = {}  # those of them that were read from a reply, by its text

    def for_one_task(self) -> "OutputType":
        """A copy that remembers the answers that it makes, so that `final` validates none twice."""
        if self._made is not None:  # a nested strategy's answer may become that of the one outside it
            return self
        remembering = copy.copy(self)
        remembering._made, remembering._read = [], {}
        return remembering

    def final(self, value: Any) -> Any:
        """What a strategy has returned, which it may or may not have validated."""
        return value if any(value is made for made in self._made or ()) else self.of_value(value)

    @property
    def as_field(self) -> Any:
        """Any JSON value, with this type's schema. It is checked afterwards, by `of_value`."""
        return Annotated[
            Any, WithJsonSchema({"anyOf": [_inlined(self.schema, self.schema), {"type": "null"}]})
        ]

    @property
    def allows_none(self) -> bool:
        return not self.is_text and self._adapter.validator.isinstance_python(None)

    @property
    def is_optional(self) -> bool:
        """Whether it names `None`, for which an empty reply then stands."""
        return type(None) in self._kinds

    def of_value(self, value: Any) -> Any:
        if self.is_text:
            return as_text(value)
        try:
            answer = self._validated(value)
        except ValidationError as error:
            raise misfit(error, quote=True) from None
        if self._made is not None:
            self._made.append(answer)
        return answer

    def _validated(self, value: Any) -> Any:
        """JSON data is validated as JSON, so that even a strict type takes a date as text."""
        if self.annotation is Any or (type(value) is self.annotation and isinstance(value, BaseModel)):
            return value
        if _is_json(value, 0):
            with suppress(UnicodeEncodeError):
                text = json.dumps(value, ensure_ascii=False).encode()
                return self._adapter.validator.validate_json(text, by_name=True)
        return validated(self._adapter, value)

    def complaint(self, misfit: Misfit, *, quote: bool = True) -> str:
        where = f"at {misfit.explain('answer')}" if quote else self.written
        return f"the answer is not of the type asked for, {where}"

    def of_reply(self, text: str) -> Any:
        if self.is_text:
            return text
        if text in self._read:
            return self._read[text]
        answer = self._read_reply(text)
        if self._made is not None:
            self._read[text] = answer
        return answer

    def _read_reply(self, text: str) -> Any:
        """If the type admits text, a reply stays text unless all of it is JSON of a kind that it admits."""
        try:
            value = json_in(text)
        except ValueError:
            return self.of_value(text)  # a bare word may still be a member of an enum, or a date
        if str in self._kinds and type(value) not in self._kinds:
            return self.of_value(text)
        if str in self._kinds and not _is_all_json(text):
            with suppress(Misfit):  # it may admit only some texts, as a `Literal` does
                return self.of_value(text)
        return self.of_value(value)


def _kinds_in(part: Any, root: Schema) -> set[type]:
    """The types of the JSON values that a schema names."""
    schema = resolve(part, root)
    return {type(value) for value in schema.get("enum", ())}.union(
        _KINDS.get(str(schema.get("type")), ()),
        *(_kinds_in(option, root) for option in schema.get("anyOf") or schema.get("oneOf") or ()),
    )


def _is_all_json(text: str) -> bool:
    text = without_reasoning(text)
    try:
        json.loads(text[fence.end() :].removesuffix("```") if (fence := _FENCE.match(text)) else text)
    except ValueError:
        return False
    return True


def _is_json(value: Any, depth: int) -> bool:
    if type(value) is dict:
        return depth < MAX_DEPTH and all(type(k) is str and _is_json(v, depth + 1) for k, v in value.items())
    if type(value) is list:
        return depth < MAX_DEPTH and all(_is_json(item, depth + 1) for item in value)
    return (
        value.bit_length() < 10_000 if type(value) is int else type(value) in (str, float, bool, type(None))
    )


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


_FENCE = re.compile(r"```\w*[ \t]*\r?\n\s*")
_CITATION = re.compile(r"\[\d{1,3}(?:, ?\d{1,3})*\]")
_INTRODUCTION = re.compile(r"(?:^|[:=]|\b(?:is|are|was|were))[\s*`]*\Z", re.MULTILINE)
_OF_SOURCES = re.compile(r"\b(?:source|reference|citation)s?\W*(?:is|are)?\W*\Z", re.IGNORECASE)
_END = re.compile(r"[ \t*`]*(?:[.!]|\r?$|\[\d)", re.MULTILINE)


def json_in(text: str) -> Any:
    """The JSON value of a reply, which may have a fence or a sentence around it. Raises `ValueError`."""
    text, decode = without_reasoning(text), json.JSONDecoder().raw_decode
    with suppress(ValueError):
        return json.loads(text)
    if fence := _FENCE.search(text):  # the value shows where it ends, since a string in it may hold a fence
        value, end = decode(text, fence.end())
        if text[end:].lstrip()[:3] not in ("```", ""):
            raise ValueError("there is more in its fence than one JSON value")
        return value
    numbers: list[Any] = []
    for value, start, end in _values_in(text):
        if not _CITATION.fullmatch(text, start, end):
            return value
        before = text[max(start - 80, 0) : start]
        if _INTRODUCTION.search(before) and not _OF_SOURCES.search(before) and _END.match(text, end):
            numbers.append(value)
    if numbers and all(value == numbers[0] for value in numbers):
        return numbers[0]
    if _CITATION.match(text):
        raise ValueError("it begins with a citation")
    return decode(text)[0]


def _values_in(text: str) -> Iterator[tuple[Any, int, int]]:
    """The objects and arrays in a text, each with its start and its end."""
    position = failures = 0
    for opening in re.finditer(r"[{\[]", text):
        if opening.start() >= position and failures < 20:
            try:
                value, position = json.JSONDecoder().raw_decode(text, opening.start())
            except json.JSONDecodeError as error:
                position, failures = error.pos, failures + 1  # what is inside a broken value is no value
            else:
                yield value, opening.start(), position
