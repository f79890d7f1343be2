"""The one place where a run is put together: its driver, its outermost scope, and its result."""

import inspect
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

from planstream.asking.histories import as_messages
from planstream.asking.notes import for_caller
from planstream.asking.task import content_of
from planstream.compiler.catalog import Catalog
from planstream.models.names import Models
from planstream.models.protocol import Message, Model, SafetyStop
from planstream.runs.approval import ApprovalRequest, Approvals, Approver, Decision
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.runs.scope import Scope
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import PlanstreamError, Stop, describe
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.node import DONE, Node, call_names
from planstream.traces import logs, spans
from planstream.traces.records import Records
from planstream.traces.story import Data
from planstream.traces.timing import first_word
from planstream.workers.frameworks.signals import Interrupted
from planstream.workers.toolsets import Tools

T = TypeVar("T")


Instructions: TypeAlias = str | Callable[[Any], str | Awaitable[str]]


class Settings(TypedDict, total=False):
    """The options that replace an agent's own for one run. None leaves the agent's."""

    instructions: Instructions | None
    tools: Tools | None
    model: Models | None
    limits: Limits | None


class RunOptions(Settings, total=False):
    """The keyword options that one run of an agent takes."""

    history: Sequence[Any]
    deps: Any
    run_id: str | None
    decisions: Mapping[str, Decision] | None


def check_settings(settings: Mapping[str, object]) -> None:
    if unknown := settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"a run has no option {min(unknown)!r}. Use: {', '.join(RunOptions.__annotations__)}")
    check_options(settings.get("limits"), None)


async def instructions_for(instructions: Instructions, deps: Any) -> str:
    given = instructions(deps) if callable(instructions) else instructions
    text = await given if inspect.isawaitable(given) else given
    if not isinstance(text, str | None):
        raise TypeError(f"instructions must be text, or a function of deps that gives text, not {text!r:.60}")
    return text or ""


def check_task(task: object, history: Iterable[object] | None) -> list[Message]:
    """Returns the history as a list."""
    content_of(task)
    return as_messages(history or ())


def check_options(limits: object, approve: object) -> None:
    if not isinstance(limits, Limits | None):
        raise TypeError(f"limits must be a Limits, such as Limits(seconds=30), not {limits!r:.60}")
    if not (approve is None or callable(approve)):
        raise TypeError(f"approve must be a function, such as lambda request: True, not {approve!r:.60}")


async def run_to_end(host: ScopeHost, main: Callable[[], Awaitable[T]]) -> Result[T]:
    """Drive a run that nothing stores."""
    try:
        with spans.traced(host.driver, host.run_id, host.agent):
            return result_of(host, await host.driver.drive(lambda: _unless_stopped(host, main)))
    except PlanstreamError as error:
        error.result = result_of(host, None)
        error.result._error = describe(error)
        raise


async def _unless_stopped(host: ScopeHost, main: Callable[[], Awaitable[T]]) -> T:
    """A `Stop` reaches the caller, whatever a strategy has made of it."""
    try:
        output = await host.with_deadline(main)
    except Exception:
        if not isinstance(host.budget.aborted, Stop | SafetyStop):
            raise
    if isinstance(stop := host.budget.aborted, Stop | SafetyStop):
        raise stop
    return output


Drive: TypeAlias = Callable[[ScopeHost, Callable[[], Awaitable[Any]]], Awaitable[Result[Any]]]


async def start_run(
    catalog: Catalog | None,
    main: Callable[[Scope], Awaitable[T]],
    *,
    limits: Limits | None = None,
    model: Model | None = None,
    agent: str | None = None,
    approve: Approver | None = None,
    deps: Any = None,
    run_id: str | None = None,
    raw: bool = False,
    attach: Callable[[ScopeHost], None] | None = None,
    drive: Drive = run_to_end,
) -> Result[T]:
    """Put a run together, and await `main` in its outermost scope.

    Args:
        attach: Is given the run before it begins, to listen to it.
        drive: Takes it to its end. A run that is stored or replayed has its own way.
    """
    limits, run_id = limits or Limits(), run_id or uuid.uuid4().hex
    driver = Driver(limits.concurrency)
    driver.details = {} if raw else None
    logs.attach(driver, run_id)
    host = ScopeHost(catalog or Catalog(()), driver, Budget(limits), deps, run_id)
    host.agent, host.own_model = agent, model
    host.workspace.stages, host.workspace.approve = (Approvals(host.inbox, host.story), host.inbox), approve
    if attach:
        attach(host)
    try:
        return await drive(host, lambda: main(Scope(host)))
    except Interrupted as interrupted:
        raise interrupted.signal from None


async def run_alone(work: Callable[[Scope], Awaitable[T]], limits: Limits | None = None) -> T:
    """Await `work(scope)` outside any agent, in a run with no model and no tools."""
    return (await start_run(None, work, limits=limits)).output


def result_of(host: ScopeHost, output: Any, pending: Sequence[ApprovalRequest] = ()) -> Result[Any]:
    records = Records(host.driver.calls, _details(host), host.driver.messages)
    task = host.task.text if host.task else None
    usage, messages = host.budget.usage, for_caller(host.messages)
    result = Result(output, records, usage, messages, host.run_id, host.searches, pending, task)
    result._about = about(host)
    result.sources = list(dict.fromkeys(source for call in host.driver.calls for source in call.cited or ()))
    return result


def about(host: ScopeHost) -> Data:
    """The fields that a run's story gives its trace. Only a run with a task keeps a user waiting."""
    story, silence = host.story, None
    if host.task:
        ended = (
            call.ended
            for call in host.driver.calls
            if call.kind == "tool" and call.started is not None and call.ended
        )
        silence = max(first_word(story.words, ended, host.driver.now()) - story.sent, 0)
    notes = [*story.notes, *(host.offers.notes if host.offers else ())]
    return {"silence": silence, "sent_at": story.sent, "notes": notes, "quoted": story.quoted}


def decisions_of(host: ScopeHost) -> dict[str, list[Data]]:
    return host.story.decided | host.story.stored()


def _details(host: ScopeHost) -> dict[str, dict[str, Any]]:
    details = {name: dict(fields) for name, fields in (host.driver.details or {}).items()}
    for name, decisions in decisions_of(host).items():
        details.setdefault(name, {})["decisions"] = decisions
    for workspace in host.workspace.family():
        for kept, _ in workspace.bindings.kept.values():
            if (
                isinstance(kept, Node)
                and kept.state == DONE
                and len(sources := call_names([kept.origin])) == 1
            ):
                details.setdefault(sources.pop(), {})["narrowed"] = kept.value
    return details
