"""What a client is told of the messages that have ended, taken from the chat and from its stored runs."""

import base64
from contextlib import suppress
from typing import Any

from ag_ui import core as ag

from planstream.ag_ui.facts import Fact, redactor_for
from planstream.ag_ui.names import Name, result_id, sent_in
from planstream.asking.notes import note_of
from planstream.asking.task import Content, asked_in
from planstream.chats.state import ChatState
from planstream.compiler.text import encodable
from planstream.models.protocol import Message, text_of
from planstream.scheduler.errors import NotStored
from planstream.scheduler.stores.store import Store
from planstream.workers.images import Image

IN_FULL = 20  # of a snapshot's last messages have their calls. Each costs a read of the store.


def runs_of(state: ChatState, run_id: str) -> list[str]:
    """The ended runs of one message: its own, and one for each handoff."""
    return [run for run in state.runs if run == run_id or run.startswith(f"{run_id}>")]


def stored_facts(store: Store | None, runs: list[str]) -> list[Fact]:
    """This blocks. A run that was pruned, or that no client asked for, has none."""
    facts: list[Fact] = []
    for run in runs if store else ():
        with suppress(NotStored):
            told = [entry for entry in (store.entries(run) if store else ()) if entry["type"] == "told"]
            facts += (Fact(*fact) for entry in told[-1:] for fact in entry["facts"])
    return facts


def turns_of(state: ChatState) -> dict[str, list[Message]]:
    """By run_id, what each of the user's messages has added. The state must be whole."""
    starts = [(turn.id, turn.start) for turn in state.turns if turn.id]
    ends = [start for _, start in starts[1:]] + [len(state.messages)]
    return {run_id: state.messages[start:end] for (run_id, start), end in zip(starts, ends, strict=False)}


def answer_in(messages: list[Message]) -> str | None:
    answers = [m for m in messages if m["role"] == "assistant" and note_of(m).get("kind") == "turn"]
    return text_of(answers[-1]) if answers else None


def snapshot(store: Store | None, state: ChatState) -> list[Any]:
    """The conversation up to the user's last message, whose reply is then told as it goes. This blocks."""
    sent, turns, redactor = sent_in(state), turns_of(state), redactor_for(state)
    messages: list[Any] = []
    for left, run_id in zip(range(len(sent), 0, -1), sent, strict=True):
        tasks = [m["content"] for m in turns.get(run_id, ()) if note_of(m).get("kind") == "task"]
        tasks += [state.open.task] if state.open and left == 1 else []
        if tasks:  # one that was refused has left the history
            messages.append(
                ag.UserMessage(id=Name.of(run_id, state.name).message, content=_content(tasks[0]))
            )
        if left > 1:
            facts = stored_facts(store, runs_of(state, run_id)) if left <= IN_FULL else []
            answer = encodable(redactor.hide(answer_in(turns[run_id]) or ""))
            if answer.strip() not in ("", *(fact.text.strip() for fact in facts if fact.kind == "words")):
                facts.append(Fact("words", f"{run_id}:<answer>", answer))
            calls = {fact.id for fact in facts if fact.kind == "call"}
            messages += (_message(fact) for fact in facts if fact.kind != "result" or fact.id in calls)
    return messages


def _content(content: Content) -> Any:
    task = asked_in(content)
    if isinstance(task, str):
        return encodable(task)
    parts: list[Any] = []
    for item in task:
        if isinstance(item, str):
            parts.append(ag.TextPart(text=encodable(item)))
        else:
            source = ag.DataSource(value=base64.b64encode(item.data).decode(), mime_type=item.media_type)
            parts.append((ag.ImagePart if isinstance(item, Image) else ag.DocumentPart)(source=source))
    return parts


def _message(fact: Fact) -> Any:
    match fact.kind:
        case "call":
            call = ag.ToolCall(id=fact.id, function=ag.FunctionCall(name=fact.tool, arguments=fact.text))
            return ag.AssistantMessage(id=fact.id, tool_calls=[call])
        case "result":
            return ag.ToolMessage(id=result_id(fact.id), tool_call_id=fact.id, content=fact.text)
        case "reasoning":
            return ag.ReasoningMessage(id=fact.id, content=fact.text)
        case "file":
            content = {"name": fact.tool, "url": fact.text}
            return ag.ActivityMessage(id=fact.id, activity_type="file", content=content)
        case "handoff":
            return ag.ActivityMessage(id=fact.id, activity_type="handoff", content={"agent": fact.text})
    return ag.AssistantMessage(id=fact.id, content=fact.text)
