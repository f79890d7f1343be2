"""What a strategy works with: it adds model calls and plans to a run, and awaits them."""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from planstream import logs
from planstream.compiler.catalog import Catalog
from planstream.compiler.grammar import next_line_grammar
from planstream.compiler.plan import Plan
from planstream.compiler.workspace import Workspace
from planstream.models.protocol import Finish, Message, Model, Request, closing
from planstream.result import Result
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ModelError, PlanError, PlanstreamError, describe
from planstream.scheduler.events import AnswerText, Listener, PlanText, Replanning
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.node import Call, Origin

T = TypeVar("T")

CHARACTERS_PER_TOKEN = 4  # to estimate usage where a model reports none
# After a plan's last step, reading on gets us the usage. Reading a paragraph would delay the answer.
TRAILING_CHARACTERS = 40


@dataclass(slots=True)
class Reply:
    text: str
    cut_off: bool


@dataclass(slots=True)
class Written:
    """A plan whose planner has finished. Its calls may still be running."""

    plan: Plan
    text: str
    error: PlanError | None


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
        def result(output: Any) -> Result[Any]:
            return Result(output, self.driver.calls, self.budget.usage, self.messages, self.run_id)

        try:
            return result(await self.driver.drive(lambda: self._in_time(main)))
        except PlanstreamError as error:
            error.result = result(None)
            raise

    async def nested(
        self, caller: Call, catalog: Catalog, limits: Limits, main: Callable[[Scope], Awaitable[T]]
    ) -> T:
        """Do the work of a running call in a scope of its own, of which nothing outlives it."""
        child = Scope(catalog, self.driver, Budget(limits, self.budget), self.deps, self.run_id, caller)
        self.workspace.children.append(child.workspace)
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

        async def work() -> str:
            reply = await self.generate(model, request, on_text)
            if reply.cut_off:
                raise ModelError(
                    f"the {role}'s reply was cut off at the model's limit of output tokens. Raise it."
                )
            return reply.text

        call = self._add_model_call(role, parents, work, pooled=True)
        await self.driver.wait(call)
        if call.error:
            raise call.error
        return str(call.value)

    async def plan(self, model: Model, messages: Sequence[Message], parents: Origin = None) -> Written:
        """Add a planner as a node. Each statement that it writes adds more."""
        plan = Plan(self.workspace)
        pieces: list[str] = []
        trailing = 0

        def on_text(text: str) -> bool:
            nonlocal trailing
            trailing += len(text) if plan.complete else 0
            pieces.append(text)
            self.driver.emit(PlanText(self.driver.now(), planner.name, text))
            plan.feed(text)
            return trailing > TRAILING_CHARACTERS

        async def work() -> str:
            self.driver.begin(planner)
            request = Request(messages, grammar=lambda: next_line_grammar(plan.parser))
            reply = await self.generate(model, request, on_text)
            if reply.cut_off and not plan.complete:
                line = reply.text.count("\n") + 1
                raise PlanError(
                    f"plan line {line}: the reply hit its length limit here. Write a shorter plan.", line
                )
            plan.close()
            return reply.text

        # It holds no slot: at concurrency=1 the tools could not otherwise overlap with it.
        planner = self._add_model_call("planner", parents, work, pooled=False)
        plan.written_by(planner)
        await self.driver.wait(planner)
        plan.abandon()
        if planner.error and not isinstance(planner.error, PlanError):
            await plan.outcome()  # calls in flight finish, and are kept
            raise planner.error
        return Written(plan, "".join(pieces), planner.error if isinstance(planner.error, PlanError) else None)

    async def generate(
        self, model: Model, request: Request, on_text: Callable[[str], bool | None] = lambda text: None
    ) -> Reply:
        """One request, for a node that is already running. `on_text` returns True to stop reading."""
        pieces: list[str] = []
        finish = Finish()
        # Estimates count against the budget as they go, and the model's own figures replace them.
        read = _tokens(sum(len(message["content"]) for message in request.messages))
        length = written = 0
        self.budget.admit_model_call(read)
        try:
            async with closing(model.stream(request)) as chunks:
                async for chunk in chunks:
                    if isinstance(chunk, Finish):
                        finish = chunk
                    elif chunk:
                        length += len(chunk)
                        self.budget.admit_tokens(0, _tokens(length) - written)
                        written = _tokens(length)
                        pieces.append(chunk)
                        if on_text(chunk):
                            break
                        if self.driver.pace:
                            await self.driver.pace()
        except PlanstreamError:
            raise
        except Exception as error:
            raise ModelError(f"the model failed: {describe(error)}") from error
        finally:
            self.budget.count_tokens(
                0 if finish.input_tokens is None else finish.input_tokens - read,
                0 if finish.output_tokens is None else finish.output_tokens - written,
            )
        return Reply("".join(pieces), finish.cut_off)

    def _add_model_call(
        self, role: str, parents: Origin, work: Callable[[], Awaitable[str]], *, pooled: bool
    ) -> Call:
        parents = [parents, self._caller.parents] if self._caller else parents
        return self.workspace.add_call(_ModelCall(self.workspace.namer.numbered(role), parents, work, pooled))


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
