"""Approval, which holds a tool call until a person or a callback allows it."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.leaks import Leaks
from planstream.compiler.runtime.refusals import Excused, Refused
from planstream.compiler.runtime.sameness import is_same_tool, keys_of
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.runs.inbox import Inbox
from planstream.scheduler.errors import ContractError, RunFailed
from planstream.scheduler.node import Node
from planstream.traces.story import Story, decision
from planstream.traces.trace import strict
from planstream.workers.frameworks.signals import raise_if_signal
from planstream.workers.identity import Identities
from planstream.workers.isolation import detach
from planstream.workers.predicates import call_by_name
from planstream.workers.threads import on_thread

Why: TypeAlias = Literal["approval", "untrusted", "doubt", "external"]

REASONS: dict[Why, str] = {
    "approval": "this tool needs approval",
    "untrusted": "this call depends on an untrusted result",
    "doubt": "this call is in doubt: it was started before the run stopped, and may have taken effect",
    "external": "this tool is external, and the run waits for its result",
}


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """A request for a person to decide on one tool call.

    Attributes:
        node: The key of its decision. It is the call's name, with a suffix as in `paid@2` or `paid@m3` if its
            run or its chat has asked something else under that name before.
        args: Exactly what the tool would get.
        reason: Why a person is asked, in words. `kind` says the same for a program.
    """

    node: str
    tool: str
    args: dict[str, Any]
    reason: str
    kind: Why


@dataclass(frozen=True, slots=True)
class Done:
    """The result of an external call, or the decision that a call in doubt took effect with this result."""

    result: Any = None


@dataclass(frozen=True, slots=True)
class Edited:
    """The decision to approve a call with these arguments in place of those of the same names."""

    args: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.args, Mapping):
            raise TypeError(f'Edited takes arguments by name, as in {{"amount": 50}}, not {self.args!r:.60}')


Verdict: TypeAlias = bool | str | Edited  # A str is a denial, with its reason.
Approver: TypeAlias = Callable[[ApprovalRequest], Verdict | Awaitable[Verdict]]
Decision: TypeAlias = Verdict | Done


class DecisionStore(Protocol):
    """A store that keeps requests for approval, and their verdicts, from one process to the next."""

    def verdict(self, call: ToolCall) -> bool | str | None: ...
    def note_verdict(self, call: ToolCall, verdict: Verdict, why: Why) -> None: ...
    def pause_for(self, call: ToolCall, why: Why) -> Node: ...


def why_of(call: ToolCall) -> Why | None:
    tool, workspace = call.callee, call.workspace
    if workspace.trust.marked:
        if tool.effect == "write" and (
            workspace.trust.exposed
            or call.derived
            or call.order.depends_on_untrusted_exit(call, workspace.trust)
        ):
            return "untrusted"
        if call.derived and tool.policy.nested and tool.policy.nested.acts_on_arguments:
            return "untrusted"
        if tool.may_be_untrusted and Leaks.of(workspace).may_leak(call):
            return "untrusted"
    if callable(tool.approval):
        return "approval" if call_by_name(tool.approval, detach(arguments_of(call))) else None
    return "approval" if tool.approval else None


def arguments_of(call: ToolCall) -> dict[str, Any]:
    return {**call.callee.contract.defaults, **(call.checked or {})}


def request_of(call: ToolCall, why: Why, label: str | None = None) -> ApprovalRequest:
    return ApprovalRequest(
        label or call.name,
        call.tool,
        detach(arguments_of(call)),
        f"{REASONS[why]}. {call.advice}" if call.advice else REASONS[why],
        why,
    )


def edit(call: ToolCall, edits: Mapping[str, Any]) -> None:
    """Give a call what the person saw, with their edits. Raises `ContractError` if those do not fit."""
    seen, digest = arguments_of(call), Identities().digest
    if digest(seen | call.check_instead({**call.args, **edits})) != digest(seen):
        call.rewrite({**call.args, **edits}, "person")


class Declined(Refused, Excused):
    """The error of a call that a person denied."""


class Denied(RunFailed, Excused):
    """The error of a denied call, when the reason may quote untrusted text.

    Unlike with `Declined`, a model is told only its type.
    """


def check_verdict(call: ToolCall, verdict: bool | str) -> None:
    if verdict is True:
        return
    if not verdict:
        raise Declined("it was denied.")
    if call.derived:
        call.workspace.trust.see_numbers()
    has_text = not all(isinstance(value, int | float) for value in call.args.values())
    raise (Denied if call.derived and has_text else Declined)(f"it was denied: {verdict}")


class Approvals(Stage[ToolCall]):
    """The stage that holds each call which needs approval.

    It asks the nearest agent's callback. With none, it pauses the run if that has a store, or else refuses.
    A denial also covers equal calls, until the user has said something more.
    """

    rank = Rank.APPROVAL

    def __init__(
        self, inbox: Inbox, story: Story, decisions: DecisionStore | None = None, *, may_ask: bool = True
    ) -> None:
        self._story = story
        self._may_ask = may_ask  # a run that is only played back asks no callback
        self._inbox = inbox
        self._decisions = decisions
        self._denied: dict[tuple[Hashable, int], ToolCall] = {}  # by their arguments, and the words heard

    def is_on(self, catalog: Catalog) -> bool:
        return catalog.may_ask

    def end(self, call: ToolCall) -> None:
        if isinstance(call.error, Declined | Denied) and not call.is_retry:
            self._denied |= {(key, self._inbox.count_heard): call for key in keys_of(call)}

    def enter(self, call: ToolCall) -> Node | None:
        if call.callee.external and not self._decisions:
            raise Refused(
                "it was not called: it is external, and only a chat or a run with a `store` can pause."
            )
        if call.is_changed_by("person"):  # who has thereby approved it
            return None
        why = why_of(call)
        # A person's verdict holds even if the tool's function would no longer ask for one.
        if (
            self._decisions
            and (why or call.callee.approval)
            and (verdict := self._decisions.verdict(call)) is not None
        ):
            check_verdict(call, verdict)
            return None
        for key in keys_of(call) if self._denied else ():
            if (denied := self._denied.get((key, self._inbox.count_heard))) and is_same_tool(denied, call):
                raise Refused(f"it was not called, because an equal call was denied, as {denied.name}.")
        if why is None or self._inbox.stops(call):  # nobody is asked about a write that will not start
            return None
        driver = call.workspace.driver
        driver.note_wait(call, "approval")
        if self._may_ask and (approve := call.workspace.approve):
            driver.complete(node := Node(), lambda: self._ask(approve, call, why))
            return node
        if self._decisions:
            return self._decisions.pause_for(call, why)
        raise Refused(f"it was not called: {REASONS[why]}, and the run has neither `approve` nor a `store`.")

    async def _ask(self, approve: Approver, call: ToolCall, why: Why) -> None:
        request = request_of(call, why)
        is_async = inspect.iscoroutinefunction(approve)
        try:
            with call.workspace.driver.while_asking():
                verdict = approve(request) if is_async else await on_thread(lambda: approve(request))
                verdict = await verdict if inspect.isawaitable(verdict) else verdict
        except Exception as error:
            raise_if_signal(error, call.name, "approval")
            raise
        if not isinstance(verdict, Verdict):
            raise TypeError(
                f"`approve` must return True, False, a reason to deny or Edited(args), not {verdict!r:.60}"
            )
        if isinstance(verdict, Edited):
            try:
                call.check_instead({**call.args, **verdict.args})
            except ContractError as error:
                verdict = f"it was edited, and {error}"
        if self._decisions:
            self._decisions.note_verdict(call, verdict, why)
        else:
            said = {"edits": strict(dict(verdict.args))} if isinstance(verdict, Edited) else verdict
            made = decision(said, why, "callback", strict(arguments_of(call)))
            self._story.decided.setdefault(call.name, []).append(made)
        if isinstance(verdict, Edited):
            edit(call, verdict.args)
        else:
            check_verdict(call, verdict)
