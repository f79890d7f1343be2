"""A tool: a function, its contract, and what calling it does to the world."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar, Unpack

from planstream.workers.callee import Callee
from planstream.workers.context import Context
from planstream.workers.contracts.contract import Schema, is_unknown
from planstream.workers.options import CallOptions, ToolOptions
from planstream.workers.policies.chain import Policy

P = ParamSpec("P")
R = TypeVar("R")

CONTEXT = "<context>"  # a name that no schema is likely to have


class Tool(Callee[P, R]):
    """A function that a plan may call, together with its contract and its options.

    Make one with `tool` or `Tool.from_schema`. Calling it directly calls the function, with no contract.
    """

    def __init__(
        self, function: Callable[P, R], policy: Policy | None = None, /, **options: Unpack[ToolOptions]
    ) -> None:
        super().__init__(function, **options)
        try:
            self.policy = policy or Policy(options)
        except (TypeError, ValueError) as error:
            raise type(error)(f"tool {self.name!r}: {error}") from None

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        parameters: Schema,
        call: Callable[..., Awaitable[Any]] | None = None,
        **options: Unpack[CallOptions],
    ) -> Tool[..., Awaitable[Any]]:
        """A tool from a JSON Schema and an async `call(**arguments)`, which gets JSON values.

        An external tool needs no `call`.
        """
        from planstream.workers.contracts.json_schema import SchemaContract

        async def no_body(**arguments: Any) -> Any:
            raise TypeError(f"tool {name!r} is external, so only a run can call it")

        if call is None and not options.get("external"):
            raise TypeError(f"tool {name!r} needs a function to call, or external=True")
        made = Tool(call or no_body, name=name, **options)
        if made.policy.on_cluster:
            raise ValueError(f"tool {name!r}: a tool on a cluster must be a typed function")
        made.own_contract = SchemaContract(name, description, parameters, None)
        _ = made.contract  # so that a wrong `returns` is refused here
        return made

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
    def may_be_untrusted(self) -> bool:
        """Whether it is marked so, or calls tools that are."""
        return self.untrusted or bool(self.policy.nested and self.policy.nested.may_be_untrusted)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """Binds a decorated method to its instance, as a function would."""
        if instance is None or not inspect.isfunction(self.function) or not self._is_method(owner):
            return self
        return Tool(self.function.__get__(instance), self.policy, **self._options)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _is_method(self, owner: type | None) -> bool:
        home = self.function.__qualname__.rpartition(".")[0]
        return owner is not None and any(cls.__qualname__ == home for cls in owner.__mro__)

    def with_options(self, **options: Unpack[ToolOptions]) -> Tool[P, R]:
        policy = self.policy if options.keys() <= {"name"} else None  # another name is no way round a limit
        changed: Tool[P, R] = Tool(self.function, policy, **(self._options | options))
        changed.in_blocks, changed.guidance = self.in_blocks, self.guidance
        if "own_contract" in vars(self):
            changed.own_contract = self.own_contract
        if "contract" in vars(self) and not options.keys() & {"returns", "fails_if", "approval", "effect"}:
            changed.contract = self.contract
        return changed


AnyTool: TypeAlias = Tool[..., Any]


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
        return await call(arguments.pop(CONTEXT, Context(None)), **arguments)

    made = Tool(by_name, name=name, **options)
    made.own_contract = SchemaContract(name, description, parameters, result, context_parameter=CONTEXT)
    return made
