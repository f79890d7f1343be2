"""Offers an MCP server's resources as two read tools, so that a plan uses them as it does any other."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import mcp
from mcp import types

_READ_ONLY = types.ToolAnnotations(read_only_hint=True)
_FIELDS = ("uri", "name", "description", "mime_type")
_LISTED = {"type": "object", "properties": {name: {"type": "string"} for name in _FIELDS}}
LIST = types.Tool(
    name="list_resources",
    description="Lists the resources that can be read. A uri with {braces} is a template to fill in.",
    input_schema={"type": "object"},
    output_schema={"type": "array", "items": {**_LISTED, "required": list(_FIELDS)}},
    annotations=_READ_ONLY,
)
READ = types.Tool(
    name="read_resource",
    description="Reads a resource: one that is listed, or that a tool's result links to.",
    input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    annotations=_READ_ONLY,
)


async def all_pages(list_: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    items, cursors, cursor = [], {None, ""}, None
    while True:
        page = await list_(cursor=cursor)
        items += getattr(page, field)
        if (cursor := page.next_cursor) in cursors:
            return items
        cursors.add(cursor)


async def has_resources(client: mcp.Client) -> bool:
    """The SDKs declare the capability for every server, so only the lists can tell."""
    if client.server_capabilities.resources is None:
        return False
    with suppress(mcp.MCPError):
        if (await client.list_resources()).resources:
            return True
    return bool(await _templates(client))


async def _templates(client: mcp.Client) -> list[types.ResourceTemplate]:
    with suppress(mcp.MCPError):  # many servers have no such method
        return await all_pages(client.list_resource_templates, "resource_templates")
    return []


async def call_resources(client: mcp.Client, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
    """Does what `LIST` or `READ` says, and answers as a tool would."""
    if name == READ.name:
        return types.CallToolResult(
            content=[
                types.TextContent(text=part.text)
                if isinstance(part, types.TextResourceContents)
                else types.EmbeddedResource(resource=part)
                for part in (await client.read_resource(arguments["uri"])).contents
            ]
        )
    found = [(item.uri, item) for item in await all_pages(client.list_resources, "resources")]
    found += [(item.uri_template, item) for item in await _templates(client)]
    rows = [{key: getattr(item, key, uri) or "" for key in _FIELDS} for uri, item in found]
    return types.CallToolResult(content=[], structured_content=rows)
