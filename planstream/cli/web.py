"""`planstream chat --web`: a page for one chat, and the AG-UI endpoint that it talks to.

Any site that the user visits can send requests to loopback, and can point a name of its own at it. So a
request is served only if it names this server as its host, and comes from this server's own page.
"""

import socket
import sys
import tempfile
import webbrowser
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, TextIO

import anyio
import uvicorn
from ag_ui.core import RunAgentInput
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from planstream import ag_ui
from planstream.agent import Agent
from planstream.chats.chat import Chat
from planstream.chats.tracing import trace_in
from planstream.cli.commands import setting_up
from planstream.cli.files import UsageError
from planstream.runs.blocking import run_blocking
from planstream.scheduler.errors import NotStored
from planstream.scheduler.stores.store import Store
from planstream.traces import files
from planstream.traces.redaction import redacted
from planstream.workers.threads import on_thread

FILES = {"/": "html", "/chat.css": "css", "/chat.js": "js"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
TRACE_POLICY = "sandbox allow-scripts; frame-ancestors 'none'"  # beside the one that a trace's page has
HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "Cache-Control": "no-store"}


class Page:
    """The ASGI application."""

    def __init__(self, chat: Chat[Any], port: int) -> None:
        self._chat = chat
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._respond(Request(scope, receive))
        response.headers.update(HEADERS)
        response.headers.setdefault("Content-Security-Policy", POLICY)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        header, path = request.headers.get, request.scope["path"]
        is_own = header("origin") in (None, f"http://{header('host')}")
        is_own &= path == "/" or header("sec-fetch-site") in (None, "none", "same-origin")
        if header("host") not in self._hosts or not is_own:
            return PlainTextResponse("This server answers only its own page.", 403)
        if (request.method, path) == ("POST", "/agent"):
            return await self._converse(request)
        if request.method == "GET" and (kind := FILES.get(path)):
            text = resources.files(__package__).joinpath("page", f"chat.{kind}").read_text("utf-8")
            return Response(text, media_type=f"text/{kind.replace('js', 'javascript')}")
        if (request.method, path) == ("GET", "/trace"):
            with suppress(NotStored):
                page = await on_thread(lambda: self._trace(request.query_params.get("of", "")))
                return HTMLResponse(page, headers={"Content-Security-Policy": TRACE_POLICY})
        return PlainTextResponse("There is no such page.", 404)

    async def _converse(self, request: Request) -> Response:
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            return PlainTextResponse("Send application/json.", 415)  # which no other site's form can
        try:
            asked = RunAgentInput.model_validate_json(await request.body())
        except ValidationError:
            return PlainTextResponse("That is not an AG-UI request.", 422)
        events = ag_ui.stream(self._chat, asked, if_busy="replace")  # to write on withdraws what is pending
        return StreamingResponse(events, media_type="text/event-stream")

    def _trace(self, part: str) -> str:
        """The page of the run that gave the message or the call with this id."""
        state, store = self._chat._keeper.read(), self._chat._keeper.store
        runs = [*state.runs, *([state.open.run_id] if state.open else [])]
        if not (store and (run := next((run for run in runs if part.startswith(f"{run}:")), None))):
            raise NotStored(part)
        return files.page_of(redacted(trace_in(store, run), False))


def serve(agent: Agent[Any], name: str | None, port: int, out: TextIO) -> None:
    """With no store, the chat has one until the command ends, since its traces are read from there."""
    if not 0 <= port < 2**16:
        raise UsageError(f"cannot listen on port {port}. A port is a number up to 65535.")
    try:
        listening = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error}. Give another with --port.") from None
    with listening, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        is_kept, agent._store = bool(agent._store), agent._store or Store(Path(folder, "chat.db"))
        with setting_up():
            chat = agent.chat(name)
        if is_kept and not name:
            print(f"Chat {chat.name}", file=sys.stderr)
        address = f"http://127.0.0.1:{listening.getsockname()[1]}/"
        print(address, file=out, flush=True)
        if out.isatty():
            webbrowser.open(address)
        run_blocking(lambda: run_server(agent, chat, listening))


async def run_server(agent: Agent[Any], chat: Chat[Any], listening: socket.socket) -> None:
    """Until it is cancelled."""
    page = Page(chat, listening.getsockname()[1])
    server = uvicorn.Server(uvicorn.Config(page, lifespan="off", ws="none", log_level="warning"))
    async with agent:
        try:
            await server.serve([listening])
        finally:
            with anyio.CancelScope(shield=True):
                for each in getattr(server, "servers", ()):
                    each.close()
                await ag_ui.shutdown()
