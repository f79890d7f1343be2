"""Carries a chat's state into the run of one message, and what that run added back out of it."""

import itertools
import re
import uuid
from collections.abc import Iterator
from typing import Any

from planstream.asking.compaction import BRIEF
from planstream.asking.messages import paragraphs
from planstream.asking.notes import note_of, noted
from planstream.asking.requests import EARLIER, UNTRUSTED
from planstream.asking.task import Task, asked_in
from planstream.chats.state import ChatState, Closed, OpenMessage, StoredOffer, quoting_text
from planstream.chats.variables import Variables
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.repeats import Repeats
from planstream.compiler.runtime.sameness import digests_of, variable_of, words_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.writes import (
    Carried,
    Writes,
    is_in_doubt,
    is_superseded,
    may_have_taken_effect,
)
from planstream.compiler.text import cut, jsonable, without_tags
from planstream.models.profile import CAPABLE, profile_of
from planstream.models.protocol import Message, text_of, user_message
from planstream.resume.doubts import Doubt
from planstream.resume.driving import output_entry
from planstream.resume.handover import Account
from planstream.resume.recorder import Recorder
from planstream.resume.stored_trace import LONGEST_ARGUMENT, plain
from planstream.runs.host import ScopeHost
from planstream.runs.offers import Offers
from planstream.runs.start import about, decisions_of
from planstream.scheduler.node import DONE, Node
from planstream.traces.files import fitted
from planstream.traces.quotes import quoted_in
from planstream.traces.story import note
from planstream.traces.trace import strict
from planstream.workers.backends.remote import as_fetched

UNASKED_RESULTS = 24_000  # characters of the results that a plan used without showing them to its model
UNFINISHED = "That message was not answered: its run stopped part way. No change was made but those listed."
REFUSED = f"{UNFINISHED}\nIts last request was refused, so what was new in that is left out."
HANDED_ON = "The chat has been passed on to you, {}. The user's message follows again. Do what remains of it."
DROPPED = "Your offer was dropped, so write out its steps if the user agrees: {}"
UNKEPT = "These variables could not be kept, and have no value from here on:"
SUMMARY = "A summary of this conversation's earlier messages, which are left out:"
_EARLIER_CALLS = "<an earlier message>"


