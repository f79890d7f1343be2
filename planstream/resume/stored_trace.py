"""Rebuilds a stored run's trace, with its times and edges from one entry and its values from the outcomes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume.encoding import decode
from planstream.resume.past import Past
from planstream.runs.host import ScopeHost
from planstream.runs.start import about, decisions_of
from planstream.scheduler.stores.tables import Entry
from planstream.traces.files import fitted
from planstream.traces.records import Records
from planstream.traces.redaction import shortened
from planstream.traces.story import decision, note
from planstream.traces.trace import VERSION, Trace, strict, trace_of
from planstream.workers.documents import file_of

LONGEST_ARGUMENT = 500  # a large result may be the argument of many calls

_UNTIMED: Trace = {"args": {}, "value": None, "error": None, "started": None, "ended": None, "waits": {}}


def trace_entry(host: ScopeHost, **ending: Any) -> Entry:
    records = Records(host.driver.calls, {name: {"decisions": on} for name, on in decisions_of(host).items()})
    for record in records.nodes.values():
        record.value = None
    for told in records.told.values():  # the journal has each reply already, and keeps no request
        told.pop("sent", None)
        told.pop("reply", None)
    trace = trace_of(
        records, host.searches, usage=dataclasses.asdict(host.budget.usage), **about(host), **ending
    )
    trace = shortened(trace, lambda value: fitted(value, LONGEST_ARGUMENT)) | {"notes": trace["notes"]}
    called = {call.callee for call in host.driver.calls if isinstance(call, ToolCall) and call.kind == "tool"}
    for_shapes = {
        "undeclared": {tool.name: {"in_blocks": tool.in_blocks} for tool in called if tool.is_undeclared},
        "marked": sorted(host.workspace.trust.marked),
    }
    return {"type": "trace", "trace": trace, **for_shapes}


def stored_trace(run_id: str, entries: Sequence[Entry]) -> Trace:
    """Rebuild a run's trace from its journal. Calls that a killed process made have no times and no edges."""
    past = Past(entries, retry=False)
    header = past.header or {}
    empty = {"seconds": 0, "serial_seconds": 0, "usage": {}, "critical_path": [], "nodes": {}, "searches": []}
    trace: Trace = next((entry["trace"] for entry in reversed(entries) if entry["type"] == "trace"), empty)
    for trail in past.trails.values():
        outcome = trail.outcome or {}
        state = "failed" if "error" in outcome else "cancelled" if "cancelled" in outcome else "done"
        tool = "model" if "said" in outcome else (trail.intent or {}).get("tool", "")
        what: Trace = {
            "kind": "model" if tool == "model" else "tool",
            "tool": tool,
            "parents": [],
            "held_by": [],
        }
        node = trace["nodes"].setdefault(
            trail.node, _UNTIMED | what | {"state": state if outcome else "pending"}
        )
        said = [chunk for chunk in outcome.get("said", ()) if isinstance(chunk, str)]
        node["value"] = "".join(said) if "said" in outcome else plain(outcome.get("value"))
        if "said" in outcome:
            node["reply"] = node["value"]
    for node in trace["nodes"].values():  # what shared a result has no outcome of its own
        if node.get("reused") and node["value"] is None and node["held_by"]:
            node["value"] = trace["nodes"][node["held_by"][-1]]["value"]
    # Its last trace lacks what was decided after it, and an older one has no decisions at all.
    is_traced = (entry.get("trace", {}).get("version", 0) >= 3 for entry in entries)
    untraced = entries[max((place for place, is_so in enumerate(is_traced) if is_so), default=0) :]
    for entry in past.decisions.values():
        if entry in untraced:
            node = _UNTIMED | {"kind": "tool", "tool": entry.get("tool", ""), "state": "pending"}
            node |= {"args": plain(entry.get("args", {})), "parents": [], "held_by": []}
            node = trace["nodes"].setdefault(entry["node"], node)
            node["decisions"] = [*node.get("decisions", ()), decision_in(entry)]
    trace.setdefault("notes", [note("handover", handover["text"]) for handover in past.handovers])
    trace.setdefault("quoted", [part for handover in past.handovers for part in handover.get("quoted", ())])
    output = plain((past.output or {}).get("value"))
    return {**trace, "version": VERSION, "run_id": run_id, "task": header.get("task"), "output": output}


def decision_in(entry: Entry) -> Trace:
    """A decision of the journal, as a trace has it."""
    asked = entry.get("why") or ("external" if entry.get("external") else entry.get("doubt") and "doubt")
    by = "stored" if entry.get("sent") else "callback"
    return decision(plain(entry["verdict"]), asked, by, plain(entry.get("args", {})))


def plain(data: Any) -> Any:
    """An encoded value without its types, whose classes need not be imported."""
    if isinstance(data, list):
        return list(map(plain, data))
    if not isinstance(data, dict):
        return strict(data)
    if data.get("$") in ("image", "document", "bytes", "bytearray") and (file := file_of(decode(data))):
        return file.name
    return plain(data["value"]) if "$" in data else {key: plain(item) for key, item in data.items()}
