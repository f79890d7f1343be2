"""A whole run: its driver, its outermost scope, and its result."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from planstream import logs
from planstream.approval import ApprovalRequest, Approvals
from planstream.compiler.catalog import Catalog
from planstream.result import Result
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import PlanstreamError
from planstream.scheduler.events import Listener
from planstream.scheduler.limits import Budget, Limits
from planstream.scope import Scope

T = TypeVar("T")


def outermost_scope(
    catalog: Catalog,
    limits: Limits,
    deps: Any = None,
    run_id: str | None = None,
    listeners: Sequence[Listener] = (),
    pace: Callable[[], Awaitable[None]] | None = None,
) -> Scope:
    run_id = run_id or uuid.uuid4().hex
    driver = Driver(limits.concurrency, [*listeners, *logs.listeners(run_id)], pace)
    scope = Scope(catalog, driver, Budget(limits), deps, run_id)
    scope.workspace.last_gates = [Approvals(None)]
    return scope


async def run_scope(scope: Scope, main: Callable[[], Awaitable[T]]) -> Result[T]:
    try:
        return result_of(scope, await scope.driver.drive(lambda: scope.in_time(main)))
    except PlanstreamError as error:
        error.result = result_of(scope, None)
        raise


def result_of(scope: Scope, output: Any, pending: Sequence[ApprovalRequest] = ()) -> Result[Any]:
    return Result(
        output,
        scope.driver.calls,
        scope.budget.usage,
        list(scope.messages),
        scope.run_id,
        scope.searches,
        pending,
    )
