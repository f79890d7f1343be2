"""Model calls. Every request to any model passes through `read_reply`.

That one function hides untrusted text, counts tokens against the budget, and asks again if a stream breaks.
The classes below make such a call a node of the run: one whose reply is read whole, and one whose reply adds
more nodes as it streams.
"""

import dataclasses
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import anyio

from planstream.asking.output import OutputType
from planstream.asking.reply import PlanReply
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.runtime.workspace import Workspace
from planstream.models.protocol import (
    BrokenStream,
    Finish,
    Message,
    Model,
    Request,
    ToolUse,
    closing,
    text_of,
    user_message,
)
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ModelError, PlanError, PlanstreamError, describe
from planstream.scheduler.events import PlanText
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call, Origin
from planstream.workers.contracts.contract import Misfit

CHARACTERS_PER_TOKEN = 4  # to estimate usage until a model reports it
RETRY_DELAYS = (0.5, 2)

UNTRUSTED = "untrusted"  # marks a message of the history whose words no model may read
EARLIER = "(An answer was given here. It is withheld, because it drew on untrusted text.)"

# The roles that choose actions, whose requests are searched for untrusted text.
ACTING_ROLES = ("planner", "replanner", "splitter", "critic", "coder", "actor")

OnChunk = Callable[[str | ToolUse], bool | None]  # returns True to stop reading


async def read_reply(
    workspace: Workspace, call: Call, model: Model, request: Request, hear: OnChunk, *, acts: bool = False
) -> Finish:
    """Send a request on behalf of `call`, and give each chunk of the reply to `hear`.

    If the model `acts`, the request is veiled. A stream that breaks before it has said anything is asked for
    again, and any other raises.
    """
    request = replace(
        request, messages=[_as_sent(m, workspace.trust if acts else None) for m in request.messages]
    )
    begun = False

    def note(chunk: str | ToolUse) -> bool | None:
        nonlocal begun
        begun = True
        return hear(chunk)

    for delay in RETRY_DELAYS:
        try:
            return await _read(workspace.driver, call, model, request, note)
        except BrokenStream:
            if begun:
                raise
        await anyio.sleep(delay)
    return await _read(workspace.driver, call, model, request, note)


def _as_sent(message: Message, trust: Trust | None) -> Message:
    if message.get(UNTRUSTED):
        return {"role": message["role"], "content": EARLIER}
    if trust and trust.marked and (veiled := trust.veil_text(text_of(message))) != text_of(message):
        return {**message, "content": veiled}
    return message


async def _read(driver: Driver, call: Call, model: Model, request: Request, hear: OnChunk) -> Finish:
    finish = Finish()
    # Estimates count against the budget as they go, and the model's own figures replace them.
    read = _tokens(
        sum(len(text_of(message)) for message in request.messages) + sum(map(len, map(str, request.tools)))
    )
    length = written = 0
    budget, usage = call.budget, call.usage or Usage()
    budget.admit_model_call(read)
    usage.add(Usage(model_calls=1, input_tokens=read))
    call.usage, call.model = usage, model
    try:
        async with closing(model.stream(request)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Finish):
                    finish = chunk
                elif chunk:
                    length += len(chunk if isinstance(chunk, str) else chunk.name + chunk.arguments)
                    budget.admit_tokens(0, _tokens(length) - written)
                    usage.output_tokens += _tokens(length) - written
                    written = _tokens(length)
                    if hear(chunk):
                        break
                    if driver.pace:
                        await driver.pace()
    except PlanstreamError:
        raise
    except Exception as error:
        raise ModelError(f"the model failed: {describe(error)}") from error
    finally:
        correction = Usage(
            input_tokens=0 if finish.input_tokens is None else finish.input_tokens - read,
            output_tokens=0 if finish.output_tokens is None else finish.output_tokens - written,
            cached_tokens=finish.cached_tokens,
            reasoning_tokens=finish.reasoning_tokens,
        )
        budget.count(correction)
        usage.add(correction)
    return finish


async def read_text(workspace: Workspace, call: Call, model: Model, request: Request) -> str:
    """The whole reply, for a node that is not a `ModelCall`, such as an `extract`."""
    chunks: list[str | ToolUse] = []
    check_whole(await read_reply(workspace, call, model, request, chunks.append))
    return without_reasoning("".join(chunk for chunk in chunks if isinstance(chunk, str)))


def check_whole(finish: Finish) -> None:
    if finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


OnText = Callable[[str], bool | None]  # returns True to stop reading


class ModelCall(Call):
    """A node that asks a model.

    A reply goes through `hear` and `end`, whether it comes from the model or from the journal.
    """

    __slots__ = ("_acts", "_chunks", "_model", "_on_text", "_request", "_workspace", "finish")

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
        self._workspace = workspace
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
        if not self._workspace.hooks.journal.replay_or_hold(self):
            driver.submit(self)

    async def work(self) -> str:
        workspace = self._workspace
        if not self.pooled:
            workspace.driver.begin(self)
        return self.end(
            await read_reply(workspace, self, self._model, self._request, self.hear, acts=self._acts)
        )

    def hear(self, chunk: str | ToolUse) -> bool | None:
        if not isinstance(chunk, str):
            return None
        self._chunks.append(chunk)
        return self._on_text(chunk) if self._on_text else None

    def forget(self) -> None:
        self._chunks.clear()

    def end(self, finish: Finish) -> str:
        self.finish = finish
        check_whole(finish)
        return "".join(map(str, self._chunks))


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

    def hear(self, chunk: str | ToolUse) -> bool:
        driver, plan = self._workspace.driver, self._reply.plan
        self._chunks.append(chunk)
        if isinstance(chunk, str):
            driver.emit(PlanText(driver.now(), self.name, chunk))
        else:
            self._as_sent[chunk] = dataclasses.replace(chunk)
        was_complete, enough = plan.complete, self._reply.take(chunk)
        if plan.complete and not was_complete:  # its writes may now start
            self._workspace.hooks.journal.note_reply(self)
        return enough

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
    reply.plan.written_by(workspace.add_call(planner).name)
    reply.author = planner.name
    await workspace.driver.wait(planner)
    reply.plan.abandon()
    if isinstance(planner.error, PlanError | BrokenStream):
        reply.error = planner.error
    elif planner.error:
        await reply.plan.outcome()  # calls in flight finish, and are kept
        raise planner.error
