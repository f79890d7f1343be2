"""Requests that wait in the journal for a person, and the decisions on them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import GenericAlias

from planstream.compiler.runtime.nodes import ToolCall
from planstream.resume.encoding import Unstorable, decode, digest, encode
from planstream.resume.past import Key, Past
from planstream.runs.approval import ApprovalRequest, Decision, Done, Why, arguments_of, request_of, why_of
from planstream.scheduler.errors import JournalError
from planstream.scheduler.node import DONE, Call, Node
from planstream.scheduler.stores.tables import Entry


def key_of(call: Call) -> Key:
    return call.name, digest([call.tool, call.args]) if isinstance(call, ToolCall) else ""


class Decisions:
    """A stored run's requests for a person, and the decisions that were made on them.

    A decision holds for one node with exactly those arguments and, if the call is in doubt, for that one try.
    """

    def __init__(self, past: Past, write: Callable[[Entry], None]) -> None:
        self._past = past
        self._write = write
        self._waiting: dict[ToolCall, tuple[Why, str | None]] = {}

    def take(self, run_id: str, decisions: Mapping[str, Decision]) -> None:
        """Record the caller's decisions. All are checked before any is kept."""
        entries = []
        for label, decision in decisions.items():
            request, doubt = self._past.requests.get(label), self._doubt_of(label)
            # Only a yes could repeat a write, so any other decision is on the try that is in doubt.
            if (request := request or doubt if decision is True else doubt or request) is None:
                asked = ", ".join(self._past.requests) or "none"
                raise JournalError(
                    f"run {run_id!r} has not asked about {label!r}. It has asked about: {asked}"
                )
            verdict = _verdict(label, decision, in_doubt=bool(request.get("doubt")))
            earlier = self._past.decisions.get((request["node"], request["digest"], request.get("doubt")))
            if earlier is None or earlier.get("shown") != request.get("shown"):
                entries += [request, {**request, "type": "decision", "verdict": verdict, "sent": True}]
            elif earlier["verdict"] != verdict and not (_denies(verdict) and _denies(earlier["verdict"])):
                raise JournalError(f"{label!r} of run {run_id!r} has already been decided the other way.")
        for entry in entries:
            self._add(entry)

    def _doubt_of(self, label: str) -> Entry | None:
        """Whoever has looked into a crash need not wait to be asked."""
        for (node, of_call), trail in self._past.trails.items():
            if label == node and trail.intent and not trail.outcome:
                return self._request((node, of_call), trail.intent["id"])
        return None

    def _request(self, key: Key, doubt: str | None) -> Entry:
        """A doubt has a label of its own, so that an earlier yes, sent again, does not repeat the call."""
        node, of_call = key
        approvals = sum(
            name == node and other != doubt and decision["verdict"] is True and "sent" in decision
            for (name, _, other), decision in (self._past.decisions.items() if doubt else ())
        )
        label = f"{node}@{approvals + 1}" if approvals else node
        return {"type": "request", "node": node, "digest": of_call, "doubt": doubt, "label": label}

    def on_doubt(self, call: ToolCall, doubt: str) -> Entry | None:
        return self._past.decisions.get((*key_of(call), doubt))

    def settles(self, key: Key) -> bool:
        """Whether a person has decided that this call is not to be made."""
        return key in self._past.settled

    def retract(self, decision: Entry) -> None:
        self._add({**decision, "verdict": None})

    def verdict(self, call: ToolCall) -> bool | str | None:
        """Return the stored verdict on a call, if there is one.

        An argument's default may have changed since, or be random. The call then gets what the person saw.
        """
        if (decision := self._past.decisions.get((*key_of(call), None))) is None:
            return None
        if decision["verdict"] is True and decision.get("shown") not in (None, digest(arguments_of(call))):
            kinds = map(type, arguments_of(call).values())
            try:
                call.checked = decode(decision["args"], GenericAlias(tuple, tuple(kinds)))
            except (KeyError, Unstorable):
                return None
        verdict: bool | str = decision["verdict"]
        return verdict

    def note_verdict(self, call: ToolCall, verdict: bool | str) -> None:
        self._add(self._request(key_of(call), None) | _shown(call) | {"type": "decision", "verdict": verdict})

    def pause_for(self, call: ToolCall, why: Why, doubt: str | None = None) -> Node:
        call.workspace.driver.note_wait(call, "approval")
        self._waiting[call] = why, doubt
        return Node()  # which nothing in this process will settle

    def requests(self, calls: list[Call]) -> list[ApprovalRequest]:
        """Those that hold the run up, and those whose arguments are known but whose turn has not come."""
        if all(call.settled for call in self._waiting):
            return []
        requests = []
        for call in calls:
            if not isinstance(call, ToolCall) or call.settled or call.checked is None:
                continue
            why, doubt = self._waiting.get(call) or (self._ahead_of_its_turn(call), None)
            if why:
                request = self._request(key_of(call), doubt)
                self._add(request if doubt else request | _shown(call))
                requests.append(request_of(call, why, request["label"]))
        return requests

    def _ahead_of_its_turn(self, call: ToolCall) -> Why | None:
        place = call.order.places.get(call)
        if not place or place.committed or call.twin or call.workspace.hooks.approve or call.callee.reflect:
            return None
        return why_of(call) if call.order.arrived.state == DONE and self.verdict(call) is None else None

    def _add(self, entry: Entry) -> None:
        self._past.add(entry)
        self._write(entry)


def _shown(call: ToolCall) -> Entry:
    entry: Entry = {"shown": digest(arguments := arguments_of(call))}
    with suppress(Unstorable):
        entry["args"] = encode(arguments)
    return entry


def _denies(verdict: object) -> bool:
    return verdict is False or isinstance(verdict, str)


def _verdict(node: str, decision: Decision, *, in_doubt: bool) -> object:
    if isinstance(decision, bool | str):
        return decision
    if not (isinstance(decision, Done) and in_doubt):
        allowed = "True, False, a reason to deny" + (", or Done(result)" if in_doubt else "")
        raise JournalError(f"the decision on {node!r} must be one of {allowed}, and not {decision!r:.60}")
    try:
        return {"result": encode(decision.result)}
    except Unstorable as what:
        raise JournalError(f"the result given for {node!r} holds {what}, which cannot be stored") from None
