"""Decides whether a call that may start has to run at all.

Within a plan, equal reads with no write between them run once, unless a loop or a sleep may be waiting for
them to change. Across plans, it depends on what the model knew when it wrote the later one:

    the plan follows    an equal read, or call of no stated effect    an equal write that finished
    a failure           reuses the result                             reuses the result
    a join              runs afresh                                   fails uncalled
    an observation      runs afresh                                   runs

A model that repairs a plan tends to write all of it again, so a repair reuses. After a join, the model has
seen the results and asks for new ones, but it may have forgotten a write, so it must say `again(...)` to
repeat one. An actor that makes one call at a time means each. A write that started and did not finish is in
doubt, and is never repeated unless it is idempotent or repeatable, or its tool said that it changed nothing.

The same holds between a plan and the recipes and agents that any plan has called. Where a write may be either
new or retold, it fails uncalled and says why: skipping it could lose it, and making it could double it.
"""

from collections.abc import Hashable
from typing import Literal, TypeAlias

from planstream.compiler.check.write_sites import WriteSites
from planstream.compiler.runtime.history import (
    History,
    Joined,
    callers_of,
    calls_within,
    identity_of,
    is_in_doubt,
    is_same_call,
    keys_of,
)
from planstream.compiler.runtime.hooks import Refused
from planstream.compiler.runtime.tool_call import ToolCall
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
OTHER_WORK = (
    "it was not called. This same write was already made, as {}, but for what seems to be other work. "
    "If it is needed once more, write again(...) around it."
)
IN_DOUBT = "an earlier plan started this same write, as {}, and it may have taken effect. It is not repeated"
FAILED_BEFORE = "it was not called, because this same write failed as {}, and may have taken effect."


