"""Branches, which are work that a strategy runs in parallel, and the nodes that call its own functions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio

from planstream.compiler.prompts.results import VEILED, ResultsView
from planstream.compiler.runtime.bindings import shapes_of_inputs
from planstream.compiler.runtime.refusals import is_excused
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import as_json, cut
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import PlanstreamError, RunFailed, describe
from planstream.scheduler.node import CANCELLED, DONE, Call, Node
from planstream.workers.threads import on_thread

T = TypeVar("T", covariant=True)

LONGEST_REPORT = 8_000


class Branch(Generic[T]):
    """A handle on work that a strategy has started with `Scope.start`, and that runs beside it.

    Attributes:
        name: What the names of its nodes begin with.
    """

    def __init__(self, workspace: Workspace, work: Callable[[], Awaitable[T]]) -> None:
        self.name = workspace.namer.prefix.removesuffix("/")
        assert workspace.outer is not None
        self._outer = workspace.outer
        self._label = self.name.removeprefix(self._outer.namer.prefix)
        self.node = Node()
        self.workspace = workspace
        self._cancel_scope = anyio.CancelScope()
        workspace.on_close = self._stop
        workspace.driver.complete(self.node, functools.partial(self._run, work))

    def __repr__(self) -> str:
        return f"<Branch {self.name} {self.node.state}>"

    @property
    def ended(self) -> bool:
        return self.node.settled

    @property
    def error(self) -> BaseException | None:
        """Why it gave no value, if it has ended without one."""
        return RunFailed(f"{self.name} was cancelled") if self.node.state == CANCELLED else self.node.error

    @property
    def value(self) -> T:
        """What its work returned. Raises what its work raised."""
        if self.untrusted:
            text = self.workspace.trust.holds_text or self.node.state != DONE
            self._outer.trust.receive(self._label, text=text)
        if self.node.state != DONE:
            raise self.error or RuntimeError(f"{self.name} has not ended. Await scope.wait([...]) first.")
        value: T = self.node.value
        return value

    @property
    def writes(self) -> str:
        """A line for each write that it started, for a model to read."""
        return ResultsView(self.workspace, to=self._outer).writes()

    @property
    def report(self) -> str:
        """Its value or its error, for a model to read, without any untrusted text."""
        if error := self.error:
            return f"Failed: {type(error).__name__ if self.untrusted else cut(describe(error), 300)}"
        if not self.untrusted:
            return cut(as_json(self.value), LONGEST_REPORT)
        veiled = self._outer.trust.veil(self.node.value, self._label)
        return cut(as_json(veiled), LONGEST_REPORT) + f" ({VEILED})" * (not self._outer.trust.gates)

    @property
    def untrusted(self) -> bool:
        """Whether its value or its error draws on an untrusted result."""
        return self.workspace.has_untrusted if self.error else self.workspace.trust.exposed

    @property
    def failures(self) -> str:
        """Its last few tool calls that failed."""
        failed = [
            f"{call.tool}() failed: {ResultsView(workspace).problem(call, call.error)}."
            for workspace in self.workspace.family()
            for call in workspace.calls
            if call.error and call.kind == "tool" and not call.guessed
        ]
        return " ".join(dict.fromkeys(failed[-3:]))

    @property
    def excused(self) -> bool:
        """Whether calls of it failed, but none by a model's mistake: each was denied, for example."""
        errors = [call.error for inner in self.workspace.family() for call in inner.calls if call.error]
        return bool(errors) and all(map(is_excused, errors))

    @property
    def exceeded(self) -> str | None:
        """The name of the limit that it ran into, if it did, such as "tokens"."""
        return getattr(self.workspace.budget.exceeded or self.workspace.budget.overtime(), "limit", None)

    def gave(self, kind: type) -> bool:
        """Whether its value is of this type. Unlike reading `value`, that passes on no untrusted mark."""
        return isinstance(self.node.value, kind)

    def cancel(self) -> None:
        """Stop it, and all its calls."""
        self.workspace.close()

    def define_in(self, workspace: Workspace, variable: str) -> None:
        if self.node.state == DONE:
            shapes_of_inputs({variable: None})  # which refuses a name that no plan could use
            workspace.define_result(variable, self.node.value, self.node.origin, untrusted=self.untrusted)
            if self.untrusted:
                workspace.trust.withhold(variable, self.node.value)

    def raise_if_fatal(self) -> None:
        """A strategy can go on from a failed branch, but not from a fault in its own code."""
        if self.node.error and not isinstance(self.node.error, PlanstreamError):
            raise self.node.error

    def _stop(self) -> None:
        self._cancel_scope.cancel()
        self.workspace.driver.unit.cancel(self.node)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> Any:
        try:
            with self._cancel_scope:
                return None if self.ended else await work()
        finally:
            self.workspace.on_close = None
            self.workspace.close()
            self.node.origin = self.workspace.after


class FunctionCall(Call):
    """A node that calls one of a strategy's own functions.

    It holds no slot, since the function may itself wait for nodes. `room` bounds how many such calls run.
    """

    __slots__ = ("_function", "_room", "_workspace")

    def __init__(
        self, workspace: Workspace, name: str, function: Callable[[], Any], room: anyio.Semaphore
    ) -> None:
        super().__init__(workspace.namer.numbered(name), name, "tool", (), workspace.after)
        self.pooled = False
        self._workspace = workspace
        self._function = function
        self._room = room

    def step(self, driver: Driver) -> None:
        if not self._workspace.journal.replay_or_hold(self):
            driver.submit(self)

    async def work(self) -> Any:
        async with self._room:
            self._workspace.driver.begin(self)
            function = self._function
            value = function() if inspect.iscoroutinefunction(function) else await on_thread(function)
            return await value if inspect.isawaitable(value) else value


def failure_of(call: Call) -> PlanstreamError:
    if isinstance(call.error, PlanstreamError):
        return call.error
    error = RunFailed(f"{call.tool}() failed: {describe(call.error) if call.error else call.state}")
    error.__cause__ = call.error
    return error
