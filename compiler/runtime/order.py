"""The ordering rules that keep a parallel run equal to one that goes from top to bottom.

Every node that can fail or has an effect gets a position in plan order. Positions are tuples, so
the body of a branch fits between its neighbours whenever it is added.

Until it settles, a node holds its position in some lanes. A call may start when no lane that it
conflicts with is held from an earlier position. A branch or a loop holds the lanes of all that it
might do, until it has added the nodes that hold them instead.

    lane             held by                                  waited for by
    WRITES, r        writes, sleeps and while loops           reads, and calls with no stated effect
    ALL, r           everything                               writes, sleeps and the clock
    ENDINGS          branches that may answer, join or raise  calls with no stated effect

`r` is a resource, None for "may be any", or EVERY, which all holders join.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from planstream.compiler.runtime.exits import Exits
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.source import Where
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import DONE, FAILED, Call, Node, Origin
from planstream.workers.options import Effect

Position: TypeAlias = tuple[float, ...]
Trail: TypeAlias = list[tuple[Position, Any]]  # of assignments and changes, so that they can be taken back
NEVER: Final[Position] = (float("inf"),)

WRITES, ALL, ENDINGS = "writes", "all", "endings"
EVERY: Final = "\0every"


class Guard:
    """The region that a failure reaches: the plan as a whole, or the inside of one `attempt` or `try`.

    Attributes:
        trails: What has been assigned or changed in the plan, and in each try that this is in.
        origins: Of a try, those of all the nodes in it, any of which could have failed.
        judged: Of a try, is done once all that followed its first failure has been taken back.
        end: Of a try, a position after all that is in it.
    """

    __slots__ = (
        "end", "failed_at", "failures", "judged", "lost_writes", "origins", "outer", "quiet", "trails",
        "unsettled",
    )  # fmt: skip

    def __init__(self, outer: Guard | None = None) -> None:
        self.outer = outer
        self.unsettled = 0
        self.quiet: Node | None = None  # done once nothing directly inside is unsettled
        self.failed_at = NEVER
        self.failures: list[tuple[Position, Node, Where]] = []
        self.lost_writes: dict[str | None, Position] = {}  # the first on each resource not to succeed
        self.trails: tuple[Trail, ...] = outer.trails if outer else ()
        self.origins: list[Origin] | None = None
        self.judged: Node | None = None
        self.end = NEVER

    def fail(self, position: Position, node: Node, where: Where) -> None:
        self.failed_at = min(self.failed_at, position)
        self.failures.append((position, node, where))

    def has_failed_before(self, position: Position) -> bool:
        return any(guard.failed_at < position for guard in self.chain())

    def chain(self) -> Iterator[Guard]:
        guard: Guard | None = self
        while guard:
            yield guard
            guard = guard.outer


@dataclass(slots=True)
class Place:
    """The record of one unsettled node's position in plan order, and of the lanes that it holds."""

    position: Position
    guard: Guard
    where: Where
    writes: Collection[str | None] = ()
    lanes: Collection[_Lane] = ()
    committed: bool = False  # handed to the pool, so it can no longer be taken back


class _Lane:
    """One lane of the table above: the positions that hold it, and the calls that wait for it."""

    __slots__ = ("held", "queue", "waiting")

    def __init__(self) -> None:
        self.held: set[Position] = set()
        self.queue: list[Position] = []  # a heap of `held`, and of positions since given up
        self.waiting: list[tuple[Position, str, Node]] = []


