"""What a strategy works with: it adds model calls and plans to a run, and awaits them."""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import anyio

from planstream import logs
from planstream.compiler.catalog import Catalog
from planstream.compiler.workspace import Workspace
from planstream.models.protocol import BrokenStream, Message, Model, Request, ToolUse
from planstream.planning import Written
from planstream.replies import read_reply
from planstream.result import Result
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ModelError, PlanError, PlanstreamError
from planstream.scheduler.events import AnswerText, Listener, PlanText, Replanning
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.node import Call, Origin

T = TypeVar("T")


class _ModelCall(Call):
    __slots__ = ("_work",)

    def __init__(self, name: str, parents: Origin, work: Callable[[], Awaitable[str]], pooled: bool) -> None:
        super().__init__(name, "model", "model", (), parents)
        self._work = work
        self.pooled = pooled

    def work(self) -> Awaitable[str]:
        return self._work()


class Scope:
    """A run, or the part of one that a nested agent does. Make one with `for_run` or `nested`."""

    def __init__(
        self,
        catalog: Catalog,
        driver: Driver,
        budget: Budget,
        deps: Any,
        run_id: str,
        caller: Call | None = None,
    ) -> None:
        self.driver = driver
        self.budget = budget
        self.deps = deps
        self.run_id = run_id
        self.messages: list[Message] = []
        self.reader: Model | None = None  # the model that extract() asks
        self._caller = caller
        again = f"#{caller.attempts}" if caller and caller.attempts > 1 else ""
        self.workspace = Workspace(catalog, self, budget, f"{caller.name}{again}/" if caller else "")

    @classmethod
    def for_run(
        cls,
        catalog: Catalog,
        limits: Limits,
        deps: Any,
        run_id: str | None,
        listeners: Sequence[Listener] = (),
        pace: Callable[[], Awaitable[None]] | None = None,
    ) -> Scope:
        run_id = run_id or uuid.uuid4().hex
        driver = Driver(limits.concurrency, [*listeners, *logs.listeners(run_id)], pace)
        return cls(catalog, driver, Budget(limits), deps, run_id)

    async def run(self, main: Callable[[], Awaitable[T]]) -> Result[T]:
        try:
            return self.result(await self.driver.drive(lambda: self._in_time(main)))
        except PlanstreamError as error:
            error.result = self.result(None)
            raise

    def result(self, output: Any) -> Result[Any]:
        return Result(output, self.driver.calls, self.budget.usage, self.messages, self.run_id)

    async def nested(
        self, caller: Call, catalog: Catalog, limits: Limits, main: Callable[[Scope], Awaitable[T]]
    ) -> T:
        """Do the work of a running call in a scope of its own, of which nothing outlives it."""
        child = Scope(catalog, self.driver, Budget(limits, self.budget), self.deps, self.run_id, caller)
        self.workspace.adopt(caller, child.workspace)
        try:
            return await child._in_time(lambda: main(child))
        finally:
            self.driver.cancel(child.workspace.calls)
            caller.parents = [caller.parents, [call.name for call in child.workspace.calls]]

    async def _in_time(self, main: Callable[[], Awaitable[T]]) -> T:
        with anyio.move_on_after(self.budget.limits.seconds):
            return await main()
        raise self.budget.exceed("seconds")

    def say(self, text: str) -> None:
        """Stream some of the answer. A nested agent's answer is only a result."""
        if text and not self._caller:
            self.driver.emit(AnswerText(self.driver.now(), text))

    def replanning(self, reason: str) -> None:
        self.driver.emit(Replanning(self.driver.now(), reason))

    async def ask(
        self,
        role: str,
        model: Model,
        request: Request,
        on_text: Callable[[str], None],
        parents: Origin = None,
    ) -> str:
        """Add a model call as a node, and return its whole reply."""
        call = self._add_model_call(
            role, parents, lambda: self.generate(model, request, on_text), pooled=True
        )
        await self.driver.wait(call)
        if call.error:
            raise call.error
        return str(call.value)

    async def plan(self, model: Model, request: Request, written: Written, parents: Origin = None) -> None:
        """Add a planner as a node. Each step that it writes adds more, which may outlast this call."""

        def on_chunk(chunk: str | ToolUse) -> bool:
            if isinstance(chunk, str):
                self.driver.emit(PlanText(self.driver.now(), planner.name, chunk))
            return written.take(chunk)

        async def work() -> str:
            self.driver.begin(planner)
            reply = await read_reply(model, request, self.budget, on_chunk, self.driver.pace)
            written.end(reply.finish)
            return reply.text

        # It holds no slot: at concurrency=1 the tools could not otherwise overlap with it.
        planner = self._add_model_call("planner", parents, work, pooled=False)
        written.plan.written_by(planner)
        await self.driver.wait(planner)
        written.plan.abandon()
        if isinstance(planner.error, PlanError | BrokenStream):
            written.error = planner.error
        elif planner.error:
            await written.plan.outcome()  # calls in flight finish, and are kept
            raise planner.error

    async def generate(
        self, model: Model, request: Request, on_text: Callable[[str], None] | None = None
    ) -> str:
        """One whole reply, for a node that is already running."""

        def on_chunk(chunk: str | ToolUse) -> None:
            if on_text and isinstance(chunk, str):
                on_text(chunk)

        reply = await read_reply(model, request, self.budget, on_chunk, self.driver.pace)
        if reply.finish.cut_off:
            raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")
        return reply.text

    def _add_model_call(
        self, role: str, parents: Origin, work: Callable[[], Awaitable[str]], *, pooled: bool
    ) -> Call:
        parents = [parents, self._caller.parents] if self._caller else parents
        return self.workspace.add_call(_ModelCall(self.workspace.namer.numbered(role), parents, work, pooled))
