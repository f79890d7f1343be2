"""A journal's entries, indexed so that each call can find what became of it.

type       says
run        what the run is: its task or plan, and its format
tool       the outline of a tool that it has used or named
resumed    that another process took it up
intent     that a call which is not a read is about to start
unstarted  that it did not, after all
outcome    a call's value, error, reply or cancellation
choice     how something that depends on timing came out
request    that a person was asked
decision   what they said, or with no verdict, that it could not be applied
interrupt  that a call raised LangGraph's `interrupt`
failed     that the run ended in an error, and which calls' that was
trace      the times and edges of the calls, as a process left them
output     the run's answer
handover   that a rerun did not go as the run had, and what its model was told. The run begins again here.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume.encoding import digest
from planstream.resume.header import FORMAT
from planstream.scheduler.node import Call
from planstream.scheduler.stores.tables import Entry

Key = tuple[str, str]  # a node's name, and the digest of its tool and arguments
RETIRED = "<before>"  # begins the node of a request or a decision from before a handover


@dataclass(slots=True, eq=False)
class Trail:
    """The journal's entries for one call: the intent to start it, and its outcome."""

    node: str
    digest: str
    intent: Entry | None = None
    outcome: Entry | None = None
    claimed: bool = False


class Past:
    """An index of all that a run's journal holds from earlier processes.

    Attributes:
        unreached: What a rerun has yet to come to before it may do anything new: each write, each request
            that held the run, and the calls of its outermost scope.
        spent: The approvals from before a handover that a call has used.
    """

    def __init__(self, entries: Sequence[Entry], *, retry: bool) -> None:
        """With `retry`, the reads and model calls whose failure ended the run count as never made."""
        self.header: Entry | None = next((entry for entry in entries if entry["type"] == "run"), None)
        self.format: int = self.header.get("format", 1) if self.header else FORMAT
        self.handovers: list[Entry] = []
        self.traced: dict[str, Entry] = {}  # the tool and the arguments of each call, if a trace has them
        self.spent: set[Key] = set()
        self.holding: dict[Key, None] = {}  # the calls that a person was asked about, if nothing ran since
        self.was_paused = False
        self.output: Entry | None = None
        self.outlines: dict[str, dict[str, Any]] = {}
        self.trails: dict[Key, Trail] = {}
        self.choices: dict[str, Any] = {}
        self.requests: dict[str, Entry] = {}  # the latest of each label
        self.decisions: dict[tuple[str, str, str | None], Entry] = {}
        self.settled: set[Key] = set()  # calls that have a decision other than yes
        # A planner that was cut off is asked again, and may give the same calls other names.
        self._drafts: defaultdict[Key, list[Trail]] = defaultdict(list)
        self._unfinished: defaultdict[str, dict[Trail, str]] = defaultdict(dict)
        self._replied: set[str] = set()
        kept = _without_last_failures(entries) if retry else entries
        for entry in kept if self.format == FORMAT else _without_idle_reply(kept):
            self.add(entry)
        self.add({"type": "resumed"})
        self.was_paused &= self.settled.isdisjoint(self.holding)  # or else a decision has let it go on
        # A read that is tried again may lead elsewhere, and older code started reads that now wait.
        with_reads = self.format == FORMAT and len(kept) == len(entries)
        drafts = {trail for trails in self._drafts.values() for trail in trails}
        self.unreached = self.holding | {
            key: None
            for key, trail in self.trails.items()
            if trail.intent or (trail not in drafts and _is_certain(trail, with_reads=with_reads))
        }

    def add(self, entry: Entry) -> None:
        if entry["type"] in ("intent", "outcome", "handover"):
            self.holding, self.was_paused = {}, False
        elif entry["type"] in ("request", "decision") and not entry["node"].startswith(RETIRED):
            self.holding[entry["node"], entry["digest"]] = None
        match entry["type"]:
            case "intent":
                trail = self._trail(entry)
                trail.intent, trail.outcome = entry, None
            case "unstarted":
                self._trail(entry).intent = entry.get("before")
            case "outcome":
                trail = self._trail(entry)
                # A whole plan stays so if its stream is then cancelled, as its writes may have started.
                if not ("cancelled" in entry and _is_whole_reply(trail.outcome)):
                    trail.outcome = entry
                if _is_whole_reply(entry):
                    self._replied.add(entry["node"])
                    self._unfinished.pop(entry["node"], None)
            case "resumed":
                for planner, trails in self._unfinished.items():
                    for trail, of_call in trails.items():
                        self._drafts[planner, of_call].append(trail)
                self._unfinished.clear()
            case "tool":
                self.outlines.setdefault(entry["owner"], {})[entry["name"]] = entry["outline"]
            case "choice":
                self.choices[entry["key"]] = entry["value"]
            case "request":
                self.requests[entry.get("label") or entry["node"]] = entry
            case "decision":
                self.decisions[key := (entry["node"], entry["digest"], entry.get("doubt"))] = entry
                if entry["verdict"] is None:
                    del self.decisions[key]
                elif not approves(entry["verdict"]):
                    self.settled.add(key[:2])
                if "carries" in entry:
                    self.spent.add(tuple(entry["carries"]))
            case "trace":
                self.traced |= entry["trace"]["nodes"]
                self.was_paused |= bool(entry["trace"].get("pending"))
            case "handover":
                self._retire()
                self.handovers.append(entry)
            case "output":
                self.output = entry

    def _retire(self) -> None:
        """Names begin again, so what was asked and decided is moved out of their way."""

        def moved(entry: Entry) -> Entry:
            traced = self.traced.get(entry["node"], {})
            about = {"tool": traced.get("tool"), "written": traced.get("args", {})}
            return {
                **about,
                **entry,
                "label": entry.get("label") or entry["node"],
                "node": RETIRED + entry["node"],
            }

        made = (key for key, trail in self.trails.items() if trail.intent)
        self.spent = {(RETIRED + node, of_call) for node, of_call in (*self.spent, *made)}
        self.requests = {label: moved(request) for label, request in self.requests.items()}
        self.decisions = {(RETIRED + key[0], *key[1:]): moved(entry) for key, entry in self.decisions.items()}
        for table in (
            self.trails,
            self.choices,
            self.settled,
            self._drafts,
            self._unfinished,
            self._replied,
            self.traced,
        ):
            table.clear()

    def _trail(self, entry: Entry) -> Trail:
        trail = self.trails.setdefault(
            (entry["node"], entry["digest"]), Trail(entry["node"], entry["digest"])
        )
        if (planner := entry.get("planner")) and planner not in self._replied:
            self._unfinished[planner][trail] = entry["digest"]
        return trail

    def claim(self, key: Key, planner: str | None) -> Trail | None:
        drafts = [trail for trail in self._drafts.get((planner or "", key[1]), ()) if not trail.claimed]
        own = self.trails.get(key)
        if own and own.claimed:  # by an equal call, which now has another name
            own = None
        for trail in (own, *([] if own in drafts else drafts[:1])):
            if trail:
                trail.claimed = True
                self.unreached.pop((trail.node, trail.digest), None)
        self.unreached.pop(key, None)
        return own or next(iter(drafts), None)

    @property
    def generation(self) -> str:
        return f"<{len(self.handovers)}>" if self.handovers else ""

    @property
    def started(self) -> list[str]:
        """The names of the calls that may have changed something."""
        earlier = [made["name"] for handover in self.handovers for made in handover["writes"]]
        return [*earlier, *(trail.node for trail in self.trails.values() if trail.intent)]

    def digest(self, call: ToolCall, value: Any) -> str:
        """The digest by which this run knows a call's arguments."""
        return digest(value) if self.format == 1 else call.workspace.arguments.identities.digest(value)

    def digests_of(self, call: ToolCall) -> list[str]:
        """Those that an equal call may have had, whichever of its defaults that one spelt out."""
        defaults, checked = call.callee.contract.defaults, call.checked or {}
        given = {k: v for k, v in call.args.items() if k not in defaults or digest(v) != digest(defaults[k])}
        return [
            self.digest(call, [call.tool, form])
            for form in (call.as_written, given, checked, {**defaults, **checked})
        ]

    def key_of(self, call: Call) -> Key:
        return call.name, self.digest(call, [call.tool, call.as_written]) if isinstance(
            call, ToolCall
        ) else ""