class Carrier:
    """The link between a chat and the run that answers its open message or, with none, prepares for one."""

    def __init__(self, state: ChatState, message: OpenMessage | None) -> None:
        self._state = state
        self._message = message
        self.host: ScopeHost | None = None

    def attach(self, host: ScopeHost) -> None:
        self.host, workspace, state = host, host.workspace, self._state
        workspace.namer.results = state.results
        workspace.part(Repeats).carried += state.carried
        workspace.bindings.definitions.update(state.definitions)
        workspace.trust.words.update(state.safe_words)
        if state.exposed:
            workspace.trust.see_numbers()
        if state.has_read:
            workspace.trust.read()
        if state.exposed or any(variable.untrusted for variable in state.variables.values()):
            workspace.trust.mark(_EARLIER_CALLS, None)
        self._variables = Variables(workspace, state.variables)
        if message := self._message:
            host.offers = Offers(message.offer, message.accepts)
            if message.sent_as:
                host.story.notes.append(note("handoff", f"It was passed on to {state.agent}."))

    @property
    def history(self) -> list[Message]:
        """What its model is sent before the message."""
        summary = self._state.summary
        text = paragraphs(SUMMARY, summary.text, summary.writes and f"Changes made:\n{summary.writes}")
        return [*([noted(user_message(text), kind="summary")] if summary.text else []), *self._state.recent]

    def closed(self, *, answered: bool, handed_to: str | None = None, output: Any = None) -> Closed:
        """What the message's run has added to the chat. It must have ended, or been stopped."""
        assert self.host is not None
        assert self._message is not None
        host, message = self.host, self._message
        if settle := host.workspace.bindings.settle:  # it was stopped in the middle of a plan
            settle()
        journal = host.workspace.journal
        assert isinstance(journal, Recorder)
        account = Account(host, journal.past)
        unreplayed = list(account.writes(journal.unreached))  # only the journal knows of these
        lines = [line for line, _, _ in unreplayed]
        lines += account.decisions(only_denials=True) if journal.past.unreached else ()
        doubts = [*journal.doubts, *(doubt for _, _, doubt in unreplayed if doubt)]
        task = Task.of(asked_in(message.task), message.history)
        messages = host.messages[len(self.history) :] or [*task.history, task.message()]
        accepted = max((i for i, m in enumerate(messages, 1) if m["role"] == "assistant"), default=0)
        refused = messages[accepted:] if message.refused_by and not answered else []
        suspects = []
        if message.refused_by == "unknown":
            suspects, refused = list(range(accepted, accepted + len(refused))), []
        messages = messages[: len(messages) - len(refused)]
        lines[:0] = filter(None, (note_of(each).get("writes") for each in refused))
        messages += (noted(user_message(text), kind="turn") for text in host.inbox.unheard)
        if handed_to:  # the next agent is given the user's words itself
            messages = [noted(each, kind="work") for each in messages]
        ending = HANDED_ON.format(handed_to) if handed_to else REFUSED if refused else UNFINISHED
        writes = [*_carried(host), *(made for _, made, _ in unreplayed)]
        outcome = {"run_id": message.run_id, **(output_entry(output) if answered else {})}
        return self._changes(
            _with_report(host, messages, lines, "" if answered else ending),
            doubts=_doubts(host, doubts),
            writes=writes,
            carried=[] if answered else writes,
            asked=list(journal.past.requests),
            offer=self._offer(host) if answered else None,
            agent=handed_to,
            suspects=suspects,
            steered=dict.fromkeys([*message.steered, *host.inbox.ids], outcome),
        )

    def prepared(self, report: str) -> Closed:
        """What a run of `prepare` has added. An offer lapses if a name that it may use has changed."""
        state = self._state
        brief = cut(report, BRIEF)
        closed = self._changes(
            [noted(user_message(report), kind="work", brief=brief)],
            doubts=state.doubts,
            carried=state.carried,
        )
        if state.offer:
            code = " ".join([state.offer.plan, *(each.text for each in state.definitions.values())])
            changed = {*closed.variables, *dict(closed.definitions.items() ^ state.definitions.items())}
            closed.offer = state.offer if changed.isdisjoint(re.findall(r"\w+", code)) else None
        return closed

    def _changes(self, messages: list[Message], **rest: Any) -> Closed:
        assert self.host is not None
        workspace, trust = self.host.workspace, self.host.workspace.trust
        variables = self._variables.changed()
        if unkept := "\n".join(
            f"{name}, which holds {what}" for name, what in self._variables.unkept.items()
        ):
            messages = [*messages, noted(user_message(f"{UNKEPT}\n{unkept:.2000}"), kind="work")]
        recap = self._recap()
        text = "\n".join(
            [quoting_text(messages, variables.values()), *(each["text"] for each in recap["notes"])]
        )
        return Closed(
            messages=jsonable(messages),
            quoted=quoted_in(text, self._values(text)),
            recap={key: value for key, value in recap.items() if value},
            variables=variables,
            definitions=workspace.bindings.definitions,
            safe_words=sorted(trust.words.difference(self._state.safe_words)) if trust.marked else [],
            exposed=trust.saw_numbers,  # only now, since the report may have shown some
            has_read=trust.has_read,
            results=workspace.namer.results,
            **rest,
        )

    def _recap(self) -> dict[str, Any]:
        assert self.host is not None
        host, told = self.host, about(self.host)
        decisions = [
            {"node": name, "tool": call.tool, "args": _briefly(call.args), **each}
            for name, on_call in decisions_of(host).items()
            for each in on_call
            if (call := host.driver.find(name))
        ]
        return {
            "run_id": host.run_id,
            "silence": told["silence"],
            "notes": told["notes"],
            "decisions": decisions,
        }

    def _values(self, text: str) -> Iterator[Any]:
        """All that the run's messages can have quoted: its calls, and the variables that they name."""
        assert self.host is not None
        yield from self.host.story.quoted
        yield from (each.get("before") for on_call in decisions_of(self.host).values() for each in on_call)
        calls = [call for call in self.host.driver.calls if isinstance(call, ToolCall)]
        # By identity, since one large value may be the argument of many calls.
        arguments = {(name, id(value)): value for call in calls for name, value in call.args.items()}
        named = ({name: value} for (name, _), value in arguments.items() if not isinstance(value, Node))
        results = (as_fetched(call.value) for call in calls if not (call.reused or call.value is None))
        for value in itertools.chain(named, results):
            yield jsonable(value)
        for name in self._state.variables.keys() & set(re.findall(r"\w+", text)):
            yield plain(self._state.variables[name].value)

    def _offer(self, host: ScopeHost) -> StoredOffer | None:
        if not (host.offers and host.offers.made):
            return None
        is_plain = not host.workspace.trust.holds_text
        return StoredOffer(id=uuid.uuid4().hex, plan=host.offers.made, is_plain=is_plain)


