"""Puts many tools behind one tool that runs plans, for use by an agent that is not planstream's."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Literal
from weakref import WeakValueDictionary

import anyio

from planstream.compiler.catalog import Catalog
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.language import SYNTAX, describe_tools
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.text import as_text, cut
from planstream.models.names import as_model
from planstream.models.profile import MAX_SHOWN
from planstream.models.protocol import Model
from planstream.resume.storage import Storage
from planstream.runs.approval import ApprovalRequest, Approver
from planstream.runs.host import ScopeHost
from planstream.runs.scope import Scope, host_of
from planstream.runs.start import check_options, start_run
from planstream.scheduler.errors import PlanstreamError, RunFailed, Stop
from planstream.scheduler.limits import Limits
from planstream.scheduler.stores.store import Address, Store
from planstream.scheduler.stores.tables import Entry
from planstream.tools import hosts
from planstream.tools.extract import MODEL_TOOLS
from planstream.workers.toolsets import Tools

DESCRIPTION = f"""\
Runs a plan: a short program, in a subset of Python, that calls the tools below. Independent calls run at the
same time, and only what you ask for comes back, so do as much as you can in one plan.

{SYNTAX}
End with answer(x) to get x back. With no answer, you get every result.

Tools:
"""
EXTRACT = "extract(text, name=str, ...) has a model read the named fields out of a text, and is slow."
REMEMBERED = 1_000  # finished plans whose journals are kept in memory, where there is no store


def plan_tool(
    tools: Tools,
    *,
    limits: Limits | None = None,
    deps: object = None,
    approve: Approver | None = None,
    store: Address | None = None,
    model: Model | str | None = None,
    host: Literal["pydantic-ai", "langgraph"] | None = None,
) -> Callable[..., Awaitable[str]]:
    """A plain async function, `run_plan(plan: str) -> str`, whose docstring teaches a model to use it.

    A plan that fails gives a text that begins with "Error:", for the model to repair it from.

    Args:
        approve: Decides on each call that needs approval. Under LangGraph, the default is its `interrupt`.
        store: Journals each plan as a run, so that a host which calls the tool again repeats no write.
        model: Serves `extract(...)`.
        host: The framework whose agent has the tool. The function then takes that framework's context too,
            and gives its `deps` to the tools.
    """
    check_options(limits, approve)
    catalog = Catalog(tools, MODEL_TOOLS if model else ())
    settings: dict[str, Any] = {"limits": limits, "model": as_model(model) if model else None}
    settings["approve"] = approve or (hosts.ask_by_interrupt if host == "langgraph" else _deny)
    kept = None if store is None else Store(store)
    interrupted: dict[str, list[Entry]] = {}  # the journals of plans that the host will send again
    finished: deque[str] = deque()  # those among them that another tool's `interrupt` may bring back
    locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def run(plan: str, host_deps: object = None, run_id: str | None = None) -> str:
        if not (run_id and host == "langgraph"):
            return await run_once(plan, host_deps, run_id)
        # A node that is interrupted leaves its other calls running, so its resume may find this one going on.
        async with locks.setdefault(run_id, anyio.Lock()):
            text = await run_once(plan, host_deps, run_id)
        if kept or not hosts.shares_its_node():
            interrupted.pop(run_id, None)
        elif run_id not in finished:
            finished.append(run_id)
            if len(finished) > REMEMBERED:
                interrupted.pop(finished.popleft(), None)
        return text

    async def run_once(plan: str, host_deps: object, run_id: str | None) -> str:
        entries = interrupted.setdefault(run_id, []) if run_id and host == "langgraph" and not kept else None
        drive = Storage(kept, entries=entries).drive(lambda: {"plan": plan, "dialect": "auto"})
        given = host_deps if deps is None else deps
        try:
            return await run_for_model(catalog, plan, deps=given, run_id=run_id, drive=drive, **settings)
        except Stop:
            raise
        except PlanstreamError as error:
            return f"Error: {error}"

    run_plan = hosts.function_for(host, run)
    run_plan.__doc__ = describe(catalog)
    return run_plan


async def _deny(request: ApprovalRequest) -> str:
    return f"{request.reason}, and `plan_tool` was given no `approve`."


def describe(catalog: Catalog) -> str:
    description = DESCRIPTION + describe_tools(catalog.tools.values())
    return f"{description}\n\n{EXTRACT}" if "extract" in catalog.supplied else description


async def run_for_model(catalog: Catalog, text: str, **settings: Any) -> str:
    """Run a plan with these settings of `start_run`, and word what came of it.

    The text of an error names every write that was started, since the caller may send the plan again.
    """
    started: list[ScopeHost] = []

    async def main(scope: Scope) -> str:
        workspace = host_of(scope).workspace
        plan = Plan(workspace)
        plan.close(text)
        if not plan.parser.begun:
            raise RunFailed("the plan holds no step. Write Python that calls the tools.")
        outcome, view = await plan.outcome(), ResultsView(workspace)
        if isinstance(outcome, Answer):
            value = workspace.trust.veil(outcome.value) if outcome.untrusted else outcome.value
            return cut(as_text(value), MAX_SHOWN)
        if isinstance(outcome, Failed):
            results = await view.results(Join([]))
            raise RunFailed(f"{view.failures(outcome)}\n\nResults so far:\n{results.text}")
        return (await view.results(outcome)).text

    try:
        result = await start_run(catalog, main, attach=started.append, **settings)
        if result.pending:
            request = result.pending[0]
            raise RunFailed(f"{request.tool}() was not called: {request.reason}. Tell the user.")
        return result.output
    except Stop:
        raise
    except PlanstreamError as error:
        if writes := ResultsView(started[0].workspace).writes():
            raise RunFailed(
                f"{error}\n\nThese writes were started. Leave them out of your next plan:\n{writes}"
            ) from error
        raise
