"""Puts many tools behind one tool that runs plans, for use by an agent that is not planstream's."""

from collections.abc import Awaitable, Callable

from planstream.compiler.catalog import Catalog
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.language import SYNTAX, describe_tools
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.text import as_text, cut
from planstream.models.profile import MAX_SHOWN
from planstream.runs.host import ScopeHost, host_of
from planstream.runs.scope import Scope
from planstream.runs.start import start_run
from planstream.scheduler.errors import PlanstreamError, RunFailed
from planstream.scheduler.limits import Limits
from planstream.workers.toolsets import Tools

DESCRIPTION = f"""\
Runs a plan: a short program, in a subset of Python, that calls the tools below. Independent calls run at the
same time, and only what you ask for comes back, so do as much as you can in one plan.

{SYNTAX}
End with answer(x) to get x back. With no answer, you get every result.

Tools:
"""


def plan_tool(
    tools: Tools, *, limits: Limits | None = None, deps: object = None
) -> Callable[[str], Awaitable[str]]:
    """A plain async function, `run_plan(plan: str) -> str`, whose docstring teaches a model to use it.

    A plan that fails gives a text that begins with "Error:", for the model to repair it from.
    """
    catalog = Catalog(tools)

    async def run_plan(plan: str) -> str:
        try:
            return await run_for_model(catalog, plan, limits or Limits(), deps)
        except PlanstreamError as error:
            return f"Error: {error}"

    run_plan.__doc__ = describe(catalog)
    return run_plan


def describe(catalog: Catalog) -> str:
    return DESCRIPTION + describe_tools(catalog.tools.values())


async def run_for_model(catalog: Catalog, text: str, limits: Limits, deps: object) -> str:
    """The text of an error names every write that was started, since the caller may send the plan again."""
    hosts: list[ScopeHost] = []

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
        return (await start_run(catalog, main, limits=limits, deps=deps, attach=hosts.append)).output
    except PlanstreamError as error:
        if writes := ResultsView(hosts[0].workspace).writes():
            raise RunFailed(
                f"{error}\n\nThese writes were started. Leave them out of your next plan:\n{writes}"
            ) from error
        raise