def approves(verdict: object) -> bool:
    """Whether a stored verdict lets its call be made, as it was or with edits."""
    return verdict is True or (isinstance(verdict, dict) and "edits" in verdict)


def _is_whole_reply(outcome: Entry | None) -> bool:
    return outcome is not None and "said" in outcome and "cancelled" not in outcome


def _is_certain(trail: Trail, *, with_reads: bool) -> bool:
    """Whether any rerun must come to this call. A guess, or one in a branch, may have been called off."""
    outcome = trail.outcome
    return bool(outcome and "cancelled" not in outcome and (with_reads or "said" in outcome)) and not (
        "/" in trail.node or "?" in trail.node
    )


def _without_idle_reply(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Older code read replies by other rules, so a last one of which nothing had come is asked for again."""
    acts = [
        entry for entry in entries if entry["type"] in ("intent", "outcome", "request", "decision", "output")
    ]
    last = acts[-1] if acts else {}
    if not (
        last.get("format", 1) < FORMAT
        and re.search(r"REPLAN|\(", str(last.get("said")))
        and re.search(r"(planner|joiner)#\d+$", last["node"])
    ):
        return entries
    if any(entry.get("planner") == last["node"] for entry in acts):
        return entries
    return [entry for entry in entries if entry.get("node") != last["node"]]


def _without_last_failures(entries: Sequence[Entry]) -> list[Entry]:
    """Nothing was decided from a failure that ended the run, or that no reply, write or person came after."""
    kept, built_on, causes = list(entries), False, set[str]()
    for index in reversed(range(len(kept))):
        entry = kept[index]
        if entry["type"] in ("output", "handover") or ("said" in entry and "error" not in entry):
            break
        built_on |= entry["type"] in ("intent", "request", "decision")
        causes.update(entry.get("causes", ()))
        if "error" in entry and entry.get("harmless") and (not built_on or entry["node"] in causes):
            del kept[index]
    return kept
