"""Looks strategies up by name. Each is imported on first use, so that one may name another as its worker."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

from planstream.runs.scope import Strategy
from planstream.workers.tool import Tool

STRATEGIES = {
    "compiler": "compiler.Compiler",
    "llmcompiler": "compiler.LLMCompiler",
    "react": "react.ReAct",
    "native": "react.Native",
    "rewoo": "rewoo.ReWOO",
    "plan_execute": "plan_execute.PlanExecute",
    "hybrid": "hybrid.Hybrid",
    "reflexion": "reflexion.Reflexion",
    "cot": "cot.ChainOfThought",
    "plan_and_solve": "plan_and_solve.PlanAndSolve",
    "decompose": "decompose.Decompose",
    "codeact": "codeact.CodeAct",
    "tot": "search.tot.TreeOfThoughts",
    "lats": "search.lats.LATS",
    "auto": "auto.Auto",
}


def name_of(strategy: Strategy) -> str:
    """For a journal: the name of its class, or of the function."""
    kind = strategy if inspect.isroutine(strategy) else type(strategy)
    paths = {f"planstream.strategies.{path}": name for name, path in STRATEGIES.items()}
    return paths.get(f"{kind.__module__}.{kind.__qualname__}", kind.__name__)


def check_tools(strategy: Strategy, tools: Mapping[str, Tool[..., Any]]) -> None:
    """Raise `ValueError` if the strategy's own `check_tools`, where it has one, refuses these tools."""
    if check := getattr(strategy, "check_tools", None):
        check(tools)


def as_strategy(strategy: Strategy | str) -> Strategy:
    if isinstance(strategy, type):
        raise TypeError(f"a strategy is an object or an async function. Write {strategy.__name__}(...).")
    if callable(strategy):
        return strategy
    if not isinstance(strategy, str) or strategy not in STRATEGIES:
        raise ValueError(f"there is no strategy {strategy!r}. Use one of: {', '.join(STRATEGIES)}")
    module, _, name = STRATEGIES[strategy].rpartition(".")
    made: Strategy = getattr(importlib.import_module(f"planstream.strategies.{module}"), name)()
    return made
