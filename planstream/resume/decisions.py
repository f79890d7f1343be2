"""Requests that wait in the journal for a person, and the decisions on them."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress

from planstream.compiler.runtime.stages import Rank
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.text import jsonable
from planstream.resume.encoding import Unstorable, encode
from planstream.resume.outcomes import decode_arguments
from planstream.resume.past import RETIRED, Key, Past, approves
from planstream.resume.stored_trace import decision_in, plain
from planstream.runs.approval import (
    ApprovalRequest,
    Decision,
    Done,
    Edited,
    Verdict,
    Why,
    arguments_of,
    edit,
    request_of,
    why_of,
)
from planstream.scheduler.errors import ContractError, JournalError
from planstream.scheduler.node import DONE, Call, Node
from planstream.scheduler.stores.tables import Entry
from planstream.workers.identity import Identities


class Decisions:
    """A stored run's requests for a person, and the decisions that were made on them.

    A decision holds for one node with exactly those arguments and, if the call is in doubt, for that one try.
    """

    def __init__(self, past: Past, write: Callable[[Entry], None], label_for: Callable[[str], str]) -> None:
        self._label_for = label_for
        self._past = past
        self._write = write
        self._waiting: dict[ToolCall, tuple[Why, str | None]] = {}
        self._settled = set(past.settled)  # by an earlier process. A new decision waits for the rerun.

    def take(self, run_id: str, decisions: Mapping[str, Decision]) -> None:
        """Record the caller's decisions. All are checked before any is kept."""
        entries = []
        for label, decision in decisions.items():
            request, doubt = self._past.requests.get(label), self._doubt_of(label)
            # Only a yes could repeat a write, so any other decision is on the try that is in doubt.
            is_yes = decision is True or isinstance(decision, Edited)
            if (request := request or doubt if is_yes else doubt or request) is None:
                asked = ", ".join(self._past.requests) or "none"
                raise JournalError(
                    f"run {run_id!r} has not asked about {label!r}. It has asked about: {asked}"
                )
            if is_yes and request.get("external"):
                raise JournalError(f"{label!r} is an external call. Give Done(result), False or a reason.")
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
            if label == self._label_for(node) and trail.intent and not trail.outcome:
                return self._request((node, of_call), trail.intent["id"])
        return None

    def _request(self, key: Key, doubt: str | None, shown: Entry | None = None) -> Entry:
        """Each thing that is asked has its own label, so a yes that is sent twice approves nothing new."""
        request = {"type": "request", "node": key[0], "digest": key[1], "doubt": doubt, **(shown or {})}
        asked, name = self._past.requests, self._label_for(key[0])
        parts = ("node", "digest", "doubt", "shown")
        same = (label for label, old in asked.items() if all(old.get(p) == request.get(p) for p in parts))
        labels = itertools.chain([name], (f"{name}@{number}" for number in itertools.count(2)))
        label = next(same, None) or next(new for new in labels if new not in asked)
        return request | {"label": label, "why": asked.get(label, {}).get("why")}

    def on(self, calls: list[Call]) -> dict[str, list[Entry]]:
        """The decisions on these calls, for a trace. One on a namesake with other arguments is left out."""
        stored: dict[str, list[Entry]] = {}
        for entry in self._past.decisions.values():
            stored.setdefault(entry["node"], []).append(entry)
        return {
            call.name: [
                decision_in(e) for e in stored[call.name] if e["digest"] == self._past.key_of(call)[1]
            ]
            for call in (calls if stored else ())
            if call.name in stored and not any(isinstance(value, Node) for value in call.args.values())
        }

    def on_doubt(self, call: ToolCall, doubt: str) -> Entry | None:
        return self._past.decisions.get((*self._past.key_of(call), doubt))

    def settles(self, key: Key) -> bool:
        """Whether a person has decided that this call is not to be made."""
        return key in self._settled

    def retract(self, decision: Entry) -> None:
        self._add({**decision, "verdict": None})

    def verdict(self, call: ToolCall) -> bool | str | None:
        """Return the stored verdict on a call, if there is one.

        An argument's default may have changed since, or be random. The call then gets what the person saw.
        """
        if (
            decision := self._past.decisions.get((*self._past.key_of(call), None)) or self._carry(call)
        ) is None:
            return None
        verdict, shown = decision["verdict"], arguments_of(call)
        if not approves(verdict):
            return str(verdict or "")
        if decision.get("shown") not in (None, self._past.digest(call, shown)):
            try:
                call.checked = decode_arguments(call, decision["args"])
            except (KeyError, Unstorable):
                return None
            if call.is_changed_by("hook"):
                call.rewrite(call.checked, "hook")
        if verdict is not True:
            try:
                edit(call, decode_arguments(call, verdict["edits"]))
            except (ContractError, Unstorable) as error:
                self.retract(decision)
                problem = f"the edits to {call.name!r} do not fit, so decide again: {error}"
                raise call.budget.abort(JournalError(problem)) from None
        return True

    def _carried(self, call: ToolCall) -> Entry | None:
        """The decision on an equal call from before a handover, unless it was a yes that has been used."""
        past = self._past
        digests = past.digests_of(call) if past.handovers else ()
        for (node, of_call, doubt), decision in past.decisions.items() if digests else ():
            is_open = node.startswith(RETIRED) and not doubt and (node, of_call) not in past.spent
            if is_open and (of_call in digests or _is_as_edited(call, decision)):
                return decision
        return None

    def _carry(self, call: ToolCall) -> Entry | None:
        if (earlier := self._carried(call)) is None:
            return None
        node, of_call = self._past.key_of(call)
        used = {"carries": [earlier["node"], earlier["digest"]]} if approves(earlier["verdict"]) else {}
        self._add(decision := earlier | {"node": node, "digest": of_call} | used)
        return decision

    @property
    def has_doubts(self) -> bool:
        return any(doubt and not call.settled for call, (_, doubt) in self._waiting.items())

    def note_verdict(self, call: ToolCall, verdict: Verdict, why: Why) -> None:
        request = self._request(self._past.key_of(call), None, self._shown(call)) | {"why": why}
        self._add(request | {"type": "decision", "verdict": _verdict(call.name, verdict, in_doubt=False)})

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
                request = self._request(self._past.key_of(call), doubt, None if doubt else self._shown(call))
                request |= {"why": why} | ({"external": True} if why == "external" else {})
                self._add(request)
                requests.append(request_of(call, why, request["label"]))
        return requests

    def _ahead_of_its_turn(self, call: ToolCall) -> Why | None:
        place, workspace = call.order.places.get(call), call.workspace
        # A hook or a critic has yet to see its arguments.
        may_change = any(stage.rank == Rank.HOOKS for stage in workspace.stages) or call.callee.reflect
        if not place or place.committed or call.twin or workspace.approve or may_change:
            return None
        if call.order.arrived.state != DONE or (*self._past.key_of(call), None) in self._past.decisions:
            return None
        if self._carried(call):
            return None
        with suppress(Exception):  # from the tool's `approval` function, which fails the call in its turn
            return why_of(call)
        return None

    def _add(self, entry: Entry) -> None:
        self._past.add(entry)
        self._write(entry)

    def _shown(self, call: ToolCall) -> Entry:
        entry: Entry = {"tool": call.tool, "shown": self._past.digest(call, arguments := arguments_of(call))}
        with suppress(Unstorable):
            entry["args"] = encode(arguments)
        return entry


