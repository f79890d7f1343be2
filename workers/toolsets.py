"""Turns what a user passes as `tools` into tools.

That may be tools, functions, LangChain tools, and toolsets that need a connection.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Protocol, TypeAlias

from planstream.workers.tool import AnyTool, as_tool


class Toolset(Protocol):
    """A named group of tools that must be opened before use, such as an MCP server."""

    name: str

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[AnyTool]]: ...


class Invocable(Protocol):
    """A LangChain tool."""

    name: str

    async def ainvoke(self, input: Any) -> Any: ...


Tools: TypeAlias = Iterable[Callable[..., Any] | Toolset | Invocable]


def split(given: Tools) -> tuple[list[AnyTool], list[Toolset]]:
    if callable(given) or isinstance(given, str) or hasattr(given, "open_tools") or hasattr(given, "ainvoke"):
        raise TypeError("`tools` must be a list of tools or functions, such as tools=[search]")
    items: list[Any] = list(given)
    toolsets = [item for item in items if hasattr(item, "open_tools")]
    return [as_tool(item) for item in items if not hasattr(item, "open_tools")], toolsets


@asynccontextmanager
async def opened(
    tools: Sequence[AnyTool], toolsets: Sequence[Toolset], reserved: Collection[str]
) -> AsyncIterator[list[AnyTool]]:
    """All the tools. One whose name is taken is called `TOOLSET.NAME`, and so is each of its namesakes."""
    async with AsyncExitStack() as stack:
        found = [(s.name, tool) for s in toolsets for tool in await stack.enter_async_context(s.open_tools())]
        uses = Counter([*reserved, *(tool.name for tool in tools), *(tool.name for _, tool in found)])
        yield [
            *tools,
            *(
                tool.with_options(name=f"{owner}.{tool.name}") if uses[tool.name] > 1 else tool
                for owner, tool in found
            ),
        ]
