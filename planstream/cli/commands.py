"""The implementations of the commands `run`, `exec`, `check` and `serve`."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import shlex
import sys
import uuid
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TextIO

from planstream.agent import Agent
from planstream.cli.deciding import ASK_FOR_OUTCOME, ask, at_terminal, describe_request
from planstream.cli.files import UsageError, load_tools, parse_inputs, read_plan, stream_standard_input
from planstream.cli.outline import Outline
from planstream.cli.saving import save_files
from planstream.cli.showing import Display, check_trace_path, save_trace
from planstream.compiler.catalog import Catalog
from planstream.compiler.read.prose import Dialect
from planstream.compiler.read.reader import Reader
from planstream.compiler.runtime.bindings import shapes_of_inputs
from planstream.compiler.source import Line
from planstream.compiler.text import as_text
from planstream.execute import execute
from planstream.models import LocalModel, Model, Request
from planstream.models.names import PROVIDERS, as_model
from planstream.models.protocol import Chunk, closing
from planstream.models.sdks import require
from planstream.report.terminal import printable
from planstream.resume.storage import Storage
from planstream.runs.blocking import run_blocking
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.scheduler.errors import ModelError, PlanstreamError
from planstream.scheduler.events import AnswerText, Event
from planstream.scheduler.limits import Limits
from planstream.scheduler.stores.store import Store
from planstream.tools.extract import MODEL_TOOLS
from planstream.workers.mcp.server import MCPServer
from planstream.workers.threads import on_thread
from planstream.workers.toolsets import split


class Paused(Exception):
    """The exception that ends a command whose run is waiting for a person."""


def agent_of(arguments: Namespace, store: str | None = None) -> Agent:
    with setting_up():
        agent = Agent(
            models_of(arguments),
            tools_of(arguments),
            strategy=arguments.strategy,
            store=store or None,
            approve=ask if at_terminal(arguments) else None,
            raw=getattr(arguments, "raw", False),
            shapes=arguments.shapes,
        )
        if isinstance(agent.model, LocalModel):
            agent.model.load()
    return agent


def run(arguments: Namespace, out: TextIO) -> None:
    check_trace_path(arguments)
    display = Display(arguments)
    agent = agent_of(arguments)
    answering = False

    def say(event: Event) -> None:
        nonlocal answering
        if isinstance(event, AnswerText) and not arguments.json:
            display.stop()  # progress would break into the answer's line
            answering = True
            with contextlib.suppress(BrokenPipeError):  # the last write raises it, outside the run
                write(event.text, out)

    def attach(host: ScopeHost) -> None:
        host.driver.listeners.append(say)
        display.attach(host)

    async def main(storage: Storage) -> Result[str]:
        history = getattr(arguments, "history", ())
        return await agent._run(
            arguments.task, attach, history=history, run_id=arguments.run_id, storage=storage
        )

    try:
        output = _finish(main, arguments, out, display).output
        if not (answering or arguments.json):
            write(output + "\n", out)
    finally:
        if answering:
            write("\n", out)


def exec_(arguments: Namespace, out: TextIO) -> None:
    inputs = _inputs(arguments)
    run_text(arguments, None if arguments.plan == "-" else read_plan(arguments.plan), inputs, out)


def run_text(arguments: Namespace, text: str | None, inputs: dict[str, Any], out: TextIO) -> None:
    """With no text, the plan streams from standard input."""
    check_trace_path(arguments)
    tools, display = tools_of(arguments), Display(arguments)

    async def main(storage: Storage) -> Result[Any]:
        async with _opened(tools) as catalog:
            if text is not None:
                _outline(text, arguments, catalog, inputs)  # so that a bad file calls nothing, however long
            return await execute(
                _with_steps(stream_standard_input(), catalog, arguments.dialect) if text is None else text,
                catalog.tools.values(),
                inputs,
                arguments.dialect,
                storage,
                model=_LateModel(_model(arguments)),
                run_id=arguments.run_id,
                approve=ask if at_terminal(arguments) else None,
                raw=arguments.raw,
                attach=display.attach,
            )

    result = _finish(main, arguments, out, display)
    if not arguments.json and result.output is not None:
        write(as_text(result.output) + "\n", out)


def check(arguments: Namespace, out: TextIO) -> None:
    inputs, text, tools = _inputs(arguments), read_plan(arguments.plan), tools_of(arguments)

    async def main() -> Outline:
        async with _opened(tools) as catalog:
            return _outline(text, arguments, catalog, inputs)

    outline = run_blocking(main)
    write(outline.mermaid() + "\n", out)
    print(f"The plan is valid: {outline.calls} call{'s' * (outline.calls != 1)}.", file=sys.stderr)


def serve(arguments: Namespace, out: TextIO) -> None:
    if not (arguments.tools or arguments.mcp):
        raise UsageError("there is nothing to serve. Give --tools FILE.py or --mcp CONFIG.json.")
    with setting_up():
        require("mcp", "mcp")
    from planstream.cli.serve import serve

    tools = tools_of(arguments)

    async def main() -> None:
        async with _opened(tools) as catalog:
            with contextlib.redirect_stdout(out):  # the SDK takes it over, and diverts what tools print
                await serve(Catalog(catalog.tools.values()), arguments.port)

    run_blocking(main)


@contextlib.contextmanager
def setting_up(*others: type[Exception]) -> Iterator[None]:
    kinds: tuple[type[Exception], ...] = (ValueError, TypeError, ModelError, *others)
    try:
        yield
    except kinds as error:
        raise UsageError(str(error)) from error


def tools_of(arguments: Namespace) -> list[Any]:
    with setting_up():
        return [
            *load_tools(arguments.tools),
            *(s for path in arguments.mcp for s in MCPServer.from_config(path)),
        ]


@contextlib.asynccontextmanager
async def _opened(given: list[Any]) -> AsyncIterator[Catalog]:
    async with contextlib.AsyncExitStack() as stack:
        with setting_up():
            tools, toolsets = split(given)
            catalog = await stack.enter_async_context(
                Catalog(tools, MODEL_TOOLS).with_toolsets(toolsets, Limits())
            )
        yield catalog


def _inputs(arguments: Namespace) -> dict[str, Any]:
    with setting_up():
        shapes_of_inputs(inputs := parse_inputs(arguments.input))
        return inputs


def _outline(text: str, arguments: Namespace, catalog: Catalog, inputs: dict[str, Any]) -> Outline:
    outline = Outline(text, catalog, inputs, arguments.dialect)
    if not outline.has_steps:
        raise _no_step(getattr(arguments, "plan", "the plan"))
    return outline


async def _with_steps(stream: AsyncIterator[str], catalog: Catalog, dialect: Dialect) -> AsyncIterator[str]:
    """A stream that ends with no step in it is as wrong as such a file."""
    reader = Reader(catalog.callables, dialect)
    async for text in stream:
        yield text
        if not reader.begun:
            list(reader.feed(text))
    if not reader.begun and not any(isinstance(line, Line) for line in reader.close()):
        raise _no_step("standard input")


def _no_step(source: str) -> UsageError:
    return UsageError(f'{source} holds no step. A step is a line such as: x = search("mugs")')


class _LateModel:
    """A model that is loaded only when it is first asked.

    Most plans never ask a model, and should not need one to be installed.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._model: Model | None = None

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        model: Model = self._model or await on_thread(lambda: as_model(_listed(self._name)))
        self._model = model
        async with closing(model.stream(request)) as chunks:
            async for chunk in chunks:
                yield chunk


