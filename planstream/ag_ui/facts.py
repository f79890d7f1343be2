"""Turns a run's events into facts: what any client may be told of it, in order.

No fact has a secret that a trace would hide. A tool's result becomes one when its plan has ended, since only
then is it known whether the plan narrows it with `keep` or `extract`. A stored run keeps its facts, for a
client that comes later or to another process.
"""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from planstream.ag_ui.names import call_id
from planstream.ag_ui.reading import BadRequest
from planstream.chats.handoffs import HandedOn
from planstream.chats.state import ChatState
from planstream.compiler.prompts.results import narrowed_calls
from planstream.compiler.text import as_json, as_text, cut, encodable
from planstream.resume.stored_trace import plain
from planstream.runs.approval import ApprovalRequest
from planstream.runs.host import ScopeHost
from planstream.runs.offers import Offer
from planstream.runs.result import Result
from planstream.runs.start import result_of
from planstream.scheduler.errors import JournalError, LimitExceeded, Replaced, Stop, describe
from planstream.scheduler.events import CallEnded, CallStarted, Event, Progress, Reasoning, Words
from planstream.scheduler.node import DONE
from planstream.scheduler.secrets import REDACTED, Redactor
from planstream.traces.trace import strict
from planstream.workers.documents import files_in

LONGEST_RESULT = 20_000  # characters


class Fact(NamedTuple):
    """More of some words or reasoning, a call with its arguments, its progress or result, or a handoff.

    A file's `text` is its data URL, and its `tool` is its name.
    """

    kind: Literal["words", "reasoning", "call", "progress", "result", "file", "handoff"]
    id: str
    text: str
    tool: str = ""
    is_clients: bool = False


@dataclass(frozen=True, slots=True)
class Ending:
    """How a message ended, or paused, as a client may know it.

    Attributes:
        run_id: That of its last run, which is not the message's own after a handoff.
        guests: The names of the client's tools that the run had.
        error: A code and a text.
    """

    run_id: str = ""
    output: Any = None
    is_answered: bool = False
    is_cancelled: bool = False
    pending: Sequence[ApprovalRequest] = ()
    guests: Sequence[str] = ()
    offer: Offer | None = None
    error: tuple[str, str] | None = None


def redactor_for(state: ChatState) -> Redactor:
    redactor = Redactor()
    redactor.learn(
        state.messages, state.quoted, [plain(variable.value) for variable in state.variables.values()]
    )
    return redactor


def failure(error: Exception, redactor: Redactor) -> Ending:
    """Most errors may quote a plan, a provider or a server, which the user is not to see."""
    if isinstance(error, Replaced):
        return Ending(is_cancelled=True)
    redactor.learn(describe(error))
    text = redactor.hide(describe(error))
    if not isinstance(error, BadRequest | Stop | LimitExceeded):
        logging.getLogger("planstream").error("an AG-UI run failed: %s", text)
        text = "The agent could not answer."
    if isinstance(error, JournalError):
        text = "The chat could not take this now. It may be answering, or waiting for a decision."
    return Ending(error=(type(error).__name__, encodable(text)))


