"""What a run did."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from planstream.scheduler.errors import PlanstreamError
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import PENDING, Call, Kind, Node, State, Wait, call_names
from planstream.workers.remote import as_fetched

if TYPE_CHECKING:
    import networkx as nx

    from planstream.approval import ApprovalRequest
    from planstream.models.protocol import Message
    from planstream.trees import Found

Output = TypeVar("Output", default=Any)


@dataclass(slots=True)
class Record:
    """One call. Times are seconds since the run began; `started` is None if it never did."""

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


def _record(call: Call) -> Record:
    state, args = call.state, call.args
    if not call.settled:  # the run is paused
        state, args = PENDING, {name: value for name, value in args.items() if not isinstance(value, Node)}
    what = call.name, call.kind, call.tool, args, state, as_fetched(call.value), call.error
    return Record(
        *what, call.started, call.ended, call.reused, call.attempts, call.waits or {}, call.replayed
    )


class Result(Generic[Output]):
    """
    Attributes:
        pending: What a paused run is waiting for a person to decide.
        nodes: Every tool call and model call, by name.
        usage: How many calls and tokens the run spent.
        messages: The conversation with this task and its answer, to pass on as `history`.
        run_id: Identifies the run in logs and in idempotency keys.
        searches: What each tree search found, with its tree.
    """

    def __init__(
        self,
        output: Output,
        calls: Sequence[Call],
        usage: Usage,
        messages: list[Message],
        run_id: str,
        searches: Sequence[Found[Any]] = (),
        pending: Sequence[ApprovalRequest] = (),
    ) -> None:
        self._output = output
        self.pending = list(pending)
        self.usage = usage
        self.messages = messages
        self.run_id = run_id
        self.searches = searches
        self.nodes = {call.name: _record(call) for call in calls}
        self._parents = {call.name: call.parents for call in calls}
        self._held_by = {call.name: call.held_by for call in calls if call.held_by}

    def __repr__(self) -> str:
        outcome = f"paused at {self._waiting}" if self.pending else f"output={self._output!r:.200}"
        return f"<Result {outcome}, {len(self.nodes)} nodes, {self.usage}>"

    @property
    def output(self) -> Output:
        """The answer. None in the partial result that an error carries. Raises if the run is paused."""
        if self.pending:
            error = PlanstreamError(
                f"run {self.run_id!r} has no answer yet: it is paused at {self._waiting}. Look at `pending`, "
                "then make the same call with this run_id and decisions={node: True or False}."
            )
            error.result = self
            raise error
        return self._output

    @property
    def _waiting(self) -> str:
        return ", ".join(request.node for request in self.pending)

    @functools.cached_property
    def graph(self) -> nx.DiGraph[str]:
        """The calls, with an edge from each to those that used its result or that it decided on."""
        import networkx as nx  # slow to import, and most runs never ask

        graph: nx.DiGraph[str] = nx.DiGraph()
        for name, record in self.nodes.items():
            graph.add_node(name, kind=record.kind, tool=record.tool, args=record.args, state=record.state)
        for name, parents in self._parents.items():
            graph.add_edges_from((parent, name) for parent in sorted(call_names([parents])))
        return graph

    @property
    def critical_path(self) -> list[str]:
        """The chain that set the run's length: the last call to end, what it last waited for, and so on."""
        ran = [record for record in self.nodes.values() if record.started is not None]
        path: dict[str, None] = {}
        while ran:
            last = max(ran, key=lambda record: (record.ended or 0, record.started or 0))
            path[last.name] = None
            before = call_names([self._parents[last.name], self._held_by.get(last.name)]) - path.keys()
            ran = [self.nodes[name] for name in sorted(before) if self.nodes[name].started is not None]
        return list(reversed(path))
