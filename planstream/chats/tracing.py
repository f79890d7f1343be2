"""Puts a whole chat into a trace: each message with its plans and decisions, and the fields they quote."""

import functools
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from planstream.asking.notes import note_of
from planstream.chats.state import ChatState, OpenMessage, Turn
from planstream.models.attachments import readable
from planstream.models.protocol import Message
from planstream.resume.stored_trace import plain, stored_trace
from planstream.scheduler.errors import NotStored
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import CHAT_PREFIX
from planstream.traces.quotes import quoted_in
from planstream.traces.story import note
from planstream.traces.trace import Trace, strict


def in_chat(state: ChatState) -> Callable[[Trace], Trace]:
    """What adds the chat, as it is now, to a trace of its last run. Most results are never saved."""
    parts = {name: getattr(state, name).copy() for name in ("messages", "turns", "quoted", "variables")}
    return functools.partial(_with_chat, state.model_copy(update=parts), None)


def trace_in(store: Store, name: str) -> Trace:
    """The trace of a stored run, with its chat if it has one, or of the chat that is named `chat:NAME`."""
    entries = store.entries(name)
    if name.startswith(CHAT_PREFIX) and entries[0]["type"] != "run":
        trace, state = stored_trace(name, []), ChatState.from_entries(name.removeprefix(CHAT_PREFIX), entries)
    else:
        trace = stored_trace(name, entries)
        try:
            chat = entries[0]["chat"][0]
            state = ChatState.from_entries(chat, store.entries(CHAT_PREFIX + chat))
        except (KeyError, NotStored):
            return trace
    last = stored_trace("", [])
    with suppress(NotStored):
        last = stored_trace(state.open.run_id, store.entries(state.open.run_id)) if state.open else last
    return _with_chat(state, last, trace)


def _with_chat(state: ChatState, last: Trace | None, trace: Trace) -> Trace:
    """`last` is the trace of the open message's run, if that is not `trace`."""
    last = last or trace
    turns: list[Trace] = []
    if state.skipped:
        turns.append({"messages": [], "notes": [note("summary", state.summary.text)]})
    starts = [max(turn.start - state.skipped, 0) for turn in state.turns]
    for turn, (start, end) in zip(
        [Turn(start=0), *state.turns], itertools.pairwise([0, *starts, None]), strict=True
    ):
        if messages := list(map(_said, state.messages[start:end])):
            messages[0]["work"] &= not turn.id  # as the user's own words are noted, if they were handed on
            turns.append({"messages": messages, "run_id": turn.id, **turn.recap})
    if state.open:
        turns.append(_unanswered(state.open, last))
    texts = [part["text"] for turn in turns for part in (*turn["messages"], *turn.get("notes", ()))]
    texts += [message["text"] for message in trace.get("messages", ())]
    texts.append(
        str([trace["nodes"], trace["output"], trace.get("error")])
    )  # which may hold a variable's part
    values = [*state.quoted, *(plain(variable.value) for variable in state.variables.values())]
    if last is not trace:
        values += [node[key] for node in last["nodes"].values() for key in ("args", "value")]
    quoted = quoted_in("\n".join(texts), [*values, *trace.get("quoted", ())])
    return trace | {"turns": strict(turns), "quoted": quoted}


def _said(message: Message) -> dict[str, Any]:
    """Its `work` is what the user did not see: plans, and what came of them."""
    is_work = note_of(message).get("kind") == "work"
    return {"role": message["role"], "text": readable(message), "work": is_work}


def _unanswered(message: OpenMessage, trace: Trace) -> Trace:
    nodes = trace["nodes"].items()
    replies = [
        {"role": "assistant", "text": node["reply"], "work": True}
        for name, node in nodes
        if node.get("reply") and "/" not in name
    ]
    waiting = ", ".join(request["node"] for request in message.pending)
    why = f"It is paused at {waiting}." if waiting else trace.get("error") or ""
    return {
        "run_id": message.run_id,
        "messages": [*map(_said, [*message.history, {"role": "user", "content": message.task}]), *replies],
        "decisions": [
            {"node": name, "tool": node["tool"], "args": node["args"], **each}
            for name, node in nodes
            for each in node.get("decisions", ())
        ],
        "notes": [*trace.get("notes", ()), note("unanswered", why)],
    }
