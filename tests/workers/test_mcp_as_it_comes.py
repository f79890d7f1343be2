"""MCP servers that declare little, declare it oddly, or sit behind HTTP's errors and OAuth."""

import asyncio
import json
import os
import sys
import warnings
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
import httpx2
import pytest
import uvicorn
from mcp.client.oauth import ClientCredentialsAuth
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from planstream import Agent, MCPServer, PlanError, RunFailed, run_plan, tool
from planstream.cli import main
from planstream.testing import ScriptedModel

SHOP = str(Path(__file__).with_name("shop_server.py"))
HITS = "answer([[hit.id for hit in get_hits(n)] for n in range(3)])"


def shop(**options):
    return MCPServer(command=sys.executable, args=[SHOP], **options)


def echoing():
    return ScriptedModel(lambda request: request.messages[-1]["content"])


@pytest.mark.parametrize("writes", [{}, {"effect": "write"}], ids=["unhinted", "marked"])
async def test_a_refused_cancellation_is_never_reported_as_done(writes):
    options = {"*": writes, "get_*": {"effect": "read"}, "get_order": {"returns": dict}}
    options["get_hits"] = {"returns": list[dict]}
    plan = "cancel({0})\nrefund({0})\nanswer('Cancelled.')"
    around = "answer([get_order(8).status, cancel(8), get_order(8).status, get_order(7).refunds])"
    replies = [plan.format(7), "It has shipped.", around, plan.format(8), "It is cancelled.", HITS]
    model = ScriptedModel(replies)
    async with Agent(model, [shop(options=options)]) as agent:
        assert (await agent.run("Cancel 7")).output == "It has shipped."
        assert "Error: it has already shipped" in model.requests[1].messages[-1]["content"]
        assert json.loads((await agent.run("Look")).output)[::2] == ["open", "cancelled"]
        assert (
            await agent.run("Cancel 8")
        ).output == "It is cancelled."  # its results have no declared fields
        assert (await agent.run("Search")).output == "[[], [0], [0, 1]]"


async def test_learned_shapes_make_json_text_data_and_a_list_a_list(tmp_path, capsys):
    server, store = shop(), tmp_path / "runs.db"
    async with server.open_tools() as tools:
        await run_plan("get_order(7)\ncancel(7)\n[get_hits(n) for n in range(3)]", tools, store=store)
        assert await anyio.to_thread.run_sync(main, ["shapes", "--store", str(store)]) == 0
    (tmp_path / "shapes.json").write_text(text := capsys.readouterr().out)
    assert json.loads(text) == json.loads(
        (Path(__file__).parents[1] / "resume" / "shapes-1.json").read_text()
    )
    model = ScriptedModel([HITS, "answer(get_order(7).status)"])
    async with Agent(model, [server], shapes=tmp_path / "shapes.json") as agent:
        assert [(await agent.run("?")).output for _ in range(2)] == ["[[], [0], [0, 1]]", "shipped"]
    assert "-> list[{id: int, title: str}]" in model.requests[0].messages[0]["content"]


def spec(name, properties=None, **more):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties or {}}, **more}


NODE = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/properties/result"}}}
OLD_STYLE = {
    "type": "object",
    "properties": {"result": {"$ref": "#/definitions/N"}},
    "definitions": {"N": NODE},
}
RESULTS = {
    "photo": {
        "content": [
            {"type": "resource", "resource": {"uri": "x:/a", "mimeType": "image/png", "blob": "cG5n"}}
        ]
    },
    "chain": {"content": [], "structuredContent": {"result": {"n": 1, "x": 0, "next": {"n": 2, "x": 0}}}},
}
TOOLS = [
    *map(spec, ["echo", "photo", "files/read", "files_read"]),
    spec("chain", outputSchema=OLD_STYLE),
    spec("draft3", {"a": {"type": "string", "required": True}}),
    spec("bad_output", outputSchema={"type": "object", "properties": {"a": {"type": "text"}}}),
    spec("list_output", outputSchema={"type": "array"}),
    {"name": "untyped", "inputSchema": {"properties": {"a": "string"}, "required": True}},
]


