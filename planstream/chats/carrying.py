"""Carries a chat's state into the run of one message, and what that run added back out of it."""

from collections import Counter, defaultdict
from contextlib import suppress
from types import GenericAlias
from typing import Any

from planstream.asking.compaction import BRIEF
from planstream.asking.messages import paragraphs
from planstream.asking.notes import noted
from planstream.asking.requests import EARLIER, UNTRUSTED
from planstream.asking.task import Task, asked_in
from planstream.chats.state import ChatState, Closed, OpenMessage, Variable
from planstream.compiler.compute.changes import Default
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.frames import UNBOUND
from planstream.compiler.runtime.leaks import EARLIER_RESULT, Leaks
from planstream.compiler.runtime.nodes import has_value, value_of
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
from planstream.models.protocol import Message, user_message
from planstream.resume.doubts import Doubt
from planstream.resume.encoding import Unstorable, decode, encode
from planstream.resume.handover import Account
from planstream.resume.recorder import Recorder
from planstream.runs.host import ScopeHost
from planstream.scheduler.node import DONE, Node
from planstream.workers.backends.remote import as_fetched

UNASKED_RESULTS = 4_000  # characters of the results that a plan used without showing them to its model
UNFINISHED = "That message was not answered: its run stopped part way. No change was made but those listed."
_EARLIER_CALLS = "<an earlier message>"


class Carrier:
    """The link between a chat and the run that answers its open message."""

    def __init__(self, state: ChatState, message: OpenMessage) -> None:
        self._state = state
        self._message = message
        self._restored: dict[str, Any] = {}  # the operand of each variable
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
        types = [getattr(tool.contract, "result_type", None) for tool in workspace.catalog.tools.values()]
        for name, variable in state.variables.items():
            try:
                value = _restored(variable, GenericAlias(tuple, tuple(types)))
            except Unstorable:  # its class has gone, and the model is told so if it uses the name
                workspace.bindings.lost.add(name)
                continue
            origin = EARLIER_RESULT if variable.private else None
            workspace.define_result(name, value, origin, untrusted=variable.untrusted)
            if variable.untrusted and not variable.private:
                Leaks.of(workspace).earlier.append(value)
            self._restored[name] = workspace.bindings.variables[name]

    def closed(self, *, answered: bool) -> Closed:
        """What the run has added to the chat. It must have ended, or been stopped."""
        assert self.host is not None
        host, state = self.host, self._state
        if settle := host.workspace.bindings.settle:  # it was stopped in the middle of a plan
            settle()
        trust, journal = host.workspace.trust, host.workspace.journal
        assert isinstance(journal, Recorder)
        account = Account(host, journal.past)
        unreplayed = list(account.writes(journal.unreached))  # only the journal knows of these
        lines = [line for line, _, _ in unreplayed]
        lines += account.decisions(only_denials=True) if journal.past.unreached else ()
        doubts = [*journal.doubts, *(doubt for _, _, doubt in unreplayed if doubt)]
        task = Task.of(asked_in(self._message.task), self._message.history)
        asked = [*task.history, task.message()]
        messages = host.messages[len(state.messages) :] or asked
        messages = [*messages, *(noted(user_message(text), kind="turn") for text in host.inbox.unheard)]
        return Closed(
            messages=jsonable(_with_report(host, messages, lines, answered=answered)),
            variables=self._variables(host),
            definitions=host.workspace.bindings.definitions,
            doubts=_doubts(host, doubts),
            carried=[] if answered else [*_carried(host), *(made for _, made, _ in unreplayed)],
            safe_words=sorted(trust.words.difference(state.safe_words)) if trust.marked else [],
            exposed=trust.saw_numbers,  # only now, since the report may have shown some
            asked=list(journal.past.requests),
            has_read=trust.has_read,
            results=host.workspace.namer.results,
        )

    def _variables(self, host: ScopeHost) -> dict[str, Variable | None]:
        variables, trust = host.workspace.bindings.variables, host.workspace.trust
        changed: dict[str, Variable | None] = {name: None for name in self._restored if name not in variables}
        for name, operand in variables.items():
            if operand is self._restored.get(name, UNBOUND):
                continue
            changed[name] = None
            if has_value(operand) and name in host.workspace.bindings.shapes:
                origin = operand.origin if isinstance(operand, Node) else None
                with suppress(Unstorable):
                    changed[name] = variable = _stored(as_fetched(value_of(operand)))
                    variable.untrusted = trust.is_marked(origin)
                    is_as_returned = isinstance(operand, ToolCall) and operand.callee.untrusted
                    variable.private = not is_as_returned and (
                        trust.has_read or Leaks.of(host.workspace).is_private(origin)
                    )
        return changed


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


def _stored(value: Any) -> Variable:
    variable = Variable(value=encode(value))
    if type(value) is Counter:
        variable.kind = "Counter"
    elif type(value) is defaultdict and isinstance(value.default_factory, Default):
        variable.kind, variable.default = "defaultdict", _stored(value.default_factory.template)
    return variable


def _restored(variable: Variable, hint: Any) -> Any:
    return _with_kind(decode(variable.value, hint), variable, hint)


def _with_kind(value: Any, variable: Variable, hint: Any) -> Any:
    if variable.kind == "Counter" and isinstance(value, dict):
        return Counter(value)
    if variable.default and isinstance(value, dict):
        items = {key: _with_kind(item, variable.default, hint) for key, item in value.items()}
        return defaultdict(Default(_restored(variable.default, hint)), items)
    return value


def _with_report(
    host: ScopeHost, messages: list[Message], unreplayed: list[str], *, answered: bool
) -> list[Message]:
    """The messages, and one more that tells the model whatever it does not yet know of how they ended."""
    view, progress = ResultsView(host.workspace, UNASKED_RESULTS), host.progress
    writes = "\n".join(filter(None, [view.writes(progress.told), *unreplayed]))
    changes = writes and f"Changes made:\n{writes}"
    results = view.trusted_results(progress.shown) if progress.shown else ""
    ending = "" if answered else UNFINISHED
    if answered and len(messages) > 1 and messages[-2]["role"] == "assistant":
        # A plan gave the answer, so the model never wrote it, and is not to think that it did.
        *messages, answer = messages
        messages.append(noted(answer, sent=None))
        trust = host.workspace.trust
        if answer.get(UNTRUSTED) and trust.gates:
            trust.read()
        is_withheld = answer.get(UNTRUSTED) and not trust.gates
        ending = EARLIER if is_withheld else f"The user was answered:\n{without_tags(answer['content'])}"
    if not (ending or changes or results):
        return messages
    report = user_message(paragraphs(results and f"Results:\n{results}", changes, ending))
    return [
        *messages,
        noted(report, kind="work", brief=paragraphs(changes, cut(ending, BRIEF)), writes=writes),
    ]
