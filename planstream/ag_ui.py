"""Serves a `Chat` to any front end that speaks AG-UI, the Agent-User Interaction protocol.

The chat on the server is the record of the conversation, and a request adds only its last user message, or
its answers to interrupts. Every id is made from that message's, so a request that is sent again, as after a
dropped connection, goes on with the same run and tells the client only what it lacks.

The client is sent no secret that a trace would hide. A tool's result is sent once its plan has ended, since
only then is it known whether the plan narrows it with `keep` or `extract`.

This needs the `ag-ui` extra.
"""

import base64
import dataclasses
import itertools
import logging
import uuid
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from typing import Any, Unpack

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from pydantic import BaseModel, Field, StrictBool, ValidationError

from planstream.chats.chat import Chat
from planstream.compiler.runtime.nodes import Narrowed
from planstream.compiler.text import as_json, as_text, cut, encodable
from planstream.models.protocol import text_of
from planstream.resume.stored_trace import plain
from planstream.runs.approval import ApprovalRequest, Decision, Done, Edited
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.runs.start import Settings, result_of
from planstream.runs.streaming import Run, Streamed
from planstream.scheduler.errors import JournalError, LimitExceeded, PlanstreamError, Stop, describe
from planstream.scheduler.events import CallEnded, CallStarted, Event, Words
from planstream.scheduler.limits import Budget
from planstream.scheduler.node import DONE, call_names
from planstream.scheduler.secrets import REDACTED, Redactor
from planstream.traces.trace import strict
from planstream.workers.documents import Document
from planstream.workers.images import Image
from planstream.workers.threads import on_thread

__all__ = ["stream"]

LONGEST_RESULT = 20_000  # characters

_Task = list[str | Image | Document]


class _Answer(BaseModel):
    """The answer to an interrupt."""

    approved: StrictBool
    reason: str | None = None
    edited_args: dict[str, Any] | None = Field(None, alias="editedArgs")
    result: Any = Field(None, description="For a call in doubt that did take effect, with approved false.")


class _BadRequest(PlanstreamError):
    """The error raised when a client asks for what the chat cannot do. The client is told its text."""


async def stream(
    chat: Chat[Any],
    request: ag.RunAgentInput | Mapping[str, Any],
    *,
    deps: Any = None,
    **settings: Unpack[Settings],
) -> AsyncGenerator[str, None]:
    """The body of a `text/event-stream` response to one AG-UI request. Closing it cancels the run.

    Args:
        chat: The conversation. Name it by the user whom you have authenticated, as well as by the thread.
        deps: As for `Chat.run`. So are `instructions`, `tools`, `model` and `limits`.
    """
    request = ag.RunAgentInput.model_validate(request)
    encode = EventEncoder().encode
    yield encode(ag.RunStartedEvent(thread_id=request.thread_id, run_id=request.run_id))
    redactor, client = Redactor(), None
    try:
        with Budget(settings.get("limits") or chat._home.first.limits).waiting_for_store():
            state = await on_thread(chat._keeper.read)
        redactor.learn(state.messages, [plain(variable.value) for variable in state.variables.values()])
        ending: Iterable[ag.BaseEvent] = ()
        for run_id, task, decisions in _read(
            request, chat.name, state.open.id if state.open else state.last_run
        ):
            for told in ending:
                if not isinstance(told, ag.RunFinishedEvent):
                    yield encode(told)
            client = _Client(request, run_id, redactor)
            if run_id == state.last_run and not state.open:  # only its response was lost
                answer = next(m for m in reversed(state.messages) if m["role"] == "assistant")
                ending = client.finish(text_of(answer))
                continue
            if run_id in state.runs:
                raise _BadRequest("The chat has gone on since that message. Send it with a new id.")
            options = {"run_id": run_id, "decisions": decisions, "deps": deps, **settings}
            async with _streamed(chat, task, options) as run:
                async for event in run:
                    for told in client.tell(event, run):
                        yield encode(told)
            if run.result.pending:
                ending = client.pause(run.result)
                break
            ending = client.finish(run.result.output)
        for told in ending:
            yield encode(told)
    except Exception as error:
        for told in client.results() if client else ():
            yield encode(told)
        message = encodable(_for_client(error, redactor))
        yield encode(ag.RunErrorEvent(message=message, code=type(error).__name__))


def _for_client(error: Exception, redactor: Redactor) -> str:
    """Any other error may quote a plan, a provider or a server, which the user is not to see."""
    redactor.learn(describe(error))
    problem: str = redactor.hide(describe(error))
    if isinstance(error, _BadRequest | Stop | LimitExceeded):
        return problem
    logging.getLogger("planstream").error("an AG-UI run failed: %s", problem)
    if isinstance(error, JournalError):
        return "The chat could not take this now. It may be answering, or waiting for a decision."
    return "The agent could not answer."