def _briefly(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: fitted(value, LONGEST_ARGUMENT) for name, value in strict(arguments).items()}


def _doubts(host: ScopeHost, doubts: list[Doubt]) -> list[Doubt]:
    for write in (write for inner in host.workspace.family() for write in inner.part(Writes).made):
        if write.started is None or write.callee.policy.nested:  # the writes inside that one speak for it
            continue
        digests = digests_of(write)
        if write.state == DONE:
            doubts = [doubt for doubt in doubts if set(digests).isdisjoint(doubt["digests"])]
        elif is_in_doubt(write) or (write.callee.idempotent and not is_superseded(write)):
            doubts.append(Doubt(key=write.idempotency_key, digests=digests, raised=write.error is not None))
    return doubts


def _carried(host: ScopeHost) -> list[Carried]:
    """A task lasts until it is answered, so the next message must not make these writes again unasked."""
    carried = list(host.workspace.part(Repeats).carried)
    for inner in host.workspace.family():
        view = ResultsView(inner, to=host.workspace)
        carried += [
            Carried(
                name=f"{write.name} of an earlier message",
                tool=write.tool,
                digests=digests_of(write),
                words=words_of(write),
                variable="" if inner.outer else variable_of(write),
                result=view.result_of(write) if write.state == DONE else None,
            )
            for write in inner.part(Writes).made
            if may_have_taken_effect(write)
        ]
    return carried


def _with_report(
    host: ScopeHost, messages: list[Message], unreplayed: list[str], ending: str
) -> list[Message]:
    """The messages, and one more that tells the model whatever it does not yet know of how they ended.

    Only those that were not answered have an `ending`.
    """
    view, progress = ResultsView(host.workspace, unasked_room(host)), host.progress
    writes = "\n".join(filter(None, [view.writes(progress.told), *unreplayed]))
    changes = writes and f"Changes made:\n{writes}"
    results = view.trusted_results(progress.shown) if progress.shown else ""
    if not ending and len(messages) > 1 and messages[-2]["role"] == "assistant":
        # A plan gave the answer, so the model never wrote it, and is not to think that it did.
        *messages, answer = messages
        is_as_written = f'"{answer["content"]}"' in text_of(messages[-1])
        messages.append(noted(answer, sent=None))
        trust = host.workspace.trust
        if answer.get(UNTRUSTED) and trust.gates:
            trust.read()
        said = " as your plan has it." if is_as_written else f"\n{without_tags(answer['content'])}"
        ending = EARLIER if answer.get(UNTRUSTED) and not trust.gates else f"The user was answered:{said}"
    dropped = DROPPED.format(host.offers.problem) if host.offers and host.offers.problem else ""
    if not (ending or changes or results or dropped):
        return messages
    report = user_message(paragraphs(results and f"Results:\n{results}", changes, ending, dropped))
    return [
        *messages,
        noted(report, kind="work", brief=paragraphs(changes, cut(ending, BRIEF)), writes=writes),
    ]


def unasked_room(host: ScopeHost) -> int:
    profile = profile_of(host.model) if host.own_model else CAPABLE
    return min(profile.room(UNASKED_RESULTS), (host.workspace.context or profile.context) // 6)
