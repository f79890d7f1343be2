"""Requests that wait in the journal for a person, and the decisions on them."""

from collections.abc import Callable, Mapping

from planstream.approval import ApprovalRequest, Decision, Done, Why, request_of, why_of
from planstream.compiler.nodes import ToolCall
from planstream.resume.past import Key, Past
from planstream.scheduler.errors import JournalError
from planstream.scheduler.node import DONE, Call, Node
from planstream.scheduler.stores.tables import Entry
from planstream.workers.values import Unstorable, digest, encode


def key_of(call: Call) -> Key:
    return call.name, digest([call.tool, call.args]) if isinstance(call, ToolCall) else ""


class Decisions:
    """A decision holds for one node with exactly those arguments and, if it is in doubt, for that one try."""

    def __init__(self, past: Past, write: Callable[[Entry], None]) -> None:
        self._past = past
        self._write = write
        self._waiting: dict[ToolCall, tuple[Why, str | None]] = {}

    def take(self, run_id: str, decisions: Mapping[str, Decision]) -> None:
        """All are checked before any is kept."""
        entries = []
        for node, decision in decisions.items():
            if (request := self._past.requests.get(node) or self._doubt_of(node)) is None:
                asked = ", ".join(self._past.requests) or "none"
                raise JournalError(
                    f"run {run_id!r} has not asked about {node!r}. It has asked about: {asked}"
                )
            verdict = _verdict(node, decision, in_doubt=bool(request.get("doubt")))
            earlier = self._past.decisions.get((node, request["digest"], request.get("doubt")))
            if earlier is None:
                entries += [request, {**request, "type": "decision", "verdict": verdict}]
            elif (earlier["verdict"] is True) != (verdict is True):
                raise JournalError(f"{node!r} of run {run_id!r} has already been decided the other way.")
        for entry in entries:
            self._add(entry)

    def _doubt_of(self, node: str) -> Entry | None:
        """Whoever has looked into a crash need not wait to be asked."""
        for (name, of_call), trail in self._past.trails.items():
            if name == node and trail.intent and not trail.outcome:
                return {"type": "request", "node": node, "digest": of_call, "doubt": trail.intent["id"]}
        return None

    def on_doubt(self, call: ToolCall, doubt: str) -> Entry | None:
        return self._past.decisions.get((*key_of(call), doubt))

    def verdict(self, call: ToolCall) -> bool | str | None:
        decision = self._past.decisions.get((*key_of(call), None))
        return decision["verdict"] if decision else None

    def note_verdict(self, call: ToolCall, verdict: bool | str) -> None:
        node, of_call = key_of(call)
        self._add({"type": "decision", "node": node, "digest": of_call, "verdict": verdict})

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
                node, of_call = key_of(call)
                self._add({"type": "request", "node": node, "digest": of_call, "doubt": doubt})
                requests.append(request_of(call, why))
        return requests

    def _ahead_of_its_turn(self, call: ToolCall) -> Why | None:
        place = call.order.places.get(call)
        if not place or place.committed or call.twin or call.workspace.approve or call.callee.reflect:
            return None
        return why_of(call) if call.order.arrived.state == DONE and self.verdict(call) is None else None

    def _add(self, entry: Entry) -> None:
        self._past.add(entry)
        self._write(entry)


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
