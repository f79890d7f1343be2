"""The commands that work on stored runs: `runs`, `resume` and `show`."""

import dataclasses
import datetime
import json
import os
import shlex
import sys
from argparse import Namespace
from typing import TextIO

from planstream.asking.task import asked_in_header
from planstream.chats.tracing import trace_in
from planstream.cli import commands
from planstream.cli.deciding import given_decisions
from planstream.cli.files import UsageError
from planstream.cli.showing import check_trace_path, hidden
from planstream.execute import STREAMED
from planstream.report.terminal import printable, shorten
from planstream.report.timeline import timeline
from planstream.resume.encoding import Unstorable, decode
from planstream.resume.past import Past
from planstream.resume.shapes import learn_shapes
from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.store import Store
from planstream.strategies.names import STRATEGIES
from planstream.traces import files
from planstream.workers.shape_file import text_of_shapes


def store_of(arguments: Namespace) -> Store:
    if not arguments.store:
        raise UsageError("name the store: give --store runs.db, or set PLANSTREAM_STORE.")
    with commands.setting_up():
        return Store(arguments.store)


def runs(arguments: Namespace, out: TextIO) -> None:
    store = store_of(arguments)
    with commands.setting_up(JournalError):
        for run_id in arguments.delete:
            store.delete(run_id)
        if arguments.delete or arguments.prune is not None:
            for run_id in [
                *arguments.delete,
                *(() if arguments.prune is None else store.prune(arguments.prune)),
            ]:
                print(f"deleted {printable(run_id)}", file=out)
            return
        found = store.runs()
    if arguments.json:
        print(json.dumps(list(map(dataclasses.asdict, found))), file=out)
        return
    width = max((len(run.run_id) for run in found), default=0)
    for run in found:
        updated = datetime.datetime.fromtimestamp(run.updated)
        line = f"{run.run_id:{width}}  {run.state:11}  {updated:%Y-%m-%d %H:%M}  {shorten(run.title, 50)}"
        print(printable(line), file=out)


def shapes(arguments: Namespace, out: TextIO) -> None:
    store = store_of(arguments)
    with commands.setting_up(JournalError):
        learned = learn_shapes(store.entries(run.run_id) for run in store.runs())
    out.write(text_of_shapes(learned))
    print(
        f"Shapes for {len(learned)} of the tools. Check that no key is data before you commit them.",
        file=sys.stderr,
    )


def show(arguments: Namespace, out: TextIO) -> None:
    check_trace_path(arguments)
    source = arguments.source
    with commands.setting_up(JournalError, OSError):
        if os.path.exists(source) or source.lower().endswith((".json", ".html")):
            trace = files.load(source)
        else:
            trace = trace_in(store_of(arguments), source)
        trace = hidden(trace, arguments)
        if arguments.trace:
            files.save(trace, arguments.trace)
    print(json.dumps(trace) if arguments.json else timeline(trace), file=out)


def resume(arguments: Namespace, out: TextIO) -> None:
    """Make the command that started the run again. Options that are given replace those that it had."""
    with commands.setting_up(JournalError, Unstorable):
        past = Past(store_of(arguments).entries(arguments.run_id), retry=False)
        header = past.header or {}
        inputs = decode(header.get("inputs", {}))
    if "chat" in header:
        name = shlex.quote(header["chat"][0])
        raise UsageError(f"this run is a message of a chat. Go on with it: planstream chat --name {name}")
    command = header.get("command", {})
    if not (arguments.tools or arguments.mcp):
        arguments.tools, arguments.mcp = command.get("tools", []), command.get("mcp", [])
    arguments.model = arguments.model or command.get("model")
    arguments.shapes = arguments.shapes or command.get("shapes")
    arguments.decisions = given_decisions(arguments)
    if "task" in header:
        if header["strategy"] not in STRATEGIES:
            raise UsageError(
                f"this run's strategy, {header['strategy']}, is a program's own. Resume it there."
            )
        arguments.task, arguments.strategy, arguments.history = (
            asked_in_header(header),
            header["strategy"],
            header["history"],
        )
        commands.run(arguments, out)
    elif header["plan"] is None and STREAMED not in past.choices:
        raise UsageError("this run's plan never arrived whole. Send it again, to `exec - --run-id`.")
    else:
        arguments.dialect = header["dialect"]
        commands.run_text(arguments, header["plan"], inputs, out)
