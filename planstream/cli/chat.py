"""`planstream chat`: a conversation at the terminal, with a line for each message."""

import functools
import shlex
import sys
import textwrap
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TextIO

from planstream.agent import Agent
from planstream.chats.chat import Chat
from planstream.cli import commands
from planstream.cli.deciding import ASK_FOR_OUTCOME, ask, at_terminal, describe_request
from planstream.cli.files import UsageError, load_agent
from planstream.cli.saving import save_files
from planstream.compiler.text import as_text
from planstream.models.sdks import require
from planstream.report.terminal import call_text, printable, shorten
from planstream.runs.approval import Decision
from planstream.runs.blocking import run_blocking
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.scheduler.errors import PlanstreamError
from planstream.scheduler.events import CallStarted, Event, Progress, Words
from planstream.scheduler.stores.store import Store
from planstream.workers.threads import on_thread

WIDTH = 100


def chat(arguments: Namespace, out: TextIO) -> None:
    if arguments.port is not None and not arguments.web:
        raise UsageError("--port is for the page. Add --web.")
    if arguments.web:
        with commands.setting_up():
            require("web", "ag_ui", "starlette", "uvicorn")
    own = _own_agent(arguments) if arguments.agent else None
    if arguments.name and not (arguments.store or (own and own._store)):
        raise UsageError("--name is for a chat that is kept. Add --store runs.db, or set PLANSTREAM_STORE.")
    agent = own or commands.agent_of(arguments, store=arguments.store)
    if arguments.web:
        from planstream.cli import web

        agent._approve = own._approve if own else None  # the page asks, and not the terminal
        web.serve(agent, arguments.name, arguments.port or 0, out)
        return
    with commands.setting_up():
        conversation = agent.chat(arguments.name)
        unfinished = conversation.unfinished
    if agent._store and not arguments.name:
        print(f"Chat {conversation.name}", file=sys.stderr)

    async def main() -> None:
        async with agent:
            await _Terminal(conversation, arguments, out).talk(unfinished)

    run_blocking(main)


def _own_agent(arguments: Namespace) -> Agent[Any]:
    if arguments.tools or arguments.mcp or arguments.shapes or arguments.strategy != "compiler":
        raise UsageError("--agent has its own tools, shapes and strategy. Give those in its file.")
    with commands.setting_up():
        model = commands.models_of(arguments) if arguments.model else None
        agent = load_agent(arguments.agent)._with({"model": model})
        agent._store = Store(arguments.store) if arguments.store else agent._store
    return agent


class _Terminal:
    """Reads the user's lines, and writes the agent's words as they come. Calls go to standard error."""

    def __init__(self, chat: Chat[str], arguments: Namespace, out: TextIO) -> None:
        self._chat = chat
        self._arguments = arguments
        self._out = out
        self._interactive = at_terminal(arguments)
        self._heard: defaultdict[int, str] = defaultdict(str)  # each message of this try, by number
        self._written: dict[int, str] = {}  # of any try, since a resumed run says its words again
        self._open: int | None = None  # the message whose line has not been ended

    async def talk(self, unfinished: bool) -> None:
        if unfinished:
            print("Going on with the last message.", file=sys.stderr)
            await self._answer(None)
        # With no buffer, nothing is read ahead of a question, and no lock is held at exit.
        with open(0, "rb", buffering=0, closefd=False) as lines:
            while line := await on_thread(lambda: self._read(lines.readline)):
                if task := line.decode("utf-8-sig", errors="replace").strip():
                    await self._answer(task)

    def _read(self, readline: Callable[[], bytes]) -> bytes:
        if self._interactive:
            print("> ", end="", file=sys.stderr, flush=True)
        return readline()

    async def _answer(self, task: str | None) -> None:
        """At a terminal a failure is shown, and the chat goes on."""
        self._written = {}
        try:
            result = await self._send(task, {})
            while result.pending:
                result = await self._send(None, await on_thread(functools.partial(self._decide, result)))
        except PlanstreamError as error:
            if not self._interactive and task is not None:
                raise
            print(f"planstream: {printable(str(error))}", file=sys.stderr)
            return
        if (answer := as_text(result.output)) not in self._written.values():
            commands.write(answer + "\n", self._out)
        save_files(result)
        if result.offer and not self._arguments.quiet:
            print(
                f"  A yes would run:\n{textwrap.indent(printable(result.offer.plan), '    ')}",
                file=sys.stderr,
            )

    async def _send(self, task: str | None, decisions: dict[str, Decision]) -> Result[str]:
        def attach(host: ScopeHost) -> None:
            host.driver.listeners.append(self._show)

        self._heard.clear()
        try:
            return await self._chat._send(task, attach, decisions=decisions)
        finally:
            self._end_line()

    def _decide(self, result: Result[str]) -> dict[str, Decision]:
        asked = {r.node: ASK_FOR_OUTCOME.get(r.kind, ask)(r) for r in result.pending if self._interactive}
        if decisions := {node: decision for node, decision in asked.items() if decision is not None}:
            return decisions
        again = f"planstream chat --name {shlex.quote(self._chat.name)}, with the same options"
        how = (
            f"To go on, run at a terminal: {again}"
            if self._chat._keeper.store
            else "Run it at a terminal to be asked."
        )
        raise commands.Paused(
            "\n".join(["the chat is paused at:", *map(describe_request, result.pending), how])
        )

    def _show(self, event: Event) -> None:
        if isinstance(event, Words):
            self._heard[event.message] += event.text
            if new := self._heard[event.message][len(self._written.get(event.message, "")) :]:
                if self._open != event.message:
                    self._end_line()
                self._written[event.message], self._open = self._heard[event.message], event.message
                commands.write(new, self._out)
        elif isinstance(event, CallStarted) and event.kind == "tool" and not self._arguments.quiet:
            self._end_line()
            print(f"  {shorten(call_text(event.tool, event.args), WIDTH)}", file=sys.stderr)
        elif isinstance(event, Progress) and not self._arguments.quiet:
            self._end_line()
            print(f"    {shorten(event.text, WIDTH)}", file=sys.stderr)

    def _end_line(self) -> None:
        if self._open is not None:
            self._open = None
            commands.write("\n", self._out)
