"""Many tools behind one, for an agent that is not planstream's."""

from collections.abc import Awaitable, Callable

from planstream.asking.messages import MAX_SHOWN
from planstream.compiler.catalog import Catalog
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.language import SYNTAX, describe_tools
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.text import as_text, cut
from planstream.runs.start import outermost_scope, run_scope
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
    scope = outermost_scope(catalog, limits, deps)

    async def main() -> str:
        plan = Plan(scope.workspace)
        plan.feed(text)
        plan.close()
        if plan.parser.reply is not None:
            raise RunFailed("the plan holds no step. Write Python that calls the tools.")
        outcome, shown = await plan.outcome(), ResultsView(scope.workspace, MAX_SHOWN)
        if isinstance(outcome, Answer):
            return cut(
                as_text(shown.veiled(None, outcome.value) if outcome.untrusted else outcome.value), MAX_SHOWN
            )
        if isinstance(outcome, Failed):
            raise RunFailed(
                f"{shown.failures(outcome)}\n\nResults so far:\n{(await shown.results(Join([]))).text}"
            )
        return (await shown.results(outcome)).text

    try:
        return (await run_scope(scope, main)).output
    except PlanstreamError as error:
        if writes := ResultsView(scope.workspace, MAX_SHOWN).writes():
            raise RunFailed(
                f"{error}\n\nThese writes were started. Leave them out of your next plan:\n{writes}"
            ) from error
        raise
