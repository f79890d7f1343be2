"""The `auto` strategy.

The planner's own call picks the strategy, so a task that a plan can do costs nothing more.
"""

import functools
import importlib.util
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from planstream.asking.messages import paragraphs
from planstream.asking.task import Task
from planstream.runs.scope import Scope, Strategy
from planstream.strategies.compiler import Compiler
from planstream.strategies.names import as_strategy, check_tools

CHOICES = {
    "cot": "it needs no tool, but long and careful reasoning",
    "react": "each next step depends on reading the last result",
    "hybrid": "it is long, with parts that each need exploring",
    "codeact": "it is mostly computation over data, beyond what a plan can express",
    "reflexion": "its answer can be checked, and a first try may well be wrong",
    "tot": "it is a puzzle with many lines of reasoning to compare, and needs no tool",
    "lats": "it has many paths through the tools, and a mistake would be costly",
}
HAND_OVER = "A plan is fastest, so prefer one. If none can do the task, reply with only one of these lines:"

_CHOSEN = re.compile(r"^\W*(STRATEGY)\W*:\W*([\w-]+)", re.MULTILINE | re.IGNORECASE)


class Auto(Compiler):
    """A `Compiler` strategy whose planner may name another strategy in place of a plan.

    A small local model never does.

    Args:
        choices: By name, when each suits a task, and the strategy. They replace the built-in ones.
        options: Those of `Compiler`.
    """

    def __init__(
        self, choices: Mapping[str, tuple[str, Strategy | str]] | None = None, **options: Any
    ) -> None:
        if choices is None:
            missing = "" if importlib.util.find_spec("pydantic_monty") else "codeact"
            choices = {name: (when, name) for name, when in CHOICES.items() if name != missing}
        self._choices = {name: (when, as_strategy(strategy)) for name, (when, strategy) in choices.items()}
        super().__init__(**options)

    async def __call__(self, scope: Scope, task: Task) -> Any:
        fitting = {name: choice for name, choice in self._choices.items() if _fits(choice[1], scope)}
        menu = "\n".join(f"STRATEGY: {name}  # if {when}" for name, (when, _) in fitting.items())
        choose = functools.partial(_chosen, {name: strategy for name, (_, strategy) in fitting.items()})
        options = replace(self._options, menu=paragraphs(HAND_OVER, menu), choose=choose)
        return await self._run(scope, task, options)


def _chosen(choices: Mapping[str, Strategy], reply: str) -> Strategy | None:
    if not (chosen := _CHOSEN.search(reply)):
        return None
    named = choices.get(chosen[2]) or choices.get(chosen[2].lower())
    # A name that is not on the list must not become the answer. A plain loop can do any task.
    return named or (as_strategy("react") if chosen[1].isupper() else None)


def _fits(strategy: Strategy, scope: Scope) -> bool:
    with suppress(ValueError):
        check_tools(strategy, scope.tools)
        return True
    return False