class Wire:
    """A server written by hand, which can say what the SDK's would not, and can ask for a token."""

    def __init__(self):
        self.statuses, self.token, self.url = [], None, None

    async def mcp(self, request):
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return Response(status_code=401, headers={"www-authenticate": "Bearer"})
        message = await request.json()
        method, params = message["method"], message.get("params", {})
        if "id" not in message:
            return Response(status_code=202)
        if method == "tools/call" and params["name"] == "echo" and self.statuses:
            return Response(status_code=self.statuses.pop(0), headers={"retry-after": "0"})
        about = {"name": "wire", "version": "1"}
        said = {"content": [{"type": "text", "text": params.get("name")}]}
        result = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": about,
            },
            "tools/list": {"tools": TOOLS},
            "tools/call": RESULTS.get(params.get("name"), said),
        }.get(method)
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        return JSONResponse({"jsonrpc": "2.0", "id": message["id"], **outcome})

    async def oauth(self, request):
        root = self.url.removesuffix("/mcp")
        if request.url.path == "/token":
            return JSONResponse({"access_token": self.token, "token_type": "Bearer"})
        if "protected-resource" in request.url.path:
            return JSONResponse({"resource": self.url, "authorization_servers": [root]})
        endpoints = {"token_endpoint": f"{root}/token", "authorization_endpoint": f"{root}/authorize"}
        grants = {"response_types_supported": ["code"], "grant_types_supported": ["client_credentials"]}
        return JSONResponse({"issuer": root, **endpoints, **grants})


@pytest.fixture
async def wire():
    wire = Wire()
    routes = [
        Route(path, wire.oauth, methods=["GET", "POST"]) for path in ("/token", "/.well-known/{rest:path}")
    ]
    app = Starlette(routes=[Route("/mcp", wire.mcp, methods=["POST"]), *routes])
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_config=None, ws="none"))
    serving = asyncio.create_task(server.serve())
    while not (server.started or serving.done()):
        await asyncio.sleep(0.01)
    wire.url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/mcp"
    yield wire
    server.should_exit = True
    await serving


async def test_odd_schemas_cost_no_tool_and_each_warning_is_given_once(wire):
    server = MCPServer(url=wire.url, options={"gte_*": {"effect": "read"}})
    plan = "answer([draft3('x'), bad_output(), list_output(), untyped(1), files_read(), files_read_()])"
    with warnings.catch_warnings(record=True, action="always") as caught:
        agent = Agent(echoing(), [server], output_type=list[str])  # which connects anew for each run
        for _ in range(2):
            output = (await agent.run(plan)).output
    assert output == ["draft3", "bad_output", "list_output", "untyped", "files_read", "files/read"]
    expected = ["no tool 'gte_*'", "'draft3'", "'bad_output'", '{"get_*": {"effect": "read"}}']
    assert all(words in str(each.message) for words, each in zip(expected, caught, strict=True))


async def test_an_embedded_image_is_an_image_and_references_outlast_unwrapping(wire):
    photo, chain = (await run_plan("answer([photo(), chain()])", [MCPServer(url=wire.url)])).output
    assert (photo.data, photo.media_type, chain) == (b"png", "image/png", {"n": 1, "next": {"n": 2}})
    with pytest.raises(PlanError, match="no field 'x'"):
        await run_plan("chain().next.x", [MCPServer(url=wire.url)])


async def test_tools_are_chosen_and_given_options_by_pattern(wire):
    options = {
        "echo": {"effect": "write"},
        "e*": {"effect": "read", "approval": True},
        "*": {"approval": False},
    }
    server = MCPServer(url=wire.url, include=["echo", "files*"], exclude=["*/*"], options=options)
    async with server.open_tools() as tools:
        found = [(tool.name, tool.effect, tool.is_unmarked, tool.approval) for tool in tools]
    assert found == [("echo", "write", False, True), ("files_read", "write", True, False)]


