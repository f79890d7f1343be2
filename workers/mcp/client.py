"""Connects to one MCP server through the official SDK, and lists and calls its tools."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import mcp
from anyio.abc import TaskGroup, TaskStatus
from mcp.client.streamable_http import streamable_http_client

from planstream.scheduler.errors import RunFailed, describe
from planstream.scheduler.tasks import background_tasks
from planstream.workers.context import Context
from planstream.workers.mcp.settings import ServerSettings
from planstream.workers.mcp.tools import mended, tools_from
from planstream.workers.policies.chain import Policy
from planstream.workers.policies.http_errors import TurnedAway, status_of
from planstream.workers.tool import AnyTool

SECONDS_TO_CLOSE = 10
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class ToolError(Exception):
    """The error raised when a server ran a tool, and says that it failed."""


class HTTPError(Exception):
    """The error raised when a server answers with an HTTP error. `retries` and limiters read its status."""

    def __init__(self, message: str, status_code: int, retry_after: str | None) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.headers = {"retry-after": retry_after} if retry_after else {}


class SessionEnded(TurnedAway):
    """The error raised when a server does not run a call, because it no longer has the call's session."""


@dataclass(slots=True)
class _Responses:
    """What the server has answered to the HTTP requests of one call, which may make several."""

    last: httpx2.Response | None = None
    may_have_run: bool = False  # one of them was taken, so it means nothing that a later one was not


# The SDK's errors leave out the status. It sends each request in its caller's context, so the HTTP client can
# leave a response here for the one call that is waiting on it.
_responses: ContextVar[_Responses] = ContextVar("responses")


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (responses := _responses.get(None)):
        responses.last = response
        responses.may_have_run |= response.is_success or response.is_server_error


@contextmanager
def _saying_the_status(server: ServerSettings) -> Iterator[_Responses]:
    token = _responses.set(responses := _Responses())
    try:
        yield responses
    except Exception as error:
        response, cause = responses.last, _innermost(error)
        if response is None or response.status_code < 300:
            raise
        said = f": {cause}" if isinstance(cause, mcp.MCPError) and response.status_code >= 400 else ""
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        problem = f"the MCP server {server.name!r} answered {status}{said}"
        failure = HTTPError(problem, response.status_code, response.headers.get("retry-after"))
        is_turned_away = response.status_code == 429 and not responses.may_have_run
        raise (TurnedAway(problem, failure) if is_turned_away else failure) from None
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

    def __init__(self, server: ServerSettings, tasks: TaskGroup) -> None:
        self._server = server
        self._tasks = tasks
        self._lock = anyio.Lock()
        self._client: mcp.Client | None = None
        self._stop = anyio.Event()
        self._has_exited: Callable[[], bool] = lambda: False
        self._closed: list[anyio.Event] = []
        self._in_flight: set[anyio.Event] = set()  # each is set when its call has ended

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

    async def call(
        self, name: str, arguments: dict[str, Any], context: Context | None
    ) -> mcp.types.CallToolResult:
        try:
            result = await self._send(name, arguments, context)
        except SessionEnded:  # a server may end one at any time, and the client is to start another
            result = await self._send(name, arguments, context)
        if result.is_error:
            raise ToolError(" ".join(getattr(block, "text", "") for block in result.content).strip())
        return result

    async def _send(
        self, name: str, arguments: dict[str, Any], context: Context | None
    ) -> mcp.types.CallToolResult:
        """Raises `TurnedAway` if it is certain that the server did not run the call."""
        server = self._server
        try:
            with _saying_the_status(server):
                client = await self.client()
        except Exception as error:
            raise TurnedAway(_why_unreachable(server, error), error) from None
        with _saying_the_status(server) as responses:
            self._in_flight.add(ended := anyio.Event())
            try:
                return await client.call_tool(name, arguments, progress_callback=_passing_on(context))
            except (mcp.ConnectionClosedError, mcp.SessionNotFoundError) as error:
                if self._client is client:
                    self._client = None
                    self._stop.set()
                responses.last = None  # a lost session's 404 would say that no retry can help
                if isinstance(error, mcp.SessionNotFoundError):
                    raise SessionEnded(f"the MCP server {server.name!r} has ended its session") from error
                if isinstance(error.__cause__, _NOT_CONNECTED) and not responses.may_have_run:
                    raise TurnedAway(_why_unreachable(server, error.__cause__)) from None
                raise ConnectionError(f"the MCP server {server.name!r} went away during the call") from error
            finally:
                self._in_flight.remove(ended)
                ended.set()

    async def close(self) -> None:
        for event in (self._stop, *self._in_flight):
            event.set()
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
                for ended in list(self._in_flight):  # to close it under a call would leave that call in doubt
                    await ended.wait()
        except Exception:
            if client is None:
                raise
        finally:
            self._client = None if self._client is client else self._client
            closed.set()


@asynccontextmanager
async def tools_of(server: ServerSettings, policies: dict[str, Policy]) -> AsyncIterator[list[AnyTool]]:
    async with background_tasks() as tasks:
        connection = _Connection(server, tasks)
        try:
            tools = tools_from(await _list(server, connection), server, connection.call)
            for tool in tools:
                tool.policy = policies.setdefault(tool.name, tool.policy)
            yield tools
        finally:
            await connection.close()


async def _list(server: ServerSettings, connection: _Connection) -> list[mcp.types.Tool]:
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
        cause = error if isinstance(error, HTTPError | TurnedAway) else None
        raise RunFailed(_why_unreachable(server, error)) from cause


def _why_unreachable(server: ServerSettings, error: BaseException) -> str:
    cause = _innermost(error)
    if status := status_of(cause):
        problem = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        fix = "Check its `headers` or `auth`." if status in (401, 403) else "Check its url."
    elif server.url:  # the text of another error may quote the address, and a key in it
        problem, fix = type(cause).__name__, "Check its url, headers and auth."
    else:
        problem, fix = describe(cause), f"Check that {server.command!r} starts by itself."
    return f"cannot reach the MCP server {server.name!r} ({problem}). {fix}"


async def _mending_listings(message: Any, call_next: Any) -> Any:
    """Middleware for the SDK, which checks a page of tools as a whole."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        version = message.context.protocol_version or ""
        return {**result, "tools": [mended(tool, version) for tool in tools if isinstance(tool, dict)]}
    return result


def _passing_on(context: Context | None) -> Any:
    """The SDK's callback for a call's progress. With no listener, the server is not asked to send any."""
    if not (context and context._reporter):
        return None

    async def pass_on(progress: float, total: float | None, message: str | None) -> None:
        context.progress_sync(message or (f"{progress:g} of {total:g}" if total else f"{progress:g}"))

    return pass_on
