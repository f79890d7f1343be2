"""Turns what a user passes as `tools` into tools.

That may be tools, functions, the tools of LangChain and pydantic-ai, and toolsets that need a connection.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Protocol, TypeAlias

from planstream.workers.declaring import as_tool, is_foreign
from planstream.workers.frameworks import is_instance
from planstream.workers.tool import AnyTool


class Toolset(Protocol):
    """A named group of tools that must be opened before use, such as an MCP server."""

    name: str

    def open_tools(self) -> AbstractAsyncContextManager[Sequence[AnyTool]]: ...


class Listing(list[AnyTool]):
    """The tools of an open toolset that may change."""

    @property
    def is_stale(self) -> bool:
        raise NotImplementedError

    async def refresh(self) -> None:
        raise NotImplementedError


class Kept:
    """A toolset that may be opened again while it is open, and then gives its tools as they now are."""

    def __init__(self, toolset: Toolset) -> None:
        self.name = toolset.name
        self._toolset = toolset
        self._tools: Sequence[AnyTool] | None = None

    @property
    def is_stale(self) -> bool:
        return isinstance(self._tools, Listing) and self._tools.is_stale

    @asynccontextmanager
    async def open_tools(self) -> AsyncIterator[Sequence[AnyTool]]:
        async with AsyncExitStack() as stack:
            if self._tools is None:
                self._tools = await stack.enter_async_context(self._toolset.open_tools())
            elif isinstance(self._tools, Listing) and self._tools.is_stale:
                await self._tools.refresh()
            yield self._tools


class Invocable(Protocol):
    """A LangChain tool."""

    name: str

    async def ainvoke(self, input: Any) -> Any: ...


class Described(Protocol):
    """A pydantic-ai tool."""

    @property
    def tool_def(self) -> Any: ...


class Listable(Protocol):
    """A pydantic-ai toolset."""

    async def get_tools(self, ctx: Any) -> Any: ...


Tools: TypeAlias = Iterable[Callable[..., Any] | Toolset | Invocable | Described | Listable]


def split(given: Tools) -> tuple[list[AnyTool], list[Toolset]]:
    is_one = is_foreign(given) or hasattr(given, "open_tools") or hasattr(given, "get_tools")
    if is_one or callable(given) or isinstance(given, str):
        raise TypeError("`tools` must be a list of tools or functions, such as tools=[search]")
    items: list[Any] = [part for item in given for part in _unpacked(item)]
    toolsets = [item for item in items if hasattr(item, "open_tools")]
    return [as_tool(item) for item in items if not hasattr(item, "open_tools")], toolsets


def _unpacked(item: Any) -> Sequence[Any]:
    if not is_instance(item, "pydantic_ai", "AbstractToolset"):
        return [item]
    from planstream.workers.adapters import pydantic_ai

    if is_instance(item, "pydantic_ai", "FunctionToolset"):
        return pydantic_ai.tools_in(item)
    return [pydantic_ai.Toolset(item)]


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