def _streamed(chat: Chat[Any], task: _Task | None, options: dict[str, Any]) -> Streamed[Any]:
    return Streamed(lambda watcher: chat._send(task, watcher.attach, **options))


def _read(
    request: ag.RunAgentInput, chat: str, latest: str | None
) -> list[tuple[str, _Task | None, dict[str, Decision] | None]]:
    """The runs that the request is about, each with its task or the decisions with which it goes on.

    There are two if the user has answered the interrupts of one message, and also written the next.
    """
    asked = {f"{chat}/{m.id}": m for m in request.messages if isinstance(m, ag.UserMessage)}
    last = [(name, list(map(_part, _parts_of(asked[name]))), None) for name in list(asked)[-1:]]
    if last and not request.resume:
        return [*last]
    if latest is None:
        raise _BadRequest("This chat has had no message yet.")
    decisions = {}
    for entry in request.resume or ():
        if entry.interrupt_id.startswith(f"{latest}:"):
            decisions[entry.interrupt_id.removeprefix(f"{latest}:")] = _decision(entry)
        elif list(asked)[-1:] != [latest]:  # if it is, this is a request of two runs that is sent again
            raise _BadRequest("That interrupt belongs to an earlier message.")
    return [(latest, None, decisions), *(last if latest in list(asked)[:-1] else ())]


def _parts_of(message: ag.UserMessage) -> list[Any]:
    return [ag.TextPart(text=message.content)] if isinstance(message.content, str) else message.content


def _part(part: Any) -> str | Image | Document:
    if isinstance(part, ag.TextPart):
        return part.text
    if not (isinstance(part, ag.ImagePart | ag.DocumentPart) and isinstance(part.source, ag.DataSource)):
        raise _BadRequest("A message may hold only text, and images or documents that are sent as data.")
    kind = Image if isinstance(part, ag.ImagePart) else Document
    return kind(base64.b64decode(part.source.value), part.source.mime_type)


def _decision(entry: ag.ResumeEntry) -> Decision:
    if entry.status == "cancelled":
        return False
    try:
        answer = _Answer.model_validate(entry.payload)
    except ValidationError:
        raise _BadRequest('Answer an interrupt with {"approved": true} or {"approved": false}.') from None
    if answer.approved:
        return True if answer.edited_args is None else _edited(answer.edited_args)
    return Done(answer.result) if "result" in answer.model_fields_set else answer.reason or False


def _edited(args: dict[str, Any]) -> Decision:
    """A client may send back the arguments that it was shown. A hidden one then keeps its value."""
    args = {name: value for name, value in args.items() if value != REDACTED}
    if REDACTED in as_json(args):
        raise _BadRequest(f"An edited argument holds {REDACTED}. Give all of its value, or leave it out.")
    return Edited(args) if args else True


@dataclasses.dataclass
class _Message:
    """A message of the model's. It is not `is_open` while it only repeats what the client has."""

    id: str
    text: str = ""
    is_open: bool = False
    unsaid: str = ""  # its end, while that may be the start of a secret


