"""Calls that an MCP server did not take, and those that it may have. The server is written by hand."""

import asyncio
import json

import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from planstream import MCPServer, Rejected, RunFailed, run_plan
from planstream.workers.policies.http_errors import retry_after, status_of

HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "s", "version": "1"},
}
SEND = {
    "name": "send",
    "inputSchema": {"type": "object", "properties": {"n": {}}},
    "annotations": {"readOnlyHint": False},
}


class Server:
    """It has sessions, and answers each method with the `statuses` that are queued for it before it works."""

    def __init__(self):
        self.session, self.sent, self.statuses, self.on_call = "first", [], {}, None

    async def start(self, port=0):
        app = Starlette(routes=[Route("/mcp", self.answer, methods=["POST"])])
        self.http = uvicorn.Server(
            uvicorn.Config(app, host="127.0.0.1", port=port, log_config=None, ws="none")
        )
        self.serving = asyncio.create_task(self.http.serve())
        while not (self.http.started or self.serving.done()):
            await asyncio.sleep(0.01)
        self.port = self.http.servers[0].sockets[0].getsockname()[1]

    async def stop(self):
        self.http.should_exit = True
        await self.serving

    def open_tools(self, **options):
        return MCPServer(
            url=f"http://127.0.0.1:{self.port}/mcp?key=hunter2", options={"*": options}
        ).open_tools()

    async def answer(self, request):
        message = await request.json()
        method, n = message["method"], message.get("params", {}).get("arguments", {}).get("n")
        if method == "tools/call" and self.on_call and (response := await self.on_call(n)):
            return response
        if request.headers.get("mcp-session-id", self.session) != self.session:
            return Response(status_code=404)
        if self.statuses.get(method):
            return Response(status_code=self.statuses[method].pop(0), headers={"retry-after": "0"})
        if "id" not in message:
            return Response(status_code=202)
        self.sent += [n] * (method == "tools/call")
        said = {"content": [{"type": "text", "text": "sent"}]}
        result = {"initialize": HELLO, "tools/list": {"tools": [SEND]}, "tools/call": said}.get(method)
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        headers = {"mcp-session-id": self.session}
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], **outcome}, headers=headers)


@pytest.fixture
async def server():
    await (server := Server()).start()
    yield server
    await server.stop()


async def failure_of(tools):
    with pytest.raises(RunFailed) as caught:
        await run_plan("send(1)", tools)
    assert "hunter2" not in str(caught.value)
    return caught.value.__cause__


async def test_an_expired_session_is_renewed_unseen(server):
    async with server.open_tools() as tools:
        server.session = "second"
        result = await run_plan("s = send(1)\nanswer(s)", tools)
    assert (result.output, result.nodes["s"].attempts, server.sent) == ("sent", 1, [1])


async def test_renewing_a_session_leaves_no_other_call_of_it_in_doubt(server):
    arrived, renewed = asyncio.Event(), asyncio.Event()

    async def hold_the_first(n):
        if n == 1:
            arrived.set()
            await renewed.wait()

    async with server.open_tools() as tools:
        server.session, server.on_call = "second", hold_the_first
        first = asyncio.create_task(run_plan("send(1)", tools))
        await arrived.wait()
        await run_plan("send(2)", tools)
        renewed.set()
        await first
    assert server.sent == [2, 1]


@pytest.mark.parametrize(
    ("statuses", "rejected", "status"),
    [
        ({"tools/call": [429]}, True, 429),
        ({"tools/call": [404, 404]}, True, None),
        ({"tools/call": [404], "initialize": [503]}, True, 503),
        ({"tools/call": [404, 500]}, False, 500),
        ({"tools/call": [503]}, False, 503),
    ],
)
async def test_only_a_call_that_was_not_taken_is_rejected(server, statuses, rejected, status):
    async with server.open_tools() as tools:
        server.statuses = statuses
        error = await failure_of(tools)
        assert (isinstance(error, Rejected), status_of(error)) == (rejected, status)
        assert retry_after(error) == (status and 0)
        await run_plan("send(2)", tools)
    assert server.sent == [2]


@pytest.mark.parametrize(
    ("statuses", "effect"),
    [({"tools/call": [429, 429]}, "write"), ({"tools/call": [404], "initialize": [503]}, "read")],
)
async def test_retries_apply_to_a_call_that_was_turned_away(server, statuses, effect):
    async with server.open_tools(retries=2, effect=effect) as tools:
        server.statuses = statuses
        await run_plan("send(1)", tools)
    assert server.sent == [1]


async def test_a_refused_connection_is_rejected_and_so_is_a_failure_to_connect_again(server):
    async with server.open_tools() as tools:
        await server.stop()
        for _ in range(2):
            error = await failure_of(tools)
            assert isinstance(error, Rejected)
            assert "cannot reach the MCP server" in str(error)
        await server.start(server.port)
        await run_plan("send(2)", tools)
    assert server.sent == [2]


async def test_a_connection_that_is_refused_after_the_call_was_taken_is_not_rejected(server):
    async def events():
        server.http.servers[0].close()
        notice = {
            "jsonrpc": "2.0",
            "method": "notifications/message",
            "params": {"level": "info", "data": ""},
        }
        yield f"id: 1\nretry: 0\ndata: {json.dumps(notice)}\n\n"

    async def break_off(n):
        return StreamingResponse(events(), headers={"connection": "close"}, media_type="text/event-stream")

    async with server.open_tools() as tools:
        server.on_call = break_off
        error = await failure_of(tools)
    assert (type(error), type(error.__cause__.__cause__).__name__) == (ConnectionError, "ConnectError")
