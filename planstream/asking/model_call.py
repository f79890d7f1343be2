"""Model calls as nodes: one that is read whole, and one whose reply adds more nodes as it streams."""

import dataclasses
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

import anyio

from planstream.asking.output import OutputType, without_reasoning
from planstream.asking.turn import Turn
from planstream.compiler.runtime.workspace import Workspace
from planstream.models.protocol import (
    BrokenStream,
    Finish,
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

OnChunk = Callable[[str | ToolUse], bool | None]  # returns True to stop reading
Pace = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class ModelReply:
    text: str
    finish: Finish


async def read_reply(
    model: Model, request: Request, call: Call, on_chunk: OnChunk, pace: Pace | None
) -> ModelReply:
    """A stream that breaks before it has said anything is asked for again. Later ones raise."""
    begun = False
    if any(message.get(UNTRUSTED) for message in request.messages):
        said = [{"role": m["role"], "content": EARLIER} if m.get(UNTRUSTED) else m for m in request.messages]
        request = replace(request, messages=said)

    def note(chunk: str | ToolUse) -> bool | None:
        nonlocal begun
        begun = True
        return on_chunk(chunk)

    for delay in RETRY_DELAYS:
        try:
            return await _read(model, request, call, note, pace)
        except BrokenStream:
            if begun:
                raise
        await anyio.sleep(delay)
    return await _read(model, request, call, note, pace)


async def _read(
    model: Model, request: Request, call: Call, on_chunk: OnChunk, pace: Pace | None
) -> ModelReply:
    pieces: list[str] = []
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
                    pieces.append(chunk if isinstance(chunk, str) else "")
                    if on_chunk(chunk):
                        break
                    if pace:
                        await pace()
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
    return ModelReply("".join(pieces), finish)


def check_whole(finish: Finish) -> None:
    if finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


OnText = Callable[[str], bool | None]  # returns True to stop reading


class ModelCall(Call):
    """A reply goes through `hear` and `end`, whether it comes from the model or from the journal."""

    __slots__ = ("_chunks", "_model", "_on_text", "_request", "_workspace", "finish")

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
        if not self._workspace.journal.replay_or_hold(self):
            driver.submit(self)

    async def work(self) -> str:
        driver = self._workspace.driver
        if not self.pooled:
            driver.begin(self)
        return self.end((await read_reply(self._model, self._request, self, self.hear, driver.pace)).finish)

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
    __slots__ = ("_as_sent", "_written")

    def __init__(
        self,
        workspace: Workspace,
        role: str,
        model: Model,
        request: Request,
        parents: Origin,
        written: Turn,
    ) -> None:
        super().__init__(workspace, role, model, request, parents, None)
        self.pooled = False  # at concurrency=1 the tools could not otherwise overlap with it
        self._written = written
        self._as_sent: dict[ToolUse, ToolUse] = {}  # a wrong call is tidied for the history

    @property
    def said(self) -> list[str | ToolUse]:
        """Native calls in the order in which they became nodes, which is what names them."""
        uses = iter(
            [dataclasses.replace(self._as_sent[s.use], id=s.use.id) for s in self._written.steps if s.use]
        )
        ordered = (chunk if isinstance(chunk, str) else next(uses, None) for chunk in super().said)
        return [chunk for chunk in ordered if chunk is not None]

    def hear(self, chunk: str | ToolUse) -> bool:
        driver, plan = self._workspace.driver, self._written.plan
        self._chunks.append(chunk)
        if isinstance(chunk, str):
            driver.emit(PlanText(driver.now(), self.name, chunk))
        else:
            self._as_sent[chunk] = dataclasses.replace(chunk)
        was_complete, enough = plan.complete, self._written.take(chunk)
        if plan.complete and not was_complete:  # its writes may now start
            self._workspace.journal.note_reply(self)
        return enough

    def end(self, finish: Finish) -> str:
        self.finish = finish
        self._written.end(finish)
        return self._written.text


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
    written: Turn,
    parents: Origin = None,
    role: str = "planner",
) -> None:
    """Each step that it writes adds more nodes, which may outlast this call."""
    planner = _Planner(workspace, role, model, request, parents, written)
    written.plan.written_by(workspace.add_call(planner))
    written.author = planner.name
    await workspace.driver.wait(planner)
    written.plan.abandon()
    if isinstance(planner.error, PlanError | BrokenStream):
        written.error = planner.error
    elif planner.error:
        await written.plan.outcome()  # calls in flight finish, and are kept
        raise planner.error
