"""Changing lists, resources, instructions, questions, logins and outages, on the SDK's own server.

The models are scripted.
"""

import base64
import hashlib
import json
import logging
import socket
from contextlib import asynccontextmanager
from typing import Annotated
from urllib.parse import urlencode

import anyio
import httpx2
import pytest
from mcp import types
from mcp.client.oauth import BrowserAuth
from mcp.server import Server as Bare
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.server.mcpserver import MCPServer as Server
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from planstream import Agent, Document, Image, JournalError, MCPServer, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from tests.servers import served

READ = types.ToolAnnotations(read_only_hint=True)


class Seat(BaseModel):
    row: int


class Size(BaseModel):
    width: int


def which_seat() -> Elicit[Seat]:
    return Elicit("Which row?", Seat)


def shop():
    server = Server("shop", instructions="Prices are in pence.\nNever round.", log_level="CRITICAL")
    server.sent = []

    @server.tool(annotations=READ)
    def price() -> int:
        return 250

    @server.tool()
    def send(text: str) -> None:
        server.sent.append(text)

    @server.tool(annotations=READ)
    def seat(chosen: Annotated[Seat, Resolve(which_seat)]) -> int:
        return chosen.row

    @server.tool()
    async def sign_in(ctx: Context) -> None:
        server.remove_tool("price")
        server.add_tool(lambda: "gold", name="tier", annotations=READ)
        await ctx.notify_tools_changed()
        if ctx.protocol_version < "2026":
            await ctx.session.send_tool_list_changed()

    return server


@pytest.fixture(autouse=True)
def _root_logger_as_it_was(monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)  # which the SDK's server calls


def guarded(app, guard):
    """`guard` may answer a request in the app's place."""

    async def outer(scope, receive, send):
        response = await guard(Request(scope, receive)) if scope["type"] == "http" else None
        await (response or app)(scope, receive, send)

    return outer


@pytest.fixture(params=["with a handshake", "stateless"])
def serving(request):
    async def guard(asked):
        if request.param == "with a handshake" and asked.headers.get("mcp-method") == "server/discover":
            return Response(status_code=400)
        return None

    @asynccontextmanager
    async def serve(server):
        async with served(guarded(server.streamable_http_app(), guard)) as url:
            yield f"{url}/mcp"

    return serve


def echoing():
    return ScriptedModel(lambda request: f"<plan>{request.messages[-1]['content']}</plan>")


async def test_the_next_run_of_an_open_agent_has_the_tools_that_a_server_now_lists(serving):
    async with serving(shop()) as url:
        model = echoing()
        async with Agent(model, [MCPServer(url=url, options={"price": {"cache": 5}})]) as agent:
            assert (await agent.run("sign_in()\nanswer(1)")).output == "1"
            with pytest.warns(UserWarning, match="has no tool 'price'"), anyio.fail_after(10):  # noqa: PT031
                while "tier(" not in model.requests[-1].messages[0]["content"]:
                    await agent.run("answer(1)")
            assert "price(" not in model.requests[-1].messages[0]["content"]
            assert (await agent.run("answer(tier())")).output == "gold"


async def test_resources_are_listed_and_read_by_tools_that_only_their_servers_have(serving, tmp_path):
    server = shop()
    async with serving(server) as url:
        async with MCPServer(url=url).open_tools() as tools:
            assert "read_resource" not in [tool.name for tool in tools]
        server.resource("shop://hours", name="hours")(lambda: '{"opens": 9}')
        server.resource("shop://bill/{n}", name="bill", mime_type="application/pdf")(lambda n: n.encode())
        plan = "answer([[r.uri for r in list_resources()], read_resource('shop://hours').opens, bill])"
        plan = f"bill = read_resource('shop://bill/7')\n{plan}"
        for _ in range(2):  # the second time from the journal
            result = await run_plan(plan, [MCPServer(url=url)], store=tmp_path / "runs.db", run_id="a")
            uris, opens, bill = result.output
            assert (uris, opens) == (["shop://hours", "shop://bill/{n}"], 9)
            assert (type(bill), bill.data, bill.media_type) == (Document, b"7", "application/pdf")
        with pytest.raises(RunFailed, match="shop://nothing"):
            await run_plan("read_resource('shop://nothing')", [MCPServer(url=url)])


