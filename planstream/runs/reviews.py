"""Holds tool calls for a second opinion, before they start or after they fail.

This is the mechanism: when a call is held, what may be shown of it, and what a verdict does to it. The
opinion itself comes from a strategy, as a `Judge`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

from planstream.compiler.catalog import Catalog
from planstream.compiler.plan import Join
from planstream.compiler.prompts.language import describe_tools
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.sameness import identity_of
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.models.profile import profile_of
from planstream.models.protocol import Model
from planstream.runs.host import ScopeHost
from planstream.runs.inner import caller_of, run_within
from planstream.runs.scope import Scope, host_of
from planstream.scheduler.errors import ContractError, LimitExceeded, ModelError
from planstream.scheduler.node import Node
from planstream.workers.declaring import tool
from planstream.workers.job import Job
from planstream.workers.policies.chain import Nested


@dataclass(frozen=True, slots=True)
class Opinion:
    """A judge's verdict on one step, with its advice for the actor and perhaps better arguments."""

    right: bool
    advice: str
    arguments: dict[str, Any] | None = None


Judge: TypeAlias = Callable[[Scope, str, dict[str, Any]], Awaitable[Opinion]]


class Reviews(Stage[ToolCall]):
    """Takes each call of the scopes that it watches to a judge, if it meets one of the triggers of `Reflect`.

    The judge is given a scope to ask `model` in, the trigger, and the sections that the model may read.
    """

    rank = Rank.REVIEW

    def __init__(self, judge: Judge, model: Model | None, triggers: Collection[str]) -> None:
        self._judge = judge
        self._model = model
        self._triggers = triggers

    @staticmethod
    def of(scope: Scope) -> Reviews | None:
        return next((stage for stage in host_of(scope).workspace.stages if isinstance(stage, Reviews)), None)

    def watch(self, scope: Scope) -> None:
        workspace = host_of(scope).workspace
        catalog = workspace.catalog
        workspace.add_stage(self, replaces=True)
        if "choice" in self._triggers and choose.name not in catalog.tools:
            workspace.catalog = Catalog(
                [*catalog.tools.values(), choose], [*catalog.supplied.values(), choose]
            )

    def enter(self, call: ToolCall) -> Node | None:
        if call.kind == "model" or call.is_changed_by("critic"):
            return None
        if "repeat" in self._triggers and _was_made(call):
            return _hold(call, self._before, "repeat")
        return _hold(call, self._before, "tool") if call.callee.reflect else None

    def fail(self, call: ToolCall, error: Exception) -> Node | None:
        is_spared = call.kind == "model" or call.guessed or call.is_changed_by("critic")
        if is_spared or "error" not in self._triggers or isinstance(error, LimitExceeded):
            return None
        return _hold(call, self._after, error)

    async def _before(self, scope: Scope, call: ToolCall, trigger: str) -> None:
        opinion = await self.ask(scope, trigger, ResultsView(call.workspace).heading(call), call)
        if not opinion.right and not _corrected(call, opinion):
            raise Refused(f"it was not called. {opinion.advice}")

    async def _after(self, scope: Scope, call: ToolCall, error: Exception) -> bool:
        view = ResultsView(call.workspace)
        opinion = await self.ask(scope, "error", f"{view.heading(call)}: {view.problem(call, error)}", call)
        # Only a read is made again: any other call may have had its effect.
        if call.callee.effect == "read" and _corrected(call, opinion):
            return True
        call.advice = opinion.advice
        return False

    async def ask(self, scope: Scope, trigger: str, step: str, call: ToolCall | None = None) -> Opinion:
        host = host_of(scope)
        actor, room = _actor(host.workspace), profile_of(self._model or scope.model).room()
        used = [workspace for workspace in actor.family() if any(c.kind == "tool" for c in workspace.calls)]
        trace = [await ResultsView(workspace, room // len(used)).results(Join([])) for workspace in used]
        host.workspace.after = [*(part.origin for part in trace), call.parents if call else None]
        sections = {
            "task": host.task,
            "tool": call and describe_tools([call.callee]),
            "trace": "\n".join(part.text for part in trace),
            "changes_made": ResultsView(actor).writes(),
            "step": step,
        }
        opinion = await self._judge(scope, trigger, sections)
        if any(workspace.trust.exposed for workspace in used):  # its advice rests on what it was shown
            actor.trust.see_numbers()
        return opinion


def _actor(workspace: Workspace) -> Workspace:
    """Where the task is being done, of which this workspace may be only a part."""
    while workspace.outer and not getattr(workspace.host, "messages", None):
        workspace = workspace.outer
    return workspace


def _was_made(call: ToolCall) -> bool:
    """Whether an earlier plan or turn started an equal call."""
    calls = (other for inner in _actor(call.workspace).family() for other in inner.calls)
    earlier = (
        c for c in calls if isinstance(c, ToolCall) and c.tool == call.tool and c.order is not call.order
    )
    return any(c.started is not None and identity_of(c) == identity_of(call) for c in earlier)


def _hold(call: ToolCall, work: Callable[..., Awaitable[object]], detail: object) -> Node:
    host = call.workspace.host
    assert isinstance(host, ScopeHost)
    host.driver.note_wait(call, "review")
    name = call.name.removeprefix(call.workspace.namer.prefix)
    return Scope(host).start(f"{name}/review", work, call, detail).node


def _corrected(call: ToolCall, opinion: Opinion) -> bool:
    if call.derived or opinion.arguments in (None, call.args):
        return False
    try:
        call.rewrite(opinion.arguments or {}, "critic")
    except ContractError:
        return False
    return True


async def _choose(question: str, options: list[str]) -> str:
    """When you must choose between approaches and are unsure, this gives a second opinion."""
    raise ModelError("choose() asks a critic, so it works only inside a run of Reflect")


async def _ask_judge(job: Job) -> str:
    host = caller_of(job)
    reviews = Reviews.of(Scope(host))
    assert reviews is not None
    step = "\n- ".join([job.arguments["question"], *job.arguments["options"]])
    return (
        await run_within(job, host.workspace.catalog, lambda scope: reviews.ask(scope, "choice", step))
    ).advice


choose = tool(_choose, name="choose", effect="read", worker=Nested(_ask_judge))
