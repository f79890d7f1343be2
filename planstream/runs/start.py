"""A whole run: its driver, its outermost scope, and its result."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from planstream.compiler.catalog import Catalog
from planstream.runs.approval import ApprovalRequest, Approvals
from planstream.runs.result import Result
from planstream.runs.scope import Scope
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import PlanstreamError, describe
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.node import DONE, Node, call_names
from planstream.traces import logs, spans
from planstream.traces.records import Records

T = TypeVar("T")


def check_options(limits: object, approve: object) -> None:
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits must be a Limits, such as Limits(seconds=30), not {limits!r:.60}")
    if not (approve is None or callable(approve)):
        raise TypeError(f"approve must be a function, such as lambda request: True, not {approve!r:.60}")


def outermost_scope(
    catalog: Catalog, limits: Limits, deps: Any = None, run_id: str | None = None, *, raw: bool = False
) -> Scope:
    run_id = run_id or uuid.uuid4().hex
    driver = Driver(limits.concurrency)
    driver.details = {} if raw else None
    logs.attach(driver, run_id)
    scope = Scope(catalog, driver, Budget(limits), deps, run_id)
    scope.workspace.last_gates = [Approvals(None)]
    return scope


async def run_scope(scope: Scope, main: Callable[[], Awaitable[T]]) -> Result[T]:
    try:
        with spans.traced(scope.driver, scope.run_id, scope.agent):
            return result_of(scope, await scope.driver.drive(lambda: scope.with_deadline(main)))
    except PlanstreamError as error:
        error.result = result_of(scope, None)
        error.result._error = describe(error)
        raise


def result_of(scope: Scope, output: Any, pending: Sequence[ApprovalRequest] = ()) -> Result[Any]:
    records = Records(scope.driver.calls, _details(scope))
    task = scope.task.text if scope.task else None
    usage, messages = scope.budget.usage, list(scope.messages)
    return Result(output, records, usage, messages, scope.run_id, scope.searches, pending, task)


def _details(scope: Scope) -> dict[str, dict[str, Any]]:
    details = {name: dict(fields) for name, fields in (scope.driver.details or {}).items()}
    for workspace in scope.workspace.family():
        for kept, _ in workspace.kept.values():
            if (
                isinstance(kept, Node)
                and kept.state == DONE
                and len(sources := call_names([kept.origin])) == 1
            ):
                details.setdefault(sources.pop(), {})["narrowed"] = kept.value
    return details
