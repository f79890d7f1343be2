"""What one client has, and the AG-UI events that tell it the rest."""

import dataclasses
import uuid
from collections.abc import Iterator
from typing import Any, TypeAlias

from ag_ui import core as ag

from planstream.ag_ui.facts import Ending, Fact
from planstream.ag_ui.names import call_id, digest, result_id, sent_in
from planstream.ag_ui.reading import KEY, Answer, Request
from planstream.chats.state import ChatState
from planstream.compiler.text import as_text
from planstream.runs.approval import ApprovalRequest

Events: TypeAlias = Iterator[ag.BaseEvent]

MOST_SEEN = 200  # messages that a client's state lists, and so that it can take back at once


class Client:
    """The client of one request."""

    def __init__(self, request: Request) -> None:
        self._sent = sent = request.sent
        self._ids: dict[str, Any] = {"thread_id": sent.thread_id, "run_id": sent.run_id}
        said = [m for m in sent.messages if isinstance(m, ag.AssistantMessage | ag.ReasoningMessage)]
        self._texts = {message.id: message.content or "" for message in said}
        self._calls = {call.id for m in said if m.role == "assistant" for call in m.tool_calls or ()}
        # A tool message under another id is the client's own, such as its answer to an interrupt.
        self._results = {
            m.tool_call_id for m in request.results.values() if m.id == result_id(m.tool_call_id)
        }
        self._answered = set(request.results)
        self._whole: dict[str, str] = {}  # by id, all the text that the facts have had
        self._renamed: dict[str, str] = {}
        self._open: dict[str, str] = {}  # by kind, the message that has not been ended
        self._run_id = ""
        self._seen = list(request.kept.seen) if request.kept else []
        self.agent: str | None = None

    def start(self) -> ag.BaseEvent:
        return ag.RunStartedEvent(protocol_version=ag.PROTOCOL_VERSION, **self._ids)

    def catch_up(self, messages: list[Any], state: ChatState) -> ag.BaseEvent:
        self._seen = list(map(digest, sent_in(state)[-MOST_SEEN:]))
        return ag.MessagesSnapshotEvent(messages=messages)

    def begin(self, run_id: str) -> Events:
        self._run_id = run_id
        yield from self._state()

    def tell(self, fact: Fact) -> Events:
        if fact.kind != "reasoning":
            yield from self._close("reasoning")
        match fact.kind:
            case "words" | "reasoning":
                yield from self._say(fact)
            case "call":
                if fact.is_clients and fact.id in self._answered:
                    self._results.add(fact.id)
                if fact.id not in self._calls:
                    self._calls.add(fact.id)
                    yield ag.ToolCallStartEvent(tool_call_id=fact.id, tool_call_name=fact.tool)
                    yield ag.ToolCallArgsEvent(tool_call_id=fact.id, delta=fact.text)
                    yield ag.ToolCallEndEvent(tool_call_id=fact.id)
            case "result" if fact.id in self._calls and fact.id not in self._results:
                self._results.add(fact.id)
                yield ag.ToolCallResultEvent(
                    message_id=result_id(fact.id), tool_call_id=fact.id, content=fact.text
                )
            case "progress" if fact.id in self._calls:
                yield _activity(f"{fact.id}<progress>", "progress", toolCallId=fact.id, text=fact.text)
            case "file":
                yield _activity(fact.id, "file", name=fact.tool, url=fact.text)
            case "handoff":
                self.agent = fact.text
                yield _activity(fact.id, "handoff", agent=fact.text)

    def answer(self, run_id: str, ending: Ending) -> Events:
        """An answer that is not text has had no words. Nor has one of which no facts were stored."""
        self._run_id = run_id  # another process may have taken the message first, under another
        text = as_text(ending.output) if ending.is_answered else ""
        own = {
            name: said for name, said in self._texts.items() if said and name.startswith(ending.run_id + ":<")
        }
        if text.strip() not in ("", *map(str.strip, own.values())):
            begun = [
                name for name in list(own)[-1:] if name not in self._whole and text.startswith(own[name])
            ]
            yield from self._say(Fact("words", begun[0] if begun else f"{ending.run_id}:<answer>", text))

    def end(self, ending: Ending) -> Events:
        yield from self._close("reasoning")
        yield from self._close("words")
        if ending.error:
            yield ag.RunErrorEvent(code=ending.error[0], message=ending.error[1])
            return
        if self._run_id:
            offer = ending.offer and dataclasses.asdict(ending.offer)
            yield from self._state(ended=digest(self._run_id), offer=offer)
        own = [each for each in ending.pending if each.kind == "external" and each.tool in ending.guests]
        outcome: Any = ag.RunFinishedCancelledOutcome() if ending.is_cancelled else None
        if interrupts := [self._interrupt(each, ending) for each in ending.pending if each not in own]:
            outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts)
        elif own:
            calls = [call_id(ending.run_id, each.node) for each in own]
            outcome = ag.RunFinishedSuccessOutcome(pending_tool_call_ids=calls)
        yield ag.RunFinishedEvent(result=ending.output, outcome=outcome, **self._ids)

    def _state(self, **more: Any) -> Events:
        """The rest of the state is the application's, and is left as it is."""
        self._seen = list(dict.fromkeys([*self._seen, digest(self._run_id)]))[-MOST_SEEN:]
        ours = {"agent": self.agent, "seen": self._seen, **{k: v for k, v in more.items() if v}}
        if self._sent.state is None:
            yield ag.StateSnapshotEvent(snapshot={KEY: ours})
        elif isinstance(self._sent.state, dict):
            yield ag.StateDeltaEvent.model_validate(
                {"delta": [{"op": "add", "path": f"/{KEY}", "value": ours}]}
            )

    def _say(self, fact: Fact) -> Events:
        whole = self._whole[fact.id] = self._whole.get(fact.id, "") + fact.text
        name = self._renamed.get(fact.id, fact.id)
        if (known := self._texts.get(name, "")).startswith(whole):
            return
        if not whole.startswith(known):  # the model was asked again, and has other words
            name, known = self._renamed.setdefault(fact.id, f"{name}{uuid.uuid4().hex[:8]}"), ""
        self._texts[name], is_words = whole, fact.kind == "words"
        if self._open.get(fact.kind) != name:
            yield from self._close(fact.kind)
            self._open[fact.kind] = name
            if is_words:
                yield ag.TextMessageStartEvent(message_id=name, role="assistant")
            else:
                yield ag.ReasoningStartEvent(message_id=name)
                yield ag.ReasoningMessageStartEvent(message_id=name)
        content = ag.TextMessageContentEvent if is_words else ag.ReasoningMessageContentEvent
        yield content(message_id=name, delta=whole[len(known) :])

    def _close(self, kind: str) -> Events:
        if (name := self._open.pop(kind, None)) and kind == "words":
            yield ag.TextMessageEndEvent(message_id=name)
        elif name:
            yield ag.ReasoningMessageEndEvent(message_id=name)
            yield ag.ReasoningEndEvent(message_id=name)

    def _interrupt(self, request: ApprovalRequest, ending: Ending) -> ag.Interrupt:
        return ag.Interrupt(
            id=f"{self._run_id}:{request.node}",
            reason="tool_call",
            message=f"{request.tool}: {request.reason}",
            tool_call_id=call_id(ending.run_id, request.node),
            response_schema=Answer.model_json_schema(),
            metadata={"kind": request.kind, "tool": request.tool, "args": request.args},
        )


def _activity(name: str, kind: str, /, **content: str) -> ag.BaseEvent:
    return ag.ActivitySnapshotEvent(message_id=name, activity_type=kind, content=content)
