"""Connects to one MCP server through the official SDK, and presents its tools as planstream tools."""

import base64
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp
from anyio.abc import TaskGroup, TaskStatus
from mcp.client.streamable_http import streamable_http_client

from planstream.scheduler.errors import RunFailed, describe
from planstream.scheduler.tasks import background_tasks
from planstream.workers.images import Image
from planstream.workers.mcp.server import MCPServer, plain_name
from planstream.workers.options import Policy
from planstream.workers.tool import AnyTool, Tool

SECONDS_TO_CLOSE = 10


class ToolError(Exception):
    """The error raised when a server ran a tool, and says that it failed."""


class _Connection:
    """A connection to one MCP server.

    It lives in a task of its own, because the SDK cancels the task that opened a connection if that breaks.
    """

    def __init__(self, server: MCPServer, tasks: TaskGroup) -> None:
        self._server = server
        self._tasks = tasks
        self._lock = anyio.Lock()
        self._client: mcp.Client | None = None
        self._stop = anyio.Event()
        self._has_exited: Callable[[], bool] = lambda: False
        self._closed: list[anyio.Event] = []

    async def client(self) -> mcp.Client:
        """Connects again, if the server has died since the last call."""
        async with self._lock:
            if self._has_exited():
                self._client = None
                self._stop.set()
            if self._client is None:
                with anyio.fail_after(self._server.startup):
                    self._client = await self._tasks.start(self._hold)
            assert self._client is not None
            return self._client

    async def call(self, name: str, arguments: dict[str, Any]) -> mcp.types.CallToolResult:
        client = await self.client()
        try:
            return await client.call_tool(name, arguments)
        except (mcp.ConnectionClosedError, mcp.SessionNotFoundError) as error:
            if self._client is client:
                self._client = None
                self._stop.set()
            raise ConnectionError(
                f"the MCP server {self._server.name!r} went away during the call"
            ) from error

    async def close(self) -> None:
        self._stop.set()
        with anyio.move_on_after(SECONDS_TO_CLOSE, shield=True):
            for closed in self._closed:
                await closed.wait()

    @asynccontextmanager
    async def _watched(self, transport: Any) -> AsyncIterator[Any]:
        """So that a call is not sent, and then left in doubt, when the process has long since gone."""
        async with transport as (reading, writing):
            self._has_exited = lambda: not reading.statistics().open_send_streams
            yield reading, writing

    async def _hold(self, task_status: TaskStatus[mcp.Client]) -> None:
        server, client = self._server, None
        stop = self._stop = anyio.Event()
        self._closed = [*(event for event in self._closed if not event.is_set()), closed := anyio.Event()]
        try:
            async with AsyncExitStack() as stack:
                if server.url:
                    timeout = httpx2.Timeout(
                        30, read=None
                    )  # how long a call may take is the tool's `timeout`
                    http = await stack.enter_async_context(
                        httpx2.AsyncClient(headers=server.headers, timeout=timeout)
                    )
                    transport = streamable_http_client(
                        server.url, http_client=http, keep_open_on_network_error=True
                    )
                else:
                    command = mcp.StdioServerParameters(
                        command=server.command or "",
                        args=list(server.args),
                        env=dict(server.env or {}),
                        cwd=None if server.cwd is None else str(server.cwd),
                    )
                    # A notebook's sys.stderr is not a file that a process can write to.
                    transport = self._watched(mcp.stdio_client(command, sys.__stderr__ or sys.stderr))
                client = await stack.enter_async_context(mcp.Client(transport, validate_tool_results=False))
                task_status.started(client)
                await stop.wait()
        except Exception:
            if client is None:
                raise
        finally:
            self._client = None if self._client is client else self._client
            closed.set()


@asynccontextmanager
async def tools_of(server: MCPServer, policies: dict[str, Policy]) -> AsyncIterator[list[AnyTool]]:
    async with background_tasks() as tasks:
        connection = _Connection(server, tasks)
        try:
            listed = await _list(server, connection)
            if unknown := server.options.keys() - {"*", *(spec.name for spec in listed)}:
                names = ", ".join(spec.name for spec in listed)
                raise ValueError(f"MCP server {server.name!r} has no tool {min(unknown)!r}. It has: {names}")
            tools = [_tool(spec, server, connection) for spec in listed]
            for tool in tools:
                tool.policy = policies.setdefault(tool.name, tool.policy)
            yield tools
        finally:
            await connection.close()


async def _list(server: MCPServer, connection: _Connection) -> list[mcp.types.Tool]:
    found: dict[str, mcp.types.Tool] = {}
    try:
        with anyio.fail_after(server.startup):
            client, cursor = await connection.client(), None
            while True:
                page = await client.list_tools(cursor=cursor)
                found |= {spec.name: spec for spec in page.tools}
                if page.next_cursor in (None, "", cursor):
                    return list(found.values())
                cursor = page.next_cursor
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        # The text of an HTTP error may quote the address, and a key in it.
        problem = type(cause).__name__ if server.url else describe(cause)
        fix = (
            "Check its url and headers." if server.url else f"Check that {server.command!r} starts by itself."
        )
        raise RunFailed(f"cannot reach the MCP server {server.name!r} ({problem}). {fix}") from None


def _tool(spec: mcp.types.Tool, server: MCPServer, connection: _Connection) -> AnyTool:
    returns = spec.output_schema
    # A structured result is an object, so servers wrap a list or a number as {"result": ...}.
    wrapped = returns is not None and list(returns.get("properties", ())) == ["result"]
    if returns and wrapped:
        returns = {**returns["properties"]["result"], "$defs": returns.get("$defs", {})}

    async def call(**arguments: Any) -> Any:
        result = await connection.call(spec.name, arguments)
        if result.is_error:
            raise ToolError(" ".join(getattr(block, "text", "") for block in result.content).strip())
        images = [_value(block) for block in result.content if block.type == "image"]
        if result.structured_content is not None and (returns or not images):
            return result.structured_content["result"] if wrapped else result.structured_content
        values = [_value(block) for block in result.content]
        return values[0] if len(values) == 1 else values or None

    options: dict[str, Any] = {
        **_hinted(spec),
        **server.options.get("*", {}),
        **server.options.get(spec.name, {}),
    }
    name = options.pop("name", plain_name(spec.name))
    return Tool.from_schema(name, spec.description or "", spec.input_schema, call, returns=returns, **options)


def _hinted(spec: mcp.types.Tool) -> dict[str, Any]:
    hints = spec.annotations
    if hints is None or (hints.read_only_hint, hints.destructive_hint, hints.idempotent_hint) == (
        None,
        None,
        None,
    ):
        return {}
    return {"effect": "read" if hints.read_only_hint else "write", "idempotent": bool(hints.idempotent_hint)}


def _value(block: Any) -> Any:
    if block.type == "image":
        return Image(base64.b64decode(block.data), block.mime_type)
    if block.type != "text":
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if block.text.lstrip().startswith(("{", "[")):  # so that a plan can use its fields
        with suppress(ValueError):
            return json.loads(block.text)
    return block.text
