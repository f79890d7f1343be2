"""The command `compare`, and the files of tasks that it reads."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from planstream.agent import Agent
from planstream.cli.commands import models_of, setting_up, tools_of, write
from planstream.cli.files import UsageError, import_file
from planstream.comparing import running
from planstream.comparing.cases import Case
from planstream.comparing.comparison import PAGE
from planstream.comparing.systems import named
from planstream.models import LocalModel
from planstream.models.names import as_model
from planstream.runs.blocking import run_blocking
from planstream.scheduler.errors import PlanstreamError
from planstream.traces.json_lines import read_lines

_EXAMPLE = '{"task": "What is 6 times 7?", "expected": 42}'


def compare(arguments: Namespace, out: TextIO) -> None:
    with setting_up(OSError):
        given = _read_tasks(Path(arguments.tasks))
        systems = named(arguments.strategy or given.get("SYSTEMS", ("native", "compiler")))
        tools = _factory_or_tools(arguments, given)
        models = [system.model for system in systems.values() if isinstance(system, Agent)]
        shared = as_model(models_of(arguments)) if len(models) < len(systems) else None
        for model in (shared, *models):
            if isinstance(model, LocalModel):
                model.load()  # or the first try would be timed with it
    try:
        comparison = run_blocking(
            lambda: running.compare(
                given["CASES"],
                systems,
                model=shared,
                tools=tools,
                instructions=given.get("INSTRUCTIONS", ""),
                approve=given.get("approve"),
                out=arguments.out,
                repeats=arguments.repeats,
                concurrency=arguments.concurrency,
                allow_writes=arguments.allow_writes,
                progress=not arguments.quiet,
            )
        )
    except PlanstreamError:
        raise
    except (ValueError, TypeError, OSError) as error:
        raise UsageError(str(error)) from error
    write(comparison.to_json() if arguments.json else f"{comparison}\n", out)
    if not arguments.quiet:
        print(f"Each task and its traces: {Path(arguments.out, PAGE)}", file=sys.stderr)


def _factory_or_tools(arguments: Namespace, given: dict[str, Any]) -> Any:
    if arguments.factory:
        given = vars(import_file(Path(arguments.factory), "--factory"))
        if not callable(given.get("make_tools")):
            raise UsageError(
                f"{arguments.factory} has no function make_tools(). Define it to return the tools."
            )
    if "make_tools" in given and (arguments.tools or arguments.mcp):
        raise UsageError(
            "make_tools() gives all the tools. Leave out --tools and --mcp, or have it return theirs."
        )
    return given.get("make_tools") or tools_of(arguments) or None


def _read_tasks(path: Path) -> dict[str, Any]:
    """The names that a Python file defines, or for JSON lines just CASES."""
    if not path.is_file():
        raise UsageError(
            f"there is no file {path}. Give a .jsonl file of tasks, or a Python file with CASES."
        )
    if path.suffix.lower() != ".py":
        return {"CASES": [_case(f"{path}, line {number}", data) for number, data in read_lines(path)]}
    if "CASES" not in (given := vars(import_file(path))):
        raise UsageError(f'{path} has no CASES. Define it as a list of planstream.Case("task", check).')
    return given


def _case(place: str, data: Any) -> Case:
    if not (isinstance(data, dict) and {"task", "expected"} <= data.keys()):
        raise UsageError(f"{place}, needs a task and what is expected. Write each line as {_EXAMPLE}")
    try:
        return Case(data["task"], data["expected"], data.get("name"))
    except ValueError as error:
        raise UsageError(f"{place}: {error}") from None
