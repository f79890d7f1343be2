"""Model calls as nodes: one whose reply is read whole, and one whose reply adds more nodes as it streams."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from planstream.asking.output import OutputType
from planstream.asking.partial_output import PartialReader
from planstream.asking.reply import PlanReply
from planstream.asking.requests import check_whole, read_reply
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.runtime.workspace import Workspace
from planstream.models.protocol import (
    BrokenStream,
    Finish,
    Model,
    Request,
    ToolUse,
    user_message,
)
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ModelError, PlanError
from planstream.scheduler.events import PartialOutput, PlanText
from planstream.scheduler.node import Call, Origin
from planstream.workers.contracts.contract import Misfit

OnText = Callable[[str], bool | None]  # returns True to stop reading

# The roles that choose actions, whose requests are searched for untrusted text.
ACTING_ROLES = ("planner", "replanner", "splitter", "critic", "coder", "actor")


class ModelCall(Call):
    """A node that asks a model.

    A reply goes through `hear` and `end`, whether it comes from the model or from the journal.
    """

    __slots__ = (
        "_acts",
        "_chunks",
        "_model",
        "_on_text",
        "_request",
        "finish",
        "question",
        "why",
        "workspace",
    )

    def __init__(
        self,
        workspace: Workspace,
        role: str,
        model: Model,
        request: Request,
        parents: Origin,
        on_text: OnText | None,
    ) -> None:
        super().__init__(workspace.namer.numbered(role), "model", "model", (), [workspace.after, parents])
        self.workspace = workspace
        self.why, workspace.why = workspace.why, None
        self.question = workspace.question
        self.held_by = _since_last_model_call(workspace)
        self._acts = role in ACTING_ROLES
        self._model = model
        self._request = request
        self._on_text = on_text
        self._chunks: list[str | ToolUse] = []
        self.finish: Finish | None = None

    @property
    def said(self) -> list[str | ToolUse]:
        runs = itertools.groupby(self._chunks, lambda chunk: isinstance(chunk, str))
        return [chunk for is_text, run in runs for chunk in (["".join(map(str, run))] if is_text else run)]

    @property
    def heard_early(self) -> bool:
        return self._on_text is not None

    def step(self, driver: Driver) -> None:
        if not self.workspace.journal.replay_or_hold(self):
            driver.submit(self)

    async def work(self) -> str:
        workspace = self.workspace
        if not self.pooled:
            workspace.driver.begin(self)
        partial = self._partial_reader()

        def hear(chunk: str | ToolUse) -> bool | None:
            if partial and isinstance(chunk, str):
                partial.feed(chunk)
            return self.hear(chunk)

        return self.end(await read_reply(workspace, self, self._model, self._request, hear, acts=self._acts))

    def _partial_reader(self) -> PartialReader | None:
        """One for a reply that may be the typed answer of a run that is being streamed."""
        driver, task = self.workspace.driver, getattr(self.workspace.host, "task", None)
        if self.workspace.outer or not (driver.pace and task) or task.output.is_text:
            return None
        if self._request.schema not in (None, task.output.schema):
            return None
        return PartialReader(
            task.output.schema, lambda value: driver.emit(PartialOutput(driver.now(), self.name, value))
        )

    def hear(self, chunk: str | ToolUse) -> bool | None:
        if not isinstance(chunk, str):
            return None
        self._chunks.append(chunk)
        return self._on_text(chunk) if self._on_text else None

    def refuse(self) -> None:
        """The reply that follows was refused when it was stored, so none of its writes may run."""

    def forget(self) -> None:
        self._chunks.clear()

    def end(self, finish: Finish) -> str:
        self.finish = finish
        check_whole(finish)
        return "".join(map(str, self._chunks))


def _since_last_model_call(workspace: Workspace) -> list[Origin]:
    """The last reply and its calls, which a strategy waits for even if it shows no model their results."""
    names: list[Origin] = []
    for call in reversed(workspace.calls):
        if call.settled:
            names.append(call.name)
        if isinstance(call, ModelCall):
            break
    return names


def kept_with(workspace: Workspace, text: str | None = None) -> dict[str, Any]:
    """What goes back to its provider with the scope's latest reply, unless that was not this `text`."""
    last = next((call for call in reversed(workspace.calls) if isinstance(call, ModelCall)), None)
    is_it = last and (text is None or str(last.value).strip() == text.strip())
    return last.finish.kept if is_it and last and last.finish else {}


