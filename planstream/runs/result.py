"""The `Result` class, which a run returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from planstream.models.attachments import readable
from planstream.scheduler.errors import PlanstreamError
from planstream.scheduler.limits import Usage
from planstream.traces import files
from planstream.traces.records import Record, Records
from planstream.traces.redaction import redacted
from planstream.traces.timing import critical_steps
from planstream.traces.trace import Trace, trace_of
from planstream.workers.documents import Document, files_in
from planstream.workers.images import Image

if TYPE_CHECKING:
    import networkx as nx

    from planstream.models.protocol import Message, Source
    from planstream.runs.approval import ApprovalRequest
    from planstream.runs.offers import Offer
    from planstream.traces.trees import Found

Output = TypeVar("Output", default=Any)


class Result(Generic[Output]):
    """The outcome of a run: its answer, its calls and what it spent.

    In a notebook it shows itself as a timeline.

    Attributes:
        pending: What a paused run is waiting for a person to decide.
        nodes: Every tool call and model call, by name.
        usage: How many calls and tokens the run spent.
        messages: The conversation with this task and its answer, to pass on as `history`.
        run_id: Identifies the run in logs and in idempotency keys.
        searches: What each tree search found, with its tree.
        sources: What its models cited, from the tools of their providers.
        offer: In a chat, what this reply offers to do on a yes.
    """

    def __init__(
        self,
        output: Output,
        records: Records,
        usage: Usage,
        messages: list[Message],
        run_id: str,
        searches: Sequence[Found[Any]] = (),
        pending: Sequence[ApprovalRequest] = (),
        task: str | None = None,
    ) -> None:
        self._output = output
        self.pending = list(pending)
        self.usage = usage
        self.messages = messages
        self.run_id = run_id
        self.searches = searches
        self.sources: list[Source] = []
        self.offer: Offer | None = None
        self.nodes = records.nodes
        self._records = records
        self._earlier: list[Record] = []  # the calls of the agents that handed this message on
        self._task = task
        self._error: str | None = None
        self._about: Trace = {}
        self._in_chat: Callable[[Trace], Trace] = dict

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
    def files(self) -> list[Image | Document]:
        """Each file that a tool returned or the answer holds, once. In text, its `name` stands for it."""
        records = [*self._earlier, *self.nodes.values()]
        values = [record.value for record in records if record.kind == "tool" and not record.wasted]
        return list(dict.fromkeys(file for value in (*values, self._output) for file in files_in(value)))

    @functools.cached_property
    def graph(self) -> nx.DiGraph[str]:
        """The calls, with an edge from each to those that used its result or that it decided on."""
        import networkx as nx  # slow to import, and most runs never ask

        graph: nx.DiGraph[str] = nx.DiGraph()
        for name, record in self.nodes.items():
            graph.add_node(name, kind=record.kind, tool=record.tool, args=record.args, state=record.state)
        graph.add_edges_from((parent, name) for name in self.nodes for parent in self._records.parents(name))
        return graph

    @property
    def critical_path(self) -> list[str]:
        """The chain that set the run's length: the last call to end, what it last waited for, and so on."""
        return list(critical_steps(self._records))

    def save(self, path: str | os.PathLike[str], *, redact: bool | Collection[str] = False) -> None:
        """Write its trace: as `.json`, or as `.html`, one page that needs no network.

        Args:
            redact: True hides every value. Names hide those fields, and their values elsewhere too.
        """
        files.save(redacted(self._trace(), redact), path)

    def _repr_html_(self) -> str:
        return files.frame_of(redacted(self._trace(), False))

    def _trace(self) -> Trace:
        trace = trace_of(
            self._records,
            self.searches,
            run_id=self.run_id,
            task=self._task,
            output=self._output,
            error=self._error,
            pending=self.pending,
            usage=self.usage,
            chat=[{"role": message["role"], "text": readable(message)} for message in self.messages],
            **self._about,
        )
        return self._in_chat(trace)
