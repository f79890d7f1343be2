"""Runs a plan that the caller already has."""

from __future__ import annotations

import typing
from collections.abc import AsyncIterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from anyio.lowlevel import checkpoint

from planstream.compiler.catalog import Catalog
from planstream.compiler.graphs import calls_of_graph
from planstream.compiler.plan import Answer, Failed, Plan
from planstream.compiler.steps import Dialect
from planstream.extract import MODEL_TOOLS
from planstream.models.names import as_model
from planstream.models.protocol import Model, closing
from planstream.result import Result
from planstream.runs import outermost_scope, run_scope
from planstream.scheduler.events import Listener
from planstream.scheduler.limits import Limits
from planstream.workers.toolsets import Tools, split

if TYPE_CHECKING:
    import networkx as nx

# A text up to this long is checked whole before any call starts. A longer one is read in slices,
# so that it does not keep the event loop to itself.
SLICE = 65_536


async def run_plan(
    plan: str | AsyncIterable[str] | nx.DiGraph[Any],
    tools: Tools = (),
    *,
    inputs: Mapping[str, Any] | None = None,
    dialect: Dialect = "auto",
    model: Model | str | None = None,
    limits: Limits | None = None,
    deps: Any = None,
    run_id: str | None = None,
) -> Result[Any]:
    """Run a plan, with no planner. The output is what it passes to `answer`, or else None.

    Args:
        plan: Its text, a stream of its text, or a graph of calls.
        tools: The tools, plain functions and MCP servers that it may call.
        inputs: Variables that it starts with.
        dialect: Which style of step to accept. "auto" accepts them all.
        model: Needed only by `extract(...)` and `LLM[...]`.
        deps: Given to tools as `Context.deps`.

    Raises:
        PlanError: The plan is wrong. None of its writes has run.
        RunFailed: A call or an expression failed, outside any `attempt`.
        LimitExceeded: The run reached one of its `limits`.
    """
    return await execute(plan, tools, inputs or {}, dialect, model, limits or Limits(), deps, run_id, ())


async def execute(
    source: str | AsyncIterable[str] | nx.DiGraph[Any],
    tools: Tools,
    inputs: Mapping[str, Any],
    dialect: Dialect,
    model: Model | str | None,
    limits: Limits,
    deps: Any,
    run_id: str | None,
    listeners: Sequence[Listener],
) -> Result[Any]:
    if dialect not in typing.get_args(Dialect):
        raise ValueError(
            f"there is no dialect {dialect!r}. Use one of: {', '.join(typing.get_args(Dialect))}"
        )
    if not isinstance(source, str | AsyncIterable) and not hasattr(source, "in_edges"):
        raise TypeError(
            f"a plan is a str, an async iterable of str or a DiGraph, not {type(source).__name__}"
        )
    own, toolsets = split(tools)

    async def main() -> Any:
        plan = Plan(scope.workspace, dialect)
        if isinstance(source, str):
            for start in range(0, len(source), SLICE):
                if start:
                    await checkpoint()
                plan.feed(source[start : start + SLICE])
            plan.close()
        elif isinstance(source, AsyncIterable):
            await _follow(plan, source)
        else:
            plan.add_calls(calls_of_graph(source))
            plan.close()
        outcome = await plan.outcome()
        if isinstance(outcome, Failed):
            raise outcome.error
        return outcome.value if isinstance(outcome, Answer) else None

    async with Catalog(own, MODEL_TOOLS if model else ()).with_toolsets(toolsets, limits) as catalog:
        scope = outermost_scope(catalog, limits, deps, run_id, listeners)
        scope.own_model = as_model(model) if model else None
        scope.workspace.define(inputs)
        return await run_scope(scope, main)


async def _follow(plan: Plan, stream: AsyncIterable[str]) -> None:
    try:
        async with closing(aiter(stream)) as chunks:
            async for text in chunks:
                if not isinstance(text, str):
                    raise TypeError(f"a plan's stream must give str, not {type(text).__name__}")
                plan.feed(text)
                if plan.complete:
                    break
        plan.close()
    except Exception:
        plan.abandon()
        await plan.outcome()  # calls in flight finish, and are kept
        raise
