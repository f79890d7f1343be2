"""Writes a run's calls to its journal, and replays those that are already there."""

import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import anyio

from planstream.asking.model_call import ModelCall
from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.journal import RunJournal
from planstream.compiler.runtime.refusals import Explained
from planstream.compiler.runtime.repeats import AGAIN, IN_DOUBT
from planstream.compiler.runtime.sameness import digests_of, variable_of, words_of
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume import outcomes
from planstream.resume.decisions import Decisions
from planstream.resume.divergence import Divergence
from planstream.resume.doubts import Doubt
from planstream.resume.encoding import Unstorable, decode
from planstream.resume.handover import take_over
from planstream.resume.hooked import run_nested
from planstream.resume.logs import Log
from planstream.resume.past import Key, Past, Trail
from planstream.runs.approval import Approvals, check_verdict
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import ContractError, JournalError, Stop
from planstream.scheduler.node import CANCELLED, Call, Node
from planstream.scheduler.stores.tables import Entry
from planstream.workers.frameworks.signals import Interrupted
from planstream.workers.returned_errors import ReturnedError
from planstream.workers.running import RUNNING


class _Step(Stage[ToolCall]):
    """One of the recorder's stages, which share its state."""

    def __init__(self, rank: Rank, enter: Callable[[ToolCall], Node | None]) -> None:
        self.rank, self._enter = rank, enter

    def enter(self, call: ToolCall) -> Node | None:
        return self._enter(call)


