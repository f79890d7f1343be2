"""Hands a stored run over to its model, when a rerun cannot go as the run did.

The model is told what the journal's entries say was made, approved, denied and left in doubt, and begins the
task again. No old reply is read for what it meant, so the rules for reading replies are free to change.
"""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from planstream.asking.messages import paragraphs
from planstream.compiler.runtime.repeats import Repeats
from planstream.compiler.runtime.writes import Carried
from planstream.compiler.text import as_json, cut, without_tags
from planstream.resume.doubts import Doubt
from planstream.resume.encoding import Unstorable, decode, decode_error
from planstream.resume.past import RETIRED, Past, Trail, approves
from planstream.resume.stored_trace import plain
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import Rejected
from planstream.scheduler.limits import Usage
from planstream.scheduler.stores.tables import Entry
from planstream.traces.quotes import quoted_in
from planstream.traces.story import note
from planstream.traces.trace import strict
from planstream.workers.identity import Identities

INTRODUCTION = """\
The next task was begun earlier, and that work could not be taken up where it stopped. Its variables are gone.
Do what remains, and make none of its changes twice."""
LONGEST_VALUE = 500
LONGEST_REPLIES = 8_000


class HandedOver(Exception):
    """Tells the agent that its stored run has been handed over, and is to be started again."""


class Account:
    """What a journal's entries say of some of its calls, for a model that chooses actions.

    Entries do not say which values are untrusted or were narrowed. Where any may be, no value is told.
    """

    def __init__(self, host: ScopeHost, past: Past) -> None:
        self._past, self._run_id = past, host.run_id
        self.may_be_untrusted = host.workspace.catalog.may_be_untrusted
        self._replies = {
            t.node: _said(t.outcome) for t in past.trails.values() if "said" in (t.outcome or {})
        }
        self._narrows = any(re.search(r"(keep|extract)\(|\"want\"", text) for text in self._replies.values())

    def writes(self, trails: Iterable[Trail]) -> Iterator[tuple[str, Carried, Doubt | None]]:
        """For each that may have taken effect: a line, what later writes are compared with, and any doubt."""
        for trail in trails:
            intent, outcome = trail.intent, trail.outcome or {}
            if not intent or ("error" in outcome and _changed_nothing(outcome)):
                continue
            decision = self._past.decisions.get((trail.node, trail.digest, intent["id"]), {}).get("verdict")
            is_done = isinstance(decision, dict) or not outcome.keys().isdisjoint(("value", "unstorable"))
            value = decision["result"] if isinstance(decision, dict) else outcome.get("value")
            result = ("" if self._narrows else self._shown(value)) if is_done else None
            digests = [trail.digest]
            with suppress(KeyError, Unstorable):
                digests.append(Identities().digest([intent["tool"], decode(intent["final"])]))
            told = {"words": intent.get("words", ""), "variable": intent.get("variable", "")}
            made = Carried(name=trail.node, tool=intent["tool"], digests=digests, result=result, **told)  # type: ignore[typeddict-item]
            key = f"{self._run_id}:{self._past.generation}{intent['key']}"
            doubt = (
                None
                if is_done or decision is True
                else Doubt(key=key, digests=digests, raised="error" in outcome)
            )
            ending = "may have taken effect" if doubt else f"done {result and f'-> {result}'}".strip()
            if is_done or doubt:
                yield f"{self._heading(trail.node, intent)}: {ending}", made, doubt

    def decisions(self, *, only_denials: bool = False) -> Iterator[str]:
        for (node, of_call, doubt), entry in self._past.decisions.items():
            trail, verdict = self._past.trails.get((node, of_call)), entry["verdict"]
            if doubt or node.startswith(RETIRED) or (trail and trail.intent):
                continue
            if not approves(verdict):
                reason = self._shown(verdict) if verdict else ""
                yield f"{self._heading(node, entry)}: denied by a person. {reason}".strip()
            elif not only_denials:
                edits = f", with the edits {self._shown(verdict['edits'])}" if verdict is not True else ""
                yield f"{self._heading(node, entry)}: approved{edits}, but not yet made"

    def replies(self) -> str:
        """A joiner, or a nested agent's model, may have read untrusted text."""
        acts = r"(planner|actor|coder)#\d+" if self.may_be_untrusted else r".*"
        said = (f"{node}: {text}" for node, text in self._replies.items() if re.fullmatch(acts, node))
        return without_tags(cut("\n".join(said), LONGEST_REPLIES))

    def _heading(self, node: str, entry: Entry) -> str:
        traced = self._past.traced.get(node, {})
        arguments = entry.get("final") or entry.get("args") or traced.get("args")
        shown = self._shown(arguments) if arguments else ""
        return f"{node} = {entry.get('tool') or traced.get('tool', '')}({shown or '...'})"

    def _shown(self, value: Any) -> str:
        return "" if self.may_be_untrusted else without_tags(cut(as_json(plain(value)), LONGEST_VALUE))


def handover_entry(host: ScopeHost, past: Past) -> Entry:
    account = Account(host, past)
    writes = list(account.writes(past.trails.values()))
    sent = [choice["text"] for key, choice in past.choices.items() if key.startswith("<sent>#")]
    sections = {
        "What you had written, of which nothing runs now": account.replies(),
        "Changes made": "\n".join(line for line, _, _ in writes),
        "Decisions": "\n".join(account.decisions()),
        "The user has added": "\n".join(sent),
    }
    told = paragraphs(*(f"{title}:\n{text}" for title, text in sections.items() if text))
    values = [node["args"] for node in past.traced.values()] + [
        strict(c.args) for c in host.driver.calls if c.settled
    ]
    values += [plain((trail.outcome or {}).get("value")) for trail in past.trails.values()]
    values += [
        plain([entry.get("args"), entry.get("verdict")])
        for entry in (*past.requests.values(), *past.decisions.values())
    ]
    return {
        "type": "handover",
        "text": told,
        "quoted": quoted_in(told, values),
        "writes": [made for _, made, _ in writes],
        "doubts": [doubt for _, _, doubt in writes if doubt],
        "exposed": account.may_be_untrusted,
        "usage": dataclasses.asdict(_usage_in(past.trails.values())),
    }


def take_over(host: ScopeHost, handovers: Sequence[Entry]) -> list[Doubt]:
    """Begin a run with all that its handovers hold. Returns the writes that they left in doubt."""
    for handover in handovers:
        host.handover = paragraphs(host.handover or INTRODUCTION, handover["text"])
        host.story.notes.append(note("handover", handover["text"]))
        host.story.quoted += handover.get("quoted", ())
        host.workspace.part(Repeats).carried += handover["writes"]
        host.budget.count(Usage(**handover["usage"]))
        if handover["exposed"]:
            host.workspace.trust.mark("<before the handover>", None)
            host.workspace.trust.see_numbers()
    return [doubt for handover in handovers for doubt in handover["doubts"]]


def _said(outcome: Entry | None) -> str:
    chunks = (outcome or {})["said"]
    return "".join(chunk if isinstance(chunk, str) else f" {chunk[0]}({chunk[1]})" for chunk in chunks)


def _changed_nothing(outcome: Entry) -> bool:
    is_only_try = outcome["attempts"] <= 1 and "tried_before" not in outcome
    return "uncalled" in outcome or (is_only_try and isinstance(decode_error(outcome["error"]), Rejected))


def _usage_in(trails: Iterable[Trail]) -> Usage:
    usage = Usage()
    for outcome in filter(None, (trail.outcome for trail in trails)):
        usage.add(Usage(**outcome["usage"]) if "usage" in outcome else Usage(tool_calls=outcome["attempts"]))
    return usage
