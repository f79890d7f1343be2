"""Runs a task-fetching unit on anyio, with a bounded pool of workers.

There is no dispatch task. Whoever changes the graph calls `advance`, which steps every node that
became ready. A worker that finishes a call goes straight on to the next, because starting a task
costs more than all the rest of a call.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint, current_token

from planstream.scheduler.events import CallEnded, CallStarted, Event, Listener
from planstream.scheduler.fetch_unit import FetchUnit
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.node import Call, Node
from planstream.scheduler.tasks import background_tasks, in_context

T = TypeVar("T")
C = TypeVar("C", bound=Call)

# Tools that never suspend would otherwise keep the event loop to themselves.
CALLS_BETWEEN_YIELDS = 64


class Driver:
    def __init__(self, limits: Limits, listeners: Sequence[Listener] = ()) -> None:
        self.unit = FetchUnit()
        self.budget = Budget(limits)
        self.calls: list[Call] = []
        self._listeners = listeners
        self._context = copy_context()
        self._backend = current_token().backend_class  # anyio would look it up on every call
        self._began = self._backend.current_time()
        self._tasks: TaskGroup | None = None
        self._queue: deque[Call] = deque()
        self._workers = 0
        self._busy = 0

    async def drive(self, main: Callable[[], Awaitable[T]]) -> T:
        """Await `main`, which adds nodes and waits for them. No task outlives this call."""
        try:
            async with background_tasks() as self._tasks:
                with anyio.move_on_after(self.budget.limits.seconds):
                    try:
                        return await main()
                    finally:
                        self._tasks = None
                raise self.budget.exceed("seconds")
        finally:
            for call in self.calls:
                self.unit.cancel(call)
            self._announce_settled()

    def now(self) -> float:
        return self._backend.current_time() - self._began

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def add_call(self, call: C) -> C:
        self.calls.append(call)
        return self.unit.add(call)

    def submit(self, call: Call) -> None:
        """Have a running call's `work` done, as soon as a slot is free."""
        if call.pooled:
            self._queue.append(call)
        elif self._tasks:
            self._tasks.start_soon(self._work_alone, call)

    async def wait(self, node: Node) -> None:
        """Return once `node` has settled, in any state. The waiter holds no slot."""
        alarm = _Alarm()
        self.unit.wait(alarm, [node], tolerant=True)
        self.advance()
        await alarm.rung.wait()

    def advance(self) -> None:
        """Step nodes until none is ready, then see that every queued call has a worker."""
        unit = self.unit
        while self._tasks:
            self._announce_settled()
            ready = unit.take_ready()
            if not ready:
                wanted = min(self._busy + len(self._queue), self.budget.limits.concurrency)
                while self._workers < wanted:
                    self._workers += 1
                    self._tasks.start_soon(self._work_through_queue)
                return
            for node in ready:
                if not node.settled:
                    try:
                        node.step(self)
                    except Exception as error:
                        unit.fail(node, error)

    def _announce_settled(self) -> None:
        while settled := self.unit.take_settled():
            for node in settled:
                node.on_settled()
                if isinstance(node, Call):
                    node.ended = now = self.now()
                    if self._listeners:
                        outcome = node.state, node.value, node.error
                        self.emit(CallEnded(now, node.name, node.kind, node.tool, *outcome))

    async def _work_through_queue(self) -> None:
        calls = 0
        while self._queue:
            call = self._queue.popleft()
            self._busy += 1
            await self._work(call)
            self._busy -= 1
            self.advance()
            calls += 1
            if calls % CALLS_BETWEEN_YIELDS == 0:
                await checkpoint()
        self._workers -= 1

    async def _work_alone(self, call: Call) -> None:
        await self._work(call)
        self.advance()

    async def _work(self, call: Call) -> None:
        await self._backend.checkpoint_if_cancelled()
        if call.settled or not self._tasks:
            return
        try:
            if call.kind == "tool":
                self.budget.admit_tool_call()
            call.started = self.now()
            if self._listeners:
                self.emit(CallStarted(call.started, call.name, call.kind, call.tool, call.args))
            value = await in_context(self._context.copy(), call.work())
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # If the run is not being cancelled, even CancelledError is just this call's failure.
            await self._backend.checkpoint_if_cancelled()
            self.unit.fail(call, error)
        else:
            self.unit.finish(call, value)


class _Alarm(Node):
    __slots__ = ("rung",)

    def __init__(self) -> None:
        super().__init__()
        self.rung = anyio.Event()

    def step(self, driver: Driver) -> None:
        self.rung.set()
