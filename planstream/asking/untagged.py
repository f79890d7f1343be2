"""Judges a planner's reply that has ended with no `<plan>` tag, and of which nothing has run.

Only a plan acts, and a model is told that a plan has tags. So a reply without them runs only if it can be
nothing else: it is all code and has an ending, or it is all calls in a format that the model was trained on.
"""

import json
import re
from contextlib import suppress
from typing import Any, Literal

from planstream.asking.splitter import ASIDE, FENCE
from planstream.compiler.catalog import Catalog
from planstream.compiler.read.reader import Reader
from planstream.compiler.read.syntax import without_strings
from planstream.compiler.source import Line
from planstream.scheduler.errors import PlanError

_ENDING = re.compile(r"(?:\A|[;:])\s*(?:print\(|await |functions\.)?(?:answer\(|join\(|Finish ?[\[(])")
_CALLED = re.compile(r"(?<![\w.-])([\w.-]+) ?\(")
_FIRST_WORD = re.compile(r"[\w.-]*")
_TAGGED_CALL = re.compile(r"\s*<tool_call>(.*?)(?:</tool_call>\s*(?=<tool_call>|\Z)|\Z)", re.DOTALL)
_LIST_PREFIX = re.compile(r"\A(?:<\|tool_call\|>|\[TOOL_CALLS\])\s*")
_ANY_CALL = re.compile(
    r'\s*(?:<\|?tool_call|\[TOOL_CALLS\]|(?:```\w*\s*)?\{\s*"(?:name|action|tool)":\s*"([\w.-]+)")'
)


def kind_of(text: str, catalog: Catalog) -> Literal["plan", "unclear", "words"]:
    if (call := _ANY_CALL.match(text)) and (not call[1] or catalog.find_native(call[1])):
        return "unclear"  # a call in a format that `calls_in` could not read
    lines = dict(enumerate(re.split(r"\r\n?|\n", text), 1))
    reader, steps = Reader(catalog.callables), list[Line]()
    try:
        steps += (step for step in reader.feed(text) if isinstance(step, Line))
        steps += (step for step in reader.close() if isinstance(step, Line))
    except PlanError as error:  # its last statement never ends
        rest = "\n".join(line for number, line in lines.items() if number >= error.line)
        steps.append(Line(error.line, "", rest))
    steps = [step for step in steps if step.style != "final"]
    in_steps = {step.number + row for step in steps for row in range(step.code.count("\n") + 1)}
    others = {
        n: line for n, line in lines.items() if n not in in_steps and line.lstrip()[:1] not in ("", "#")
    }
    fences = [number for number, line in others.items() if FENCE.fullmatch(line)]
    prose = [line for n, line in others.items() if n not in fences and line.strip() != "<END_OF_PLAN>"]
    if any(_ENDING.search(without_strings(step.code)) for step in steps):
        is_one_block = not fences or (
            fences[0] < min(in_steps) and min(fences[1:], default=len(lines) + 1) > max(in_steps)
        )
        return "plan" if is_one_block and len(fences) <= 2 and not prose else "unclear"
    only_calls = all(map(ASIDE.match, prose)) and any(_calls_a_tool(step, catalog) for step in steps)
    return "unclear" if only_calls else "words"


def _calls_a_tool(step: Line, catalog: Catalog) -> bool:
    """In the text dialects, the first word is a tool's name with or without brackets."""
    first = _FIRST_WORD.findall(step.code)[:1] if step.style in ("rewoo", "action") else []
    return any(map(catalog.find_any_case, [*first, *_CALLED.findall(without_strings(step.code))]))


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
