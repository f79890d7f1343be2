"""The interface of a contract, which says what a tool takes and gives, whether that was declared in Python or
in JSON Schema.
"""

from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any, Protocol, TypeAlias

Schema: TypeAlias = dict[str, Any]


class Misfit(Exception):
    """The error raised when a value does not fit its type. `path` leads to the part that does not."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.path = path

    def explain(self, subject: str) -> str:
        return subject + "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in self.path) + f": {self}"


class Contract(Protocol):
    """A tool's declared arguments and result, with the checks that hold each call to them."""

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> Schema:
        """An object schema, with `properties` in the order of positional arguments."""

    @property
    def returns(self) -> Schema: ...

    @property
    def defaults(self) -> Mapping[str, Any]: ...

    @property
    def context_parameter(self) -> str | None: ...

    @property
    def positional(self) -> Sequence[Parameter]:
        """The parameters that cannot be passed by name."""

    def check_argument(self, name: str, value: Any) -> Any:
        """The value as the tool should get it. Raises `Misfit`."""

    def check_arguments(
        self, arguments: Mapping[str, Any], known: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """`known` has what `check_argument` gave for some of them."""

    def check_result(self, value: Any) -> Any:
        """The value with nothing outside the contract. Raises `Misfit`."""


def resolve(schema: Any, root: Schema) -> Schema:
    """What a schema's local `$ref` leads to. Anything that cannot be followed allows every value."""
    seen = set()
    while isinstance(schema, dict) and "$ref" in schema:
        reference = schema["$ref"]
        if reference in seen or not reference.startswith("#"):
            return {}
        seen.add(reference)
        schema = root
        for key in reference.split("/")[1:]:
            schema = (
                schema.get(key.replace("~1", "/").replace("~0", "~")) if isinstance(schema, dict) else None
            )
    return schema if isinstance(schema, dict) else {}


def is_closed(schema: Schema) -> bool:
    """Whether `properties` lists all the fields that an object of this schema passes on."""
    widened = any(key in schema for key in ("patternProperties", "allOf", "anyOf", "oneOf"))
    return (
        bool(schema.get("properties")) and schema.get("additionalProperties", False) is False and not widened
    )


def is_unknown(schema: Any) -> bool:
    """Whether it says nothing of what is inside a value: it allows any value, any dict, or a list of such."""
    if not isinstance(schema, dict):
        return True
    if schema.keys() & {"$ref", "enum", "const", "prefixItems", "allOf", "oneOf"} or schema.get("properties"):
        return False
    if options := schema.get("anyOf"):
        return any(map(is_unknown, options))
    if schema.get("type") == "array":
        return is_unknown(schema.get("items"))
    return schema.get("type") in (None, "object") and is_unknown(schema.get("additionalProperties"))