async def test_instructions_are_quoted_unless_the_server_is_untrusted_or_they_are_turned_off():
    async with served(shop().streamable_http_app()) as url:
        for settings, is_shown in [
            ({}, True),
            ({"instructions": False}, False),
            ({"options": {"price": {"untrusted": True}}}, False),
        ]:
            model = ScriptedModel(["Hello."])
            await Agent(model, [MCPServer(url=f"{url}/mcp", **settings)], instructions="Be brief.").run("Hi")
            prompt = model.requests[0].messages[0]["content"]
            assert ("> Prices are in pence.\n> Never round." in prompt, "pence" in prompt) == (is_shown,) * 2
            assert "Be brief." in prompt


async def test_a_question_is_answered_by_elicit_and_declined_in_plain_words_without_it(serving):
    asked = []

    def elicit(question):
        asked.append((question.server, question.message, list(question.schema["properties"])))
        return {"row": 12}

    async with serving(shop()) as url:
        assert (await run_plan("answer(seat())", [MCPServer(name="a", url=url, elicit=elicit)])).output == 12
        assert asked == [("a", "Which row?", ["row"])]
        for other, says in [
            (None, "no way to ask"),
            (lambda question: {"row": "front"}, "does not fit the form"),
            (lambda question: 1 / 0, "ZeroDivisionError"),
        ]:
            with pytest.warns(UserWarning, match=says), pytest.raises(RunFailed, match=says):
                await run_plan("seat()", [MCPServer(url=url, elicit=other)])
        with pytest.raises(RunFailed, match="decline"):
            await run_plan("seat()", [MCPServer(url=url, elicit=lambda question: False)])


@pytest.mark.parametrize("is_nested", [False, True])
async def test_nobody_is_asked_while_a_draft_is_unsent(is_nested):
    log, has_read = [], anyio.Event()

    async def elicit(question):
        log.append("asked")
        return {"row": 3}

    async with served(shop().streamable_http_app()) as url:
        asking = MCPServer(url=f"{url}/mcp", include=["seat"], elicit=elicit)

        async def wait() -> None:
            for _ in range(2):  # which takes the server longer than a question would
                await run_plan("price()", [MCPServer(url=f"{url}/mcp")])
            has_read.set()

        agent = Agent(
            ScriptedModel(["<plan>a = seat()\nwait()\nanswer(a)</plan>"]), [asking, tool(wait, effect="read")]
        )
        if is_nested:
            agent = Agent(ScriptedModel(["<plan>answer(agent('Go'))</plan>"]), [agent.as_tool(effect="read")])
        async with agent.chat().draft("A seat") as draft:
            await has_read.wait()
            log.append("sent")
            assert (await draft.send("A seat")).output == "3"
    assert log == ["sent", "asked"]


async def test_an_optional_server_may_be_down_and_a_run_that_needs_it_waits_for_it(tmp_path):
    def agent():
        model = ScriptedModel(lambda request: "<plan>shop.send('hi')\nanswer('Sent.')</plan>")
        return Agent(model, [optional], store=tmp_path / "runs.db")

    async with served(shop().streamable_http_app()) as url:
        optional = MCPServer(
            name="shop", url=f"{url}/mcp", optional=True, options={"send": {"approval": True}}
        )
        (request,) = (await agent().run("Send", run_id="a")).pending
    model = echoing()
    with pytest.warns(UserWarning, match="cannot reach the MCP server 'shop'.*left out"):
        held = await Agent(model, [optional]).__aenter__()
    assert (await held.run("answer(1)")).output == "1"
    with pytest.raises(JournalError, match=r"shop\.send is gone"):
        await agent().run("Send", run_id="a", decisions={request.node: True})
    server = shop()
    server._lowlevel_server.instructions = "These are new."
    async with served(server.streamable_http_app(), httpx2.URL(url).port):
        result = await agent().run("Send", run_id="a", decisions={request.node: True})
        assert (result.output, server.sent) == ("Sent.", ["hi"])
        assert (await held.run("answer(shop.price())")).output == "250"
        await held.__aexit__(None, None, None)


async def test_an_optional_server_that_hangs_is_not_waited_for_again():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = MCPServer(url=f"http://127.0.0.1:{silent.getsockname()[1]}", optional=True, startup=0.1)
        with pytest.warns(UserWarning, match="TimeoutError"):
            await run_plan("", [server])
        server.startup = 1000
        assert (await run_plan("answer(1)", [server])).output == 1