class Narrator:
    """Listens to the runs of one message, and gives each fact to `tell`."""

    def __init__(self, redactor: Redactor, tell: Callable[[Fact], None]) -> None:
        self._redactor = redactor
        self._tell = tell
        self._host: ScopeHost | None = None
        self._facts: dict[tuple[str, str], list[Fact]] = {}  # of the present run, by kind and id
        self._ended: list[CallEnded] = []  # the calls whose results are not yet facts
        self._unsaid: dict[str, Fact] = {}  # by kind, the end of a text, which may be the start of a secret

    def attach(self, host: ScopeHost) -> None:
        self.flush()
        spoken = host.spoken  # before a handoff. A resume counts from the start of its own run.
        self._host, self._facts, host.told = host, {}, self._for_journal
        host.driver.listeners.append(lambda event: self._hear(event, host, spoken))

    def _hear(self, event: Event, host: ScopeHost, spoken: int) -> None:
        if isinstance(event, CallStarted | CallEnded) and host.driver.find(event.node).guessed:
            return  # the plan may never get there
        match event:
            case Words():
                self._say(Fact("words", f"{host.run_id}:<{event.message - spoken}>", event.text))
            case Reasoning() if "/" not in event.node:
                self._say(Fact("reasoning", f"{host.run_id}:{event.node}<reasoning>", event.text))
            case Progress():
                self._tell(Fact("progress", call_id(host.run_id, event.node), self.shown(event.text)))
            case CallStarted(tool="model") if "/" not in event.node:
                self._results()
            case CallStarted(kind="tool"):
                self._call(host.run_id, event.node, event.tool, event.args)
            case CallEnded(kind="tool") if event.state == DONE or event.error:
                if event.state == DONE:
                    self._call(host.run_id, event.node, event.tool, host.driver.find(event.node).args)
                self._redactor.learn(strict(event.value), event.error and describe(event.error))
                self._ended.append(event)

    def flush(self) -> None:
        """Tell all that has been held back, now that the run has stopped."""
        self._results()
        for kind in list(self._unsaid):
            self._say_the_rest(kind)
        if self._host and isinstance(handed := self._host.budget.aborted, HandedOn):
            self._once(Fact("handoff", f"{self._host.run_id}:<handoff>", handed.to))

    def ending(self, result: Result[Any]) -> Ending:
        self.flush()
        for request in result.pending:
            self._call(result.run_id, request.node, request.tool, request.args)
        pending = [dataclasses.replace(each, args=self.shown(each.args)) for each in result.pending]
        if pending:
            return Ending(
                result.run_id, pending=pending, guests=[r.tool for r in pending if self._is_clients(r.tool)]
            )
        return self.answered(result.run_id, result.output, result.offer)

    def answered(self, run_id: str, output: Any, offer: Offer | None) -> Ending:
        shown = self.shown(output)
        return Ending(run_id, shown, True, offer=offer and Offer(offer.id, self.shown(offer.plan)))

    def shown(self, value: Any) -> Any:
        self._redactor.learn(data := strict(value))
        return encodable(self._redactor.hide(data))

    def _for_journal(self) -> list[Fact]:
        self.flush()
        return [each[0]._replace(text="".join(fact.text for fact in each)) for each in self._facts.values()]

    def _add(self, fact: Fact) -> None:
        self._facts.setdefault((fact.kind, fact.id), []).append(fact)
        self._tell(fact)

    def _once(self, fact: Fact) -> None:
        if (fact.kind, fact.id) not in self._facts:
            self._add(fact)

    def _say(self, fact: Fact) -> None:
        if self._unsaid.get(fact.kind, fact).id != fact.id:
            self._say_the_rest(fact.kind)
        before = self._unsaid[fact.kind].text if fact.kind in self._unsaid else ""
        said, unsaid = self._redactor.hide_so_far(before + fact.text)
        self._unsaid[fact.kind] = fact._replace(text=unsaid)
        if said:
            self._add(fact._replace(text=encodable(said)))

    def _say_the_rest(self, kind: str) -> None:
        if (rest := self._unsaid.pop(kind)).text:
            self._add(rest._replace(text=encodable(self._redactor.hide(rest.text))))

    def _call(self, run_id: str, node: str, tool: str, args: dict[str, Any]) -> None:
        self._once(
            Fact("call", call_id(run_id, node), as_json(self.shown(args)), tool, self._is_clients(tool))
        )

    def _is_clients(self, tool: str) -> bool:
        return self._host is not None and tool in self._host.workspace.catalog.guests

    def _results(self) -> None:
        ended, self._ended = self._ended, []
        if not (ended and self._host):
            return
        kept = _kept(self._host)
        for event in ended:
            value = kept.get(event.node, event.value)
            text = (
                as_text(self.shown(value)) if event.state == DONE else f"Error: {type(event.error).__name__}"
            )
            self._once(Fact("result", call_id(self._host.run_id, event.node), cut(text, LONGEST_RESULT)))
            for file in files_in(value):
                if file.name in text:  # or else it is under a secret's field
                    self._once(Fact("file", f"{self._host.run_id}:<{file.name}>", file.url, file.name))


def _kept(host: ScopeHost) -> dict[str, Any]:
    """What may be shown of each call whose result was narrowed, and of the calls inside it."""
    if not (hidden := narrowed_calls(list(host.workspace.family()))):
        return {}
    records = result_of(host, None)._records
    return {
        name: records.details.get(name, {}).get("narrowed", REDACTED)
        for name in records.nodes
        if not hidden.isdisjoint((name, *records.enclosing(name)))
    }
