"""Reads what the command line is given: files of tools, plans, and inputs."""

import codecs
import importlib.machinery
import importlib.util
import inspect
import json
import os
import re
import sys
import traceback
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from planstream.agent import Agent
from planstream.compiler.read.reader import MAX_PLAN_CHARACTERS
from planstream.scheduler.errors import PlanError, describe
from planstream.tools.recipes import MARK, Recipe
from planstream.workers.openapi.toolset import OpenAPI
from planstream.workers.threads import on_thread
from planstream.workers.tool import Tool


class UsageError(Exception):
    """The error raised when a command is given something that it cannot use."""


def load_tools(paths: list[str]) -> list[Any]:
    """Load the tools of Python files, recipes and OpenAPI specs.

    A recipe is never imported. It may call the tools of the Python files, and the recipes before it.
    """
    recipes = [path for path in dict.fromkeys(paths) if _is_recipe(Path(path))]
    specs = [path for path in dict.fromkeys(paths) if path.lower().endswith((".json", ".yaml", ".yml"))]
    modules = [path for path in dict.fromkeys(paths) if path not in (*recipes, *specs)]
    tools = [tool for path in modules for tool in _tools_of(import_file(Path(path)), path)]
    for path in recipes:
        try:
            tools.append(Recipe.load(path).as_tool(tools))
        except PlanError as error:
            raise UsageError(f"cannot load the recipe {path}: {error}") from None
    return [*tools, *(OpenAPI(path, name=Path(path).stem) for path in specs)]


def _is_recipe(path: Path) -> bool:
    return path.is_file() and (
        path.suffix == ".plan" or bool(MARK.search(path.read_text("utf-8-sig", "replace")))
    )


def _tools_of(module: ModuleType, path: str) -> list[Callable[..., Any]]:
    """Its TOOLS, or else its `@tool`s, or else its public functions. So helpers stay hidden."""
    if hasattr(module, "TOOLS"):
        return list(module.TOOLS)
    public = [value for name, value in vars(module).items() if not name.startswith("_")]
    found: list[Callable[..., Any]] = [value for value in public if isinstance(value, Tool)]
    found = found or [
        f for f in public if inspect.isfunction(inspect.unwrap(f)) and f.__module__ == module.__name__
    ]
    if not found:
        raise UsageError(f"{path} has no tools. Define functions in it, or a list named TOOLS.")
    return list(dict.fromkeys(found))


def load_agent(given: str) -> Agent[Any]:
    """From "FILE.py:NAME" or, with no name, the file's `agent` or else its only one."""
    path, name = given.rsplit(":", 1) if re.search(r":\w+$", given) else (given, "")
    found = vars(import_file(Path(path), "--agent"))
    agents = {key: value for key, value in found.items() if isinstance(value, Agent)}
    name = name or (next(iter(agents)) if len(agents) == 1 else "agent")
    if name not in agents:
        raise UsageError(
            f"{path} has no Agent named {name!r}. It has: {', '.join(agents) or 'none'}. "
            "Name one, as in --agent FILE.py:NAME."
        )
    return agents[name]


def import_file(path: Path, option: str = "--tools") -> ModuleType:
    if not path.is_file():
        raise UsageError(f"there is no file {path}. {option} takes the path of a Python file.")
    sys.path.insert(0, str(path.resolve().parent))  # as for a script: it may import its neighbours
    name = path.stem
    while name in sys.modules:
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))  # type: ignore[arg-type, unused-ignore]
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        place = f"{path}, line {lines[-1]}" if lines else path
        hint = " Save it as UTF-8." if "null bytes" in str(error) or "unicode error" in str(error) else ""
        raise UsageError(f"cannot load {place}: {describe(error)}{hint}") from error
    if name != path.stem or path.suffix != ".py":  # a worker process could not import it by that name
        import cloudpickle

        cloudpickle.register_pickle_by_value(module)
    return module


def parse_inputs(pairs: list[str]) -> dict[str, Any]:
    inputs = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"--input {pair} has no value. Write --input NAME=VALUE.")
        try:
            inputs[name] = json.loads(text, parse_constant=str)
        except ValueError:
            inputs[name] = text
    return inputs


class _Decoder:
    """An incremental text decoder.

    It reads UTF-8, unless the first bytes show UTF-16 or UTF-32, as Windows tools write them.
    """

    def __init__(self) -> None:
        self._head = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._line = 1

    def decode(self, data: bytes, *, final: bool) -> str:
        if self._decoder is None:
            self._head += data
            if len(self._head) < 4 and not final:
                return ""
            data = self._head
            self._decoder = codecs.getincrementaldecoder(json.detect_encoding(data))()
        try:
            text = self._decoder.decode(data, final)
        except UnicodeError as error:
            line = self._line + data.count(b"\n", 0, getattr(error, "start", 0))
            raise PlanError(
                f"plan line {line}: this is not UTF-8 or UTF-16 text. Save the plan as UTF-8.", line
            ) from None
        self._line += text.count("\n")
        return text


def read_plan(path: str) -> str:
    most = 4 * MAX_PLAN_CHARACTERS + 8  # enough to be refused as too long, in any encoding
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(most)
    except OSError as error:
        raise UsageError(
            f"cannot read the plan {path}: {error.strerror}. Give a file, or - for standard input."
        ) from error
    text = _Decoder().decode(data, final=len(data) < most)
    if MARK.match(text):
        raise UsageError(
            f"{path} is a recipe, which is a tool. Give it as --tools {path}, and call it from a plan."
        )
    return text


async def stream_standard_input() -> AsyncIterator[str]:
    decoder = _Decoder()
    while data := await on_thread(lambda: os.read(0, 65_536)):
        yield decoder.decode(data, final=False)
    yield decoder.decode(b"", final=True)