class Order:
    """The keeper of one plan's order. It knows each node's position, and decides when a call may start."""

    def __init__(self, driver: Driver, *, has_writes: bool) -> None:
        self._driver = driver
        self._unit = driver.unit
        self.has_writes = has_writes
        self._lanes: defaultdict[tuple[str, str | None], _Lane] = defaultdict(_Lane)
        self.places: dict[Node, Place] = {}
        self.root = Guard()
        self.ended_at = NEVER
        self.exits = Exits()
        self._watched: dict[int, dict[Position, list[Node]]] = {}  # by the length of a prefix, and the prefix
        self.failed_writes: list[Node] = []
        self.arrived = Node()  # done once the whole plan has passed its checks
        self.finished = Node()  # done once, besides, nothing before the ending is unsettled
        self.on_leave: Callable[[Node, Place], None] | None = None  # before what waited for it goes on

    def enter(self, node: Node, position: Position, guard: Guard, where: Where) -> None:
        if position > self.ended_at:
            self._unit.skip(node)
        else:
            self.places[node] = Place(position, guard, where)
            guard.unsettled += 1
            if guard.origins is not None:
                guard.origins.append(node.origin)
            if self._watched:
                self._tell_watchers(node, position)

    def watch(self, prefix: Position) -> list[Node]:
        """A list that gets each node entered under this prefix, but for the region itself."""
        return self._watched.setdefault(len(prefix), {}).setdefault(prefix, [])

    def stop_watching(self, prefix: Position) -> None:
        del self._watched[len(prefix)][prefix]

    def _tell_watchers(self, node: Node, position: Position) -> None:
        for length, lists in self._watched.items():
            if (nodes := lists.get(position[:length])) is not None and position[length:] != NEVER:
                nodes.append(node)

    def hold(
        self,
        node: Node,
        resource: str | None = None,
        writes: Collection[str | None] = (),
        *,
        ends: bool = False,
    ) -> None:
        """Say what a node may do. Called again when more is known."""
        place = self.places.get(node)
        if place is None or not (self.has_writes or ends or writes):
            return
        keys: set[tuple[str, str | None]] = {(ENDINGS, None)} if ends else set()
        if self.has_writes:
            keys |= {(ALL, resource), (ALL, EVERY)}
        if writes:
            keys |= {(WRITES, EVERY), *((WRITES, written) for written in writes)}
        before, place.lanes, place.writes = place.lanes, [self._lanes[key] for key in keys], writes
        for lane in place.lanes:
            if lane not in before:
                lane.held.add(place.position)
                heapq.heappush(lane.queue, place.position)
        for lane in before:
            if lane not in place.lanes:
                self._release(lane, place.position, node)

    def let_pass(self, node: Node) -> None:
        """Say that a node can neither fail nor do anything that a later call must wait for."""
        if place := self.places.get(node):
            lanes, place.lanes = place.lanes, ()
            for lane in lanes:
                self._release(lane, place.position, node)

    def may_start(self, call: Call, effect: Effect, resource: str | None) -> bool:
        """Whether the call may start now.

        If not, the call has been skipped, or will be stepped again when it might.
        """
        if not self._lanes:
            return True
        place = self.places[call]
        if self._is_doomed(place, effect, resource):
            self._unit.skip(call)
            return False
        if effect == "write" and self.arrived.state != DONE:
            self.await_arrival(call)
            return False
        return self._has_turn(call, place.position, effect, resource)

    def may_guess(self, call: Call, position: Position, resource: str | None) -> bool:
        """As `may_start`, for a read that is no part of the plan."""
        if self.root.lost_writes or position > self.ended_at:
            self._unit.skip(call)
            return False
        return self._has_turn(call, position, "read", resource)

    def _has_turn(self, call: Call, position: Position, effect: Effect, resource: str | None) -> bool:
        kind = ALL if effect == "write" else WRITES
        keys: list[tuple[str, str | None]] = (
            [(kind, EVERY)] if resource is None else [(kind, None), (kind, resource)]
        )
        for key in keys if effect else [*keys, (ENDINGS, None)]:
            if self._is_held(key, position):
                heapq.heappush(self._lanes[key].waiting, (position, call.name, call))
                behind_write = key[0] != ENDINGS and self._is_held((WRITES, key[1]), position)
                self._driver.note_wait(call, "write" if behind_write else "order")
                return False
        return True

    def depends_on_untrusted_exit(self, node: Node, trust: Trust) -> bool:
        """Whether it is reached only because an untrusted result caused no ending or `raise` before it."""
        if place := self.places.get(node):
            return self.exits.is_untrusted(place.position, place.guard, trust)
        return trust.is_marked(self.exits.conditions(NEVER))

    def track_everything(self) -> None:
        """Have every node hold a lane from now on, as it does where there are writes to wait for it."""
        if not self.has_writes:
            self.has_writes, lane = True, self._lanes[ALL, EVERY]
            for place in self.places.values():
                place.lanes = [*place.lanes, lane]
                lane.held.add(place.position)
                heapq.heappush(lane.queue, place.position)

    def is_first(self, node: Node) -> bool:
        """Whether all that comes before it has settled. If not, it will be stepped again when it has."""
        position = self.places[node].position
        if is_waiting := self._is_held((ALL, EVERY), position):
            heapq.heappush(self._lanes[ALL, EVERY].waiting, (position, "", node))
        return not is_waiting

    def _is_held(self, key: tuple[str, str | None], before: Position) -> bool:
        lane = self._lanes.get(key)
        return bool(lane and lane.queue and lane.queue[0] < before)

    def await_arrival(self, call: Call) -> None:
        self._driver.note_wait(call, "order")
        call.held_by = [call.held_by, self.arrived.origin]
        self._unit.wait(call, [self.arrived])

    def leave(self, node: Node, *, expanded: bool = False) -> None:
        """The node has settled or, if `expanded`, has added those that take over its duties."""
        place = self.places.pop(node, None)
        if place is None:
            return
        if self.on_leave and not expanded:
            self.on_leave(node, place)
        guard = place.guard
        guard.unsettled -= 1
        if guard.quiet and not guard.unsettled:
            self._unit.finish(guard.quiet)
        if not expanded and node.state != DONE:
            if node.state == FAILED:
                guard.fail(place.position, node, place.where)
                self.failed_writes += [node] if place.writes else []
            self.lose_writes(place.writes, place.position, guard)
        for lane in place.lanes:
            self._release(lane, place.position, node)
        if not self.places and self.arrived.settled:
            self._unit.finish(self.finished)

    def close(self, *, passed: bool) -> None:
        """No more text will come. If the plan did not pass, none of its writes will run."""
        (self._unit.finish if passed else self._unit.skip)(self.arrived)
        if not self.places:
            self._unit.finish(self.finished)

    def end_at(self, position: Position) -> None:
        """An `answer` or a `join` was reached: Python would have run nothing after it."""
        self.ended_at = position
        for node, place in list(self.places.items()):
            if place.position > position:
                self.leave(node, expanded=True)
                if not place.committed:  # an earlier, equal read may be sharing its result
                    self._unit.skip(node)

    def _release(self, lane: _Lane, position: Position, node: Node) -> None:
        lane.held.discard(position)
        while lane.queue and lane.queue[0] not in lane.held:
            heapq.heappop(lane.queue)
        first = lane.queue[0] if lane.queue else NEVER
        while lane.waiting and lane.waiting[0][0] <= first:
            waiter = heapq.heappop(lane.waiting)[-1]
            if isinstance(waiter, Call):
                waiter.held_by = [waiter.held_by, node.origin]
            self._unit.wait(waiter)

    def lose_writes(self, writes: Collection[str | None], position: Position, own: Guard) -> None:
        """These writes failed, or will never run."""
        for guard in own.chain() if writes else ():
            if guard is own or guard.failed_at < position:
                for resource in (EVERY, *writes):
                    guard.lost_writes[resource] = min(guard.lost_writes.get(resource, NEVER), position)

    def _is_doomed(self, place: Place, effect: Effect, resource: str | None) -> bool:
        """A write follows no failure. Other calls follow no write that they were meant to see."""
        for guard in place.guard.chain():
            if effect == "write":
                first = guard.failed_at
            else:
                conflicts = (EVERY,) if resource is None else (None, resource)
                first = min(guard.lost_writes.get(key, NEVER) for key in conflicts)
            if first < place.position:
                return True
        return False
