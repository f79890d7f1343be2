"""Reads pydantic-ai's tools and toolsets."""

import inspect
import re
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import AbstractToolset, FunctionToolset, RunContext, ToolDefinition, ToolReturn
from pydantic_ai.exceptions import ApprovalRequired, ModelRetry
from pydantic_ai.toolsets import ToolsetTool

from planstream.scheduler.errors import Rejected
from planstream.workers.context import Context
from planstream.workers.documents import files_in, with_own_files
from planstream.workers.frameworks.run_context import run_context
from planstream.workers.options import CallOptions
from planstream.workers.tool import AnyTool, with_context


def as_tool(given: pydantic_ai.Tool[Any]) -> AnyTool:
    return _tool_in(FunctionToolset([given]), given.tool_def)


def tools_in(toolset: FunctionToolset[Any]) -> list[AnyTool]:
    """These are known without opening it."""
    return [_tool_in(toolset, each.tool_def) for each in toolset.tools.values()]


class Toolset:
    """Any other toolset, which must be opened before it can list its tools."""

    def __init__(self, toolset: AbstractToolset[Any]) -> None:
        self.name = toolset.id or type(toolset).__name__
        self._toolset = toolset

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[Sequence[AnyTool]]:
        listing = run_context(Context(_NoDeps()))
        async with await self._toolset.for_run(listing) as toolset:
            toolset = await toolset.for_run_step(listing)
            yield [_tool_in(toolset, each.tool_def) for each in (await toolset.get_tools(listing)).values()]


class _NoDeps:
    """Stands for `deps` while a toolset is listed, since one connection may serve many runs."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            "a pydantic-ai toolset read `deps` to choose its tools, but is listed before any run has them. "
            "Choose the tools yourself, and pass them as run(..., tools=...)."
        )

    __getattr__ = __getitem__ = __bool__ = __eq__ = _refuse
    __hash__ = object.__hash__


def _tool_in(toolset: AbstractToolset[Any], definition: ToolDefinition) -> AnyTool:
    name = definition.name

    async def call(context: Context, /, **arguments: Any) -> Any:
        ctx = run_context(context, name, approved=context._approved)
        if (found := (await toolset.get_tools(ctx)).get(name)) is None:  # its `prepare` has hidden it
            raise Rejected("this tool is not available now")
        try:
            result = await toolset.call_tool(name, await _validated(found, arguments, ctx), ctx, found)
        except ApprovalRequired:
            raise Rejected(
                "it needs approval, and so must be given to the agent with approval=True"
            ) from None
        if not isinstance(result, ToolReturn):
            return result
        files = list(files_in(with_own_files(result.content)))
        if files and returns:  # plans were checked against that type, which has no place for them
            warnings.warn(
                f"{name}() declares its result, so its `content` is left out. Put its files in the result.",
                stacklevel=1,
            )
            return result.return_value
        return {"value": result.return_value, "files": files} if files else result.return_value

    options = CallOptions(approval=definition.kind == "unapproved")
    if definition.sequential:  # it must not overlap with the other calls of a batch
        options |= CallOptions(effect="write")
    if (hints := definition.annotations) and hints.read_only is not None:
        options |= CallOptions(effect="read" if hints.read_only else "write")
    parameters, returns = definition.parameters_json_schema, definition.return_schema
    if re.search(r"'title': 'Binary(Content|Image)'", str(returns)):  # a file is no JSON
        returns = None
    return with_context(name, definition.description or "", parameters, call, returns, **options)


async def _validated(
    found: ToolsetTool[Any], arguments: dict[str, Any], ctx: RunContext[Any]
) -> dict[str, Any]:
    try:
        checked: dict[str, Any] = found.args_validator.validate_python(arguments)
        if found.args_validator_func and inspect.isawaitable(
            pending := found.args_validator_func(ctx, **checked)
        ):
            await pending
    except (ValidationError, ModelRetry) as error:  # the function has not begun
        raise Rejected(str(error)) from error
    return checked
