"""Reads a LangChain tool: what a model is told of it, and how to call it."""

import base64
import dataclasses
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from planstream.workers.context import Context
from planstream.workers.contracts.contract import Schema
from planstream.workers.documents import as_file
from planstream.workers.files import replaced
from planstream.workers.frameworks import HOST_CONTEXT, is_instance, is_subclass
from planstream.workers.tool import AnyTool, with_context


def as_tool(given: Any) -> AnyTool:
    schema = convert_to_openai_tool(given)["function"]
    parameters, runtimes = schema.get("parameters", {}), {}
    if isinstance(given, BaseTool):
        runtimes = _runtime_parameters(given, parameters)
        handlers = {name: getattr(given, name) for name in ("handle_tool_error", "handle_validation_error")}
        if raising := {name: _raising(handler) for name, handler in handlers.items() if handler}:
            given = given.model_copy(update=raising)

    async def call(context: Context, /, **arguments: Any) -> Any:
        result = await given.ainvoke(arguments | {name: _runtime(k, context) for name, k in runtimes.items()})
        if isinstance(result, ToolMessage) and result.status == "error":
            raise ToolException(result.text)
        if is_instance(result, "langgraph", "Command"):
            raise ToolException("it returned a Command, which a plan cannot apply to a graph")
        return replaced(result, _file_in_block)

    return with_context(given.name, schema.get("description", ""), parameters, call)


def _file_in_block(block: Any) -> Any:
    """The file in a content block, in LangChain's form, OpenAI's or Anthropic's. Any other value stays."""
    match block:
        case (
            {"type": "image" | "file" | "audio" | "video", "base64": str(data), "mime_type": str(kind)}
            | {"source_type": "base64", "data": str(data), "mime_type": str(kind)}
            | {"source": {"type": "base64", "data": str(data), "media_type": str(kind)}}
        ):
            return as_file(base64.b64decode(data), kind)
        case {"image_url": {"url": str(url)} | str(url)} | {"file": {"file_data": str(url)}} if (
            "type" in block and (found := re.fullmatch("(?s)data:([^,]*);base64,(.*)", url))
        ):
            return as_file(base64.b64decode(found[2]), found[1])
    return block


def _runtime(kind: Any, context: Context) -> Any:
    """A `ToolRuntime`: the graph's own inside `plan_tool`, or else one that has only the run's `deps`."""
    fields = {"context": context.deps, "tool_call_id": context.idempotency_key}
    if isinstance(host := HOST_CONTEXT.get(), kind):
        return dataclasses.replace(host, **fields)
    return kind(state={}, config={}, stream_writer=lambda chunk: None, store=None, **fields)


def _raising(handler: Any) -> Callable[[Exception], str]:
    """A handler makes an error a result, after which a plan would go on. This raises that result instead."""

    def handle(error: Exception) -> str:
        if handler is True:
            raise error
        raise ToolException(handler(error) if callable(handler) else handler) from error

    return handle


def _runtime_parameters(given: Any, shown: Schema) -> dict[str, Any]:
    """The class of each `ToolRuntime` parameter. Any other that only a graph could fill in is refused."""
    fields = getattr(given.args_schema, "model_fields", {})
    names = set(shown.get("properties", ()))
    hidden = [name for name, f in fields.items() if f.is_required() and names.isdisjoint([name, f.alias])]
    function = getattr(given, "func", None) or getattr(given, "coroutine", None) or given._run
    for name, parameter in inspect.signature(function).parameters.items():
        if name in getattr(given, "_injected_args_keys", ()) and parameter.default is parameter.empty:
            hidden.append(name)
    hints = typing.get_type_hints(function) if hidden else {}
    kinds = {name: typing.get_origin(hints.get(name)) or hints.get(name) for name in hidden}
    for name, kind in kinds.items():
        if not is_subclass(kind, "langgraph", "ToolRuntime"):
            raise TypeError(
                f"the LangChain tool {given.name!r} takes {name!r}, which only LangChain's agents inject. "
                "Have it take a `ToolRuntime`, or call it from a function that takes planstream's `Context`."
            )
    return kinds
