"""Lets a read share the result of an equal one, where running it again could give nothing new.

Within a plan, equal reads with no conflicting write between them run once, unless a loop or a sleep may be
waiting for them to change. A repair also reuses the reads of the plans that it repairs, but only if no write
has started since. Every other read runs afresh.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeAlias

from planstream.compiler.runtime.sameness import identity_of
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.node import DONE, Node

Table: TypeAlias = "dict[str | None, dict[int, ToolCall]]"  # by resource, and then by the hash of a call


class Reads(Stage[ToolCall]):
    """The stage that holds those reads of one workspace whose results are still good.

    Attributes:
        shared: If given, merges equal reads across scopes and turns. Those scopes must not write.
    """

    rank = Rank.REPEATS

    def __init__(self, workspace: Workspace) -> None:
        self.shared: Table | None = workspace.outer.part(Reads).shared if workspace.outer else None
        self._own: Table = {}
        self._since_write: list[ToolCall] = []
        self._repaired: dict[Hashable, ToolCall] = {}

    @property
    def current(self) -> Table:
        return self._own if self.shared is None else self.shared

    def begin_plan(self, *, is_repair: bool) -> None:
        self._own.clear()
        self._since_write = [read for read in self._since_write if is_repair and read.state == DONE]
        self._repaired = {identity_of(read): read for read in self._since_write}

    def enter(self, call: ToolCall) -> Node | None:
        if call.callee.effect != "read" or call.change:
            return None
        if twin := call.twin or self._twin_of(call):
            return call.follow(twin)
        call.order.places[call].committed = True
        return None

    def _twin_of(self, read: ToolCall) -> ToolCall | None:
        """The read whose outcome this one is to share. With none, later reads may share its own."""
        mine, table = identity_of(read), self.current.setdefault(read.resource, {})
        twin = table.get(key := hash((mine, read.lap)))
        if twin is None and self._repaired and not (read.lap or read.site.again):
            twin = self._repaired.get(mine)
        elif twin and (twin.lap != read.lap or _asks_a_model(read)):
            twin = None
        is_good = twin and (twin.state == DONE or not twin.settled) and identity_of(twin) == mine
        if is_good and not read.workspace.journal.has_outcome(read):
            return twin
        table[key] = read
        self._since_write.append(read)
        return None

    def note_write(self, resource: str | None) -> None:
        self._since_write, self._repaired = [], {}
        for written in list(self._own) if resource is None else (None, resource):
            self._own.pop(written, None)

    def forget(self) -> None:
        """Time has passed on purpose, so no earlier read stands for a later one."""
        self.current.clear()
        self.note_write(None)


def _asks_a_model(read: ToolCall) -> bool:
    """A plan that gives an agent one task twice wants two answers."""
    return bool(read.callee.policy.nested and read.callee.policy.nested.has_model)
