"""Connects to one MCP server through the official SDK, and lists and calls its tools."""

import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
import mcp
from anyio.abc import TaskGroup, TaskStatus
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client

from planstream.scheduler.errors import Rejected, RunFailed, describe
from planstream.scheduler.tasks import background_tasks
from planstream.workers.context import Context
from planstream.workers.mcp import resources
from planstream.workers.mcp.elicitation import Elicitation, reply_to
from planstream.workers.mcp.results import value_of
from planstream.workers.mcp.settings import ServerSettings
from planstream.workers.mcp.tools import guidance_from, mended, tools_from
from planstream.workers.policies.http_errors import HTTPError, TurnedAway, status_of
from planstream.workers.sent_keys import SentKeys
from planstream.workers.toolsets import Listing

SECONDS_TO_CLOSE = 10
SECONDS_TO_LISTEN = 2
STREAMS_SINCE = "2026-07-28"
SECONDS_AFTER_A_HANG = 300  # for which no run waits again for a server that it can do without
_CHANGES = (mcp.types.ToolListChangedNotification, mcp.types.ResourceListChangedNotification)
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


class ToolError(Exception):
    """The error raised when a server ran a tool, and says that it failed."""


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
        if response is None or response.status_code < 300 or isinstance(cause, OAuthError):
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
        self._keys = SentKeys()
        self._declined: list[str] = []  # why each question of the server got no answer
        self.has_changed = False  # its tools may have, since they were listed
        self.is_deaf = False  # it would not hear of such a change, so each run lists them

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
        self, spec: mcp.types.Tool, arguments: dict[str, Any], context: Context | None
    ) -> tuple[Any, list[Any]]:
        """The structured content of a call's result, and the values of its blocks."""
        declined = len(self._declined)
        try:
            try:
                result = await self._send(spec, arguments, context)
            except SessionEnded:  # a server may end one at any time, and the client is to start another
                result = await self._send(spec, arguments, context)
            if result.is_error:
                said = [getattr(block, "text", "") for block in result.content]
                raise ToolError(" ".join([*said, *self._declined[declined:]]).strip())
        except mcp.MCPError as error:
            raise ToolError(self._keys.hide(" ".join([str(error), *self._declined[declined:]]))) from None
        except Exception as error:
            error.args = tuple(map(self._keys.hide, error.args))
            raise
        return self._keys.hide(result.structured_content), self._keys.hide(
            list(map(value_of, result.content))
        )

    async def _send(
        self, spec: mcp.types.Tool, arguments: dict[str, Any], context: Context | None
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
                if spec is resources.LIST or spec is resources.READ:
                    return await resources.call_resources(client, spec.name, arguments)
                return await client.call_tool(
                    spec.name, arguments, progress_callback=_passing_on(context, self._keys)
                )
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
            except OAuthError as error:
                if responses.may_have_run:
                    raise
                responses.last = None
                raise Rejected(_why_unreachable(server, error)) from None
            finally:
                self._in_flight.remove(ended)
                ended.set()

    async def close(self) -> None:
        for event in (self._stop, *self._in_flight):
            event.set()
        with anyio.move_on_after(SECONDS_TO_CLOSE, shield=True):
            for closed in self._closed:
                await closed.wait()

    async def _elicit(self, context: Any, params: Any) -> mcp.types.ElicitResult:
        server, schema, url = self._server, *(getattr(params, n, None) for n in ("requested_schema", "url"))
        action, why = "decline", "there is no way to ask. Give the MCPServer an `elicit` function"
        if server.elicit:
            try:
                reply = await reply_to(Elicitation(server.name, params.message, schema, url), server.elicit)
                return mcp.types.ElicitResult.model_validate(reply)
            except Exception as error:
                action, why = "cancel", f"`elicit` failed: {describe(error)}"
        self._declined.append(f"The {server._title} had a question for the user, which was declined: {why}.")
        server._warn_once(self._declined[-1])
        return mcp.types.ElicitResult.model_validate({"action": action})

    async def _hear(self, message: object) -> None:
        self.has_changed |= isinstance(message, _CHANGES)

    async def _listen(self, client: mcp.Client, task_status: TaskStatus[None]) -> None:
        """A newer server tells of changes only on a stream that the client has asked for."""
        _responses.set(_Responses())  # or else its response would pass for that of the call which connected
        with suppress(Exception):
            async with client.listen(tools_list_changed=True, resources_list_changed=True) as changes:
                self.is_deaf = False
                task_status.started()
                async for _ in changes:
                    self.has_changed = True
        self.is_deaf = True
        with suppress(RuntimeError):  # it has been called, unless the server refused the stream
            task_status.started()

    async def _learn_keys(self, request: httpx2.Request) -> None:
        self._keys.learn(
            {name: text for name, text in request.headers.items() if not name.startswith("mcp-")}
        )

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
                        event_hooks={"request": [self._learn_keys], "response": [_note_response]},
                    )
                    await stack.enter_async_context(http)
                    transport = streamable_http_client(
                        server.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=None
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
                    mcp.Client(
                        transport,
                        validate_tool_results=False,
                        middleware=[_mending_listings],
                        elicitation_callback=self._elicit,
                        message_handler=self._hear,
                    )
                )
                self.has_changed, self.is_deaf = True, False  # it may be another version of the server
                offers = client.server_capabilities
                may_change = any(part and part.list_changed for part in (offers.tools, offers.resources))
                if may_change and client.protocol_version >= STREAMS_SINCE:
                    listeners = await stack.enter_async_context(anyio.create_task_group())
                    stack.callback(listeners.cancel_scope.cancel)
                    self.is_deaf = True
                    with anyio.move_on_after(SECONDS_TO_LISTEN):  # a proxy may hold a stream back
                        await listeners.start(self._listen, client)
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


