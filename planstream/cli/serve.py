"""`planstream serve`: an MCP server whose one tool runs plans."""

import re
import textwrap
from typing import Any

import anyio
import mcp
from mcp import types
from mcp.server.lowlevel import Server

from planstream.asking.messages import paragraphs
from planstream.compiler.catalog import Catalog
from planstream.compiler.text import encodable
from planstream.scheduler.errors import PlanstreamError
from planstream.tools import plan_tool

SCHEMA = {"type": "object", "properties": {"plan": {"type": "string"}}, "required": ["plan"]}
SCHEMA_WITH_HELP = {
    "type": "object",
    "properties": {
        "plan": {"type": "string"},
        "help": {
            "type": "string",
            "description": "In place of a plan: names of tools, or words to find them by.",
        },
    },
}

LONGEST_DESCRIPTION = 2048  # characters, at which some hosts cut one
TOOLS_PER_HELP = 15
OPENING = """\
Runs a plan: a short Python program that calls the tools named below, and ends with answer(x). Independent
calls run at the same time, and only x comes back, so do as much as you can in one plan.
If you cannot see the signature of a tool below, do not guess it. First call this with `help` and no `plan`:
give the names of the tools that you need, or words to find them by. You get their signatures and the rules.

"""


def description_of(catalog: Catalog) -> str:
    """If it is too long for some hosts, it begins with a part that fits, and that leads to all the rest."""
    whole = plan_tool.describe(catalog)
    if len(whole) <= LONGEST_DESCRIPTION:
        return whole
    room = LONGEST_DESCRIPTION - len(OPENING) - 50
    names = textwrap.shorten(", ".join(catalog.tools), room, placeholder=" and more", break_on_hyphens=False)
    return f"{OPENING}The {len(catalog.tools)} tools: {names}\n\n{whole}"


def help_on(catalog: Catalog, words: str) -> str:
    named = [name for name in re.findall(r"[\w.-]*\w", words) if name in catalog.tools]
    is_names = named and len(named) == len(re.findall(r"[^\s,;]+", words))
    found = [] if is_names else [tool.name for tool in catalog.index.best(words, TOOLS_PER_HELP)]
    shown = catalog.only(dict.fromkeys([*named, *found]))
    others = ", ".join(name for name in catalog.tools if name not in shown.tools)
    return paragraphs(plan_tool.describe(shown), others and f"Other tools: {others}")


class _Plans:
    """The plans that are running. The HTTP server runs each in a task of its own, which it leaves behind."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._running: dict[anyio.CancelScope, anyio.Event] = {}
        self._is_stopping = False

    async def run(self, plan: str) -> str:
        if not self._is_stopping:
            with anyio.CancelScope() as scope:
                self._running[scope] = anyio.Event()
                try:
                    return await plan_tool.run_for_model(self._catalog, plan)
                finally:
                    self._running.pop(scope).set()
        raise PlanstreamError("the server is stopping. A part of the plan may have run.")

    async def stop(self) -> None:
        """Cancel them, and wait for the writes that have started."""
        self._is_stopping = True
        for scope in self._running:
            scope.cancel()
        for ended in list(self._running.values()):
            await ended.wait()


async def serve(catalog: Catalog, port: int | None) -> None:
    """On standard input and output or, given a port, over streamable HTTP on loopback."""
    plans = _Plans(catalog)
    only_reads = all(tool.effect == "read" for tool in catalog.tools.values())
    hints = types.ToolAnnotations(read_only_hint=only_reads)
    description = description_of(catalog)
    schema = SCHEMA if len(description) <= LONGEST_DESCRIPTION else SCHEMA_WITH_HELP
    tool = types.Tool(name="run_plan", description=description, input_schema=schema, annotations=hints)

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        plan, words = ((params.arguments or {}).get(name) for name in ("plan", "help"))
        try:
            if params.name == tool.name and isinstance(words, str) and not plan:
                text, failed = help_on(catalog, words), False
            elif params.name == tool.name and isinstance(plan, str):
                text, failed = await plans.run(plan), False
            else:
                raise PlanstreamError("the only tool is run_plan, and it takes `plan` or `help`, a string.")
        except PlanstreamError as error:
            text, failed = str(error), True
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=encodable(text))], is_error=failed
        )

    server: Server[Any] = Server("planstream", on_list_tools=list_tools, on_call_tool=call_tool)
    if port is None:
        async with mcp.stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
    else:
        import uvicorn

        config = uvicorn.Config(server.streamable_http_app(), host="127.0.0.1", port=port)
        try:
            await uvicorn.Server(config).serve()
        finally:
            await plans.stop()
