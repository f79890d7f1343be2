"""What a strategy works with: it adds model calls and plans to a run, and awaits them."""

from __future__ import annotations

import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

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
from planstream.scheduler.limits import Limits
from planstream.scheduler.node import Call, Origin
from planstream.workers.context import Context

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
    __slots__ = ("_work", "pooled")

    def __init__(
        self, name: str, parents: Origin, work: Callable[[], Coroutine[Any, Any, str]], pooled: bool
    ) -> None:
        super().__init__(name, "model", "model", (), parents)
        self._work = work
        self.pooled = pooled

    def work(self) -> Coroutine[Any, Any, str]:
        return self._work()


class Scope:
    def __init__(
        self,
        catalog: Catalog,
        model: Model | None,
        limits: Limits,
        deps: Any,
        run_id: str | None,
        listeners: Sequence[Listener] = (),
    ) -> None:
        self.run_id = run_id or uuid.uuid4().hex
        self.limits = limits
        self.messages: list[Message] = []
        self.reader = model  # the model that extract() asks
        self._deps = deps
        self.driver = Driver(limits, [*listeners, *logs.listeners(self.run_id)])
        self.workspace = Workspace(catalog, self.driver, self._context)

    async def run(self, main: Callable[[], Awaitable[T]]) -> Result[T]:
        def result(output: Any) -> Result[Any]:
            return Result(output, self.driver.calls, self.driver.budget.usage, self.messages, self.run_id)

        try:
            return result(await self.driver.drive(main))
        except PlanstreamError as error:
            error.result = result(None)
            raise

    def say(self, text: str) -> None:
        """Stream some of the answer."""
        if text:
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
            self.driver.emit(PlanText(self.driver.now(), text))
            plan.feed(text)
            return trailing > TRAILING_CHARACTERS

        async def work() -> str:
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
        budget = self.driver.budget
        budget.admit_model_call()
        pieces: list[str] = []
        finish = Finish()
        try:
            async with closing(model.stream(request)) as chunks:
                async for chunk in chunks:
                    if isinstance(chunk, Finish):
                        finish = chunk
                    elif chunk:
                        pieces.append(chunk)
                        if on_text(chunk):
                            break
        except PlanstreamError:
            raise
        except Exception as error:
            raise ModelError(f"the model failed: {describe(error)}") from error
        finally:
            asked = [message["content"] for message in request.messages] if pieces else []
            budget.usage.input_tokens += _tokens(finish.input_tokens, asked)
            budget.usage.output_tokens += _tokens(finish.output_tokens, pieces)
        return Reply("".join(pieces), finish.cut_off)

    def _add_model_call(
        self, role: str, parents: Origin, work: Callable[[], Coroutine[Any, Any, str]], *, pooled: bool
    ) -> Call:
        return self.driver.add_call(_ModelCall(self.workspace.namer.numbered(role), parents, work, pooled))

    def _context(self, call: Call) -> Context:
        # The tools that planstream supplies reach the model through their scope.
        return Context(self if call.kind == "model" else self._deps, f"{self.run_id}:{call.name}")


def _tokens(reported: int | None, texts: list[str]) -> int:
    return -(-sum(map(len, texts)) // CHARACTERS_PER_TOKEN) if reported is None else reported
