"""Decides whether a call that may start has to run at all.

Within a plan, equal reads with no write between them run once. A replan gets the results of the
calls that earlier plans finished, and never repeats a write that was started.
"""

from collections import defaultdict
from collections.abc import Mapping

from planstream.compiler.history import History, identity_of
from planstream.compiler.nodes import ToolCall
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import DONE, FAILED


class Reuse:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._log: list[ToolCall] = []  # each call that ran, or got a result as good as if it had
        self.writes: list[ToolCall] = []
        # Indexed by hash alone, so that no second copy of the arguments is kept.
        self._reads: defaultdict[str | None, dict[int, ToolCall]] = defaultdict(dict)
        self._history: History | None = None
        self._nested: History | None = None
        self.inherited: list[History] = []  # from the plans outside a nested agent
        self._written: set[str | None] = set()  # the resources that this plan has changed
        self._last_write: Mapping[str, int] = {}

    def begin_plan(self, last_write: Mapping[str, int], nested: list[ToolCall], *, replan: bool) -> None:
        """`last_write` fills, as the plan arrives, with the last line that calls each write tool.

        `nested` are the writes that nested agents have made. If this is no replan, its author has
        seen what succeeded, and means what it asks for.
        """
        log = self._log
        if not replan:
            self._reads.clear()
            log, nested = (
                [write for write in writes if write.state != DONE] for writes in (self.writes, nested)
            )
        self._history = History(log) if log else None
        self._nested = History(nested) if nested else None
        self._written.clear()
        self._last_write = last_write

    @property
    def histories(self) -> list[History]:
        """Where a write of this plan, or of an agent that it calls, may have been made before."""
        return [history for history in (self._history, self._nested, *self.inherited) if history]

    def dispatch(self, call: ToolCall) -> None:
        effect = call.callee.effect
        if self._reuse_write(call) if effect == "write" else self._reuse(call):
            return
        self._log.append(call)
        if effect == "read":
            mine = identity_of(call)
            twin = self._reads[call.resource].get(key := hash(mine))
            if twin and (twin.state == DONE or not twin.settled) and identity_of(twin) == mine:
                self._follow(call, twin)
                return
            self._reads[call.resource][key] = call
        elif effect == "write":
            self.writes.append(call)
            self._written.add(call.resource)
            for resource in list(self._reads) if call.resource is None else (None, call.resource):
                self._reads.pop(resource, None)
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
        self._driver.note_wait(call, "twin")
        self._driver.unit.wait(call, [twin], tolerant=True)

    def _reuse_write(self, call: ToolCall) -> bool:
        for history in self.histories:
            if twin := history.retell(call):
                if twin.state != DONE and call.callee.idempotent:
                    call.key, twin.superseded = twin.key, True
                    return False
                if history in self.inherited:  # so that this agent's own replans find it too
                    self._log.append(call)
                self._follow(call, twin)
                return True
        return False

    def _reuse(self, call: ToolCall) -> bool:
        if (history := self._history) is None:
            return False
        if self._written and (call.resource is None or self._written & {None, call.resource}):
            return False  # it must see what this plan has written
        if call.callee.effect == "read":
            return self._reuse_read(call, history)
        if twin := history.retell(call):
            self._follow(call, twin)
        return twin is not None

    def _reuse_read(self, call: ToolCall, history: History) -> bool:
        """A plan that retells `n = get(); put(n - 1)` gets the old `n`.

        A fresh one would make that a different write, and so apply it twice.
        """
        twin, ahead = history.read_before_writes(call)
        if twin and not call.order.arrived.settled:
            call.order.await_arrival(call)  # only the whole plan shows whether it retells the write
            return True
        line = call.order.places[call].where.line.number
        retold = any(self._last_write.get(tool, 0) >= line for tool in ahead)
        if not retold and (twin := history.fresh_read(call)):
            self._log.append(call)
        if twin:
            self._follow(call, twin)
        return twin is not None
