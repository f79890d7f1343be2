"""Decides whether a call that may start has to run at all.

Within a plan, equal reads with no write between them run once. Across plans, it depends on what the model
knew when it wrote the later one:

    the plan follows    an equal read, or call of no stated effect    an equal write that finished
    a failure           reuses the result                             reuses the result
    a join              runs afresh                                   fails uncalled
    an observation      runs afresh                                   runs

A model that repairs a plan tends to write all of it again, so a repair reuses. After a join, the model has
seen the results and asks for new ones, but it may have forgotten a write, so it must say `again(...)` to
repeat one. An actor that makes one call at a time means each. A write that started and did not finish is in
doubt, and is never repeated unless it is idempotent or repeatable, or its tool said that it changed nothing.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from planstream.compiler.runtime.history import History, Joined, callers_of, identity_of, is_in_doubt
from planstream.compiler.runtime.hooks import Refused
from planstream.compiler.runtime.nodes import ToolCall
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import DONE, FAILED

Reads = dict[str | None, dict[int, ToolCall]]  # by resource, then by hash, so no arguments are copied
Follows: TypeAlias = Literal["failure", "join", "observation"]

MADE = (
    "it was not called, because this same write was already made, as {}. "
    "To make it once more, write again(...) around it."
)
RETOLD = (
    "it was not called. It is written just as {} was, which was already made with other values, so it may be "
    "the same write. If it is a new one, write again(...) around it."
)
IN_DOUBT = "an earlier plan started this same write, as {}, and it may have taken effect. It is not repeated"


class Dedupe:
    """The calls that the plans of one workspace have made, and the rules for an equal one.

    Attributes:
        writes: Each write that got its turn.
        shared_reads: If given, merges equal reads across scopes and turns. Those scopes must not write.
        inherited: For a nested agent or a recipe, the histories of the plans outside it.
    """

    def __init__(self, driver: Driver, shared_reads: Reads | None = None) -> None:
        self._driver = driver
        self.shared_reads = shared_reads
        self.writes: list[ToolCall] = []
        self.inherited: list[History] = []
        self._log: list[ToolCall] = []  # each call that ran, or got a result as good as if it had
        self._reads: Reads = {}
        self._history: History | None = None
        self._nested: History | None = None
        self._joined = Joined()
        self._written: set[str | None] = set()  # the resources that this plan has changed
        self._last_write: Mapping[tuple[str, bool], int] = {}

    def begin_plan(
        self, last_write: Mapping[tuple[str, bool], int], nested: list[ToolCall], follows: Follows
    ) -> None:
        """`last_write` fills as the plan arrives. `nested` are the writes that nested agents have made."""
        if follows != "failure":
            self._reads.clear()
        if follows == "join":  # no repair of this plan may fall back on what was read before it
            self._log = [call for call in self._log if call.callee.effect == "write"]
            self._joined = Joined.after(self._log, nested)
        log = self._log
        if follows == "observation":
            log, nested = (
                [write for write in writes if write.state != DONE] for writes in (self.writes, nested)
            )
        self._history, self._nested = (
            History(calls, self._joined, reuses=follows != "join") if calls else None
            for calls in (log, nested)
        )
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
            refusal = RunFailed(IN_DOUBT.format(twin.name))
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
        """Settle a write that must not run, or have it follow its twin. False if it is to be made."""
        for history in self.histories:
            is_inherited = history in self.inherited
            if twin := history.claim_earlier_call(call, callers_of(call) if is_inherited else ()):
                if twin.state != DONE and call.callee.idempotent:
                    call.key, twin.superseded = twin.key, True
                    return False
                if twin.state == DONE and history.refuses(twin):
                    self._refuse(call, twin, MADE)
                    return True
                if is_inherited:  # so that this agent's own replans find it too
                    self._log.append(call)
                self._follow(call, twin)
                return True
        told = self._joined.by_telling.get(call.telling)
        if told and (is_in_doubt(told) or not call.again):
            self._refuse(call, told, IN_DOUBT if is_in_doubt(told) else RETOLD)
            return True
        return False

    def _refuse(self, call: ToolCall, twin: ToolCall, why: str) -> None:
        call.twin = twin  # whose result the model is shown
        self._driver.unit.fail(call, Refused(why.format(twin.name)))

    def _reuse(self, call: ToolCall) -> bool:
        if (history := self._history) is None:
            return False
        if self._written and (call.resource is None or self._written & {None, call.resource}):
            return False  # it must see what this plan has written
        if call.callee.effect == "read":
            return not call.again and self._reuse_read(call, history)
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