class _Client:
    """What one client knows of one run, and the events that tell it the rest."""

    def __init__(self, request: ag.RunAgentInput, run_id: str, redactor: Redactor) -> None:
        self._request = request
        self._redactor = redactor
        self._host: ScopeHost | None = None
        self._ended: list[CallEnded] = []  # the calls whose results have not been sent
        self._run_id = run_id
        said = [message for message in request.messages if isinstance(message, ag.AssistantMessage)]
        self._texts = {message.id: message.content or "" for message in said}
        self._calls = {call.id for message in said for call in message.tool_calls or ()}
        self._results = {m.tool_call_id for m in request.messages if isinstance(m, ag.ToolMessage)}
        self._message = _Message("")
        self._number = 0

    def tell(self, event: Event, run: Run[Any]) -> Iterator[ag.BaseEvent]:
        host = self._host = run._watcher.host
        assert host is not None
        match event:
            case Words():
                if event.message != self._number:
                    yield from self._begin(str(event.message))
                    self._number = event.message
                said, self._message.unsaid = self._redactor.hide_so_far(self._message.unsaid + event.text)
                yield from self._say(said)
            case CallStarted(tool="model") if "/" not in event.node:
                yield from self.results()
            case CallStarted(kind="tool"):
                yield from self._call(event.node, event.tool, event.args)
            case CallEnded(kind="tool") if event.state == DONE or self._id(event.node) in self._calls:
                yield from self._call(event.node, event.tool, host.driver.find(event.node).args)
                self._redactor.learn(strict(event.value), event.error and describe(event.error))
                self._ended.append(event)

    def results(self) -> Iterator[ag.BaseEvent]:
        """Of a result that the plan has narrowed, the client gets only what was kept."""
        ended, self._ended = self._ended, []
        kept = _kept(self._host) if ended and self._host else {}
        for event in ended:
            yield from self._result(event, kept.get(event.node, event.value))

    def pause(self, result: Result[Any]) -> Iterator[ag.BaseEvent]:
        yield from self.results()
        for request in result.pending:
            yield from self._call(_node_of(request), request.tool, request.args)
        interrupts = list(map(self._interrupt, result.pending))
        yield from self._end(outcome=ag.RunFinishedInterruptOutcome(interrupts=interrupts))

    def finish(self, output: Any) -> Iterator[ag.BaseEvent]:
        """An answer that a plan built has had no words."""
        yield from self.results()
        yield from self._say_the_rest()
        text = as_text(output := self._shown(output))
        earlier = (said for name, said in self._texts.items() if name.startswith(self._id("")))
        if text.strip() not in map(str.strip, itertools.chain([self._message.text], earlier)):
            yield from self._begin("answer")
            yield from self._say(text)
        yield from self._end(result=output)

    def _shown(self, value: Any) -> Any:
        self._redactor.learn(data := strict(value))
        return encodable(self._redactor.hide(data))

    def _id(self, name: str) -> str:
        return f"{self._run_id}:{name}"

    def _begin(self, name: str) -> Iterator[ag.BaseEvent]:
        yield from self._say_the_rest()
        if self._message.is_open:
            yield ag.TextMessageEndEvent(message_id=self._message.id)
        self._message = _Message(self._id(f"<{name}>"))

    def _say_the_rest(self) -> Iterator[ag.BaseEvent]:
        rest, self._message.unsaid = self._message.unsaid, ""
        yield from self._say(self._redactor.hide(rest))

    def _say(self, text: str) -> Iterator[ag.BaseEvent]:
        if not text:
            return
        message = self._message
        message.text += text
        if not message.is_open:
            if (known := self._texts.get(message.id)) is None:
                text = message.text
            elif known.startswith(message.text):
                return
            elif message.text.startswith(known):  # the client adds to a message that it has
                text = message.text.removeprefix(known)
            else:  # the model was asked again, and has other words
                message.id, text = f"{message.id}{uuid.uuid4().hex[:8]}", message.text
            message.is_open = True
            yield ag.TextMessageStartEvent(message_id=message.id, role="assistant")
        yield ag.TextMessageContentEvent(message_id=message.id, delta=encodable(text))

    def _call(self, node: str, tool: str, args: dict[str, Any]) -> Iterator[ag.BaseEvent]:
        shown = self._shown(args)
        if (call := self._id(node)) not in self._calls:
            self._calls.add(call)
            yield ag.ToolCallStartEvent(tool_call_id=call, tool_call_name=tool)
            yield ag.ToolCallArgsEvent(tool_call_id=call, delta=as_json(shown))
            yield ag.ToolCallEndEvent(tool_call_id=call)

    def _result(self, event: CallEnded, value: Any) -> Iterator[ag.BaseEvent]:
        call = self._id(event.node)
        if call not in self._results and (event.state == DONE or event.error):
            text = (
                as_text(self._shown(value)) if event.state == DONE else f"Error: {type(event.error).__name__}"
            )
            content = cut(text, LONGEST_RESULT)
            yield ag.ToolCallResultEvent(message_id=f"{call}<result>", tool_call_id=call, content=content)

    def _interrupt(self, request: ApprovalRequest) -> ag.Interrupt:
        return ag.Interrupt(
            id=self._id(request.node),
            reason="tool_call",
            message=self._shown(f"{request.tool}: {request.reason}"),
            tool_call_id=self._id(_node_of(request)),
            response_schema=_Answer.model_json_schema(),
            metadata={"kind": request.kind, "tool": request.tool, "args": self._shown(request.args)},
        )

    def _end(self, **ending: Any) -> Iterator[ag.BaseEvent]:
        yield from self._begin("")
        yield ag.RunFinishedEvent(thread_id=self._request.thread_id, run_id=self._request.run_id, **ending)


def _kept(host: ScopeHost) -> dict[str, Any]:
    """What may be shown of each call whose result was narrowed, of its equals and of the calls inside it."""
    origins = [origin for workspace in host.workspace.family() for origin in workspace.bindings.narrowed]
    if not (names := call_names(origins, Narrowed)):
        return {}
    records = result_of(host, None)._records
    written = {name: (node.tool, as_json(node.args)) for name, node in records.nodes.items()}
    hidden = {written[name] for name in names}
    return {
        name: records.details.get(name, {}).get("narrowed", REDACTED)
        for name in records.nodes
        if any(written[each] in hidden for each in (name, *records.enclosing(name)))
    }


def _node_of(request: ApprovalRequest) -> str:
    return request.node.partition("@")[0]
