"""Takes a tool call through the user's `wrap_tool` hooks.

    replay? -> hook -> hook -> approval -> the journal's intent -> the tool
               <----   <----   its result or its error         <----

So a person approves the arguments that the hooks leave, and the journal keeps the result that they leave. If
the person edits the arguments, the hooks are unwound and begin again with the edited ones, so that a guard
sees what will be made. They may then refuse the call, but nothing that they change counts.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from planstream.asking.model_hooks import call_hook
from planstream.compiler.runtime.stages import PARKED, Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.runs.approval import arguments_of
from planstream.scheduler.errors import ContractError, Rejected, RunFailed
from planstream.scheduler.node import Node
from planstream.workers.contracts.contract import Misfit
from planstream.workers.identity import Identities
from planstream.workers.isolation import detach
from planstream.workers.options import Effect
from planstream.workers.policies.admission import Admission


@dataclass(slots=True)
class PendingCall:
    """A call of a tool, as a `wrap_tool` hook is given it before it is made.

    Attributes:
        node: The call's name in the run.
        tool: The tool's name.
        args: A copy of what the tool would get. Change it before `call_next` to make another call.
        effect: The tool's effect.
        deps: What the run was given as `deps`.
    """

    node: str
    tool: str
    args: dict[str, Any]
    effect: Effect
    deps: Any


Next: TypeAlias = Callable[[PendingCall], Awaitable[Any]]


class _WasEdited(BaseException):
    """Unwinds the hooks. Like a cancellation, it passes any `except Exception` in them."""


_METHODS = {"wrap_model": "request", "wrap_tool": "call"}


def checked_hooks(hooks: Iterable[object]) -> list[object]:
    """A hook that would never be called is an error, since it may be a guard."""
    if not isinstance(hooks, Iterable) or isinstance(hooks, str):
        raise TypeError(f"hooks must be a list, such as hooks=[Guard()], not {hooks!r:.60}")
    for hook in (hooks := list(hooks)):
        if isinstance(hook, type):
            raise TypeError(f"a hook is an object, and not a class. Write {hook.__name__}().")
        if not (names := [name for name in _METHODS if hasattr(hook, name)]):
            raise TypeError(f"the hook {hook!r:.60} has neither a wrap_model nor a wrap_tool method")
        for name in names:
            if not inspect.iscoroutinefunction(getattr(hook, name)):
                raise TypeError(
                    f"write `async def {name}(self, {_METHODS[name]}, call_next)` in {type(hook).__name__}, "
                    f"and have it return `await call_next({_METHODS[name]})` or something in its place"
                )
    return hooks


def attach_hooks(own: Sequence[object], workspace: Workspace) -> None:
    """An agent's hooks go inside those of its caller. One that both have runs once."""
    workspace.hooks = [
        *workspace.hooks,
        *(h for h in own if all(h is not outer for outer in workspace.hooks)),
    ]
    if wrappers := [hook.wrap_tool for hook in workspace.hooks if hasattr(hook, "wrap_tool")]:
        workspace.add_stage(ToolHooks(wrappers), replaces=True)


class ToolHooks(Stage[ToolCall]):
    """The stage that takes over the work of each call, since the hooks must await all that follows."""

    rank = Rank.HOOKS

    def __init__(self, wrappers: Sequence[Callable[..., Awaitable[Any]]]) -> None:
        self._wrappers = wrappers

    def enter(self, call: ToolCall) -> Node | None:
        if call.kind != "tool":
            return None
        call.pooled = False
        call.workspace.driver.submit(call)
        return PARKED

    async def work(self, call: ToolCall) -> Any:
        hooked = _HookedCall(call, self._wrappers).run
        result = await (
            call.workspace.journal.run_nested(call, hooked) if call.callee.policy.nested else hooked()
        )
        if not call.attempts and call.callee.may_be_untrusted:
            call.mark()
        if call.started is None:  # a hook answered in its place
            call.started = call.workspace.driver.now()
        return result


class _HookedCall:
    """One call on its way through the hooks."""

    def __init__(self, call: ToolCall, wrappers: Sequence[Callable[..., Awaitable[Any]]]) -> None:
        self._call = call
        self._wrappers = wrappers
        self._passes = 0  # of the innermost `call_next`
        self._has_returned = False
        self._refusal: Exception | None = None

    async def run(self) -> Any:
        call = self._call
        if call.change and call.change.by != "critic":  # in an earlier process, and it will be so again
            call.rewrite(call.as_written, "hook")
        try:
            try:
                return await self._through_hooks()
            except* _WasEdited:
                self._passes = 0
            return await self._through_hooks()
        except Rejected as error:
            if self._has_returned:  # so it is not true that nothing changed
                raise RunFailed(f"it was made, but a hook then refused its result: {error}") from error
            raise

    async def _through_hooks(self) -> Any:
        call = self._call
        given, shown = call.args, arguments_of(call)
        results: list[tuple[Any, str]] = []

        async def innermost(pending: PendingCall) -> Any:
            if not isinstance(pending, PendingCall) or pending.tool != call.tool:
                raise TypeError("call_next takes the call that the hook was given, with any `args`")
            self._count_pass()
            arguments = _merged(given, shown, pending.args)
            if arguments is not call.args:
                call.rewrite(arguments, "hook")
            result = await self._make()
            results.append((result, _form(result)))
            return result

        async def unchanged(call_next: Next, pending: PendingCall) -> Any:
            return await call_next(dataclasses.replace(pending, args=detach(shown)))

        chain: Next = innermost
        for wrapper in reversed(self._wrappers):
            call_next = functools.partial(unchanged, chain) if call.is_changed_by("person") else chain
            chain = functools.partial(call_hook, wrapper, call_next)
        host = call.workspace.host
        result = await chain(PendingCall(call.name, call.tool, detach(shown), call.callee.effect, host.deps))
        if self._refusal:  # a substitute would be taken for the result of a call that was made
            raise self._refusal
        if any(result is own and _form(result) == form for own, form in results):
            return result
        try:
            return detach(call.callee.contract.check_result(result))
        except Misfit as misfit:
            raise ContractError(
                f"a hook gave {call.tool}() a result that breaks its contract at {misfit.explain('result')}"
            ) from None

    def _count_pass(self) -> None:
        tool = self._call.callee
        self._passes += 1
        if self._passes > 1 and tool.effect == "write" and not tool.idempotent:
            raise RuntimeError(
                f"a hook awaited call_next twice for {tool.name}(), which could make the write twice. "
                "Mark the tool idempotent=True if that is harmless."
            )

    async def _make(self) -> Any:
        call, policy = self._call, self._call.callee.policy
        was_edited = call.is_changed_by("person")
        try:
            await call.pass_other_stages(until=lambda: call.is_changed_by("person") and not was_edited)
        except Exception as error:
            self._refusal = None if self._has_returned else error
            raise
        if call.is_changed_by("person") and not was_edited:
            raise _WasEdited
        result = await call.run_by(
            Admission(policy.run, (), (), takes_slot=True) if policy.pooled else policy.run
        )
        self._has_returned = True
        return result


def _merged(given: dict[str, Any], shown: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """The arguments as they were `given`, but for those that the hooks have changed from what was `shown`."""
    changed = {
        name: value
        for name, value in wanted.items()
        if name not in shown or _form(value) != _form(shown[name])
    }
    if not changed and given.keys() <= wanted.keys():
        return given
    return {name: value for name, value in given.items() if name in wanted} | dict(detach(changed))


def _form(value: Any) -> str:
    return Identities().digest(value, "exact")
