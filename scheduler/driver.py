"""The driver, which runs the graph of a task-fetching unit (`FetchUnit`) on anyio.

There is no dispatch task. Whoever changes the graph calls `advance`, which steps every node that
became ready. Only calls take time, and they go to the pool.

A write that is cancelled half way is torn. So a call that `must_finish` is shielded while a try of it runs,
and a cancellation only sets it a deadline.
"""

import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import current_token

from planstream.scheduler.errors import Stop
from planstream.scheduler.events import CallEnded, CallStarted, Event, Listener
from planstream.scheduler.fetch_unit import FetchUnit
from planstream.scheduler.node import CANCELLED, DONE, PENDING, Call, Node, Wait
from planstream.scheduler.pool import Pool
from planstream.scheduler.secrets import hide_keys_in
from planstream.scheduler.tasks import background_tasks

T = TypeVar("T")
C = TypeVar("C", bound=Call)

SHORTEST_WAIT = 0.001  # anything less is the scheduler's own work
TICKS_TO_WAKE = 6  # of the event loop, by which a task that was woken or cancelled has run
IN_GRACE: set[Call] = set()  # of all runs, so that a process which is asked to stop can wait for them


class Driver:
    """The engine of one run.

    It steps nodes as they become ready, sends calls to the pool, and tells listeners.

    `pace`, if set, is awaited before more is done, so that a slow listener can catch up.
    """

    def __init__(self, concurrency: int) -> None:
        self.unit = FetchUnit()
        self.pool = Pool(concurrency, self._work, self.advance, self._start_task)
        self.calls: list[Call] = []
        self.pace: Callable[[], Awaitable[None]] | None = None
        self.context = copy_context()
        self.listeners: list[Listener] = []
        self.details: dict[str, dict[str, Any]] | None = None  # of each call, if its trace wants them
        self.messages: dict[tuple[str, str], int] = {}  # the role and text of each that a model was sent
        self._by_name: dict[str, Call] = {}
        self._indexed = 0
        # anyio would look these up on every call, which costs more than what they do.
        token = current_token()
        self._backend = token.backend_class
        self._clock: Callable[[], float] = getattr(token.native_token, "time", self._backend.current_time)
        self._began = self._clock()
        self._tasks: TaskGroup | None = None
        # For a journal. `on_outcome` hears how a call's own work ended, and `on_ended` of every call.
        self.on_outcome: Callable[[Call, Any, BaseException | None], None] | None = None
        self.on_ended: Callable[[Call], None] | None = None
        # Called when every task is waiting for a node. It returns True if it has changed something.
        self.on_idle: Callable[[], bool] | None = None
        self.while_asking: Callable[[], AbstractContextManager[None]] = nullcontext  # a person
        self._finishing: dict[Call, anyio.Event] = {}  # the shielded calls, each with the end of its work
        self._active = 1  # tasks that are not waiting for a node
        self._wakes = 0
        self._halted = False
        self._watching = False

    @property
    def stopping(self) -> bool:
        return self._tasks is None

    async def drive(self, main: Callable[[], Awaitable[T]]) -> T:
        """Await `main`, which adds nodes and waits for them. No task outlives this call."""
        try:
            async with background_tasks() as self._tasks:
                try:
                    return await main()
                finally:
                    self._tasks = None
                    for call in self._finishing:
                        self._begin_grace(call)
        finally:
            self.cancel(self.calls)

    def halt(self) -> None:
        """Start nothing more, for now: what is unsettled stays pending. The caller cancels `main`."""
        self._tasks, self._halted = None, True

    def now(self) -> float:
        return self._clock() - self._began

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def find(self, name: str) -> Call:
        """Find a call by name. The index is made only if one asks."""
        self._by_name.update((call.name, call) for call in self.calls[self._indexed :])
        self._indexed = len(self.calls)
        return self._by_name[name]

    def add_call(self, call: C) -> C:
        self.calls.append(call)
        self.pool.queue.changes += 1
        self.unit.wait(call, call.needs)
        call.waiting_for, call.waiting_since = (
            "input" if call.missing else "slot",
            self._clock() - self._began,
        )
        return call

    def note_wait(self, call: Call, reason: Wait | None) -> float:
        """From now on the call waits for this reason, or for none. Returns the time."""
        now = self._clock() - self._began
        if call.waiting_for and now - call.waiting_since >= SHORTEST_WAIT:
            waits = call.waits = call.waits or {}
            waits[call.waiting_for] = waits.get(call.waiting_for, 0) + now - call.waiting_since
        call.waiting_for, call.waiting_since = reason, now
        return now

    def submit(self, call: Call) -> None:
        """Have a running call's `work` done: by the pool, or at once if it sees to its own slot."""
        if call.waiting_for != "slot":
            self.note_wait(call, "slot")
        if call.pooled:
            self.pool.queue.push(call, None)
        else:
            self._start_task(self._work_alone, call)

    def begin(self, call: Call) -> None:
        """A try of this call is about to be made. Raises `LimitExceeded`."""
        if call.kind == "tool":
            call.on_start()
            call.budget.admit_tool_call()
            if call.must_finish and call.cancel_scope:
                call.cancel_scope.shield = True
                self._finishing.setdefault(call, anyio.Event())
        call.attempts += 1
        now = self.note_wait(call, None)
        if call.started is None:
            call.started = now
            if self.listeners:
                self.emit(CallStarted(now, call.name, call.kind, call.tool, call.args))

    def between_tries(self, call: Call) -> None:
        """Nothing of it is half done, so it may be cancelled at once."""
        if call in self._finishing and (scope := call.cancel_scope):
            scope.shield = False
            if scope.deadline < math.inf:
                scope.cancel()

    def _begin_grace(self, call: Call) -> None:
        assert call.cancel_scope is not None
        scope = call.cancel_scope
        scope.deadline = min(scope.deadline, anyio.current_time() + call.budget.grace * scope.shield)
        if scope.shield:
            IN_GRACE.add(call)

    async def let_finish(self, calls: Iterable[Call]) -> None:
        """Wait, even under a cancellation, for those of these cancelled calls that have their grace."""
        for ended in [self._finishing[call] for call in calls if call in self._finishing]:
            with anyio.CancelScope(shield=True):
                await ended.wait()

    def complete(self, node: Node, work: Callable[[], Awaitable[Any]]) -> None:
        """Settle a running node with the outcome of some work that needs no slot."""

        async def task() -> None:
            try:
                self.unit.finish(node, await work())
            except Exception as error:
                self.unit.fail(node, error)
            self.advance()

        self._start_task(task)

    def cancel(self, calls: Sequence[Call]) -> None:
        for call in calls:
            if call in self._finishing:
                self._begin_grace(call)
            elif not call.settled:
                self.unit.cancel(call)
                if call.cancel_scope:
                    call.cancel_scope.cancel()
        self._announce_settled()
        self.advance()

    async def wait(self, *nodes: Node, only_one: bool = False) -> None:
        """Return once the nodes have settled, in any state. The waiter holds no slot."""
        rung = anyio.Event()
        alarms = [_Alarm(rung) for _ in (nodes if only_one else [nodes])]
        for alarm, needs in zip(alarms, zip(nodes) if only_one else [nodes], strict=True):
            self.unit.wait(alarm, needs, tolerant=True)
        self.advance()
        with self.resting():
            await rung.wait()
        await self._backend.checkpoint_if_cancelled()  # what cancelled the nodes may have cancelled it too

    @contextmanager
    def resting(self) -> Iterator[None]:
        """For a task that can do nothing until other calls of the run have."""
        self._rest()
        try:
            yield
        finally:
            self._active += 1
            self._wakes += 1

    def advance(self) -> None:
        """Step nodes until none is ready."""
        unit = self.unit
        while self._tasks:
            self._announce_settled()
            if not unit.ready:
                self.pool.hire()
                return
            for node in unit.take_ready():
                if not node.settled:
                    try:
                        node.step(self)
                    except Exception as error:
                        unit.fail(node, error)

    def _start_task(self, function: Callable[..., Any], *arguments: Any) -> None:
        if self._tasks:
            self._active += 1
            self._tasks.start_soon(self._task, function, arguments)

    async def _task(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        try:
            await function(*arguments)
        finally:
            self._rest()

    def _rest(self) -> None:
        self._active -= 1
        if self.on_idle and self._active <= 0 and self._tasks and not self._watching:
            self._watching = True
            self._tasks.start_soon(self._see_if_idle)

    async def _see_if_idle(self) -> None:
        while True:
            wakes = self._wakes
            for _ in range(TICKS_TO_WAKE):
                await self._backend.checkpoint()
            if self._active > 0 or not (self._tasks and self.on_idle):
                break
            if wakes == self._wakes and not self.on_idle():
                break
            self.advance()
        self._watching = False

    def _announce_settled(self) -> None:
        unit = self.unit
        while unit.settled:
            for node in unit.take_settled():
                node.on_settled()
                if isinstance(node, Call):
                    now = self.note_wait(node, None) if node.waiting_for else self._clock() - self._began
                    node.ended = now
                    if node.timing and node.attempts and node.state == DONE:
                        self.pool.queue.learn(node, now - (node.started or 0))
                    if self.on_ended:
                        self.on_ended(node)
                    if self._halted and node.state == CANCELLED:
                        node.state = PENDING
                    if self.listeners:
                        outcome = node.state, node.value, node.error
                        self.emit(CallEnded(now, node.name, node.kind, node.tool, *outcome))

    async def _work_alone(self, call: Call) -> None:
        await self._work(call)
        self.advance()

    async def _work(self, call: Call) -> None:
        if self.pace:
            await self.pace()
        await self._backend.checkpoint_if_cancelled()
        if call.settled or not self._tasks:
            return
        if not (call.nested or call.must_finish):  # only those may be cancelled apart from the run
            await self._try(call)
            return
        try:
            with anyio.CancelScope() as call.cancel_scope:
                await self._try(call)
            if call.cancel_scope.cancelled_caught:
                self.unit.cancel(call)
        finally:
            IN_GRACE.discard(call)
            if ended := self._finishing.pop(call, None):
                ended.set()

    async def _try(self, call: Call) -> None:
        try:
            if call.pooled:
                self.begin(call)
            value = await call.work()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            # If the run is not being cancelled, even CancelledError is just this call's failure.
            await self._backend.checkpoint_if_cancelled()
            hide_keys_in(error)
            if isinstance(error, Stop):
                call.budget.abort(error)
            if self.on_outcome:
                self.on_outcome(call, None, error)
            call.work_failed(self, error)
        else:
            if self.on_outcome:
                self.on_outcome(call, value, None)
            self.unit.finish(call, value)


class _Alarm(Node):
    """A node that wakes a waiting task once its needs have settled."""

    __slots__ = ("_rung",)

    def __init__(self, rung: anyio.Event) -> None:
        super().__init__()
        self._rung = rung

    def step(self, driver: Driver) -> None:
        self._rung.set()
