"""A tool: a function, its contract, and what calling it does to the world."""

from __future__ import annotations

import functools
import inspect
import re
import string
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Generic, Literal, ParamSpec, TypeAlias, TypedDict, TypeVar, Unpack, overload

from planstream.scheduler.errors import ContractError
from planstream.workers.context import Context
from planstream.workers.contract import Contract, Misfit, Schema
from planstream.workers.isolation import detach
from planstream.workers.signature import SignatureContract
from planstream.workers.threads import on_thread

P = ParamSpec("P")
R = TypeVar("R")

Effect: TypeAlias = Literal["read", "write"] | None


class ToolOptions(TypedDict, total=False):
    name: str
    effect: Effect
    resource: str | None


class Tool(Generic[P, R]):
    """Made by `tool` or `Tool.from_schema`. Calling it calls the function, with no contract."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        if not callable(function):
            raise TypeError(f"a tool must be a function, not {function!r:.60}. To name one, use name=...")
        if unknown := options.keys() - ToolOptions.__annotations__.keys():
            raise TypeError(
                f"unknown tool option {min(unknown)!r}. Use: {', '.join(ToolOptions.__annotations__)}"
            )
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., R] = function
        self._options = options
        self.name: str = options.get("name") or _own_name(function)
        self.effect = options.get("effect")
        self.resource = options.get("resource")
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise ValueError(
                f"{self.name!r} cannot be a tool's name. Give one of letters, digits and _ . - "
                "with tool(function, name=...)."
            )
        if self.effect not in ("read", "write", None):
            raise ValueError(
                f"tool {self.name!r}: effect must be 'read', 'write' or None, not {self.effect!r}"
            )
        self.resource_arguments = [
            re.split(r"[.\[]", field)[0]
            for _, field, _, _ in string.Formatter().parse(self.resource or "")
            if field is not None
        ]
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: Schema,
        call: Callable[..., Awaitable[Any]],
        *,
        returns: Schema | None = None,
        effect: Effect = None,
        resource: str | None = None,
    ) -> Tool[..., Awaitable[Any]]:
        """A tool from a JSON Schema and an async `call(**arguments)`, which gets JSON values."""
        from planstream.workers.json_schema import SchemaContract  # jsonschema is slow to import

        made = Tool(call, name=name, effect=effect, resource=resource)
        made.contract = SchemaContract(name, description, parameters, returns)
        return made

    @functools.cached_property
    def contract(self) -> Contract:
        # Read on first use, when the types that annotations name have all been defined.
        return SignatureContract(self.name, self._function)

    @property
    def description(self) -> str:
        return self.contract.description

    @property
    def parameters(self) -> Schema:
        """The JSON Schema of the arguments that a model may pass."""
        return self.contract.parameters

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """Binds a decorated method to its instance, as a function would."""
        if instance is None or not inspect.isfunction(self._function) or not self._is_method(owner):
            return self
        return Tool(self._function.__get__(instance), **self._options)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _is_method(self, owner: type | None) -> bool:
        home = self._function.__qualname__.rpartition(".")[0]
        return owner is not None and any(cls.__qualname__ == home for cls in owner.__mro__)

    def with_options(self, **options: Unpack[ToolOptions]) -> Tool[P, R]:
        changed: Tool[P, R] = Tool(self._function, **(self._options | options))
        if "contract" in vars(self):
            changed.contract = self.contract
        return changed

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The input contract: the arguments as the function should get them."""
        try:
            return self.contract.check_arguments(arguments)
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

    async def run(self, checked: Mapping[str, Any], context: Callable[[], Context]) -> Any:
        """Call the function where it belongs, and apply the output contract."""
        contract = self.contract
        arguments = {name: detach(value) for name, value in checked.items()}
        if contract.context_parameter:
            arguments[contract.context_parameter] = context()
        leading = [arguments.pop(p.name, p.default) for p in contract.positional]
        result: Any
        if self._is_async:
            result = await self._function(*leading, **arguments)  # type: ignore[misc]
        else:
            result = await on_thread(functools.partial(self._function, *leading, **arguments))
            if inspect.isawaitable(result):  # an async function behind a plain wrapper
                result = await result
            elif inspect.isasyncgen(result):
                result = [item async for item in result]
        try:
            return contract.check_result(result)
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
        effect: "read" if it changes nothing, "write" if it changes something.
        resource: What it touches, such as "orders" or "order:{order_id}". Calls on different
            resources do not wait for each other.
    """
    if function is None:
        return functools.partial(tool, **options)
    return function.with_options(**options) if isinstance(function, Tool) else Tool(function, **options)


def _own_name(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