class Dedupe:
    """The calls that the plans of one workspace have made, and the rules for an equal one.

    Attributes:
        writes: Each write that got its turn.
        log: Each call that ran, or got a result as good as if it had.
        shared_reads: If given, merges equal reads across scopes and turns. Those scopes must not write.
        inherited: For a nested agent or a recipe, the histories of the plans outside it.
        borrowed: The calls of those histories that it has reused, so that its own repairs find them too.
    """

    def __init__(self, driver: Driver, shared_reads: Reads | None = None) -> None:
        self._driver = driver
        self.shared_reads = shared_reads
        self.writes: list[ToolCall] = []
        self.inherited: list[History] = []
        self.borrowed: list[ToolCall] = []
        self.log: list[ToolCall] = []
        self._reads: Reads = {}
        self._history: History | None = None
        self._nested: History | None = None
        self._joined = Joined()
        self._written: set[str | None] = set()  # the resources that this plan has changed
        self._sites = WriteSites()
        self._failed: dict[Hashable, ToolCall] = {}  # the writes of this plan that started and failed
        self._has_waited = False

    def begin_plan(self, sites: WriteSites, nested: list[ToolCall], follows: Follows) -> None:
        """`sites` fills as the plan arrives. `nested` are the calls that recipes and agents have made."""
        nested = list(dict.fromkeys([*self.borrowed, *nested]))
        if follows != "failure":
            self._reads.clear()
        if follows == "join":  # no repair of this plan may fall back on what was read before it
            self.log = [call for call in self.log if call.callee.effect == "write"]
            self._joined = Joined.after(self.log, nested)
        log = self.log
        if follows == "observation":
            log, nested = (
                [call for call in calls if call.callee.effect == "write" and call.state != DONE]
                for calls in (self.writes, nested)
            )
        retold: set[ToolCall] = set()
        self._history, self._nested = (
            History(calls, self._joined, reuses=follows != "join", retold=retold) if calls else None
            for calls in (log, nested)
        )
        self._written.clear()
        self._failed.clear()
        self._sites, self._has_waited = sites, False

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
        self.log.append(call)
        if effect == "read":
            mine = identity_of(call)
            reads = self.reads.setdefault(call.resource, {})
            twin = reads.get(key := hash((mine, call.lap)))
            shares = twin and (twin.state == DONE or not twin.settled) and identity_of(twin) == mine
            shares = twin and shares and twin.lap == call.lap
            if twin and shares and not call.workspace.hooks.journal.has_outcome(call):
                self._follow(call, twin)
                return
            reads[key] = call
        elif effect == "write":
            self.writes.append(call)
        if call.callee.order_effect == "write":
            self._written.add(call.resource)
            for resource in list(self._reads) if call.resource is None else (None, call.resource):
                self._reads.pop(resource, None)
        call.order.places[call].committed = True
        call.pass_gates(self._driver)

    def forget_reads(self) -> None:
        """Time has passed on purpose, so no earlier read stands for a later one."""
        self.reads.clear()
        self._has_waited = True

    def has_made(self, call: ToolCall) -> bool:
        """Whether an earlier plan or turn started an equal call."""
        earlier = (c for c in self.log if c.tool == call.tool and c.order is not call.order)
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
        if call.may_retry and (failed := self._failed_twin(call)):
            if is_in_doubt(failed):
                self._refuse(call, failed, FAILED_BEFORE)
                return True
            if call.callee.idempotent:
                call.key, failed.superseded = failed.key, True
                return False
        for history in self.histories:
            if twin := history.claim_earlier_call(call, self._callers_within(history, call)):
                return self._settle_by(twin, history, call)
        told = self._joined.by_telling.get(call.telling)
        if not (told and (is_in_doubt(told) or not call.again)):
            alike = (h.told_alike(call, self._callers_within(h, call)) for h in self.histories)
            told = next(filter(None, alike), None)
        if told:
            self._refuse(call, told, IN_DOUBT if is_in_doubt(told) else RETOLD)
        return told is not None

    def _failed_twin(self, call: ToolCall) -> ToolCall | None:
        """The last equal write of the same plan that started and failed, and has not been tried again."""
        failures = call.order.failed_writes
        for failed in failures:
            if isinstance(failed, ToolCall) and failed.started is not None and not failed.twin:
                self._failed.update(dict.fromkeys(keys_of(failed), failed))
        failures.clear()
        twins = (self._failed.get(key) for key in keys_of(call)) if self._failed else ()
        return next((twin for twin in twins if twin and not twin.superseded), None)

    def _callers_within(self, history: History, call: ToolCall) -> list[ToolCall]:
        return callers_of(call) if history in self.inherited else []

    def _settle_by(self, twin: ToolCall, history: History, call: ToolCall) -> bool:
        if twin.state != DONE and call.callee.idempotent:
            call.key, twin.superseded = twin.key, True
            return False
        if twin.state == DONE:
            if history.refuses(twin):
                self._refuse(call, twin, MADE)
                return True
            if history is not self._history and self._is_for_other_work(twin, history, call):
                history.release(twin)
                self._refuse(call, twin, OTHER_WORK)
                return True
            if call.callee.policy.nested and not history.claim_inner_writes(twin):
                twin.superseded = True  # so it runs again, and makes only what has gone to the other call
                return False
        if history in self.inherited:
            self.borrowed += [twin, *calls_within(twin.inner)]
        self._follow(call, twin)
        return True

    def _is_for_other_work(self, twin: ToolCall, history: History, call: ToolCall) -> bool:
        """Whether the twin seems to belong to another job, as two orders each take a mug from stock."""
        earlier, later = twin.workspace.caller, call.workspace.caller
        if earlier is None or (later and is_same_call(earlier, later)):
            return False
        nested = earlier.callee.policy.nested
        if later and later.tool == earlier.tool and nested and not nested.has_model:
            return True  # an agent's task may only be reworded, but a recipe's arguments mean what they say
        # Its plan had another write, made or not, whose tool this plan calls in other words.
        there = twin.workspace.dedupe
        others = {*there._sites.all(), *((other.tool, other.telling) for other in there.writes)}
        retold = self._sites.tellings | {other.telling for other in there.writes if history.is_claimed(other)}
        return any(self._sites.calls(tool) and telling not in retold for tool, telling in others)

    def _refuse(self, call: ToolCall, twin: ToolCall, why: str) -> None:
        call.twin = twin  # whose result the model is shown
        for caller in callers_of(call):
            caller.stopped_short = True
        self._driver.unit.fail(call, Refused(why.format(twin.name)))

    def _reuse(self, call: ToolCall) -> bool:
        if not (self._history or self._nested or self.inherited):
            return False
        if self._written and (call.resource is None or self._written & {None, call.resource}):
            return False  # it must see what this plan has written
        if call.callee.effect == "read":
            return not call.again and self._reuse_read(call)
        if twin := self._history and self._history.claim_earlier_call(call):
            self._follow(call, twin)
        return twin is not None

    def _reuse_read(self, call: ToolCall) -> bool:
        """A plan that retells `n = get(); put(n - 1)` gets the old `n`.

        A fresh one would make that a different write, which could then only be refused.
        """
        overtaken = [history for history in self.histories if history.is_overtaken(call)]
        if overtaken and not call.order.arrived.settled:
            call.order.await_arrival(call)  # only the whole plan shows whether it retells the write
            return True
        twin = self._read_before_retold_write(call, overtaken) if overtaken else None
        wants_news = call.lap or self._has_waited
        if not (twin or wants_news) and self._history and (twin := self._history.fresh_read(call)):
            self.log.append(call)
        if twin:
            self._follow(call, twin)
        return twin is not None

    def _read_before_retold_write(self, call: ToolCall, histories: list[History]) -> ToolCall | None:
        line, sites = call.order.places[call].where.line.number, self._sites

        def comes_next(write: ToolCall) -> bool:
            return sites.next_from(line, write.tool) == (write.telling, write.again)

        for history in histories:
            if any(caller.again for caller in self._callers_within(history, call)):
                continue
            if twin := history.read_feeding(call, comes_next):
                self.borrowed += [twin] if history in self.inherited else []
                return twin
        if self._history is None:
            return None
        twin, ahead = self._history.read_before_writes(call)
        next_writes = [site for tool, _ in ahead if (site := sites.next_from(line, tool))]
        if twin is None or not any(sites.calls_from(line, *tool) for tool in ahead):
            return None
        if fed := self._history.open_writes_fed_by(twin):
            # The write may be retold in other words. If it stands later in its own, this read is for another.
            return None if any(write.telling in sites.tellings for write in fed) else twin
        # No write was made from it, and a new one must not be made from a stale value.
        return twin if all(self._history.has_telling(telling) for telling, _ in next_writes) else None
