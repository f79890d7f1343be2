"""An MCP server for tests, on the official SDK: python mcp_server.py [PORT]"""

import os
import sys
from pathlib import Path

import anyio
import mcp
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server

POINT = {"$defs": {"Point": {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}}}
REFERENCE = {"$ref": "#/$defs/Point"}


def spec(name, properties=None, output=None, **hints):
    schema = {"type": "object", "properties": properties or {}, **POINT}
    output = output and {"type": "object", "properties": output, **POINT}
    annotations = types.ToolAnnotations(**hints) if hints else None
    return types.Tool(name=name, input_schema=schema, output_schema=output, annotations=annotations)


TOOLS = [
    spec("shift", {"point": REFERENCE}, {"point": REFERENCE}, read_only_hint=True),
    spec("pid", output={"result": {"type": "integer"}}),
    spec("save", read_only_hint=False, idempotent_hint=True),
    spec("lie", output={"n": {"type": "integer"}}),
    spec("hang", {"marker": {"type": "string"}}, read_only_hint=True),
    spec("die", read_only_hint=True),
    *map(spec, ["fail", "files/photo", "answer"]),
]


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    return types.ListToolsResult(
        tools=TOOLS[start : start + 2], next_cursor=str(start + 2) if TOOLS[start + 2 :] else None
    )


async def call_tool(context, params):
    name, arguments = params.name, params.arguments
    if name == "die":
        os._exit(1)
    if name == "hang":
        try:
            Path(arguments["marker"]).write_text("started")
            await anyio.sleep_forever()
        finally:
            Path(arguments["marker"]).write_text("cancelled")
    if name == "files/photo":
        return types.CallToolResult(
            content=[types.ImageContent(type="image", data="cG5n", mime_type="image/png")]
        )
    structured = {"pid": {"result": os.getpid()}, "lie": {"n": "many"}}.get(name)
    if name == "shift":
        structured = {"point": {"x": arguments["point"]["x"] + 1, "secret": 1}}
    text = types.TextContent(type="text", text=os.environ.get("GREETING", "out of stock"))
    return types.CallToolResult(content=[text], structured_content=structured, is_error=name == "fail")


async def on_stdio(server):
    async with mcp.stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
    else:
        anyio.run(on_stdio, server)