async def test_content_that_is_no_copy_is_kept_beside_structured_content_at_any_size():
    server = Server("files")
    image = types.ImageContent(data="cG5n", mime_type="image/png")
    link = types.ResourceLink(name="q3", uri="reports://q3")
    audio = types.AudioContent(data="d2F2", mime_type="audio/wav")

    @server.tool()
    def chart() -> Annotated[types.CallToolResult, Size]:
        said = [types.TextContent(text=text) for text in ('{"width":  640}', "Drawn.")]
        return types.CallToolResult(content=[image, *said], structured_content={"width": 640})

    @server.tool()
    def report() -> types.CallToolResult:
        return types.CallToolResult(content=[link, audio], structured_content={"count": 1})

    @server.tool()
    def sizes() -> list[Size]:
        return [Size(width=1), Size(width=2)]

    @server.tool()
    async def export(ctx: Context) -> str:
        await ctx.report_progress(1)
        return "x" * 1_500_000

    async with served(server.streamable_http_app()) as url:
        tools = [MCPServer(url=f"{url}/mcp", options={"*": {"effect": "read"}})]
        plan = "answer([chart().width, chart(), report(), sizes(), len(export())])"
        width, drawn, counted, listed, length = (await run_plan(plan, tools)).output
        model = ScriptedModel(["<plan>join(chart(), report())</plan>", "Done."])
        await Agent(model, tools).run("Look")
    assert (width, counted["count"], listed, length) == (640, 1, [{"width": 1}, {"width": 2}], 1_500_000)
    (picture, words), (linked, sound) = drawn["other_content"], counted["other_content"]
    assert (type(picture), words, linked["uri"], sound.data) == (Image, "Drawn.", "reports://q3", b"wav")
    shown = json.dumps(model.requests[1].messages[2:])
    assert all(part in shown for part in ("image_url", "640", "Drawn.", "reports://q3", "audio/wav"))


async def test_a_server_that_has_no_tools_adds_none():
    async with served(Bare("empty").streamable_http_app()) as url:
        assert (
            await Agent(ScriptedModel(["Hello."]), [MCPServer(url=f"{url}/mcp")]).run("Hi")
        ).output == "Hello."


async def test_a_login_in_the_browser_is_made_once_and_its_token_is_kept_nowhere(
    tmp_path, caplog, monkeypatch
):
    token, logins, server = "tok-5f0c1d9e77aa", [], shop()

    @server.tool()
    def whoami(ctx: Context) -> types.CallToolResult:
        return types.CallToolResult(
            content=[types.TextContent(text=ctx.headers["authorization"])], is_error=True
        )

    async def guard(request):
        path, query = request.url.path, request.query_params
        if path == "/mcp":
            is_in = request.headers.get("authorization") == f"Bearer {token}"
            return None if is_in else Response(status_code=401, headers={"www-authenticate": "Bearer"})
        if "protected-resource" in path:
            return JSONResponse({"resource": f"{url}/mcp", "authorization_servers": [url]})
        if path == "/registration":
            return JSONResponse({**await request.json(), "client_id": "c"}, 201)
        if path == "/authorization":
            logins.append(query)
            outcome = {"error": "access_denied"} if logins[1:] else {"code": "c0de"}
            return RedirectResponse(
                f"{query['redirect_uri']}?{urlencode({**outcome, 'state': query['state']})}"
            )
        if path == "/token":
            digest = hashlib.sha256((await request.form())["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).decode().rstrip("=") == logins[0]["code_challenge"]
            return JSONResponse({"access_token": token, "token_type": "Bearer"})
        ends = {f"{name}_endpoint": f"{url}/{name}" for name in ("token", "authorization", "registration")}
        offers = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        return JSONResponse({"issuer": url, **ends, **offers})

    monkeypatch.setattr("webbrowser.open", lambda address: httpx2.get(address, follow_redirects=True))
    caplog.set_level(logging.INFO)
    async with served(guarded(server.streamable_http_app(), guard)) as url:
        remote = MCPServer(url=f"{url}/mcp", auth="oauth")
        assert (type(remote.auth), remote.startup) == (BrowserAuth, 360)
        assert (await run_plan("answer(price())", [remote])).output == 250
        with pytest.raises(RunFailed, match=r"Bearer \[redacted\]") as caught:
            await run_plan("whoami()", [remote], store=tmp_path / "runs.db")
        assert [httpx2.URL(login["redirect_uri"]).host for login in logins] == ["127.0.0.1"]
        with pytest.raises(RunFailed, match="the login failed: access_denied"):
            await run_plan("", [MCPServer(url=f"{url}/mcp", auth="oauth")])
    caught.value.result.save(tmp_path / "trace.json")
    assert token not in caplog.text + repr(remote)
    assert not any(token.encode() in path.read_bytes() for path in tmp_path.iterdir())
