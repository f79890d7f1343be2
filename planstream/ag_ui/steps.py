"""Decides what a request asks of its chat, with no I/O.

A client sends its whole history each time. One that lacks something may have been cut, to edit or regenerate,
or may be from a dropped connection or a stale tab. Only the client's state tells these apart, so that lists
the messages which it has been shown, and nothing else is ever taken back.

    its last user message is    and                                           so it
    new                         it has dropped later ones that it was shown   takes those back, and sends it
                                otherwise                                     sends it
    the chat's last             it is edited, or its ended reply is dropped   takes it back, and sends it
                                otherwise                                     goes on with it
    an earlier one              it was shown all since                        takes those back too
                                otherwise                                     is refused
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from planstream.ag_ui.names import Name, call_id, digest, sent_in
from planstream.ag_ui.reading import CONTEXT, BadRequest, Request, Stale, decision_in, result_in, task_of
from planstream.asking.notes import note_of
from planstream.asking.task import Asked
from planstream.chats.sending import YES
from planstream.chats.state import ChatState, OpenMessage
from planstream.models.protocol import text_of
from planstream.runs.approval import Decision

GONE_ON = "The chat has gone on since that message. Load it again, or send the message with a new id."


@dataclass(frozen=True, slots=True)
class Step:
    """Sends a message or, with no `task`, goes on with one.

    Attributes:
        rewinds: How many messages to take back first, of which the last must be `latest`.
        replaces: Whether the chat waits only for the client's own tools, which a client need not answer.
    """

    run_id: str
    task: Asked | None = None
    decisions: dict[str, Decision] = field(default_factory=dict)
    rewinds: int = 0
    latest: str | None = None
    replaces: bool = False
    accept: str | None = None
    context: str = ""
    guests: list[dict[str, Any]] = field(default_factory=list)


def needs_whole(request: Request, state: ChatState) -> bool:
    """Whether the request is about a message that only a summary stands for in this state."""
    if not state.skipped:
        return False
    standing = set(sent_in(state))
    gone = {Name.of(run, state.name).message for run in state.runs if run not in standing}
    return not (request.asked and standing) or any(message.id in gone for message in request.asked[-2:])


def agent_before(steps: list[Step], state: ChatState) -> str | None:
    """Who has the chat when the steps begin, which a rewind may change."""
    turns = {turn.id: turn.agent for turn in state.turns}
    rewinds = steps[0].rewinds if steps else 0
    return turns.get(sent_in(state)[-rewinds], state.agent) if rewinds else state.agent


def steps_of(request: Request, state: ChatState) -> list[Step]:
    """There are two if the client has answered what one message waits for, and also written the next."""
    sent = sent_in(state)
    places = {Name.of(run_id, state.name).message: place for place, run_id in enumerate(sent)}
    accept, last = request.option("accept"), request.asked[-1] if request.asked else None
    if not isinstance(accept, str | None):
        raise BadRequest("An offer is accepted by its id, which is text.")
    task: Asked
    is_standing = state.offer is not None and state.offer.id == accept and not state.open
    if accept and (not last or accept in places or (is_standing and last.id in places)):  # it has no message
        message, task = accept, YES
    elif last:
        message, task = last.id, task_of(last)
    elif sent:
        return [Step(sent[-1], decisions=_decisions(request, state, is_latest=False))]
    elif request.sent.resume:
        raise BadRequest("This chat has had no message yet.")
    else:
        return []

    name = Name.new(message, task, request.sent.run_id)
    place = places.get(message)
    if place == len(sent) - 1 and not _is_redone(request, state, name, sent[-1]):
        return [Step(sent[-1], decisions=_decisions(request, state, is_latest=True))]
    if (run_id := name.run_id(state.name)) in state.runs:
        raise Stale(GONE_ON)
    seen = request.kept.seen if request.kept else [digest(sent[place])] if place is not None else []
    before = [places[each.id] for each in request.asked if each.id in places]
    ids = [each.id for each in request.sent.messages if each.role != "user"]
    if place is None and sent and any(each.startswith((f"{sent[-1]}:", f"{sent[-1]}>")) for each in ids):
        before = []  # it has the last reply, perhaps to an offer that it accepted with no message
    dropped = sent[place:] if place is not None else sent[max(before) + 1 :] if before else []
    if not all(digest(each) in seen for each in dropped):
        if place is not None:
            raise Stale(GONE_ON)
        dropped = []
    if accept and (dropped or not is_standing):
        raise Stale("That offer has lapsed, or has been run.")
    context = request.context()
    step = Step(run_id, task, accept=accept, context=context, guests=request.guests())
    if dropped:
        return [dataclasses.replace(step, rewinds=len(dropped), latest=sent[-1])]
    step = dataclasses.replace(step, context="" if context == _last_context(state) else context)
    if sent and (decisions := _decisions(request, state, is_latest=False)):
        return [Step(sent[-1], decisions=decisions), step]
    waits = state.open.pending if state.open else []
    return [dataclasses.replace(step, replaces=bool(waits) and waits == _for_client(state.open))]


def _is_redone(request: Request, state: ChatState, name: Name, latest: str) -> bool:
    """Whether the chat's last message is being edited or regenerated, and not merely sent again."""
    old = Name.of(latest, state.name)
    tasks = (m["content"] for m in reversed(state.messages) if note_of(m).get("kind") == "task")
    if name.content != (old.content or digest(state.open.task if state.open else next(tasks, ""))):
        return True
    if old.request == name.request or any(entry.status == "resolved" for entry in request.sent.resume or ()):
        return False
    if not state.open:
        _check_earlier(request, state)
    if not request.ends_with_user:
        return False
    if request.kept:
        return request.kept.ended == digest(latest)
    return bool(old.request) and not (state.open or request.sent.resume)


def _check_earlier(request: Request, state: ChatState) -> None:
    """Only the last message is read, so the edit of another would get the old answer."""
    names = (Name.of(run_id, state.name) for run_id in sent_in(state))
    contents = {name.message: name.content for name in names if name.content}
    for each in request.asked[:-1]:
        if each.id in contents and contents[each.id] != Name.new(each.id, task_of(each), "").content:
            raise BadRequest("An edited message must be the last of its request. Leave out what follows it.")


def _decisions(request: Request, state: ChatState, *, is_latest: bool) -> dict[str, Decision]:
    """Answers to an earlier message are in a request that has since had its new message taken."""
    decisions, start = {}, f"{state.latest}:"
    for entry in request.sent.resume or ():
        if entry.interrupt_id.startswith(start):
            decisions[entry.interrupt_id.removeprefix(start)] = decision_in(entry)
        elif not is_latest:
            raise BadRequest("That interrupt belongs to an earlier message.")
    for waiting in _for_client(state.open):
        if state.open and (result := request.results.get(call_id(state.open.run_id, waiting["node"]))):
            decisions[waiting["node"]] = result_in(result)
    return decisions


def _for_client(message: OpenMessage | None) -> list[dict[str, Any]]:
    """The pending requests that are calls of the client's own tools."""
    pending, own = (message.pending, [guest["name"] for guest in message.guests]) if message else ([], [])
    return [each for each in pending if each["kind"] == "external" and each["tool"] in own]


def _last_context(state: ChatState) -> str:
    texts = (text_of(message) for message in reversed(state.recent) if message["role"] == "user")
    return next((text for text in texts if text.startswith(CONTEXT)), "")
