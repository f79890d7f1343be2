"""A tool: a function, its contract, and what calling it does to the world."""

from __future__ import annotations

import functools
import inspect
import operator
import re
import string
import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, Unpack, overload

from planstream.scheduler.errors import ContractError
from planstream.workers.context import Context
from planstream.workers.contracts.contract import Contract, Misfit, Schema, is_unknown
from planstream.workers.contracts.results import DeclaredResult
from planstream.workers.contracts.signature import SignatureContract
from planstream.workers.frameworks import is_instance
from planstream.workers.options import CallOptions, Effect, Policy, ToolOptions
from planstream.workers.predicates import check_names
from planstream.workers.returned_errors import ReturnedError, without_quoted_keys

P = ParamSpec("P")
R = TypeVar("R")

_CONTEXT = "<context>"  # a name that no schema is likely to have


class Tool(Generic[P, R]):
    """A function that a plan may call, together with its contract and its options.

    Make one with `tool` or `Tool.from_schema`. Calling it directly calls the function, with no contract.
    """

    def __init__(
        self, function: Callable[P, R], policy: Policy | None = None, /, **options: Unpack[ToolOptions]
    ) -> None:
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
        try:
            self.policy = policy or Policy(options)
        except (TypeError, ValueError) as error:
            raise type(error)(f"tool {self.name!r}: {error}") from None
        self.effect: Effect = options.get("effect") or "write"
        self.is_unmarked = options.get("effect") is None  # a write for safety's sake, but often a lookup
        self.retries = options.get("retries", 0)
        self.example = options.get("example")
        self.fails_if = options.get("fails_if")
        self.returns = options.get("returns") or None
        self.in_blocks = False  # whether its result is an MCP tool's content
        self.idempotent = options.get("idempotent", False)
        self.repeatable = options.get("repeatable", False)
        self.reflect = options.get("reflect", False)
        self.approval = options.get("approval", False)
        self.untrusted = options.get("untrusted", False)
        self.resource = options.get("resource")
        self.resource_arguments = [
            re.split(r"[.\[]", field)[0]
            for _, field, _, _ in string.Formatter().parse(self.resource or "")
            if field is not None
        ]
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: Schema,
        call: Callable[..., Awaitable[Any]],
        **options: Unpack[CallOptions],
    ) -> Tool[..., Awaitable[Any]]:
        """A tool from a JSON Schema and an async `call(**arguments)`, which gets JSON values."""
        from planstream.workers.contracts.json_schema import SchemaContract

        made = Tool(call, name=name, **options)
        if made.policy.on_cluster:
            raise ValueError(f"tool {name!r}: a tool on a cluster must be a typed function")
        made.own_contract = SchemaContract(name, description, parameters, None)
        _ = made.contract  # so that a wrong `returns` is refused here
        return made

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
    def is_undeclared(self) -> bool:
        """Whether nothing says what is inside its result. Text counts, since it may be JSON."""
        if self.returns is not None or self.policy.nested or self.policy.on_cluster:
            return False
        schema = self.own_contract.returns
        return is_unknown(schema) or (
            schema.get("type") == "string" and not schema.keys() & {"format", "enum"}
        )

    @property
    def description(self) -> str:
        return self.contract.description

    @property
    def parameters(self) -> Schema:
        """The JSON Schema of the arguments that a model may pass."""
        return self.contract.parameters

    @property
    def may_be_untrusted(self) -> bool:
        """Whether it is marked so, or calls tools that are."""
        return self.untrusted or bool(self.policy.nested and self.policy.nested.may_be_untrusted)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """Binds a decorated method to its instance, as a function would."""
        if instance is None or not inspect.isfunction(self.function) or not self._is_method(owner):
            return self
        return Tool(self.function.__get__(instance), self.policy, **self._options)

    def __reduce__(self) -> Any:
        """Another process imports it by name if it can, and otherwise gets the bare function."""
        module, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        if self.__module__ != "__main__" and getattr(module, name, None) is self:
            return getattr, (module, name)
        return operator.itemgetter(0), ([self.function],)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _is_method(self, owner: type | None) -> bool:
        home = self.function.__qualname__.rpartition(".")[0]
        return owner is not None and any(cls.__qualname__ == home for cls in owner.__mro__)

    def with_options(self, **options: Unpack[ToolOptions]) -> Tool[P, R]:
        policy = self.policy if options.keys() <= {"name"} else None  # another name is no way round a limit
        changed: Tool[P, R] = Tool(self.function, policy, **(self._options | options))
        changed.in_blocks = self.in_blocks
        if "own_contract" in vars(self):
            changed.own_contract = self.own_contract
        if "contract" in vars(self) and not options.keys() & {"returns", "fails_if", "approval", "effect"}:
            changed.contract = self.contract
        return changed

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
        from planstream.workers.frameworks.pydantic_ai import run_context

        return run_context(context, self.name, approved=context._approved)

    def screen(self, result: Any) -> Any:
        """Raise if `fails_if` says that the result is an error. Otherwise return it."""
        if self.fails_if and self.fails_if(result):
            raise ReturnedError.of(result)
        return without_quoted_keys(result)

    def accept(self, result: Any) -> Any:
        """The output contract: the result as all else should get it."""
        try:
            return self.contract.check_result(self.screen(result))
        except Misfit as misfit:
            raise ContractError(f"{self.name}() broke its contract at {misfit.explain('result')}") from None


