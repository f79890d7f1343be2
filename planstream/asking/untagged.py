"""Says what a planner's reply with no tags is: a plan, words that only look like one, or calls as JSON.

Such a reply is read as a plan while it streams, but its writes wait for its end. By then it is plain whether
the model meant to act, or was showing a call and asking about it.
"""

import difflib
import json
import re
from contextlib import suppress
from typing import Any, Literal

from planstream.compiler.catalog import Catalog
from planstream.compiler.read.reader import Reader
from planstream.compiler.read.syntax import without_strings
from planstream.compiler.source import Line
from planstream.scheduler.errors import PlanError
from planstream.workers.tool import AnyTool

# "prose" has no step, and "words" has steps that it only shows. A "claim" shows a write and asks nothing, so
# it may report as done what was never run.
Kind = Literal["plan", "prose", "words", "claim"]

_NOT_PROSE = re.compile(r"\s*(?:\Z|#|```|~~~|</?plan>|\**(?:Plan|Thought)(?: \d+)?\**:)")
_QUESTION = re.compile(r"\?(?![\w=])|[\uff1f\u061f]")
_CALLED = re.compile(r"(?<![\w.-])(?:([\w.-]+) ?\(|\A([\w.-]+))")
_TAGGED_CALL = re.compile(r"\s*<tool_call>(.*?)(?:</tool_call>\s*(?=<tool_call>|\Z)|\Z)", re.DOTALL)
_LIST_PREFIX = re.compile(r"\A(?:<\|tool_call\|>|\[TOOL_CALLS\])\s*")


def kind_of(text: str, catalog: Catalog) -> Kind:
    reader = Reader(catalog.callables)
    try:
        steps = [line for line in (*reader.feed(text), *reader.close()) if isinstance(line, Line)]
    except PlanError:
        return "plan"
    if not steps or steps[0].style == "final":
        return "words" if steps else "prose"
    names = {name for step in steps for name in _names_called(step)}
    tools = [tool for name in names if (tool := catalog.find_any_case(name) or _misspelt(name, catalog))]
    ends = {name.lower() for name in names if not catalog.find(name)} & {"answer", "join", "finish"}
    writes = any(tool.effect == "write" for tool in tools)
    if ends or steps[-1].style == "final" or (tools and not writes):
        return "plan"
    in_steps = {step.number + row for step in steps for row in range(step.code.count("\n") + 1)}
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    prose = {number: line for number, line in lines if number not in in_steps and not _NOT_PROSE.match(line)}
    if asks_a_question("\n".join(prose.values())):
        return "words"
    if max(prose, default=0) < max(in_steps):
        return "plan"
    return "claim" if writes else "words"


def asks_a_question(prose: str) -> bool:
    return bool(_QUESTION.search(prose))


def _names_called(step: Line) -> list[str]:
    """In the text dialects, the first word is a tool's name with or without brackets."""
    if step.style == "input":
        return []
    found = _CALLED.findall(without_strings(step.code))
    return [
        (called or first).removeprefix("functions.")
        for called, first in found
        if called or step.style != "python"
    ]


def _misspelt(name: str, catalog: Catalog) -> AnyTool | None:
    return next(
        (catalog.tools[near] for near in difflib.get_close_matches(name, catalog.tools, 1, 0.8)), None
    )


def calls_in(text: str, catalog: Catalog, *, lists: bool) -> list[tuple[str, Any]]:
    """The names and arguments, if the reply is nothing but calls in a format that models are trained on.

    A bare JSON list counts only if `lists` allows it and it names only tools, since it could also be data.
    """
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        if text.startswith("<tool_call>"):
            parts = [json.loads(part) for part in _TAGGED_CALL.findall(text)]
            return [_call(item) for part in parts for item in (part if isinstance(part, list) else [part])]
        listed = _LIST_PREFIX.sub("", text)
        if listed.startswith("[") and (lists or listed != text):
            calls = [_call(item) for item in json.loads(listed)]
            return calls if all(catalog.find_native(name) for name, _ in calls) else []
    return []


def _call(item: Any) -> tuple[str, Any]:
    item = dict(item).get("function", item)
    arguments = item["arguments" if "arguments" in item else "parameters"]
    return str(item["name"]), json.loads(arguments) if isinstance(arguments, str) else arguments
