"""The part of a tool that a worker needs: its function, its contract and its marks.

`Tool` adds the chain of policies, which leads to a worker and so must stand above the workers.
"""

from __future__ import annotations

import functools
import inspect
import operator
import re
import string
import sys
from collections.abc import Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from planstream.scheduler.errors import ContractError
from planstream.workers.context import Context
from planstream.workers.contracts.contract import Contract, Misfit, Schema
from planstream.workers.contracts.results import DeclaredResult
from planstream.workers.contracts.signature import SignatureContract
from planstream.workers.documents import with_own_files
from planstream.workers.options import Effect, ToolOptions
from planstream.workers.predicates import check_names
from planstream.workers.returned_errors import ReturnedError, without_quoted_keys

P = ParamSpec("P")
R = TypeVar("R")


class Callee(Generic[P, R]):
    """A function, with the checks of what goes into it and what comes out."""

    def __init__(self, function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            fix = (
                "Call its as_tool()."
                if hasattr(function, "as_tool")
                else "Give options by name: name=..., effect=..."
            )
            raise TypeError(f"a tool must be a function, not {function!r:.60}. {fix}")
        functools.update_wrapper(self, function, updated=())
        self.function: Callable[..., R] = function
        self._options = options
        self.name: str = options.get("name") or _own_name(function)
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise ValueError(
                f"{self.name!r} cannot be a tool's name. Give one of letters, digits and _ . - "
                "with tool(function, name=...)."
            )
        self.effect: Effect = options.get("effect") or "write"
        self.is_unmarked = options.get("effect") is None  # a write for safety's sake, but often a lookup
        self.retries = options.get("retries", 0)
        self.example = options.get("example")
        self.fails_if = options.get("fails_if")
        self.returns = options.get("returns") or None
        self.in_blocks = False  # whether its result is an MCP tool's content
        self.guidance = ""  # what its server says of all its tools, for the system prompt
        self.idempotent = options.get("idempotent", False)
        self.repeatable = options.get("repeatable", False)
        self.reflect = options.get("reflect", False)
        self.approval = options.get("approval", False)
        self.untrusted = options.get("untrusted", False)
        self.external = options.get("external", False)
        self.resource = options.get("resource")
        self.resource_arguments = [
            re.split(r"[.\[]", field)[0]
            for _, field, _, _ in string.Formatter().parse(self.resource or "")
            if field is not None
        ]
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    @functools.cached_property
    def own_contract(self) -> Contract:
        """What the function or the server declares."""
        # Read on first use, when the types that annotations name have all been defined.
        return SignatureContract(self.name, self.function)

    @functools.cached_property
    def contract(self) -> Contract:
        if callable(self.approval):
            check_names(self.name, self.approval, self.own_contract.parameters["properties"])
        if self.returns is None:
            return self.own_contract
        raises, is_read = self.fails_if is not False, self.effect == "read"
        return DeclaredResult(
            self.name,
            self.own_contract,
            self.returns,
            in_blocks=self.in_blocks,
            is_read=is_read,
            raises_errors=raises,
        )

    @property
    def description(self) -> str:
        return self.contract.description

    @property
    def parameters(self) -> Schema:
        """The JSON Schema of the arguments that a model may pass."""
        return self.contract.parameters

    def takes(self, name: str) -> bool:
        """Whether it may be given an argument of this name."""
        schema = self.parameters
        is_open = schema.get("additionalProperties", not schema["properties"] and "required" not in schema)
        return name in schema["properties"] or bool(is_open)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> Any:
        """Another process imports it by name if it can, and otherwise gets the bare function."""
        module, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        if self.__module__ != "__main__" and getattr(module, name, None) is self:
            return getattr, (module, name)
        return operator.itemgetter(0), ([self.function],)

    def check(self, arguments: Mapping[str, Any], known: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The input contract: the arguments as the function should get them.

        `known` has those that have been checked already.
        """
        try:
            return self.contract.check_arguments(arguments, known)
        except Misfit as misfit:
            raise self.refusal(misfit) from None

    def refusal(self, misfit: Misfit) -> ContractError:
        return ContractError(f"{self.name}() got a bad argument {misfit.explain('').lstrip('.: ')}")

    def resource_of(self, checked: Mapping[str, Any]) -> str | None:
        """What a call with these arguments touches. None may be anything."""
        if self.resource is None:
            return None
        given = {**self.contract.defaults, **checked}
        if not all(name in given for name in self.resource_arguments):
            return None
        return self.resource.format_map(given)

    def bind(self, arguments: dict[str, Any], context: Callable[[], Context]) -> functools.partial[R]:
        contract = self.contract
        if contract.context_parameter:
            arguments[contract.context_parameter] = self._as_taken(context())
        if not contract.positional:
            return functools.partial(self.function, **arguments)
        leading = [arguments.pop(p.name, p.default) for p in contract.positional]
        return functools.partial(self.function, *leading, **arguments)

    def _as_taken(self, context: Context) -> Any:
        if not getattr(self.contract, "takes_run_context", False):
            return context
        from planstream.workers.frameworks.run_context import run_context

        return run_context(context, self.name, approved=context._approved)

    def screen(self, result: Any) -> Any:
        """Raise if `fails_if` says that the result is an error. Otherwise return it."""
        if self.fails_if and self.fails_if(result):
            raise ReturnedError.of(result)
        return without_quoted_keys(result)

    def accept(self, result: Any) -> Any:
        """The output contract: the result as all else should get it."""
        try:
            return with_own_files(self.contract.check_result(self.screen(result)))
        except Misfit as misfit:
            raise ContractError(f"{self.name}() broke its contract at {misfit.explain('result')}") from None


def _own_name(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