AnyTool: TypeAlias = Tool[..., Any]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a function a tool. Its signature is the contract, and its docstring tells the model of it.

    Args:
        name: What plans call it. The function's own name by default.
        effect: "read" if it changes nothing. Any other tool is a write, and "write" tells the model so.
        resource: What it touches, such as "orders" or "order:{order_id}". A read passes writes on other
            resources, and so do the writes in later turns of one loop.
        returns: The type or JSON Schema of its result, in place of its own. JSON text is then parsed.
        example: One sample of its result, for the model.
        fails_if: Is given each result as it was returned, and says whether that is an error.
            False says that none is, even if it looks like one.
        timeout: Seconds that one try may take.
        retries: Further tries after a failure. A write that is not `idempotent` gets them only after a 429.
        idempotent: Whether calling it again with the same `Context.idempotency_key` is harmless.
        repeatable: Whether a write, such as a shell's, is meant to be called again with the same arguments.
        concurrency: How many of its calls may run at once, in the whole process.
        rate: How many may start in any window of time, such as "10/s".
        limiter: A `Limiter` that it shares with other tools.
        cache: Seconds to keep a read's results.
        hedge: Seconds after which a slow read is started a second time.
        reflect: Whether a critic checks each call that an agent's model asks for, before it runs.
        approval: Whether each call waits for a person, or a function of its arguments that says so.
        untrusted: Whether its results may hold text that an outsider wrote.
        worker: "process", a `concurrent.futures.Executor`, or a Dask `Client`.
    """
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, Tool) or is_foreign(function):
        return as_tool(function).with_options(**options)
    return Tool(function, **options)


def is_foreign(given: object) -> bool:
    """Whether it is a tool of LangChain or of pydantic-ai."""
    return hasattr(given, "ainvoke") or is_instance(given, "pydantic_ai", "Tool")


def as_tool(given: Any) -> AnyTool:
    if not is_foreign(given):
        return given if isinstance(given, Tool) else Tool(given)
    if hasattr(given, "ainvoke"):
        from planstream.workers.frameworks import langchain

        return langchain.as_tool(given)
    from planstream.workers.frameworks import pydantic_ai

    return pydantic_ai.as_tool(given)


def with_context(
    name: str,
    description: str,
    parameters: Schema,
    call: Callable[..., Awaitable[Any]],
    result: Schema | None = None,
    /,
    **options: Unpack[CallOptions],
) -> AnyTool:
    """As `Tool.from_schema`, for a `call` that takes a `Context` first."""
    from planstream.workers.contracts.json_schema import SchemaContract

    async def by_name(**arguments: Any) -> Any:
        return await call(arguments.pop(_CONTEXT, Context(None)), **arguments)

    made = Tool(by_name, name=name, **options)
    made.own_contract = SchemaContract(name, description, parameters, result, context_parameter=_CONTEXT)
    return made


def _own_name(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
