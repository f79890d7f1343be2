"""Turns a run into its trace, which is JSON data. docs/reference/tracing.md lists the fields."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

from planstream.compiler.text import jsonable, strictly_json
from planstream.scheduler.errors import describe
from planstream.traces.dropped import dropped_from
from planstream.traces.records import Record, Records
from planstream.traces.timing import critical_steps, serial_seconds
from planstream.traces.trees import Found

Trace: TypeAlias = dict[str, Any]

VERSION = 3


def trace_of(records: Records, searches: Sequence[Found[Any]] = (), **about: Any) -> Trace:
    nodes = {name: _node(record, records) for name, record in records.nodes.items()}
    steps = critical_steps(records)
    return {
        "version": VERSION,
        **{key: strict(value) for key, value in about.items()},
        "seconds": max((node["ended"] or node["started"] or 0 for node in nodes.values()), default=0),
        "serial_seconds": serial_seconds(records),
        "critical_path": list(steps),
        "critical_seconds": list(steps.values()),
        "messages": [{"role": role, "text": strict(text)} for role, text in records.messages],
        "nodes": nodes,
        "searches": [_search(found) for found in searches],
    }


def strict(value: Any) -> Any:
    """As JSON that any reader takes, which has no NaN and no number of 5,000 digits."""
    return strictly_json(jsonable(value))


def _node(record: Record, records: Records) -> Trace:
    node = {
        "kind": record.kind,
        "tool": record.tool,
        "state": record.state,
        "args": strict(record.args),
        "value": strict(record.value),
        "error": describe(record.error) if record.error else None,
        "started": record.started,
        "ended": record.ended,
        "seconds": record.seconds,
        "attempts": record.attempts,
        "reused": record.reused,
        "replayed": record.replayed,
        "wasted": record.wasted,
        "waits": record.waits,
        "usage": record.usage and dataclasses.asdict(record.usage),
        "model": record.model,
        "parents": records.parents(record.name),
        "held_by": records.held_by(record.name),
        "author": records.author(record.name),
        **strict(records.told[record.name]),
        **{field: strict(value) for field, value in records.details.get(record.name, {}).items()},
    }
    return node | dropped_from(node, record.value) if "raw" in node or "narrowed" in node else node


def _search(found: Found[Any]) -> Trace:
    """The tree is flat, since it may be deeper than a JSON reader allows."""
    places = {node: i for i, node in enumerate(found.tree.walk())}
    tree = [
        {"parent": places.get(node.parent) if node.parent else None, "score": strict(node.score)}
        | {
            "state": strict(node.state),
            "action": strict(node.action),
            "visits": node.visits,
            "kept": node.kept,
        }
        for node in places
    ]
    return {"solved": found.solved, "spent": found.spent, "state": strict(found.state), "tree": tree}
