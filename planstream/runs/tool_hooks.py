"""Takes a tool call through the user's `wrap_tool` hooks.

    replay? -> hook -> hook -> approval -> the journal's intent -> the tool
               <----   <----   its result or its error         <----

So a person approves the arguments that the hooks leave, and the journal keeps the result that they leave. If
the person edits the arguments, the hooks are unwound, and begin again with the written arguments and the
edits. No change of theirs is thus made twice, and what was not edited stays as the person saw it.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from planstream.asking.model_hooks import call_hook
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.runs.approval import arguments_of
from planstream.scheduler.errors import ContractError, Rejected, RunFailed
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


class _WasEdited(BaseException):
    """Unwinds the hooks. Like a cancellation, it passes any `except Exception` in them."""


async def wrap(call: ToolCall) -> Any:
    """The work of a call whose workspace has hooks."""
    hooks = call.workspace.hooks
    hooked = _HookedCall(call, [hook.wrap_tool for hook in hooks.given if hasattr(hook, "wrap_tool")]).run
    result = await (hooks.journal.run_nested(call, hooked) if call.callee.policy.nested else hooked())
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
        if call.written is not None:  # an earlier process had changed them, and its hooks will again
            call.rewrite(call.written)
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
        approved = call.args if call.edited else None
        if approved is not None:
            call.rewrite({**call.as_written, **{name: approved[name] for name in call.edits}})
        given, shown = call.args, arguments_of(call)
        results: list[tuple[Any, str]] = []

        async def innermost(pending: PendingCall) -> Any:
            if not isinstance(pending, PendingCall) or pending.tool != call.tool:
                raise TypeError("call_next takes the call that the hook was given, with any `args`")
            self._count_pass()
            arguments = _merged(given, shown, pending.args)
            if approved is not None:
                arguments = approved | {name: arguments[name] for name in call.edits if name in arguments}
            if arguments is not call.args:
                call.rewrite(arguments)
            result = await self._make()
            results.append((result, _form(result)))
            return result

        chain: Callable[[PendingCall], Awaitable[Any]] = innermost
        for wrapper in reversed(self._wrappers):
            chain = functools.partial(call_hook, wrapper, chain)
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

    async def _pass_gates(self) -> None:
        call, was_edited = self._call, self._call.edited
        for gate in call.workspace.hooks.start_gates:
            if node := gate(call):
                await call.workspace.driver.wait(node)
                if node.error:
                    raise node.error
            if call.settled:
                raise RunFailed("it was cancelled")
            if call.edited and not was_edited:
                raise _WasEdited

    async def _make(self) -> Any:
        call, policy = self._call, self._call.callee.policy
        try:
            await self._pass_gates()
        except Exception as error:
            self._refusal = None if self._has_returned else error
            raise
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
