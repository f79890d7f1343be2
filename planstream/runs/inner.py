"""The scope in which a running call, such as a nested agent or a recipe, adds calls of its own."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.repeats import adopt
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.runs.host import ScopeHost
from planstream.runs.scope import Scope
from planstream.scheduler.limits import Budget, Limits
from planstream.workers.job import Job

T = TypeVar("T")


def caller_of(job: Job) -> ScopeHost:
    assert isinstance(job.host, ScopeHost)
    return job.host


async def run_within(
    job: Job, catalog: Catalog, main: Callable[[Scope], Awaitable[T]], limits: Limits | None = None
) -> T:
    """Do the work of a running call in a scope of its own, of which nothing outlives it."""
    host, call = caller_of(job), job.call
    assert isinstance(call, ToolCall)
    host.workspace.journal.check_tools(f"{call.name}/", catalog)
    name = f"{call.name}#{call.attempts}" if call.attempts > 1 else call.name
    child = host.child(name, catalog, Budget(limits or host.budget.limits, host.budget))
    inner = child.workspace
    inner.after = call.parents
    adopt(inner, caller=call)
    if call.derived:
        inner.trust.see_text()
    returned = False
    try:
        with inner.journal.timing(f"{inner.namer.prefix}<timeout>", job.timer):
            value = await child.with_deadline(lambda: main(Scope(child)))
        returned = True
        return value
    finally:
        if inner.trust.exposed if returned else inner.has_untrusted:
            call.mark()
        inner.close()
        await host.driver.let_finish(made for workspace in inner.family() for made in workspace.calls)
        call.parents = [call.parents, inner.after, [made.name for made in inner.calls]]
