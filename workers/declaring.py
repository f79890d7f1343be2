"""The `tool` decorator, which makes a `Tool` of a function or of another framework's tool."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from planstream.workers.frameworks import is_instance
from planstream.workers.options import ToolOptions
from planstream.workers.tool import AnyTool, Tool

P = ParamSpec("P")
R = TypeVar("R")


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
        external: Whether it has no body. The run pauses at each call, and `Done(value)` gives its result.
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
        from planstream.workers.adapters import langchain

        return langchain.as_tool(given)
    from planstream.workers.adapters import pydantic_ai

    return pydantic_ai.as_tool(given)
