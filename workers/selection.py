"""What MCP servers and OpenAPI services have in common: their user chooses tools and gives them options."""

import json
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from planstream.workers.contracts.contract import Contract, Schema
from planstream.workers.options import ToolOptions, check_option_names
from planstream.workers.policies.chain import Policy
from planstream.workers.tool import AnyTool, Tool


class ToolsetWarning(UserWarning):
    """The warning that part of a toolset, or of its settings, cannot be used as it is."""


def warn(message: str) -> None:
    # Where warnings are errors, this one must still not cost the servers and tools that are sound.
    with suppress(ToolsetWarning):
        warnings.warn(message, ToolsetWarning, stacklevel=2)


def plain_name(name: str) -> str:
    return re.sub(r"[^\w.-]|^[.-]", "_", name)


@dataclass(kw_only=True)
class Selection:
    """Which of a service's tools to take, and with what options. `MCPServer` explains each field."""

    kind: ClassVar[str]
    name: str
    options: Mapping[str, ToolOptions] = field(default_factory=dict)
    include: Sequence[str] = ("*",)
    exclude: Sequence[str] = ()
    # A tool's limits and cache outlast each connection.
    _policies: dict[object, Policy] = field(default_factory=dict, init=False, repr=False, compare=False)
    _warned: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        self.name = plain_name(self.name)
        self._check_lists("include", "exclude")
        for pattern, options in self.options.items():
            try:
                check_option_names(options)
            except TypeError as error:
                raise TypeError(f"{self._title}, options for {pattern!r}: {error}") from None

    @property
    def _title(self) -> str:
        return f"{self.kind} {self.name!r}"

    def _check_lists(self, *names: str) -> None:
        for name in names:
            if isinstance(getattr(self, name), str):
                raise ValueError(f"{self._title}: `{name}` must be a list of strings")

    def _warn_once(self, message: str) -> None:
        """Each run may connect anew, and need not hear the same of this service again."""
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def _chosen(self, names: Collection[str], *, strict: bool = True) -> list[str]:
        """A misspelt name would leave a tool without the approval or the exclusion that was meant for it."""
        for pattern in (*self.options, *self.include, *self.exclude):
            if pattern != "*" and not any(_matches(name, pattern) for name in names):
                problem = f"{self._title} has no tool {pattern!r}. It has: {', '.join(names)}"
                if strict and pattern in self.options and set(pattern).isdisjoint("*?["):
                    raise ValueError(problem)
                self._warn_once(problem)
        return [
            name
            for name in names
            if any(_matches(name, pattern) for pattern in self.include)
            and not any(_matches(name, pattern) for pattern in self.exclude)
        ]

    def _options_of(self, name: str) -> dict[str, Any]:
        """Those for "*", under those of other patterns, under the tool's own."""
        options: dict[str, Any] = {}
        for pattern in sorted(self.options, key=lambda pattern: (pattern == name, pattern != "*")):
            if _matches(name, pattern):
                options |= self.options[pattern]
        return options

    def _tool(self, call: Callable[..., Any], contract: Contract, options: dict[str, Any]) -> AnyTool:
        tool: AnyTool = Tool(call, **options)
        tool.own_contract = contract
        # A read that has become a write must not keep the retries and the cache of a read.
        tool.policy = self._policies.setdefault((tool.name, tool.effect, tool.idempotent), tool.policy)
        return tool

    def _contract(
        self, kind: Callable[..., Contract], name: str, description: str, parameters: Schema, returns: Schema
    ) -> Contract:
        """A schema that cannot be read is not enforced. The service checks its own arguments in any case."""

        def is_readable(parameters: Schema, result: Schema) -> bool:
            try:
                return bool(kind(name, "", parameters, result))
            except (ValueError, TypeError, AttributeError, RecursionError) as error:
                self._warn_once(f"{self._title}: {error}. That schema is not enforced.")
                return False

        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            return kind(name, description, parameters, returns)
        parameters = parameters if is_readable(parameters, {}) else _names_alone(parameters)
        return kind(name, description, parameters, returns if is_readable({}, returns) else {})


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _names_alone(schema: Schema) -> Schema:
    """Each argument allows any value, and its description is all that the service said of it."""
    fields = schema.get("properties") or {}
    return {
        "properties": {name: {"description": json.dumps(field)} for name, field in fields.items()},
        "required": list(dict.fromkeys(schema.get("required") or ())),
        "additionalProperties": True,
    }
