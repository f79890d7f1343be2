"""The task-fetching unit: every state change of every node, with no I/O and no clock.

    pending ──take_ready──→ running ──finish──→ done
       ↑                     │  └─────fail────→ failed
       └────────wait─────────┘

A node that has not settled can also be skipped or cancelled.

Readiness is a counter: `missing` is the number of needs that have not settled. A node that ends
without a value takes its dependents with it, except for those that wait tolerantly.

The graph grows in two ways. `add` puts in a new node at any time. `wait` sends a running node back
with new needs, which is how a branch or a loop waits for the body that it has just added.

A node can only need nodes that exist, and the unit keeps no list of them: one that nothing refers
to any more is freed, and its value with it.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from planstream.scheduler.node import CANCELLED, DONE, FAILED, PENDING, RUNNING, SKIPPED, Node, State

N = TypeVar("N", bound=Node)


class FetchUnit:
    """The state machine of a run's graph. It tracks which nodes have become ready, and which have settled."""

    def __init__(self) -> None:
        self.ready: list[Node] = []
        self.settled: list[Node] = []

    def add(self, node: N) -> N:
        self.wait(node, node.needs)
        return node

    def wait(self, node: Node, needs: Sequence[Node] = (), *, tolerant: bool = False) -> None:
        """Make `node` ready once `needs` are done or, if `tolerant`, have settled in any way."""
        if node.settled:
            return
        node.state = PENDING
        node.tolerant = tolerant
        missing = 0
        for need in needs:
            if not need.settled:
                need.dependents.append(node)
                missing += 1
            elif need.state != DONE and not tolerant:
                self._settle(node, SKIPPED)
                return
        node.missing = missing
        if not missing:
            self.ready.append(node)

    def take_ready(self) -> list[Node]:
        """The nodes whose needs exist, oldest first. They are now running."""
        ready = []
        for node in self.ready:
            if not node.settled:
                node.state = RUNNING
                ready.append(node)
        self.ready.clear()
        return ready

    def take_settled(self) -> list[Node]:
        """The nodes that have settled since the last time, each after the one that caused it."""
        settled, self.settled = self.settled, []
        return settled

    def finish(self, node: Node, value: Any = None) -> None:
        if not node.settled:
            node.value = value
            self._settle(node, DONE)

    def fail(self, node: Node, error: BaseException) -> None:
        if not node.settled:
            node.error = error
            self._settle(node, FAILED)

    def skip(self, node: Node) -> None:
        if not node.settled:
            self._settle(node, SKIPPED)

    def cancel(self, node: Node) -> None:
        if not node.settled:
            self._settle(node, CANCELLED)

    def _settle(self, first: Node, state: State) -> None:
        first.state = state
        first.settled = True
        fallout: State = CANCELLED if state == CANCELLED else SKIPPED
        wave = [first]
        for node in wave:  # grows as it is read, so a long chain needs no recursion
            for dependent in node.dependents:
                if dependent.settled:
                    continue
                if state == DONE or dependent.tolerant:
                    dependent.missing -= 1
                    if not dependent.missing:
                        self.ready.append(dependent)
                else:
                    dependent.state = fallout
                    dependent.settled = True
                    wave.append(dependent)
            node.dependents.clear()
            node.needs = ()
        self.settled += wave
