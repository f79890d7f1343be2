"""The calls of earlier plans, indexed so that a later plan's calls can find their twins."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from planstream.compiler.runtime.nodes import ToolCall
from planstream.scheduler.node import DONE
from planstream.workers.identity import identity

if TYPE_CHECKING:
    from planstream.compiler.runtime.workspace import Workspace


@dataclass(slots=True)
class Joined:
    """The writes that a model had been shown at its last join. This lasts through the repairs that follow.

    Attributes:
        refused: Those that a plan has since asked for without `again`.
    """

    writes: set[ToolCall] = field(default_factory=set)
    by_telling: dict[str, ToolCall] = field(default_factory=dict)
    refused: set[ToolCall] = field(default_factory=set)

    @classmethod
    def after(cls, own: Sequence[ToolCall], nested: Sequence[ToolCall]) -> Joined:
        made = [w for w in own if not w.callee.repeatable and (w.state == DONE or is_in_doubt(w))]
        made.sort(key=is_in_doubt)  # of several with one telling, one in doubt matters most
        return cls({*own, *nested}, {write.telling: write for write in made})


class History:
    """The calls that one plan may be repeating.

    Args:
        log: The calls, in the order in which they were made.
        reuses: Whether an equal write takes its twin's result. If not, it is refused.
    """

    def __init__(self, log: Sequence[ToolCall], joined: Joined | None = None, *, reuses: bool = True) -> None:
        self._joined = joined or Joined()
        self._reuses = reuses
        self._retold: set[ToolCall] = set()
        self._effects: defaultdict[Hashable, deque[ToolCall]] = defaultdict(deque)  # all but reads
        self._fresh: dict[Hashable, ToolCall] = {}
        self._sites: defaultdict[Hashable, deque[tuple[int, ToolCall, ToolCall | None]]] = defaultdict(deque)
        self._writes: defaultdict[tuple[str, bool], deque[tuple[int, ToolCall]]] = defaultdict(deque)
        # Backwards, so that each read knows the next write that conflicts with it.
        next_write: dict[object, tuple[int, ToolCall]] = {}
        for index, call in reversed(list(enumerate(log))):
            effect = call.callee.effect
            if not self._counts(call):
                continue
            if effect == "write":
                next_write[...] = next_write[call.resource] = index, call
                self._writes[call.tool, call.again].appendleft((index, call))
            if effect != "read":
                for key in _keys(call):
                    self._effects[key].appendleft(call)
                continue
            conflicts = (...,) if call.resource is None else (None, call.resource)
            later = [next_write[resource] for resource in conflicts if resource in next_write]
            write = min(later, key=lambda entry: entry[0])[1] if later else None
            for key in _keys(call):
                self._sites[key, _site(call)].appendleft((index, call, write))
                if write is None:
                    self._fresh.setdefault(key, call)

    def _counts(self, call: ToolCall) -> bool:
        if call.state == DONE:
            return not (call.callee.repeatable and call in self._joined.writes)
        may_be_tried_again = call.callee.idempotent and call.started is not None and not call.superseded
        return call.callee.effect == "write" and (may_be_tried_again or is_in_doubt(call))

    def claim_earlier_call(self, call: ToolCall, callers: Sequence[ToolCall] = ()) -> ToolCall | None:
        """The earlier call that this one stands for: the second equal one for the second, and so on.

        Under `again`, its own or one of its `callers`', it stands only for another such call since the join.
        """
        again = any(each.again for each in (call, *callers))
        afresh = again or any(caller.callee.repeatable for caller in callers)
        for key in _keys(call):
            twins = self._effects.get(key) or deque()
            while twins and twins[0] in self._retold and not is_in_doubt(twins[0]):
                twins.popleft()
            for twin in (twin for twin in twins if _same_tool(twin, call)):
                if is_in_doubt(twin):
                    self._retold.add(twin)
                    return twin  # however often it is asked for
                if twin in self._retold:
                    continue
                if twin.state == DONE:
                    was_again = any(each.again for each in (twin, *callers_of(twin)))
                    if (afresh and twin in self._joined.writes) or (again and not was_again):
                        continue
                    if not self._reuses:
                        self._joined.refused.add(twin)
                if not self.refuses(twin):
                    self._retold.add(twin)
                return twin
        return None

    def refuses(self, twin: ToolCall) -> bool:
        return twin in self._joined.refused

    def fresh_read(self, call: ToolCall) -> ToolCall | None:
        """An equal read that no write has followed."""
        return next((self._fresh[key] for key in _keys(call) if key in self._fresh), None)

    def read_before_writes(self, call: ToolCall) -> tuple[ToolCall | None, list[tuple[str, bool]]]:
        """An equal read of the same name, and the tools of the writes after it not yet retold."""
        for key in _keys(call):
            twins = self._sites.get((key, _site(call)))
            while twins and len(twins) > 1 and twins[0][2] in self._retold:
                twins.popleft()
            if twins and twins[0][2] is not None:
                index, twin, _ = twins[0]
                ahead = [tool for tool in self._writes if self._last_untold(tool) > index]
                return (twin if ahead else None), ahead
        return None, []

    def _last_untold(self, tool: tuple[str, bool]) -> int:
        writes = self._writes[tool]
        while writes and writes[-1][1] in self._retold:
            writes.pop()
        return writes[-1][0] if writes else -1


def is_in_doubt(write: ToolCall) -> bool:
    """Whether it may have taken effect without finishing, and would do harm if it did so twice."""
    is_safe = write.callee.idempotent or write.callee.repeatable or write.changed_nothing
    return write.started is not None and write.state != DONE and not is_safe


def callers_of(call: ToolCall) -> list[ToolCall]:
    """The nested agents and recipes that it is inside, as their calls."""
    callers = []
    workspace: Workspace | None = call.workspace
    while workspace:
        callers += [workspace.caller] if workspace.caller else []
        workspace = workspace.outer
    return callers


def identity_of(call: ToolCall) -> Hashable:
    checked = call.checked_arguments() if call.checked is None else call.checked
    return call.tool, identity(call.callee.contract, checked)


def _keys(call: ToolCall) -> tuple[Hashable, Hashable]:
    """As the plan gave them too, since validation may add a random default, or keep 5 apart from 5.0."""
    return identity_of(call), (call.tool, identity(call.callee.contract, call.args, loose=True), "as given")


def _same_tool(first: ToolCall, second: ToolCall) -> bool:
    """Two agents may each have a tool of the same name."""
    return first.callee.policy is second.callee.policy or first.callee.function == second.callee.function


def _site(call: ToolCall) -> str:
    return re.sub(r"#\d+", "", call.name)
