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
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume.encoding import digest
from planstream.scheduler.node import Call
from planstream.scheduler.stores.tables import Entry

Key = tuple[str, str]  # a node's name, and the digest of its tool and arguments


@dataclass(slots=True, eq=False)
class Trail:
    """The journal's entries for one call: the intent to start it, and its outcome."""

    node: str
    intent: Entry | None = None
    outcome: Entry | None = None
    claimed: bool = False


class Past:
    """An index of all that a run's journal holds from earlier processes."""

    def __init__(self, entries: Sequence[Entry], *, retry: bool) -> None:
        """With `retry`, the reads and model calls whose failure ended the run count as never made."""
        self.header: Entry | None = next((entry for entry in entries if entry["type"] == "run"), None)
        self.is_format_1 = self.header is not None and "format" not in self.header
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
        for entry in _without_last_failures(entries) if retry else entries:
            self.add(entry)
        self.add({"type": "resumed"})
        self._writes = [(key, t) for key, t in self.trails.items() if t.intent and t.intent.get("write")]
        self.unclaimed_writes = {trail: None for _, trail in self._writes}  # in order
        self._writes_by: defaultdict[str, list[tuple[Key, Trail]]] = defaultdict(list)
        for key, trail in self._writes:
            for part in key:
                self._writes_by[part].append((key, trail))

    def add(self, entry: Entry) -> None:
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
            case "output":
                self.output = entry

    def _trail(self, entry: Entry) -> Trail:
        trail = self.trails.setdefault((entry["node"], entry["digest"]), Trail(entry["node"]))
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
                self.unclaimed_writes.pop(trail, None)
        return own or next(iter(drafts), None)

    def clashing_write(self, key: Key) -> Trail | None:
        """A write that was started under this name with other arguments, or with these under another name."""
        near = (trail for part in key for other, trail in self._writes_by.get(part, ()) if other != key)
        return next((trail for trail in near if not trail.claimed), None)

    @property
    def started(self) -> list[str]:
        """The names of the calls that may have changed something."""
        return [trail.node for trail in self.trails.values() if trail.intent]

    def digest(self, call: ToolCall, value: Any) -> str:
        """The digest by which this run knows a call's arguments."""
        return digest(value) if self.is_format_1 else call.workspace.arguments.identities.digest(value)

    def key_of(self, call: Call) -> Key:
        return call.name, self.digest(call, [call.tool, call.as_written]) if isinstance(
            call, ToolCall
        ) else ""


def approves(verdict: object) -> bool:
    """Whether a stored verdict lets its call be made, as it was or with edits."""
    return verdict is True or (isinstance(verdict, dict) and "edits" in verdict)


def _is_whole_reply(outcome: Entry | None) -> bool:
    return outcome is not None and "said" in outcome and "cancelled" not in outcome


def _without_last_failures(entries: Sequence[Entry]) -> list[Entry]:
    """Nothing was decided from a failure that ended the run, or that no reply, write or person came after."""
    kept, built_on, causes = list(entries), False, set[str]()
    for index in reversed(range(len(kept))):
        entry = kept[index]
        if entry["type"] == "output" or ("said" in entry and "error" not in entry):
            break
        built_on |= entry["type"] in ("intent", "request", "decision")
        causes.update(entry.get("causes", ()))
        if "error" in entry and entry.get("harmless") and (not built_on or entry["node"] in causes):
            del kept[index]
    return kept