def _is_as_edited(call: ToolCall, decision: Entry) -> bool:
    """Whether the call has the arguments that a person's edit came to."""
    if decision.get("tool") != call.tool or not isinstance(verdict := decision["verdict"], dict):
        return False
    edited = {**plain(decision.get("args") or decision.get("written", {})), **plain(verdict["edits"])}
    digest, defaults = Identities().digest, call.callee.contract.defaults
    return digest(jsonable({**defaults, **edited})) == digest(jsonable(arguments_of(call)))


def _denies(verdict: object) -> bool:
    return verdict is False or isinstance(verdict, str)


def _verdict(node: str, decision: Decision, *, in_doubt: bool) -> object:
    if isinstance(decision, bool | str):
        return decision
    try:
        if isinstance(decision, Done) and in_doubt:
            return {"result": encode(decision.result)}
        if isinstance(decision, Edited) and not in_doubt:
            return {"edits": encode(dict(decision.args))}
    except Unstorable as what:
        raise JournalError(f"the decision on {node!r} holds {what}, which cannot be stored") from None
    allowed = f"True, False, a reason to deny, or {'Done(result)' if in_doubt else 'Edited(args)'}"
    raise JournalError(f"the decision on {node!r} must be one of {allowed}, and not {decision!r:.60}")
