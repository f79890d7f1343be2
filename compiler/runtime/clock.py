"""The node that reads the clock or sleeps. Both are journalled, so a resumed run sees the same time."""

from __future__ import annotations

import functools
import time
from typing import Any

import anyio

from planstream.compiler import ir
from planstream.compiler.compute.cost import Cost
from planstream.compiler.runtime.frames import Frame
from planstream.compiler.runtime.nodes import origin_of, pending, value_of
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.driver import Driver
from planstream.scheduler.node import Node


class Tick(Node):
    """A node that waits for all that comes before it in the plan, and then reads the clock or sleeps."""

    __slots__ = ("_cost", "_key", "_order", "_seconds", "_sleeps", "_workspace")

    def __init__(
        self, clock: ir.Clock, frame: Frame, seconds: Any, order: Order, workspace: Workspace, cost: Cost
    ) -> None:
        needs = pending([seconds])
        Node.__init__(self, needs, [frame.control, origin_of(needs)])
        self._key = clock.name + frame.suffix
        self._sleeps = clock.seconds is not None
        self._seconds = seconds
        self._order = order
        self._workspace = workspace
        self._cost = cost

    def step(self, driver: Driver) -> None:
        if not self._order.is_first(self):
            return
        place = self._order.places[self]
        if place.guard.has_failed_before(place.position) or self._workspace.closed:
            driver.unit.skip(self)
        elif self._sleeps:
            driver.complete(self, functools.partial(self._sleep, self._allowed(value_of(self._seconds))))
        else:
            driver.unit.finish(self, self._workspace.journal.decide(self._key, time.time()))

    def _allowed(self, seconds: Any) -> float:
        if not seconds >= 0:
            raise ValueError("sleep length must be non-negative")
        self._cost.sleep(seconds)
        return float(seconds)

    async def _sleep(self, seconds: float) -> None:
        journal = self._workspace.journal
        if not journal.recall(self._key):
            await anyio.sleep(seconds)
            journal.decide(self._key, True)
        self._workspace.part(Reads).forget()

    def on_settled(self) -> None:
        self._order.leave(self)
