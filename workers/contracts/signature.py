"""A contract read from a function's signature and docstring."""

import functools
import inspect
import re
import types
import typing
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import suppress
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from planstream.workers.context import Context
from planstream.workers.contracts.annotations import (
    LenientSchema,
    adapter_for,
    described,
    misfit,
    notes_in,
    validated,
)
from planstream.workers.contracts.contract import Misfit, Schema
from planstream.workers.contracts.docstrings import split_docstring
from planstream.workers.contracts.narrowing import narrow
from planstream.workers.documents import file_of
from planstream.workers.files import File, replaced
from planstream.workers.frameworks import is_subclass
from planstream.workers.tables import Table, is_frame

_STREAMS = (Iterable, Iterator, Generator, AsyncIterable, AsyncIterator, AsyncGenerator)
_PLAIN = (int, float, bool)  # any value of exactly this type is valid as it is


class SignatureContract:
    """The `Contract` of a Python function, read from its type hints and its docstring."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        declared = _declaration(function)
        parameters = inspect.signature(function).parameters
        # What a partial has fixed is the developer's choice, and not the model's to change.
        fixed = function.keywords if isinstance(function, functools.partial) else {}
        hints = self._hints = _hints(name, declared, fixed)
        self.description, self._notes = split_docstring(_docstring(function), parameters)
        self.context_parameter: str | None = None
        self.takes_run_context = False  # pydantic-ai's, in place of a `Context`
        self.defaults: dict[str, Any] = {}
        self._fields: dict[str, FieldInfo] = {}  # written as `x: int = Field(...)`
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._plain: dict[str, type] = {}
        self._required: list[str] = []
        self._others: TypeAdapter[Any] | None = None

        self.positional: list[inspect.Parameter] = []
        for parameter in parameters.values():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional.append(parameter)
            if parameter.kind is parameter.VAR_POSITIONAL:
                raise TypeError(f"tool {name!r}: a tool cannot take *{parameter.name}. Take a list instead.")
            if parameter.name not in fixed:
                self._declare(parameter, hints.get(parameter.name, Any))

        self.result_type = _result_type(hints.get("return", Any))
        self._result = ResultType(self.result_type)

    def _declare(self, parameter: inspect.Parameter, hint: Any) -> None:
        name, default = parameter.name, parameter.default
        if is_subclass(typing.get_origin(hint) or hint, "pydantic_ai", "RunContext"):
            self.context_parameter, self.takes_run_context = name, True
        elif _is_context(hint):
            self.context_parameter = name
        elif parameter.kind is parameter.VAR_KEYWORD:
            self._others = adapter_for(hint)
        else:
            if isinstance(default, FieldInfo):
                hint = Annotated[hint, default]
                if default.is_required():
                    self._required.append(name)
                else:
                    self._fields[name] = default
            elif default is parameter.empty:
                self._required.append(name)
            else:
                self.defaults[name] = default
            self._adapters[name] = adapter_for(hint)
            if any(hint is kind for kind in _PLAIN):
                self._plain[name] = hint

    @functools.cached_property
    def parameters(self) -> Schema:
        schemas, definitions = TypeAdapter.json_schemas(
            [(name, "validation", adapter) for name, adapter in self._adapters.items()],
            schema_generator=LenientSchema,
        )
        properties = {}
        for name in self._adapters:
            notes = [*notes_in(self._hints.get(name)), self._notes.get(name, "")]
            schema = properties[name] = dict(described(schemas[name, "validation"], *notes))
            if name in self.defaults and isinstance(self.defaults[name], str | int | float | None):
                schema["default"] = self.defaults[name]
        return {
            "type": "object",
            "properties": properties,
            "required": self._required,
            "additionalProperties": self._others is not None,
            **definitions,
        }

    @property
    def returns(self) -> Schema:
        return self._result.schema

    def check_argument(self, name: str, value: Any) -> Any:
        if type(value) is self._plain.get(name):
            return value
        adapter = self._adapters.get(name, self._others)
        if adapter is None or name == self.context_parameter:
            raise Misfit("there is no such argument", name)
        if value is None and self.defaults.get(name, ...) is None:
            return None  # `x: str = None` is loose, but common
        try:
            return validated(adapter, value)
        except ValidationError as error:
            if (other := replaced(value, _in_other_form)) is not value:
                with suppress(ValidationError):
                    return validated(adapter, other)
            problem = misfit(error, quote=True)
            raise Misfit(str(problem), name, *problem.path) from None

    def check_arguments(
        self, arguments: Mapping[str, Any], known: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        checked = {}
        for name, value in arguments.items():
            checked[name] = known[name] if known and name in known else self.check_argument(name, value)
        for name, field in self._fields.items():
            if name not in checked:
                checked[name] = field.get_default(call_default_factory=True, validated_data=checked)
        return checked

    def check_result(self, value: Any) -> Any:
        return self._result.check(value)


class ResultType:
    """A Python type as the output contract of a tool."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._adapter = adapter_for(hint)

    @functools.cached_property
    def schema(self) -> Schema:
        schema = self._adapter.json_schema(
            mode="serialization", by_alias=False, schema_generator=LenientSchema
        )
        return described(schema, *notes_in(self._hint))

    def check(self, value: Any) -> Any:
        if type(value) is self._hint and type(value) in _PLAIN:
            return value
        try:
            value = validated(self._adapter, value, extra="ignore")
        except ValidationError as error:
            raise misfit(error, quote=False) from None
        return narrow(value, self._hint)