def _model(arguments: Namespace) -> str:
    return str(arguments.model or os.environ.get("PLANSTREAM_MODEL") or "local")


def models_of(arguments: Namespace) -> list[str]:
    return _listed(_model(arguments))


def _listed(names: str) -> list[str]:
    """A comma begins another model only before a provider, since a local model's path may hold one."""
    return re.split(rf",\s*(?=(?:{'|'.join(PROVIDERS)})(?:[:,]|$))", names)


def _finish(
    main: Callable[[Storage], Awaitable[Result[Any]]], arguments: Namespace, out: TextIO, display: Display
) -> Result[Any]:
    """Run to the end, or raise `Paused`. At a terminal, a call in doubt is asked about."""
    with setting_up():
        store = Store(arguments.store) if arguments.store else None
    if store and not arguments.run_id:
        arguments.run_id = uuid.uuid4().hex[:12]
        print(f"Run {arguments.run_id}", file=sys.stderr)
    files = {kind: list(map(os.path.abspath, getattr(arguments, kind))) for kind in ("tools", "mcp")}
    shapes = {"shapes": os.path.abspath(path)} if (path := getattr(arguments, "shapes", None)) else {}
    command = {**files, **shapes, "model": _model(arguments)}
    storage = Storage(store, getattr(arguments, "decisions", None), command)
    while True:
        try:
            result = run_blocking(functools.partial(main, storage))
        except PlanstreamError as error:
            display.stop()
            if arguments.trace and error.result:
                save_trace(error.result._trace(), arguments)
            if arguments.json and error.result:
                print(json.dumps({**_summary(error.result), "error": str(error)}), file=out)
            raise
        finally:
            display.stop()
        asked = [r for r in result.pending if r.kind in ASK_FOR_OUTCOME and at_terminal(arguments)]
        decisions = {r.node: decision for r in asked if (decision := ASK_FOR_OUTCOME[r.kind](r)) is not None}
        if not decisions:
            break
        storage = dataclasses.replace(storage, decisions=decisions)
    if arguments.trace:
        save_trace(result._trace(), arguments)
    saved = {"files": paths} if (paths := save_files(result)) else {}
    if arguments.json:
        print(json.dumps(_summary(result) | saved), file=out)
    if result.pending:
        raise Paused(_how_to_go_on(result, arguments.store))
    return result


def _how_to_go_on(result: Result[Any], store: str) -> str:
    store = "URL" if "://" in store else shlex.quote(store)  # which may hold a password
    options = " ".join(
        f"--done {shlex.quote(request.node)}=RESULT"
        if request.kind in ASK_FOR_OUTCOME
        else f"--approve {shlex.quote(request.node)}"
        for request in result.pending
    )
    in_doubt = any(request.kind == "doubt" for request in result.pending)
    return "\n".join(
        [
            "the run is paused at:",
            *map(describe_request, result.pending),
            f"To go on: planstream resume {shlex.quote(result.run_id)} --store {store} {options}",
            "To refuse one: --deny NODE=REASON"
            + (". If it did not take effect, --approve NODE makes it again." * in_doubt),
        ]
    )


def _summary(result: Result[Any]) -> dict[str, Any]:
    trace = result._trace()
    return {key: trace[key] for key in ("output", "nodes", "usage", "run_id", "pending")}


def write(text: str, out: TextIO) -> None:
    print(printable(text) if out.isatty() else text, end="", file=out, flush=True)