class _Planner(ModelCall):
    """A model call whose reply is fed to a plan."""

    __slots__ = ("_as_sent", "_reply")

    def __init__(
        self,
        workspace: Workspace,
        role: str,
        model: Model,
        request: Request,
        parents: Origin,
        reply: PlanReply,
    ) -> None:
        super().__init__(workspace, role, model, request, parents, None)
        self.pooled = False  # at concurrency=1 the tools could not otherwise overlap with it
        self._acts = True
        self._reply = reply
        self._as_sent: dict[ToolUse, ToolUse] = {}  # a wrong call is tidied for the history

    @property
    def said(self) -> list[str | ToolUse]:
        """Native calls in the order in which they became nodes, which is what names them."""
        uses = iter(
            [dataclasses.replace(self._as_sent[s.use], id=s.use.id) for s in self._reply.steps if s.use]
        )
        ordered = (chunk if isinstance(chunk, str) else next(uses, None) for chunk in super().said)
        return [chunk for chunk in ordered if chunk is not None]

    async def work(self) -> str:
        try:
            return await super().work()
        except BrokenStream:
            if not self._reply.stands:
                raise
            return self.end(Finish(cut_off=True))

    def hear(self, chunk: str | ToolUse) -> bool:
        driver, reply = self.workspace.driver, self._reply
        self._chunks.append(chunk)
        if not isinstance(chunk, str):
            self._as_sent[chunk] = dataclasses.replace(chunk)
        elif reply.is_plan_text:
            driver.emit(PlanText(driver.now(), self.name, chunk))
        was_complete, was_heard = reply.plan.complete, reply.is_plan_text
        enough = reply.take(chunk)
        if reply.is_plan_text and not was_heard:  # the plan began in this chunk
            driver.emit(PlanText(driver.now(), self.name, reply.plan_text))
        if reply.plan.complete and not was_complete:  # its writes may now start
            self.workspace.journal.note_reply(self)
        return enough

    def refuse(self) -> None:
        self._reply.plan.passed = False

    def end(self, finish: Finish) -> str:
        self.finish = finish
        self._reply.end(finish)
        return self._reply.text


async def ask_for_text(
    workspace: Workspace,
    role: str,
    model: Model,
    request: Request,
    on_text: OnText | None = None,
    parents: Origin = None,
) -> str:
    call = ModelCall(workspace, role, model, request, parents, on_text)
    await workspace.driver.wait(workspace.add_call(call))
    workspace.after = call.name
    if call.error:
        raise call.error
    return str(call.value)


async def ask_for_value(
    workspace: Workspace,
    role: str,
    model: Model,
    request: Request,
    output: OutputType,
    check: Callable[[Any], object] | None,
    on_text: OnText | None,
) -> Any:
    """A reply that is of no use is asked for once more, with the reason."""
    for _ in range(2):
        reply = without_reasoning(await ask_for_text(workspace, role, model, request, on_text))
        try:
            if not reply:
                raise ValueError("it is empty")
            value = output.of_reply(reply)
            if check:
                check(value)
            return value
        except Misfit as misfit:
            problem = misfit.explain("reply")
        except ValueError as error:
            problem = str(error)
        said = {"role": "assistant", "content": reply or "(nothing)"}
        request = request.followed_by(said, user_message(f"That reply is wrong: {problem}. Write it again."))
    raise ModelError(f"the {role} gave no usable reply in two tries: {problem}")


async def ask_for_plan(
    workspace: Workspace,
    model: Model,
    request: Request,
    reply: PlanReply,
    parents: Origin = None,
    role: str = "planner",
) -> None:
    """Each step that it writes adds more nodes, which may outlast this call."""
    planner = _Planner(workspace, role, model, request, parents, reply)
    reply.author = workspace.add_call(planner).name
    reply.plan.written_by(reply.author)
    await workspace.driver.wait(planner)
    reply.plan.abandon()
    if isinstance(planner.error, PlanError | BrokenStream) and (reply.is_plan_text or reply.steps):
        reply.error = planner.error
    elif planner.error:
        await reply.plan.outcome()  # calls in flight finish, and are kept
        raise planner.error
