"""Reads a LangChain tool: what a model is told of it, and how to call it."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from planstream.workers.contracts.contract import Schema


def parts_of(given: Any) -> tuple[str, Schema, Callable[..., Awaitable[Any]]]:
    """Returns its description, the schema of its arguments, and a function that calls it."""
    schema = convert_to_openai_tool(given)["function"]
    parameters = schema.get("parameters", {})
    if isinstance(given, BaseTool):
        _refuse_injected_arguments(given, parameters)
        handlers = {name: getattr(given, name) for name in ("handle_tool_error", "handle_validation_error")}
        if raising := {name: _raising(handler) for name, handler in handlers.items() if handler}:
            given = given.model_copy(update=raising)

    async def call(**arguments: Any) -> Any:
        result = await given.ainvoke(arguments)
        if isinstance(result, ToolMessage) and result.status == "error":
            raise ToolException(result.text)
        return result

    return schema.get("description", ""), parameters, call


def _raising(handler: Any) -> Callable[[Exception], str]:
    """A handler makes an error a result, after which a plan would go on. This raises that result instead."""

    def handle(error: Exception) -> str:
        if handler is True:
            raise error
        raise ToolException(handler(error) if callable(handler) else handler) from error

    return handle


def _refuse_injected_arguments(given: Any, shown: Schema) -> None:
    """An argument that is required, and hidden from the model, is one that LangGraph's runtime fills in."""
    fields = getattr(given.args_schema, "model_fields", {})
    names = set(shown.get("properties", ()))
    hidden = [name for name, f in fields.items() if f.is_required() and names.isdisjoint([name, f.alias])]
    function = getattr(given, "func", None) or getattr(given, "coroutine", None) or given._run
    for name, parameter in inspect.signature(function).parameters.items():
        if name in getattr(given, "_injected_args_keys", ()) and parameter.default is parameter.empty:
            hidden.append(name)
    if hidden:
        raise TypeError(
            f"the LangChain tool {given.name!r} takes {hidden[0]!r}, which only LangChain's agents inject. "
            "Call it from a function that takes planstream's `Context`, and pass that function as the tool."
        )
