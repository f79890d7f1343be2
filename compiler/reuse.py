"""Decides whether a call that may start has to run at all.

Within a plan, equal reads with no write between them run once. A replan gets the results of the
calls that earlier plans finished, and never repeats a write that was started.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

from pydantic import BaseModel

from planstream.compiler import data
from planstream.compiler.nodes import ToolCall
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import DONE, FAILED
from planstream.workers.isolation import IMMUTABLE


class Reuse:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._made: list[ToolCall] = []
        self.writes: list[ToolCall] = []
        self._writes_before: dict[ToolCall, int] = {}  # for a call made after some write
        # Indexed by hash alone, so that no second copy of the arguments is kept.
        self._reads: defaultdict[str | None, dict[int, ToolCall]] = defaultdict(dict)
        self._earlier: defaultdict[int, list[ToolCall]] = defaultdict(list)
        self._restated: set[ToolCall] = set()
        self._old_writes = 0
        self._last_write: Mapping[str, int] = {}

    def begin_plan(self, last_write: Mapping[str, int]) -> None:
        """`last_write` fills, as the plan arrives, with the last line that calls each write tool."""
        for call in self._made:
            if call.started is not None:
                self._earlier[hash(_identity(call))].append(call)
        self._made.clear()
        self._restated.clear()
        self._old_writes = len(self.writes)
        self._last_write = last_write

    def dispatch(self, call: ToolCall) -> None:
        effect = call.callee.effect
        if self._earlier or effect == "read":
            identity = _identity(call)
            key = hash(identity)
            if key in self._earlier:
                twins = [twin for twin in self._earlier[key] if _identity(twin) == identity]
                if self._reuse_earlier(call, twins):
                    return
            if effect == "read":
                twin = self._reads[call.resource].get(key)
                if twin and (twin.state == DONE or not twin.settled) and _identity(twin) == identity:
                    self._follow(call, twin)
                    return
                self._reads[call.resource][key] = call
        if self.writes:
            self._writes_before[call] = len(self.writes)
        if effect == "write":
            self.writes.append(call)
            for resource in list(self._reads) if call.resource is None else (None, call.resource):
                self._reads.pop(resource, None)
        self._made.append(call)
        call.order.places[call].committed = True
        self._driver.submit(call)

    def share(self, call: ToolCall, twin: ToolCall) -> None:
        """Give `call` the outcome of its twin, which has settled."""
        unit = self._driver.unit
        call.started, call.reused = self._driver.now(), True
        if twin.state == DONE:
            unit.finish(call, twin.value)
        elif call.callee.effect == "write":
            refusal = RunFailed(
                f"an earlier plan started this same write, as {twin.name}, and it may have taken effect. "
                "It is not repeated"
            )
            refusal.__cause__ = twin.error
            unit.fail(call, refusal)
        elif twin.state == FAILED and twin.error:
            unit.fail(call, twin.error)
        else:
            unit.cancel(call)

    def _follow(self, call: ToolCall, twin: ToolCall) -> None:
        call.twin = twin
        call.held_by = [call.held_by, twin.name]
        self._driver.unit.wait(call, [twin], tolerant=True)

    def _reuse_earlier(self, call: ToolCall, twins: list[ToolCall]) -> bool:
        effect = call.callee.effect
        if effect != "write":
            if self._conflicting_writes(call, self._old_writes):
                return False  # it must see what this plan has written
            twins = [twin for twin in twins if twin.state == DONE]
        for twin in twins:
            if effect == "read":
                since = self._conflicting_writes(call, self._writes_before.get(twin, 0))
                if since and not self._may_replay(call, twin, since):
                    continue
                if since and not call.order.arrived.settled:
                    call.order.await_arrival(call)
                    return True
            elif twin in self._restated:
                continue  # the second equal call of this plan stands for the second of the last
            self._restated.add(twin)
            self._follow(call, twin)
            return True
        return False

    def _may_replay(self, read: ToolCall, twin: ToolCall, since: list[ToolCall]) -> bool:
        """Whether the plan is retelling `n = get(); put(n - 1)`, or may yet turn out to be.

        A fresh `n` would make that a different write, and so apply it twice.
        """
        ahead = {write.tool for write in since if write not in self._restated}
        if not ahead or _site(read.name) != _site(twin.name):
            return False
        line = read.order.places[read].where.line.number
        return not read.order.arrived.settled or any(self._last_write.get(tool, 0) >= line for tool in ahead)

    def _conflicting_writes(self, call: ToolCall, start: int) -> list[ToolCall]:
        return [
            write
            for write in self.writes[start:]
            if None in (write.resource, call.resource) or write.resource == call.resource
        ]


def _site(name: str) -> str:
    return re.sub(r"#\d+", "", name)


def _identity(call: ToolCall) -> Hashable:
    checked = call.callee.check(call.args) if call.checked is None else call.checked
    arguments = {**call.callee.contract.defaults, **checked}.items()
    return call.tool, frozenset([(name, v if type(v) in (str, int) else _frozen(v)) for name, v in arguments])


def _frozen(value: Any) -> Any:
    """Equal only where a tool could not tell two values apart: 1, 1.0 and True differ."""
    kind = type(value)
    if kind in IMMUTABLE:
        return kind, value
    if isinstance(value, Mapping):
        return kind, frozenset([(_frozen(key), _frozen(item)) for key, item in value.items()])
    if isinstance(value, list | tuple):
        return kind, tuple(map(_frozen, value))
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(_frozen, value))
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        return kind, tuple(_frozen(getattr(value, name)) for name in data.field_names(value))
    try:
        hash(value)
    except TypeError:
        return kind, id(value)
    return kind, value
