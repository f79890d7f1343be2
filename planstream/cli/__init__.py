"""The command line. The answer goes to standard output, and all else to standard error."""

import argparse
import contextlib
import importlib.metadata
import io
import os
import signal
import sys
import threading
import typing
from collections.abc import Iterator, Sequence

from planstream.cli import chat, commands, compare, stored
from planstream.cli.files import UsageError
from planstream.compiler.read.prose import Dialect
from planstream.report.terminal import printable
from planstream.scheduler.errors import PlanError, PlanstreamError
from planstream.strategies.names import STRATEGIES

FAILED, BAD_USAGE, PAUSED, INTERRUPTED, TERMINATED = 1, 2, 3, 130, 143


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """By an exception, as on Ctrl-C, so that a write which has started can finish."""
    if threading.current_thread() is not threading.main_thread():  # which alone may handle a signal
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(TERMINATED))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    out = sys.stdout
    if isinstance(out, io.TextIOWrapper):
        out.reconfigure(encoding="utf-8" if out.encoding == "ascii" else None, errors="backslashreplace")
    try:
        with _exiting_on_sigterm(), contextlib.redirect_stdout(sys.stderr):  # a tool's prints are no answer
            arguments.command(arguments, out)
        out.flush()
    except (UsageError, PlanstreamError) as error:
        print(f"planstream: {printable(str(error))}{_hint(str(error), arguments)}", file=sys.stderr)
        bad_file = isinstance(error, PlanError) and "plan" in arguments
        return BAD_USAGE if bad_file or isinstance(error, UsageError) else FAILED
    except commands.Paused as pause:
        print(f"planstream: {printable(str(pause))}", file=sys.stderr)
        return PAUSED
    except KeyboardInterrupt:
        print("planstream: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as in `planstream ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
        return FAILED
    return 0


def _hint(problem: str, arguments: argparse.Namespace) -> str:
    """The library's errors know nothing of options."""
    if "there is no tool" in problem and not (arguments.tools or arguments.mcp):
        return "\nGive it tools with --tools FILE.py, or --mcp CONFIG.json."
    if "There are no variables" in problem and "input" in arguments:
        return "\nGive it one with --input NAME=VALUE."
    if "neither `approve` nor a `store`" in problem:
        return "\nRun it at a terminal to be asked, or add --store runs.db to pause."
    return ""


def _parser() -> argparse.ArgumentParser:
    tools = argparse.ArgumentParser(add_help=False)
    tools.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="FILE.py",
        help="a Python file of tools, or an OpenAPI spec; may be repeated",
    )
    tools.add_argument(
        "--mcp",
        action="append",
        default=[],
        metavar="CONFIG.json",
        help="a file of mcpServers; may be repeated",
    )
    plan = argparse.ArgumentParser(add_help=False)
    plan.add_argument("plan", metavar="PLAN", help="a plan file, or - for standard input")
    plan.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a variable for the plan: JSON, or else text",
    )
    plan.add_argument(
        "--dialect", choices=typing.get_args(Dialect), default="auto", help="the style of its steps"
    )
    store = argparse.ArgumentParser(add_help=False)
    store.add_argument(
        "--store",
        default=os.environ.get("PLANSTREAM_STORE"),
        metavar="DB",
        help="the journal: a SQLite file or a postgresql:// URL (default: $PLANSTREAM_STORE)",
    )
    naming = argparse.ArgumentParser(add_help=False)
    naming.add_argument("--run-id", help="name the run; with a store, one of this name goes on")
    tracing = argparse.ArgumentParser(add_help=False)
    tracing.add_argument("--trace", metavar="OUT.html", help="save the run as a page, or as OUT.json")
    tracing.add_argument(
        "--redact",
        action="append",
        default=[],
        metavar="FIELD",
        help="hide this field in the trace, or with '*' every value; may be repeated",
    )
    asking = argparse.ArgumentParser(add_help=False)
    asking.add_argument(
        "--model",
        help="openai:NAME, openai-responses:NAME, anthropic:NAME or local:SOURCE, or several with commas "
        "between, to fall back on (default: $PLANSTREAM_MODEL, else local)",
    )
    asking.add_argument("--quiet", action="store_true", help="show no progress")
    running = argparse.ArgumentParser(add_help=False, parents=[store, tracing, asking])
    running.add_argument(
        "--raw", action="store_true", help="also trace results as they were before their contracts"
    )
    running.add_argument("--json", action="store_true", help="print one object with output, nodes and usage")

    parser = argparse.ArgumentParser(
        prog="planstream", description="Tool calls that start while the plan streams."
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("planstream"))
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    run = subcommands.add_parser(
        "run", parents=[tools, running, naming], help="have a model plan a task, and run it"
    )
    run.add_argument("task", metavar="TASK")
    run.add_argument("--strategy", choices=STRATEGIES, default="compiler")
    run.set_defaults(command=commands.run)
    talk = subcommands.add_parser(
        "chat", parents=[tools, store, asking], help="talk with an agent, a line at a time"
    )
    talk.add_argument("--name", help="name the chat; with a store, one of this name goes on")
    talk.add_argument("--strategy", choices=STRATEGIES, default="compiler")
    talk.add_argument("--agent", metavar="FILE.py[:NAME]", help="talk with an Agent of your own")
    talk.add_argument("--web", action="store_true", help="talk in a page, which is served on loopback")
    talk.add_argument("--port", type=int, help="the port of that page (default: a free one)")
    talk.set_defaults(command=chat.chat)
    subcommands.add_parser("exec", parents=[plan, tools, running, naming], help="run a plan").set_defaults(
        command=commands.exec_
    )
    check = subcommands.add_parser(
        "check", parents=[plan, tools], help="check a plan and draw it; call nothing"
    )
    check.set_defaults(command=commands.check)
    serve = subcommands.add_parser(
        "serve", parents=[tools], help="be an MCP server whose one tool runs plans"
    )
    serve.add_argument("--port", type=int, help="serve streamable HTTP on this loopback port, and not stdio")
    serve.set_defaults(command=commands.serve)
    runs = subcommands.add_parser("runs", parents=[store], help="list or delete the runs of a store")
    runs.add_argument("--json", action="store_true", help="print a list of objects")
    runs.add_argument("--delete", action="append", default=[], metavar="RUN_ID", help="may be repeated")
    runs.add_argument("--prune", type=float, metavar="DAYS", help="delete those done or failed so long ago")
    runs.set_defaults(command=stored.runs)
    resume = subcommands.add_parser("resume", parents=[tools, running], help="go on with a stored run")
    resume.add_argument("run_id", metavar="RUN_ID")
    for option, value, meaning in (
        ("--approve", "NODE", "make this call"),
        ("--deny", "NODE[=REASON]", "do not make it"),
        ("--done", "NODE[=RESULT]", "this call in doubt did take effect"),
    ):
        resume.add_argument(option, action="append", default=[], metavar=value, help=meaning)
    resume.set_defaults(command=stored.resume)
    for command in (run, talk, resume):
        command.add_argument("--shapes", metavar="SHAPES.json", help="what `planstream shapes` printed")
    subcommands.add_parser(
        "shapes", parents=[store], help="print the shapes that undeclared results had in a store's runs"
    ).set_defaults(command=stored.shapes)
    show = subcommands.add_parser(
        "show", parents=[store, tracing], help="draw a trace, a stored run or a chat"
    )
    show.add_argument("source", metavar="TRACE_OR_RUN_ID", help="a file, a run's id, or chat:NAME")
    show.add_argument("--json", action="store_true", help="print the trace")
    show.set_defaults(command=stored.show)
    _add_compare(
        subcommands.add_parser("compare", parents=[tools, asking], help="measure strategies on your tasks")
    )
    return parser


def _add_compare(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("tasks", metavar="TASKS", help="a .jsonl file of tasks, or a Python file with CASES")
    add(
        "--strategy",
        action="append",
        choices=STRATEGIES,
        help="may be repeated; the first is the baseline (default: native, compiler)",
    )
    add("--factory", metavar="FILE.py", help="a Python file whose make_tools() gives each try fresh tools")
    add("--allow-writes", action="store_true", help="run tools that write, although they are not fresh")
    add(
        "--out",
        default="comparison",
        metavar="FOLDER",
        help="where to report, and resume (default: comparison)",
    )
    add("--repeats", type=int, default=1, metavar="N", help="tries of each task by each system")
    add("--concurrency", type=int, default=1, metavar="N", help="tries at once")
    add("--json", action="store_true", help="print the JSON, and not the table")
    command.set_defaults(command=compare.compare)