class _Listing(Listing):
    """The tools of one server, which are listed again when it says that they have changed."""

    def __init__(self, server: ServerSettings, connection: _Connection) -> None:
        self._server = server
        self._connection = connection
        self._was_listed = False

    @property
    def is_stale(self) -> bool:
        is_due = self._connection.has_changed or self._connection.is_deaf or not self._was_listed
        return is_due and time.monotonic() >= self._server._left_until

    async def refresh(self) -> None:
        """Only the first listing of a server that is not optional has to succeed."""
        server, connection = self._server, self._connection
        try:
            with _saying_the_status(server), anyio.fail_after(server.startup):
                client = await connection.client()
                connection.has_changed = False
                specs = await _list(client)
        except BaseException as error:
            connection.has_changed = True
            if not isinstance(error, Exception):
                raise
            problem = _why_unreachable(server, error)
            if not (server.optional or self._was_listed):
                raise RunFailed(problem) from error if isinstance(error, HTTPError | TurnedAway) else None
            if isinstance(error, TimeoutError):
                server._left_until = time.monotonic() + SECONDS_AFTER_A_HANG
            server._warn_once(f"{problem} Its tools {'stay as they were' if self else 'are left out'}.")
            return
        self[:] = tools_from(specs, server, connection.call, strict=not self._was_listed)
        self._was_listed, guidance = True, guidance_from(client.instructions, server, self)
        for tool in self:
            tool.guidance = guidance


@asynccontextmanager
async def tools_of(server: ServerSettings) -> AsyncIterator[Listing]:
    async with background_tasks() as tasks:
        connection = _Connection(server, tasks)
        try:
            tools = _Listing(server, connection)
            if tools.is_stale or not server.optional:
                await tools.refresh()
            yield tools
        finally:
            await connection.close()


async def _list(client: mcp.Client) -> list[mcp.types.Tool]:
    specs = []
    try:
        specs = await resources.all_pages(client.list_tools, "tools")
    except mcp.MCPError:
        if client.server_capabilities.tools is not None:  # some have tools, and do not declare them
            raise
    own = {spec.name for spec in specs}
    extra = (resources.LIST, resources.READ) if await resources.has_resources(client) else ()
    return [*specs, *(spec for spec in extra if spec.name not in own)]


def _why_unreachable(server: ServerSettings, error: BaseException) -> str:
    cause = _innermost(error)
    if status := status_of(cause):
        problem = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        login = 'Check its `headers` or `auth`, or log in with auth="oauth".'
        fix = login if status in (401, 403) else "Check its url."
    elif isinstance(cause, OAuthError):
        problem, fix = f"the login failed: {cause.reason}", "Try again, or check its `auth`."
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


def _passing_on(context: Context | None, keys: SentKeys) -> Any:
    """The SDK's callback for a call's progress. With no listener, the server is not asked to send any."""
    if not (context and context._reporter):
        return None

    async def pass_on(progress: float, total: float | None, message: str | None) -> None:
        context.progress_sync(
            keys.hide(message) or (f"{progress:g} of {total:g}" if total else f"{progress:g}")
        )

    return pass_on
