"""Runs a plan that the caller already has."""

from __future__ import annotations

import re
import typing
from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from anyio.lowlevel import checkpoint

from planstream.compiler.catalog import Catalog
from planstream.compiler.plan import Answer, Plan
from planstream.compiler.read.graphs import calls_of_graph
from planstream.compiler.read.prose import Dialect
from planstream.compiler.runtime.journal import RunJournal
from planstream.models.names import Models, as_model
from planstream.models.protocol import closing
from planstream.resume.encoding import Unstorable, digest, encode
from planstream.resume.storage import Storage, check_decisions
from planstream.runs.approval import Approver, Decision
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.runs.scope import Scope, host_of
from planstream.runs.start import check_options, start_run
from planstream.scheduler.limits import Limits
from planstream.scheduler.stores.store import Address, Store
from planstream.tools.extract import MODEL_TOOLS
from planstream.workers.identity import Identities
from planstream.workers.toolsets import Tools, split

if TYPE_CHECKING:
    import networkx as nx

# A text up to this long is checked whole before any call starts. A longer one is read in slices,
# so that it does not keep the event loop to itself.
SLICE = 65_536
STREAMED = "<plan>"


async def run_plan(
    plan: str | AsyncIterable[str] | nx.DiGraph[Any],
    tools: Tools = (),
    *,
    inputs: Mapping[str, Any] | None = None,
    dialect: Dialect = "auto",
    model: Models | None = None,
    limits: Limits | None = None,
    deps: Any = None,
    store: Address | None = None,
    run_id: str | None = None,
    approve: Approver | None = None,
    decisions: Mapping[str, Decision] | None = None,
    speculate: bool = False,
    raw: bool = False,
) -> Result[Any]:
    """Run a plan, with no planner. The output is what it passes to `answer`, or else None.

    Args:
        plan: Its text, a stream of its text, or a graph of calls.
        tools: The tools, plain functions and MCP servers that it may call.
        inputs: Variables that it starts with.
        dialect: Which style of step to accept. "auto" accepts them all.
        model: Needed only by `extract(...)` and `LLM[...]`.
        deps: Given to tools as `Context.deps`.
        store: A journal, as for an `Agent`. So are `run_id`, `approve` and `decisions`.
        speculate: Start the reads of both arms of a branch while its condition is pending.
        raw: As for an `Agent`.

    Raises:
        PlanError: The plan is wrong. None of its writes has run.
        RunFailed: A call or an expression failed, outside any `attempt`.
        LimitExceeded: The run reached one of its `limits`.
    """
    check_options(limits, approve)
    check_decisions(decisions, run_id)
    if isinstance(plan, str) and re.fullmatch(r"[\w./\\:~-]+\.(plan|py|txt)", plan):
        raise ValueError(f"a plan is text, and not a path. Pass Path({plan!r}).read_text().")
    storage = Storage(None if store is None else Store(store), decisions)
    return await execute(
        plan,
        tools,
        inputs or {},
        dialect,
        storage,
        model=model,
        limits=limits,
        deps=deps,
        run_id=run_id,
        approve=approve,
        speculate=speculate,
        raw=raw,
    )


async def execute(
    source: str | AsyncIterable[str] | nx.DiGraph[Any],
    tools: Tools,
    inputs: Mapping[str, Any],
    dialect: Dialect,
    storage: Storage,
    *,
    model: Models | None = None,
    limits: Limits | None = None,
    deps: Any = None,
    run_id: str | None = None,
    approve: Approver | None = None,
    speculate: bool = False,
    raw: bool = False,
    attach: Callable[[ScopeHost], None] | None = None,
) -> Result[Any]:
    limits = limits or Limits()
    if dialect not in typing.get_args(Dialect):
        raise ValueError(
            f"there is no dialect {dialect!r}. Use one of: {', '.join(typing.get_args(Dialect))}"
        )
    if not isinstance(source, str | AsyncIterable) and not hasattr(source, "in_edges"):
        raise TypeError(
            f"a plan is a str, an async iterable of str or a DiGraph, not {type(source).__name__}"
        )
    own, toolsets = split(tools)

    async def main(scope: Scope) -> Any:
        workspace = host_of(scope).workspace
        workspace.bindings.define(inputs)
        plan = Plan(workspace, dialect, speculate=speculate, batch=hasattr(source, "in_edges"))
        if isinstance(source, str):
            for start in range(0, len(source), SLICE):
                if start:
                    await checkpoint()
                plan.feed(source[start : start + SLICE])
            plan.close()
        elif isinstance(source, AsyncIterable):
            await _follow(plan, source, workspace.journal)
        else:
            plan.add_calls(calls_of_graph(source))
            plan.close()
        ending = await plan.ending()
        return ending.value if isinstance(ending, Answer) else None

    async with Catalog(own, MODEL_TOOLS if model else ()).with_toolsets(toolsets, limits) as catalog:
        return await start_run(
            catalog,
            main,
            limits=limits,
            model=as_model(model) if model else None,
            approve=approve,
            deps=deps,
            run_id=run_id,
            raw=raw,
            attach=attach,
            drive=storage.drive(lambda: _header(source, inputs, dialect)),
        )


def _header(source: object, inputs: Mapping[str, Any], dialect: Dialect) -> dict[str, Any]:
    header = {
        "plan": source if isinstance(source, str) else None,
        "dialect": dialect,
        "inputs_identity": Identities().digest(dict(inputs)),
        "inputs_digest": digest(dict(inputs)),  # by which a run of format 1 knows them
    }
    with suppress(Unstorable):
        header["inputs"] = encode(dict(inputs))
    return header


async def _follow(plan: Plan, stream: AsyncIterable[str], journal: RunJournal) -> None:
    """A stream that arrived whole in an earlier process is not read again."""
    if (whole := journal.recall(STREAMED)) is not None:
        plan.close(whole)
        return
    pieces = []
    try:
        async with closing(aiter(stream)) as chunks:
            async for text in chunks:
                if not isinstance(text, str):
                    raise TypeError(f"a plan's stream must give str, not {type(text).__name__}")
                pieces.append(text)
                plan.feed(text)
                if plan.complete:
                    journal.decide(STREAMED, "".join(pieces))  # before anything waits: writes may start now
                    break
        plan.close()
        journal.decide(STREAMED, "".join(pieces))
    except Exception:
        plan.abandon()
        await plan.outcome()  # calls in flight finish, and are kept
        raise
