"""`planstream serve`: an MCP server whose one tool runs plans."""

from typing import Any

import mcp
from mcp import types
from mcp.server.lowlevel import Server

from planstream.compiler.catalog import Catalog
from planstream.scheduler.errors import PlanstreamError
from planstream.scheduler.limits import Limits
from planstream.tools import plan_tool

SCHEMA = {"type": "object", "properties": {"plan": {"type": "string"}}, "required": ["plan"]}


async def serve(catalog: Catalog, port: int | None) -> None:
    """On standard input and output or, given a port, over streamable HTTP on loopback."""
    only_reads = all(tool.effect == "read" for tool in catalog.tools.values())
    hints = types.ToolAnnotations(read_only_hint=only_reads)
    tool = types.Tool(
        name="run_plan", description=plan_tool.describe(catalog), input_schema=SCHEMA, annotations=hints
    )

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        plan = (params.arguments or {}).get("plan")
        try:
            if params.name != tool.name or not isinstance(plan, str):
                raise PlanstreamError("the only tool is run_plan, and it takes `plan`, a string.")
            text, failed = await plan_tool.run_for_model(catalog, plan, Limits(), None), False
        except PlanstreamError as error:
            text, failed = str(error), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    server: Server[Any] = Server("planstream", on_list_tools=list_tools, on_call_tool=call_tool)
    if port is None:
        async with mcp.stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
    else:
        import uvicorn

        await uvicorn.Server(
            uvicorn.Config(server.streamable_http_app(), host="127.0.0.1", port=port)
        ).serve()
