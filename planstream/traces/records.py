"""The records that are kept of a run's calls once the run is over."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from planstream.compiler.ir import Invoke
from planstream.compiler.runtime.tool_call import ToolCall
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
    seconds: float = 0  # spent in the call itself, and not between its tries or waiting for a turn


def _seconds(call: Call) -> float:
    if call.started is None or call.ended is None:
        return 0
    seconds = call.ended - call.started - call.lag - (call.waits.get("retry", 0) if call.waits else 0)
    return seconds if seconds > 0 else 0


def _placed(site: Invoke) -> dict[str, Any]:
    line, number = site.where.line, site.where.number
    return {"effect": site.tool.effect, "line": number, "source": line.code.split("\n")[number - line.number]}


def _said(call: Call) -> dict[str, Any]:
    if isinstance(call, ToolCall):
        return {"sent": call.sent}
    lines = (p if isinstance(p, str) else f"{p.name}({p.arguments})" for p in getattr(call, "said", ()))
    return {"sent": call.sent, "reply": "\n".join(lines), "why": getattr(call, "why", None)}


def _record(call: Call) -> Record:
    state, args = call.state, call.args
    if not call.settled:  # the run is paused
        state, args = PENDING, {name: value for name, value in args.items() if not isinstance(value, Node)}
    return Record(
        call.name, call.kind, call.tool, args, state, as_fetched(call.value), call.error, call.started,
        call.ended, call.reused, call.attempts, call.waits or {}, call.replayed,
        call.guessed and call.attempts > 0, call.usage, call.model_name, _seconds(call),
    )  # fmt: skip


class Records:
    """The records of all of a run's calls, and the edges between them.

    `details` are further fields of each call, for its trace. `messages` are all that its models were sent.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        details: Mapping[str, Mapping[str, Any]],
        messages: Iterable[tuple[str, str]] = (),
    ) -> None:
        calls = [call for call in calls if not call.guessed or call.started is not None]
        self.nodes = {call.name: _record(call) for call in calls}
        self.details = details
        self.messages = list(messages)
        self._sites = {call.name: call.site for call in calls if isinstance(call, ToolCall)}
        self._said = {call.name: _said(call) for call in calls if call.sent or getattr(call, "said", None)}
        self._parents = {call.name: call.parents for call in calls}
        self._held_by = {call.name: call.held_by for call in calls if call.held_by}
        self._authors = {call.name: call.order.arrived.origin for call in calls if isinstance(call, ToolCall)}

    @functools.cached_property
    def told(self) -> dict[str, dict[str, Any]]:
        """What a trace says of each call besides its record: where it was written, or what was said in it."""
        places = {name: _placed(site) for name, site in self._sites.items()}
        return {name: places.get(name, {}) | self._said.get(name, {}) for name in self.nodes}

    def parents(self, name: str) -> list[str]:
        """The calls whose results fed or decided this one."""
        return sorted(other for other in call_names([self._parents[name]]) if other in self.nodes)

    def held_by(self, name: str) -> list[str]:
        """The calls that it waited for without needing their results."""
        return sorted(other for other in call_names([self._held_by.get(name)]) if other in self.nodes)

    def written_by(self, name: str) -> list[str]:
        """The model calls that wrote it, or wrote a call that encloses it."""
        authors = [self._authors.get(each) for each in (*self.enclosing(name), name)]
        return sorted(other for other in call_names(authors) if other in self.nodes)

    def author(self, name: str) -> str | None:
        """The model call whose reply holds this one."""
        return next((other for other in call_names([self._authors.get(name)]) if other in self.nodes), None)

    def enclosing(self, name: str) -> list[str]:
        """The nested agents and recipes that a call is inside, as their calls."""
        paths = [name[:end] for end, mark in enumerate(name) if mark == "/"]
        callers = (path if path in self.nodes else path.rpartition("#")[0] for path in paths)  # a later try
        return [caller for caller in callers if caller in self.nodes and self.nodes[caller].kind == "tool"]