def _in_other_form(value: Any) -> Any:
    """A file as its bytes and the reverse, or a frame as its records, for a parameter that wants those."""
    if is_frame(value):
        return Table(value).records()
    return value.data if isinstance(value, File) else file_of(value) or value


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _declaration(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that carries the annotations."""
    function = _unwrapped(function)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def _docstring(function: Callable[..., Any]) -> str:
    """A callable object is described by its class, and by its `__call__`."""
    function = _unwrapped(function)
    if (declared := _declaration(function)) is function:
        return inspect.getdoc(function) or ""
    texts = (type(function).__doc__, declared.__doc__)
    return "\n\n".join(inspect.cleandoc(text) for text in texts if text)


def _hints(tool: str, declared: Callable[..., Any], fixed: Collection[str]) -> dict[str, Any]:
    """The annotations. That of a parameter which no model sees may name types that are not imported."""
    with suppress(NameError):
        return typing.get_type_hints(declared, include_extras=True)
    namespace = getattr(inspect.unwrap(declared), "__globals__", {})
    hints: dict[str, Any] = {}
    for name, written in declared.__annotations__.items():
        alone = types.SimpleNamespace(__annotations__={name: written})
        try:
            hints |= typing.get_type_hints(alone, namespace, include_extras=True)
        except NameError as error:
            if _names_context(written, namespace):
                hints[name] = Context
            elif name not in fixed:
                raise TypeError(
                    f"tool {tool!r}: cannot resolve an annotation ({error}). Define or import that type at "
                    "the top of the tool's module, outside `if TYPE_CHECKING`."
                ) from error
    return hints


def _names_context(written: Any, namespace: Mapping[str, Any]) -> bool:
    if not isinstance(written, str):
        return _is_context(written)
    head = re.sub(r"^['\"]*(?:\w+\.)*(?:Optional\[)?|[\[|'\"].*", "", written).strip()
    return namespace.get(head, Context if head == "Context" else None) is Context


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    return Context in (hint, origin) or (origin is not None and any(map(_is_context, typing.get_args(hint))))


def _result_type(hint: Any) -> Any:
    """The type of what dependents get: an awaitable is awaited, and a generator becomes a list."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint) or (Any,)
    if origin is Awaitable:
        return arguments[0]
    return list[arguments[0]] if origin in _STREAMS else hint  # type: ignore[valid-type]