async def test_an_error_says_its_status_and_retries_go_by_it(wire):
    tools = [MCPServer(url=wire.url, options={"*": {"effect": "read", "retries": 2}})]
    wire.statuses = [503, 403, 500]
    with pytest.raises(RunFailed, match="answered HTTP 403 Forbidden") as caught:
        await run_plan("a = echo()\nb = files_read()", tools)
    assert (wire.statuses, caught.value.result.nodes["b"].value) == ([500], "files_read")
    with pytest.raises(RunFailed, match=r"HTTP 404 Not Found\). Check its url") as caught:
        await run_plan("", [MCPServer(url=f"{wire.url}/nowhere?key=hunter2")])
    assert "hunter2" not in str(caught.value)


async def test_a_users_own_auth_and_oauth_are_used(wire):
    wire.token = "granted"
    with pytest.raises(RunFailed, match=r"HTTP 401 Unauthorized\). Check its `headers` or `auth`"):
        await run_plan("", [MCPServer(url=wire.url)])

    class Bearer(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["authorization"] = "Bearer granted"
            yield request

    issuer = wire.url.removesuffix("/mcp")
    oauth = ClientCredentialsAuth(wire.url, issuer=issuer, client_id="a", client_secret="b", scopes=[])
    for auth in (Bearer(), oauth):
        assert (await run_plan("answer(echo())", [MCPServer(url=wire.url, auth=auth)])).output == "echo"


async def test_agents_are_closed_in_any_order_and_from_any_task(wire):
    stacks = [AsyncExitStack() for _ in range(3)]
    agents = [
        await stack.enter_async_context(Agent(echoing(), [MCPServer(url=wire.url)])) for stack in stacks
    ]
    await stacks[0].aclose()
    await asyncio.create_task(stacks[2].aclose())
    assert (await agents[1].run("answer(echo())")).output == "echo"
    await stacks[1].aclose()


def test_a_run_keeps_the_connections_of_an_agent_that_is_closed_under_it(virtually):
    log = []

    class Toolset:
        name = "slow"

        @asynccontextmanager
        async def open_tools(self):
            async def slow() -> None:
                await anyio.sleep(10)
                log.append("called")

            async with anyio.create_task_group():
                yield [tool(slow)]
            log.append("closed")

    async def main():
        async with anyio.create_task_group() as tasks, Agent(echoing(), [Toolset()]) as agent:
            tasks.start_soon(agent.run, "answer(slow())")
            await anyio.sleep(1)

    virtually(main)
    assert log == ["called", "closed"]


def test_an_editors_variables_are_filled_in_and_a_bad_entry_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    args = ["${workspaceFolder}${/}${workspaceFolderBasename}", "${userHome}", "${EMPTY:-x}", "${env:EMPTY}"]
    servers = {
        "asks": {"url": "http://127.0.0.1/mcp", "headers": {"key": "${input:api-key}"}},
        "good": {"type": "stdio", "command": "run", "args": args, "excludeTools": ["drop_*"]},
        "old": {"type": "sse", "url": "http://127.0.0.1/sse"},
        "odd": {"command": "run", "toolOptions": {"*": {"efect": "read"}}},
        "text": "run",
    }
    (path := tmp_path / ".vscode" / "mcp.json").parent.mkdir()
    path.write_text(json.dumps({"inputs": [], "servers": servers}))
    with pytest.warns(UserWarning, match="cannot be used") as caught:
        (good,) = MCPServer.from_config(path)
    assert good.args == [str(tmp_path / tmp_path.name), os.path.expanduser("~"), "x", ""]
    assert good.exclude == ["drop_*"]
    expected = ["${input:api-key}", "SSE", "'efect'", "must look like"]
    assert all(words in str(each.message) for words, each in zip(expected, caught, strict=True))
