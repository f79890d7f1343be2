"""The records that are kept of a run's calls once the run is over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planstream.compiler.runtime.nodes import ToolCall
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import PENDING, Call, Kind, Node, State, Wait, call_names
from planstream.workers.backends.remote import as_fetched


@dataclass(slots=True)
class Record:
    """The record of one call. Times are seconds since the run began; `started` is None if it never did."""

    name: str
    kind: Kind
    tool: str
    args: dict[str, Any]
    state: State
    value: Any
    error: BaseException | None
    started: float | None
    ended: float | None
    reused: bool  # it took the result of an equal call, and called nothing
    attempts: int  # retries and hedges included
    waits: dict[Wait, float]  # seconds, by reason
    replayed: bool  # its outcome came from the journal
    wasted: bool  # it was made in case a branch would want it, and none did
    usage: Usage | None  # of a call that asked a model
    model: str | None = None  # the one that answered, such as "openai:NAME"


def _record(call: Call) -> Record:
    state, args = call.state, call.args
    if not call.settled:  # the run is paused
        state, args = PENDING, {name: value for name, value in args.items() if not isinstance(value, Node)}
    return Record(
        call.name, call.kind, call.tool, args, state, as_fetched(call.value), call.error, call.started,
        call.ended, call.reused, call.attempts, call.waits or {}, call.replayed,
        call.guessed and call.attempts > 0, call.usage, call.model_name,
    )  # fmt: skip


class Records:
    """The records of all of a run's calls, and the edges between them.

    `details` are further fields of each call, for its trace.
    """

    def __init__(self, calls: Sequence[Call], details: Mapping[str, Mapping[str, Any]]) -> None:
        calls = [call for call in calls if not call.guessed or call.started is not None]
        self.nodes = {call.name: _record(call) for call in calls}
        self.details = details
        self._parents = {call.name: call.parents for call in calls}
        self._held_by = {call.name: call.held_by for call in calls if call.held_by}
        self._authors = {call.name: call.order.arrived.origin for call in calls if isinstance(call, ToolCall)}

    def parents(self, name: str) -> list[str]:
        """The calls whose results fed or decided this one."""
        return sorted(other for other in call_names([self._parents[name]]) if other in self.nodes)

    def held_by(self, name: str) -> list[str]:
        """The calls that it waited for without needing their results."""
        return sorted(other for other in call_names([self._held_by.get(name)]) if other in self.nodes)

    def written_by(self, name: str) -> list[str]:
        """The model calls that wrote it, or wrote a call that encloses it."""
        parts = name.split("/")
        authors = [self._authors.get("/".join(parts[:count])) for count in range(1, len(parts) + 1)]
        return sorted(other for other in call_names(authors) if other in self.nodes)

    def critical_path(self) -> list[str]:
        ran = [record for record in self.nodes.values() if record.started is not None]
        path: dict[str, None] = {}
        while ran:
            last = max(ran, key=lambda record: (record.ended or 0, record.started or 0))
            path[last.name] = None
            before = sorted({*self.parents(last.name), *self.held_by(last.name)})
            ran = [self.nodes[n] for n in before if n not in path and self.nodes[n].started is not None]
        return list(reversed(path))
