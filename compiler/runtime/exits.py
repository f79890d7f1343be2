"""The conditions under which a plan may have left early, by an ending or a `raise`.

All that follows such a condition is reached only because it said no. So it depends on that condition as much
as an `else` would, which matters if an untrusted result decided it.
"""

from __future__ import annotations

import heapq

from planstream.compiler.runtime.guards import Guard, Position
from planstream.compiler.runtime.trust import Trust
from planstream.scheduler.node import DONE, Node, Origin


class Exits:
    """The early exits of one plan, each with the guard that it would leave."""

    def __init__(self) -> None:
        self._all: list[tuple[Position, Node, Guard]] = []
        self._since: dict[Node, int] = {}
        self._unjudged: list[tuple[Position, int]] = []  # a heap, so that each is looked at once
        self._first_untrusted: dict[Guard, Position] = {}

    def add(self, position: Position, region: Node, guard: Guard, since: int) -> None:
        self._since[region] = since
        heapq.heappush(self._unjudged, (position, len(self._all)))
        self._all.append((position, region, guard))

    def conditions(self, before: Position, guard: Guard | None = None) -> list[Origin]:
        return [region.origin for at, region, left in self._all if at < before and guard in (left, None)]

    def first_untrusted(self, guard: Guard, trust: Trust) -> int | None:
        """Where the text begins, as `Uses.since` counts, that an untrusted result let run or kept from it."""
        regions = (region for _, region, left in self._all if left is guard)
        return min((self._since[r] for r in regions if trust.is_marked(r.origin)), default=None)

    def is_untrusted(self, position: Position, guard: Guard, trust: Trust) -> bool:
        """For a write whose turn has come, by when all the conditions before it have been decided."""
        first = self._first_untrusted
        while self._unjudged and self._unjudged[0][0] < position:
            at, region, left = self._all[heapq.heappop(self._unjudged)[1]]
            if (trust.is_derived if region.state == DONE else trust.is_marked)(region.origin):
                first[left] = min(at, first.get(left, at))
        return any(first.get(outer, position) < position for outer in guard.chain())
