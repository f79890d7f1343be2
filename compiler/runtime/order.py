"""The ordering rules that keep a parallel run equal to one that goes from top to bottom.

Every node that can fail or has an effect gets a position in plan order. Positions are tuples, so
the body of a branch fits between its neighbours whenever it is added.

Until it settles, a node holds its position in some lanes. A call may start when no lane that it
conflicts with is held from an earlier position. A branch or a loop holds the lanes of all that it
might do, until it has added the nodes that hold them instead.

    lane          held by                                  waited for by
    WRITES, r     writes, sleeps and while loops           reads
    ENDINGS       branches that may answer, join or raise  reads
    ALL, r        everything                               writes, sleeps and the clock
    TURN, t       everything in that turn of a loop        its own writes

`r` is a resource, None for "may be any", or EVERY, which all holders join. A write waits for everything
before it, with one exception: it passes what earlier turns of its loops do on other resources.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final, TypeAlias

from planstream.compiler.runtime.exits import Exits
from planstream.compiler.runtime.guards import NEVER, Guard, Position
from planstream.compiler.runtime.stages import Stages
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.source import Where
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import DONE, FAILED, Call, Node
from planstream.workers.options import Effect

_LaneKey: TypeAlias = tuple[str, str | Position | None]
WRITES, ALL, ENDINGS, TURN = "writes", "all", "endings", "turn"
EVERY: Final = "\0every"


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
        self._lanes: defaultdict[_LaneKey, _Lane] = defaultdict(_Lane)
        self.turns: dict[Position, Position] = {}  # by the prefix of a loop's turn, where that loop begins
        self.is_batch = False  # whether its author has said that its calls are independent
        self.places: dict[Node, Place] = {}
        self.root = Guard()
        self.ended_at = NEVER
        self.exits = Exits()
        self._watched: dict[int, dict[Position, list[Node]]] = {}  # by the length of a prefix, and the prefix
        self._has_lost = False  # a write, or a guard, which may have settled before it held a lane
        self.arrived = Node()  # done once the whole plan has passed its checks
        self.finished = Node()  # done once, besides, nothing before the ending is unsettled
        self.stages = Stages()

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
        keys: set[_LaneKey] = {(ENDINGS, None)} if ends else set()
        if self.has_writes:
            keys |= {(ALL, resource), (ALL, EVERY)}
        if self.turns:
            keys |= {(TURN, turn) for turn in self._turns_around(place.position)}
        if writes:
            keys |= {(WRITES, EVERY), *((WRITES, written) for written in writes)}
        before, place.lanes = place.lanes, [self._lanes[key] for key in keys]
        place.writes = (None,) if ends else writes  # no read follows a guard that was never decided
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

    def may_start(self, call: Call, effect: Effect, resource: str | None, *, overlaps: bool = False) -> bool:
        """Whether the call may start now. If not, it has been skipped, or will be stepped again.

        A write that `overlaps` waits for the whole plan, and then only for what a read would.
        """
        if not (self._lanes or self._has_lost):
            return True
        place, is_in_line = self.places[call], effect == "write" and not overlaps
        if self._is_doomed(place, is_in_line, resource):
            self._unit.skip(call)
            return False
        if effect == "write" and self.arrived.state != DONE:
            self._driver.note_wait(call, "order")
            call.held_by = [call.held_by, self.arrived.origin]
            self._unit.wait(call, [self.arrived])
            return False
        if is_in_line:
            return self._has_turn(call, self._before_write(place.position, resource))
        return self._has_turn(
            call, [(key, place.position) for key in (*_writes_on(resource), (ENDINGS, None))]
        )

    def may_guess(self, call: Call, position: Position, resource: str | None) -> bool:
        """As `may_start`, for a read that is no part of the plan, and so waits for no guard."""
        if self.root.lost_writes or position > self.ended_at:
            self._unit.skip(call)
            return False
        return self._has_turn(call, [(key, position) for key in _writes_on(resource)])

    def is_guarded(self, position: Position) -> bool:
        """Whether the plan may yet end or raise before this position."""
        return self._is_held((ENDINGS, None), position)

    def _before_write(self, position: Position, resource: str | None) -> list[tuple[_LaneKey, Position]]:
        """The lanes that a write waits for, each with the position before which it must be free."""
        lane: _LaneKey = ALL, EVERY
        waits: list[tuple[_LaneKey, Position]] = []
        if resource is not None:
            waits += [((ALL, None), position), ((ALL, resource), position)]
            for turn in self._turns_around(position):
                waits.append((lane, self.turns[turn]))
                lane = TURN, turn
        return [*waits, (lane, position)]

    def _turns_around(self, position: Position) -> list[Position]:
        return [position[:length] for length in range(1, len(position)) if position[:length] in self.turns]

    def _has_turn(self, call: Call, waits: list[tuple[_LaneKey, Position]]) -> bool:
        for key, position in waits:
            if self._is_held(key, position):
                heapq.heappush(self._lanes[key].waiting, (position, call.name, call))
                written = key[1] if key[0] != TURN else EVERY
                behind_write = key[0] != ENDINGS and self._is_held((WRITES, written), position)
                self._driver.note_wait(call, "write" if behind_write else "order")
                return False
        return True

    def wake_writes(self) -> None:
        """Have each write that waits for all before it look again, since it may now overlap."""
        waiting, self._lanes[ALL, EVERY].waiting = self._lanes[ALL, EVERY].waiting, []
        for _, _, waiter in sorted(waiting):
            self._unit.wait(waiter)

    def stop(self, place: Place, failure: Node) -> None:
        """Fail the whole plan at this place, whatever `try` or `attempt` is around it."""
        self.root.fail(place.position, failure, place.where)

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

    def _is_held(self, key: _LaneKey, before: Position) -> bool:
        lane = self._lanes.get(key)
        return bool(lane and lane.queue and lane.queue[0] < before)

    def leave(self, node: Node, *, expanded: bool = False) -> None:
        """The node has settled or, if `expanded`, has added those that take over its duties."""
        place = self.places.pop(node, None)
        if place is None:
            return
        guard = place.guard
        guard.unsettled -= 1
        if guard.quiet and not guard.unsettled:
            self._unit.finish(guard.quiet)
        if not expanded and node.state != DONE:
            if node.state == FAILED:
                guard.fail(place.position, node, place.where)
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
        self._has_lost |= bool(writes)
        for guard in own.chain() if writes else ():
            if guard is own or guard.failed_at < position:
                for resource in (EVERY, *writes):
                    guard.lost_writes[resource] = min(guard.lost_writes.get(resource, NEVER), position)

    def _is_doomed(self, place: Place, is_write: bool, resource: str | None) -> bool:
        """A write follows no failure. A read follows no failed guard, and no write that it was to see."""
        for guard in place.guard.chain():
            if is_write:
                first = guard.failed_at
            else:
                conflicts = (EVERY,) if resource is None else (None, resource)
                first = min(guard.lost_writes.get(key, NEVER) for key in conflicts)
            if first < place.position:
                return True
        return False


def _writes_on(resource: str | None) -> list[_LaneKey]:
    return [(WRITES, EVERY)] if resource is None else [(WRITES, None), (WRITES, resource)]
