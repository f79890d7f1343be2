"""The queue for slots. When they are scarce, the call with the longest path after it goes first."""

import heapq
import itertools
from collections import deque
from typing import Generic, TypeVar

from planstream.scheduler.node import Call, Node

T = TypeVar("T")

# Ranks go stale as the graph grows and durations are learnt. They are worked out afresh once there
# has been one change for every so many nodes that that would visit, which keeps the total linear.
VISITS_PER_CHANGE = 2
ALWAYS_FRESH = 32  # nodes
NOISE = 0.001  # seconds by which a duration may differ and be no change


class PathQueue(Generic[T]):
    """A priority queue of calls.

    It gives out first the one with the longest estimated path of work after it.
    """

    def __init__(self) -> None:
        self.size = 0
        self.changes = 0
        self._arrivals: deque[tuple[Call, T]] = deque()
        self._heap: list[tuple[float, int, Call, T]] = []
        self._order = itertools.count()
        self._ranks: dict[Node, float] = {}
        self._guess = 1.0  # for a tool that has not been timed yet

    def learn(self, call: Call, seconds: float) -> None:
        assert call.timing is not None
        if call.timing.seconds is None:
            self.changes += len(self._ranks) + 1
        elif abs(seconds - call.timing.seconds) > NOISE:
            self.changes += 1
        self._guess = seconds
        call.timing.add(seconds)

    def push(self, call: Call, item: T) -> None:
        self.size += 1
        self._arrivals.append((call, item))

    def pop(self, free_slots: int) -> tuple[Call, T]:
        self.size -= 1
        if self.size < free_slots and not self._heap:
            return self._arrivals.popleft()
        if self.changes and (len(self._ranks) <= max(ALWAYS_FRESH, self.changes * VISITS_PER_CHANGE)):
            self.changes = 0
            self._ranks.clear()
            self._heap = [(-self._rank(call), order, call, item) for _, order, call, item in self._heap]
            heapq.heapify(self._heap)
        while self._arrivals:
            call, item = self._arrivals.popleft()
            heapq.heappush(self._heap, (-self._rank(call), next(self._order), call, item))
        _, _, call, item = heapq.heappop(self._heap)
        return call, item

    def _rank(self, start: Node) -> float:
        """The expected seconds from this node's start to the end of all that depends on it."""
        ranks, after = self._ranks, start.dependents
        if not after or (len(after) == 1 and after[0] in ranks):  # as for each call of a fan-out
            rank = ranks[start] = self._seconds(start) + (ranks[after[0]] if after else 0)
            return rank
        stack = [start]
        while stack:
            node = stack[-1]
            unranked = () if node in ranks else [next_ for next_ in node.dependents if next_ not in ranks]
            if unranked:
                stack += unranked
            elif stack.pop() not in ranks:
                ranks[node] = self._seconds(node) + max(map(ranks.__getitem__, node.dependents), default=0)
        return ranks[start]

    def _seconds(self, node: Node) -> float:
        if node.timing is None or node.settled:
            return 0
        return self._guess if node.timing.seconds is None else node.timing.seconds
