"""Connects to one MCP server through the official SDK, and lists and calls its tools."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

import anyio
import httpx2
import mcp
from anyio.abc import TaskGroup, TaskStatus
from mcp.client.streamable_http import streamable_http_client

from planstream.scheduler.errors import RunFailed, describe
from planstream.scheduler.tasks import background_tasks
from planstream.workers.mcp.server import MCPServer
from planstream.workers.mcp.tools import mended, tools_from
from planstream.workers.options import Policy
from planstream.workers.tool import AnyTool

SECONDS_TO_CLOSE = 10


class ToolError(Exception):
    """The error raised when a server ran a tool, and says that it failed."""


class HTTPError(Exception):
    """The error raised when a server answers with an HTTP error. `retries` and limiters read its status."""

    def __init__(self, message: str, status_code: int, retry_after: str | None) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = {"retry-after": retry_after} if retry_after else {}


# The SDK's errors leave out the status. It sends each request in its caller's context, so the HTTP client can
# leave a response here for the one call that is waiting on it.
_responses: ContextVar[list[httpx2.Response]] = ContextVar("responses")


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _responses.get([])[:] = [response]


@contextmanager
def _saying_the_status(server: MCPServer) -> Iterator[None]:
    responses: list[httpx2.Response] = []
    token = _responses.set(responses)
    try:
        yield
    except Exception as error:
        if isinstance(error, HTTPError) or not responses or responses[0].status_code < 300:
            raise
        response, cause = responses[0], _innermost(error)
        said = f": {cause}" if isinstance(cause, mcp.MCPError) and response.status_code >= 400 else ""
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        problem = f"the MCP server {server.name!r} answered {status}{said}"
        raise HTTPError(problem, response.status_code, response.headers.get("retry-after")) from None
    finally:
        _responses.reset(token)


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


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
        with _saying_the_status(self._server):
            client = await self.client()
            try:
                result = await client.call_tool(name, arguments)
            except (mcp.ConnectionClosedError, mcp.SessionNotFoundError) as error:
                if self._client is client:
                    self._client = None
                    self._stop.set()
                _responses.get().clear()  # a lost session's 404 would say that no retry can help
                problem = f"the MCP server {self._server.name!r} went away during the call"
                raise ConnectionError(problem) from error
        if result.is_error:
            raise ToolError(" ".join(getattr(block, "text", "") for block in result.content).strip())
        return result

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
                    http = httpx2.AsyncClient(
                        headers=server.headers,
                        auth=server.auth,
                        timeout=httpx2.Timeout(30, read=None),  # a call's time is its tool's `timeout`
                        event_hooks={"response": [_note_response]},
                    )
                    await stack.enter_async_context(http)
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
                client = await stack.enter_async_context(
                    mcp.Client(transport, validate_tool_results=False, middleware=[_mending_listings])
                )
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
            tools = tools_from(await _list(server, connection), server, connection.call)
            for tool in tools:
                tool.policy = policies.setdefault(tool.name, tool.policy)
            yield tools
        finally:
            await connection.close()


async def _list(server: MCPServer, connection: _Connection) -> list[mcp.types.Tool]:
    found: dict[str, mcp.types.Tool] = {}
    try:
        with _saying_the_status(server), anyio.fail_after(server.startup):
            client, cursor = await connection.client(), None
            while True:
                page = await client.list_tools(cursor=cursor)
                found |= {spec.name: spec for spec in page.tools}
                if page.next_cursor in (None, "", cursor):
                    return list(found.values())
                cursor = page.next_cursor
    except Exception as error:
        cause = _innermost(error)
        if isinstance(cause, HTTPError):
            status = f"HTTP {cause.status_code} {httpx2.codes.get_reason_phrase(cause.status_code)}".strip()
            fix = "Check its `headers` or `auth`." if cause.status_code in (401, 403) else "Check its url."
            raise RunFailed(f"cannot reach the MCP server {server.name!r} ({status}). {fix}") from cause
        # The text of another error may quote the address, and a key in it.
        problem = type(cause).__name__ if server.url else describe(cause)
        fix = (
            "Check its url, headers and auth."
            if server.url
            else f"Check that {server.command!r} starts by itself."
        )
        raise RunFailed(f"cannot reach the MCP server {server.name!r} ({problem}). {fix}") from None


async def _mending_listings(message: Any, call_next: Any) -> Any:
    """Middleware for the SDK, which checks a page of tools as a whole."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        version = message.context.protocol_version or ""
        return {**result, "tools": [mended(tool, version) for tool in tools if isinstance(tool, dict)]}
    return result
