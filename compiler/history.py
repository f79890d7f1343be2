"""The calls of a run's earlier plans, indexed so that a replan's calls can find their twins."""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

from planstream.compiler.nodes import ToolCall
from planstream.scheduler.node import DONE
from planstream.workers.identity import identity


class History:
    def __init__(self, log: Sequence[ToolCall]) -> None:
        self._retold: set[ToolCall] = set()
        self._effects: defaultdict[Hashable, deque[ToolCall]] = defaultdict(deque)  # all but reads
        self._fresh: dict[Hashable, ToolCall] = {}
        self._sites: defaultdict[Hashable, deque[tuple[int, ToolCall, ToolCall | None]]] = defaultdict(deque)
        self._writes: defaultdict[str, deque[tuple[int, ToolCall]]] = defaultdict(deque)
        # Backwards, so that each read knows the next write that conflicts with it.
        next_write: dict[object, tuple[int, ToolCall]] = {}
        for index, call in reversed(list(enumerate(log))):
            effect = call.callee.effect
            if call.started is None or call.superseded or (effect != "write" and call.state != DONE):
                continue
            if effect == "write":
                next_write[...] = next_write[call.resource] = index, call
                self._writes[call.tool].appendleft((index, call))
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

    def retell(self, call: ToolCall) -> ToolCall | None:
        """The second equal call of this plan stands for the second of those before, and so on."""
        for key in _keys(call):
            twins = self._effects.get(key)
            while twins and _same_tool(twins[0], call):
                if twins[0].state != DONE and not twins[0].callee.idempotent:
                    self._retold.add(twins[0])
                    return twins[0]  # however often it is asked for
                if (twin := twins.popleft()) not in self._retold:
                    self._retold.add(twin)
                    return twin
        return None

    def fresh_read(self, call: ToolCall) -> ToolCall | None:
        """An equal read that no write has followed."""
        return next((self._fresh[key] for key in _keys(call) if key in self._fresh), None)

    def read_before_writes(self, call: ToolCall) -> tuple[ToolCall | None, list[str]]:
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

    def _last_untold(self, tool: str) -> int:
        writes = self._writes[tool]
        while writes and writes[-1][1] in self._retold:
            writes.pop()
        return writes[-1][0] if writes else -1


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