class Recorder(RunJournal):
    """The link between a run and its journal. It records new calls, and replays those that were recorded.

    With no journal it only replays.
    """

    def __init__(
        self,
        host: ScopeHost,
        past: Past,
        journal: Log | None,
        doubts: Sequence[Doubt] = (),
        label_for: Callable[[str], str] = str,
    ) -> None:
        self._driver = host.driver
        self._budget = host.budget
        self._inbox = host.inbox
        self.past = past
        self.generation = past.generation
        self._key_prefix = f"{host.run_id}:{past.generation}"
        self.doubts = [*doubts, *take_over(host, past.handovers)]
        self._journal = journal
        self.decisions = Decisions(past, self._write, label_for)
        host.story.stored = lambda: self.decisions.on(self._driver.calls)
        self.divergence = Divergence(host, past, self._write)
        self.held: list[Call] = []  # until nothing more can be replayed
        self._live = Node()
        self._timers: list[anyio.CancelScope] = []  # that ran out the first time
        self._trails: dict[Call, Trail] = {}
        self._keys: dict[Call, Key] = {}  # of the calls whose outcome is yet to be written
        self._intents: set[Call] = set()
        self._handed_out: dict[Call, str] = {}  # the id of each external write's new intent
        self._early_reads: list[Entry] = []  # which are kept only if the run turns out to go as it did
        if past.header is None and journal is not None:
            self._driver.unit.finish(self._live)
            self.divergence.try_to_catch_up()
        self._inbox.is_replaying = not self._live.settled
        host.workspace.journal = self
        host.workspace.add_stage(
            Approvals(host.inbox, host.story, self.decisions, may_ask=journal is not None), replaces=True
        )
        for rank, enter in reversed(
            [
                (Rank.REPLAY, self._recall),
                (Rank.REPLAY, self._resolve_doubt),
                (Rank.INTENT, self._await_live),
                (Rank.INTENT, self._intend),
                (Rank.EXTERNAL, self._await_result),
            ]
        ):
            host.workspace.add_stage(_Step(rank, enter))
        self._driver.on_outcome, self._driver.on_ended = self._note_outcome, self._note_end

    @property
    def unreached(self) -> list[Trail]:
        return [self.past.trails[key] for key in self.past.unreached if key in self.past.trails]

    def digests_of(self, call: ToolCall) -> list[str]:
        return self.past.digests_of(call)

    async def catch_up(self) -> None:
        if self._journal and not self.divergence.caught_up.settled:
            await self._driver.wait(self.divergence.caught_up)

    def run_out_a_timer(self) -> bool:
        if self._timers:
            self._timers.pop().cancel()
            return True
        return False

    def go_on(self) -> bool:
        """Nothing more can be replayed, so let the held calls start, if they may. False if none newly may."""
        was_replaying = not self._live.settled
        if was_replaying:
            self._inbox.end_replay()
            self._driver.unit.finish(self._live)
        if has_caught_up := self.divergence.try_to_catch_up():
            for entry in self._early_reads:
                self._write(entry)
        return was_replaying or has_caught_up

    def has_outcome(self, call: Call) -> bool:
        trail = self.past.trails.get(self.past.key_of(call)) if self.past.trails else None
        return bool(trail and trail.outcome)

    def replay_or_hold(self, call: Call) -> bool:
        if (node := self._recall(call)) is not None:
            self._driver.unit.wait(call, [node])
        return node is not None or call not in self._keys

    def note_reply(self, call: Call) -> None:
        if key := self._keys.get(call):
            self._note_tools_named(call)
            self._write(self._entry("outcome", call, key) | outcomes.spent_entry(call))

    def recall(self, key: str) -> Any:
        return self.past.choices.get(key)

    def decide(self, key: str, value: Any) -> Any:
        if key not in self.past.choices:
            self.past.choices[key] = value
            self._write({"type": "choice", "key": key, "value": value})
        return self.past.choices[key]

    async def run_nested(self, call: ToolCall, hooked: Callable[[], Awaitable[Any]]) -> Any:
        return await run_nested(self, " ".join([*self.past.key_of(call), "<hooks>"]), call, hooked)

    def check_tools(self, agent: str, catalog: Catalog) -> None:
        if self._journal:
            self.divergence.check_tools(agent, catalog)

    def _note_tools_named(self, call: Call) -> None:
        if isinstance(call, ModelCall):
            text = "".join(part if isinstance(part, str) else f" {part.name} " for part in call.said)
            self.divergence.outlines.note_named_in(call.workspace, text)

    @contextmanager
    def timing(self, key: str, timer: anyio.CancelScope | None) -> Iterator[None]:
        if timer and self.recall(key):
            self._timers.append(timer)
        try:
            yield
        finally:
            if timer in self._timers:
                self._timers.remove(timer)
            elif timer and timer.cancel_called:
                self.decide(key, True)

    def _recall(self, call: Call) -> Node | None:
        """Replays the call, or has it wait, or lets it go on to be made."""
        if isinstance(call, ToolCall):
            self.divergence.outlines.note(call.workspace, call.tool)
            if call.callee.policy.nested:  # it runs again, and its own calls replay
                return None
        key = self.past.key_of(call)
        if isinstance(call, ModelCall) and self._answers_another_question(key, call.question):
            self.past.unreached[key] = None
            self.held.append(call)
            return Node()
        trail = self.past.claim(key, _planner_of(call)) if self.past.trails or self.past.unreached else None
        if trail:
            self._trails[call] = trail
            call.replayed = bool(trail.intent or trail.outcome)
            outcomes.rewrite_again(call, trail.outcome or trail.intent or {})
            if isinstance(call, ToolCall) and trail.intent:
                call.key, call.started = self._key_prefix + trail.intent["key"], self._driver.now()
        if trail and (outcome := trail.outcome):
            if "cancelled" in outcome:
                self._replay_its_start(call, outcome)
            else:
                with suppress(Unstorable):
                    outcomes.replay(self._driver, call, outcome)
                    return None
        self._keys[call] = key
        if self.divergence.caught_up.settled:
            call.replayed = False
            return None
        # What a person refused, or said was done, is settled by that decision and needs no outcome.
        return None if self.decisions.settles(key) else self._hold(call)

    def _answers_another_question(self, key: Key, question: str) -> bool:
        outcome = (self.past.trails[key].outcome or {}) if key in self.past.trails else {}
        return bool(outcome.get("question", question) != question)

    def _hold(self, call: Call) -> Node | None:
        """A read, or a write that had begun, may be needed to reach the rest. Anything else is new."""
        trail = self._trails.get(call)
        is_new = isinstance(call, ModelCall) or (_is_write(call) and not (trail and trail.intent))
        if (awaited := self.divergence.caught_up if is_new else self._live).settled:
            call.replayed = False
            return None
        if is_new:
            self.divergence.new_calls[call] = self._keys[call]
        self.held.append(call)
        return awaited

    def _replay_its_start(self, call: Call, outcome: Entry) -> None:
        """What a model had said may be what caused its own cancellation, as when it wrote a solution."""
        outcomes.count_again(self._driver, call, outcome)
        if isinstance(call, ModelCall) and call.heard_early:
            call.hear("".join(chunk for chunk in outcome["said"] if isinstance(chunk, str)))
            call.forget()

    def _resolve_doubt(self, call: ToolCall) -> Node | None:
        if call not in self._keys:
            return None
        call.replayed = False
        trail, earlier = self._trails.get(call), self._earlier_doubt(call)
        if earlier and call.callee.idempotent:
            call.key = earlier["key"]
        if earlier and call.callee.is_unmarked and not (trail and trail.intent):  # it is most likely a lookup
            if call.order.is_batch or (call.site.again and earlier.get("raised")):
                return None
            if earlier.get("raised") and not call.callee.idempotent:
                raise Explained(IN_DOUBT.format("a call of an earlier message") + AGAIN)
        doubt = trail.intent["id"] if trail and trail.intent else earlier and earlier["key"]
        call.is_retry |= bool(doubt)
        if call.callee.external and trail and trail.intent:  # it is still out, which is no doubt
            return None
        if not doubt or call.callee.idempotent:
            return None
        decision = self.decisions.on_doubt(call, doubt)
        key = earlier["key"] if earlier and doubt == earlier["key"] else call.idempotency_key
        if is_running := key in RUNNING:
            call.advice = "It may still be running."
        if (
            decision and decision["verdict"] is True and is_running
        ):  # the person cannot have known the outcome
            self.decisions.retract(decision)
            decision = None
        if decision is None:
            return self.decisions.pause_for(call, "doubt", doubt)
        if isinstance(verdict := decision["verdict"], dict):
            call.started = call.started or self._driver.now()
            with self._result_in(call, decision) as result:
                self._driver.unit.finish(call, call.callee.accept(result))
        elif verdict is not True:
            check_verdict(call, f"{verdict or 'it is not made again'}, though it may have taken effect")
        return None

    @contextmanager
    def _result_in(self, call: ToolCall, decision: Entry) -> Iterator[Any]:
        """The result that a person gave. If the block finds that it does not fit, they must decide again."""
        try:
            yield decode(decision["verdict"]["result"], getattr(call.callee.contract, "result_type", None))
        except (ContractError, Unstorable) as error:
            self.decisions.retract(decision)
            problem = f"the result given for {call.name!r} does not fit, so decide again: {error}"
            raise self._budget.abort(JournalError(problem)) from None

    def _await_result(self, call: ToolCall) -> Node | None:
        """An external write has started once it is asked for, so one that is abandoned is in doubt."""
        if not call.callee.external:
            return None
        asked = self._handed_out.get(call) or self._intent_of(call) or "read"
        if (decision := self.decisions.on_doubt(call, asked)) is None:
            if not self._intent_of(call) and (self._inbox.stops(call) or self._budget.tool_calls_left < 1):
                return None  # it fails as it is about to start
            self._intents.discard(call)
            call.started = call.started or self._driver.now()
            return self.decisions.pause_for(call, "external", asked)
        if not isinstance(verdict := decision["verdict"], dict):
            call.started, call.is_retry = None, False  # whoever was asked says that it was not done
            check_verdict(call, verdict if isinstance(verdict, str) else False)
        with self._result_in(call, decision) as call.given, suppress(ReturnedError):
            call.callee.accept(call.given)
        return None

    def _intent_of(self, call: Call) -> str | None:
        """The id of the try that an earlier process began."""
        trail = self._trails.get(call)
        return trail.intent["id"] if trail and trail.intent else None

    def _earlier_doubt(self, call: ToolCall) -> Doubt | None:
        digests = {*digests_of(call), *self.digests_of(call)} if self.doubts and _is_write(call) else set()
        return next((doubt for doubt in self.doubts if digests.intersection(doubt["digests"])), None)

    def _await_live(self, call: ToolCall) -> Node | None:
        """For a call that its decision has not settled after all."""
        return self._hold(call) if call in self._keys else None

    def _intend(self, call: ToolCall) -> Node | None:
        journal = self._journal
        if error := self._budget.aborted:
            raise error
        if journal is None or not _is_write(call) or call not in self._keys:
            return None
        if call.callee.external and self._intent_of(call):
            return None
        details = {
            "id": uuid.uuid4().hex,
            "tool": call.tool,
            "key": self._own_key(call),
            "words": words_of(call),
            "variable": variable_of(call),
        }
        entry = self._entry("intent", call, self._keys[call]) | details | outcomes.rewritten_entry(call)

        if call.callee.external:
            self._handed_out[call] = entry["id"]

        async def commit() -> None:
            if not call.settled:
                self._intents.add(call)
                call.started = None  # until this try begins
                await journal.commit(entry, durable=True)

        self._driver.note_wait(call, "journal")
        self._driver.complete(node := Node(), commit)
        return node

    def _own_key(self, call: ToolCall) -> str:
        """Within this run. One that an earlier message had is found again by its doubt."""
        key = call.idempotency_key
        return key.removeprefix(self._key_prefix) if key.startswith(self._key_prefix) else call.name

    def _note_outcome(self, call: Call, value: Any, error: BaseException | None) -> None:
        if call in self._keys and not call.settled and not self._is_worth_another_try(call, error):
            key = self._keys.pop(call)
            self._note_tools_named(call)
            self._intents.discard(call)
            entry = self._entry("outcome", call, key) | outcomes.outcome_entry(call, value, error)
            is_early = not (self.divergence.caught_up.settled or _is_write(call))
            (self._early_reads.append if is_early else self._write)(entry)

    def _is_worth_another_try(self, call: Call, error: BaseException | None) -> bool:
        """A limit may have been raised, or the reason for a `Stop` removed, by the time of a resume."""
        if isinstance(error, Stop) and _is_write(call):
            return not call.attempts or _interrupted_itself(call, error)
        return isinstance(error, Stop) or (error is not None and error is self._budget.exceeded)

    def _note_end(self, call: Call) -> None:
        """For the ends that no work of the call's own led to."""
        key, trail = self._keys.pop(call, None), self._trails.pop(call, None)
        if key is None:
            # Which of two equal reads ran depends on timing, so the one that did not is recorded too.
            if isinstance(call, ToolCall) and call.twin and call.callee.effect == "read" and call.reused:
                shared = outcomes.outcome_entry(call, call.value, call.error)
                self._write(self._entry("outcome", call, self.past.key_of(call)) | shared)
        elif call in self._intents and (not call.attempts or _interrupted_itself(call, call.error)):
            self._write(self._entry("unstarted", call, key) | {"before": trail and trail.intent})
        elif call.state == CANCELLED and call.attempts and not (call.replayed or self._driver.stopping):
            self._write(self._entry("outcome", call, key) | outcomes.spent_entry(call) | {"cancelled": True})
        self._intents.discard(call)

    def _entry(self, kind: str, call: Call, key: Key) -> Entry:
        entry: Entry = {"type": kind, "node": key[0], "digest": key[1]}
        if planner := _planner_of(call):
            entry["planner"] = planner
        return entry

    def _write(self, entry: Entry) -> None:
        if self._journal:
            self._journal.add(entry)


def _is_write(call: Call) -> bool:
    return isinstance(call, ToolCall) and call.callee.effect == "write"


def _interrupted_itself(call: Call, error: BaseException | None) -> bool:
    return isinstance(error, Interrupted) and error.node == call.name


def _planner_of(call: Call) -> str | None:
    author = call.order.arrived.origin if isinstance(call, ToolCall) else None
    return author if isinstance(author, str) else None
