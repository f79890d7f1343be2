"""Decides whether a call that may start has to run at all.

Within a plan, equal reads with no write between them run once. A replan gets the results of the
calls that earlier plans finished, and never repeats a write that was started.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence

from planstream.compiler.runtime.nodes import ToolCall
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import DONE, FAILED
from planstream.workers.identity import identity


class History:
    def __init__(self, log: Sequence[ToolCall]) -> None:
        self._retold: set[ToolCall] = set()
        self._effects: defaultdict[Hashable, deque[ToolCall]] = defaultdict(deque)  # all but reads
        self._fresh: dict[Hashable, ToolCall] = {}
        self._sites: defaultdict[Hashable, deque[tuple[int, ToolCall, ToolCall | None]]] = defaultdict(deque)
        self._writes: defaultdict[str, deque[tuple[int, ToolCall]]] = defaultdict(deque)
        # Backwards, so that each read knows the next write that conflicts with it.
        next_write: dict[object, tuple[int, ToolCall]] = {}
        for index, call in reversed(list(enumerate(log))):
            effect = call.callee.effect
            if call.started is None or call.superseded or (effect != "write" and call.state != DONE):
                continue
            if effect == "write":
                next_write[...] = next_write[call.resource] = index, call
                self._writes[call.tool].appendleft((index, call))
            if effect != "read":
                for key in _keys(call):
                    self._effects[key].appendleft(call)
                continue
            conflicts = (...,) if call.resource is None else (None, call.resource)
            later = [next_write[resource] for resource in conflicts if resource in next_write]
            write = min(later, key=lambda entry: entry[0])[1] if later else None
            for key in _keys(call):
                self._sites[key, _site(call)].appendleft((index, call, write))
                if write is None:
                    self._fresh.setdefault(key, call)

    def claim_earlier_call(self, call: ToolCall) -> ToolCall | None:
        """The second equal call of this plan stands for the second of those before, and so on."""
        for key in _keys(call):
            twins = self._effects.get(key)
            while twins and _same_tool(twins[0], call):
                if twins[0].state != DONE and not twins[0].callee.idempotent:
                    self._retold.add(twins[0])
                    return twins[0]  # however often it is asked for
                if (twin := twins.popleft()) not in self._retold:
                    self._retold.add(twin)
                    return twin
        return None

    def fresh_read(self, call: ToolCall) -> ToolCall | None:
        """An equal read that no write has followed."""
        return next((self._fresh[key] for key in _keys(call) if key in self._fresh), None)

    def read_before_writes(self, call: ToolCall) -> tuple[ToolCall | None, list[str]]:
        """An equal read of the same name, and the tools of the writes after it not yet retold."""
        for key in _keys(call):
            twins = self._sites.get((key, _site(call)))
            while twins and len(twins) > 1 and twins[0][2] in self._retold:
                twins.popleft()
            if twins and twins[0][2] is not None:
                index, twin, _ = twins[0]
                ahead = [tool for tool in self._writes if self._last_untold(tool) > index]
                return (twin if ahead else None), ahead
        return None, []

    def _last_untold(self, tool: str) -> int:
        writes = self._writes[tool]
        while writes and writes[-1][1] in self._retold:
            writes.pop()
        return writes[-1][0] if writes else -1


def identity_of(call: ToolCall) -> Hashable:
    checked = call.checked_arguments() if call.checked is None else call.checked
    return call.tool, identity(call.callee.contract, checked)


def _keys(call: ToolCall) -> tuple[Hashable, Hashable]:
    """As the plan gave them too, since validation may add a random default, or keep 5 apart from 5.0."""
    return identity_of(call), (call.tool, identity(call.callee.contract, call.args, loose=True), "as given")


def _same_tool(first: ToolCall, second: ToolCall) -> bool:
    """Two agents may each have a tool of the same name."""
    return first.callee.policy is second.callee.policy or first.callee.function == second.callee.function


def _site(call: ToolCall) -> str:
    return re.sub(r"#\d+", "", call.name)


# By resource, then by hash alone, so that no second copy of the arguments is kept.
Reads = dict[str | None, dict[int, ToolCall]]


class Dedupe:
    """`shared_reads`, if given, merges equal reads across scopes and turns. Those scopes must not write."""

    def __init__(self, driver: Driver, shared_reads: Reads | None = None) -> None:
        self._driver = driver
        self.shared_reads = shared_reads
        self._log: list[ToolCall] = []  # each call that ran, or got a result as good as if it had
        self.writes: list[ToolCall] = []
        self._reads: Reads = {}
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
    def reads(self) -> Reads:
        return self._reads if self.shared_reads is None else self.shared_reads

    @property
    def histories(self) -> list[History]:
        """Where a write of this plan, or of an agent that it calls, may have been made before."""
        return [history for history in (self._history, self._nested, *self.inherited) if history]

    def dispatch(self, call: ToolCall) -> None:
        effect = call.callee.effect
        if self.reuse_write(call) if effect == "write" else self._reuse(call):
            return
        self._log.append(call)
        if effect == "read":
            mine = identity_of(call)
            reads = self.reads.setdefault(call.resource, {})
            twin = reads.get(key := hash(mine))
            shares = twin and (twin.state == DONE or not twin.settled) and identity_of(twin) == mine
            if twin and shares and not call.workspace.hooks.journal.has_outcome(call):
                self._follow(call, twin)
                return
            reads[key] = call
        elif effect == "write":
            self.writes.append(call)
            self._written.add(call.resource)
            for resource in list(self._reads) if call.resource is None else (None, call.resource):
                self._reads.pop(resource, None)
        call.order.places[call].committed = True
        call.pass_gates(self._driver)

    def has_made(self, call: ToolCall) -> bool:
        """Whether an earlier plan or turn started an equal call."""
        earlier = (c for c in self._log if c.tool == call.tool and c.order is not call.order)
        return any(c.started is not None and identity_of(c) == identity_of(call) for c in earlier)

    def share(self, call: ToolCall, twin: ToolCall) -> None:
        """Give `call` the outcome of its twin, which has settled."""
        unit = self._driver.unit
        call.started, call.reused = self._driver.now(), True
        call.advice = twin.advice
        used: ToolCall | None = twin
        while used and not call.guessed:
            used.guessed, used = False, used.twin
        if twin.name in call.workspace.trust.marked:
            call.mark()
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

    def reuse_write(self, call: ToolCall) -> bool:
        for history in self.histories:
            if twin := history.claim_earlier_call(call):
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
        if twin := history.claim_earlier_call(call):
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
