"""Decides what becomes of a write that is like an earlier one: it is restated, refused or made.

When a plan ends well, the world is to be as if each of its lines had run once, top to bottom. So a repair may
restate the finished writes, as `restating.py` explains, and those are not made again. Any other write fails
uncalled if an earlier plan of the task made one with equal arguments or the same words or, in a repair, gave
the same variable from the same tool. Skipping it could lose a write and making it could double one, so the
model is told, and says which it meant with `again`.

An actor that makes one call at a time has seen each result, and means each call. It is refused only what is
in doubt, or was made by another try that it is redoing.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.refusals import Explained, Refused
from planstream.compiler.runtime.restating import Planned, Restating
from planstream.compiler.runtime.sameness import digests_of, variable_of, words_of
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.runtime.writes import (
    Carried,
    WriteIndex,
    Writes,
    is_in_doubt,
    may_have_taken_effect,
    writes_within,
)
from planstream.scheduler.node import DONE, Node

# What a plan's author had just seen. At the "start" of a conversation, the last plan's own end decides.
Follows: TypeAlias = Literal["start", "failure", "join", "observation"]

MADE = "it was not called, because this same write was already made, as {}."
ALIKE = "it was not called, because it may be the same write as {}, which was already made or begun."
IN_DOUBT = "it was not called, because this same write was started as {}, and may have taken effect."
ONLY_SOME = (
    "this plan restates some of the writes that were made, but not the next of them, {}. "
    "Restate all of them as they were, or leave all of them out."
)
AGAIN = " If it is to be made once more, write again(...) around it."
ASK_AGAIN = " If it is to be made once more, call it again."


class Repeats(Stage[ToolCall]):
    """The stage that judges each write of one workspace.

    Attributes:
        carried: Those of earlier runs for the same task.
        has_ended_well: Whether the last plan did.
    """

    rank = Rank.REPEATS

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        outer = workspace.outer.part(Repeats) if workspace.outer else None
        self._chain: tuple[Repeats, ...] = (self, *(outer._chain if outer else ()))
        self._refused: set[str] = outer._refused if outer else set()  # the earlier writes that it was told of
        self.carried: list[Carried] = outer.carried if outer else []
        self._log = workspace.part(Writes)
        self._caller: ToolCall | None = None
        self._plans: dict[Order, Planned] = outer._plans if outer else {}
        self.has_ended_well = False
        self.restating = Restating((), self._plans)
        self._follows: Follows = "observation"
        self._planned: Planned = []
        self._has_joined = False
        self._tries: list[list[ToolCall]] = []  # the writes of each earlier try that it redoes
        self._failed_beside: list[ToolCall] = []
        self._before_plan = 0, 0  # how many writes and inner workspaces it had
        self._restated: set[ToolCall] = set()  # by this plan, whose own writes they now are
        self._written: set[str | None] = set()  # the tools of its new writes, at any depth, and None
        self._failed = WriteIndex()  # in this plan, where a `try` or a `while` may ask for them again

    def is_on(self, catalog: Catalog) -> bool:
        return catalog.has_writes

    def begin_inside(self, caller: ToolCall | None, tries: Sequence[Workspace]) -> None:
        """Begin as a repair of these earlier tries. A branch also repeats no write that failed beside it."""
        outer, self._caller = self._chain[1]._workspace, caller
        self._failed_beside = [] if caller else [w for w in writes_within(outer.children) if w.error]
        self._tries = [writes_within([each]) for each in tries]
        if tries:
            self.restating = Restating(tries[-1].part(Repeats)._restatable(), self._plans)

    def begin_plan(self, plan: Order, follows: Follows) -> bool:
        """Returns whether the plan is a repair."""
        if follows == "start":
            follows = "join" if self.has_ended_well else "failure"
        self.restating = Restating(self._restatable() if follows == "failure" else (), self._plans)
        self._follows, self._has_joined = follows, self._has_joined or follows == "join"
        self._before_plan = len(self._log.made), len(self._workspace.children)
        self._planned = self._plans[plan] = []
        self._restated, self._failed, self.has_ended_well = set(), WriteIndex(), False
        vars(self).pop("_earlier", None)
        return follows == "failure"

    def _restatable(self) -> list[ToolCall]:
        return self.restating.followed_by(self._planned)

    @functools.cached_property
    def _earlier(self) -> WriteIndex:
        writes, children = self._before_plan
        made = [*self._log.made[:writes], *writes_within(self._workspace.children[:children])]
        if self._follows == "observation":
            made = [write for write in made if write.state != DONE]
        return WriteIndex(
            dict.fromkeys([*(w for each in self._tries for w in each), *made, *self._failed_beside])
        )

    def add(self, call: ToolCall) -> None:
        if call.callee.effect == "write" and (place := call.order.places.get(call)):
            self._planned.append((place.position, call))

    def enter(self, call: ToolCall) -> Node | None:
        if call.callee.effect != "write":
            return None
        if call.change:  # a critic has made it another write
            self._check(call)
        elif twin := call.twin or self._admit(call):
            return call.follow(twin)
        self._workspace.part(Reads).note_write(call.resource)
        call.order.places[call].committed = True
        return None

    def end(self, call: ToolCall) -> None:
        if call.error and call.callee.effect == "write":
            self._failed.add(call)
            if (
                call.callee.is_unmarked
                and call.callee.retries
                and call.attempts == 1
                and not call.callee.idempotent
            ):
                self._workspace.catalog.warn_of_unmarked("`retries` was not used")

    def _admit(self, call: ToolCall) -> ToolCall | None:
        """Judge a write whose turn has come. Returns the one that it restates, or raises `Refused`."""
        restating, was_open = self.restating, self.restating.is_open
        twin = restating.restate(call) if self._follows != "observation" else self._redone(call)
        if twin and twin.state != DONE:
            self._go_on_from(twin, call)
        elif twin and not (call.callee.repeatable and restating.has_filled):  # or else its result is stale
            self._borrow(twin)
        else:
            if not twin:
                self._check(call)
            if not (twin or restating.fill(call)):
                self.check_restated(call)
                restating.decline()
            twin = None
        if was_open and not restating.is_open:
            call.order.wake_writes()
        if twin and twin.state == DONE:
            return twin
        self._log.made.append(call)
        for repeats in self._chain:
            repeats._written |= {None, call.tool}
        return None

    def _borrow(self, twin: ToolCall) -> None:
        self._log.borrowed[twin] = None
        for repeats in self._chain:
            repeats._restated.update([twin, *writes_within(twin.inner)])
            if not repeats._caller:
                break

    def _redone(self, call: ToolCall) -> ToolCall | None:
        """For an actor's call: the equal write of an earlier try, if nothing since can have undone that."""
        rivals = None if call.callee.is_unmarked else call.tool  # a lookup's result goes stale with any write
        for repeats in () if call.callee.repeatable or self._is_meant_again(call) else self._chain:
            tries = [each for each in repeats._tries if any(rivals in (None, w.tool) for w in each)]
            for twin in repeats._earlier.like(call, by_words=False) if tries else ():
                is_free = (
                    twin.state == DONE
                    and twin not in repeats._log.borrowed
                    and rivals not in repeats._written
                )
                if is_free and twin in tries[-1]:
                    repeats._log.borrowed[twin] = None
                    return twin
        return None

    def _is_meant_again(self, call: ToolCall) -> bool:
        """A batch of native calls cannot say `again`, so there a tool with no mark needs none."""
        return call.site.again or (call.callee.is_unmarked and call.order.is_batch)

    def check_restated(self, call: ToolCall | None = None) -> None:
        """Raise if the plan has restated only some of the finished writes."""
        if left_out := self.restating.left_out:
            raise self._refusal(call, left_out.name, ONLY_SOME.format(left_out.name))

    def _check(self, call: ToolCall) -> None:
        """Raise if this write may be an earlier one. A retry takes the key of the write that failed."""
        tool, again = call.callee, self._is_meant_again(call)
        equal = list(self._like(call, by_words=False))
        for twin, _ in equal:
            if is_in_doubt(twin) and not (
                again and tool.is_unmarked
            ):  # `try` may catch this, as it might that
                raise self._refusal(None, twin.name, IN_DOUBT.format(twin.name) + self._way_out(call, twin))
        if tool.repeatable:
            return None
        for twin, is_excused in equal:
            if twin.state == DONE and self._objects(call, twin, again=again or is_excused):
                raise self._refusal(call, twin.name, MADE.format(twin.name) + self._way_out(call, twin), twin)
        for twin, _ in equal:
            is_retry = tool.idempotent or (tool.policy.nested and (twin.site.again or not call.site.again))
            if twin.state != DONE and is_retry:
                return self._go_on_from(twin, call)
        alike = [
            *self._like(call, by_words=True),
            *(
                (twin, self._is_inside_again(depth))
                for depth, repeats in enumerate(self._chain)
                for twin in repeats.restating.alike(call, is_own=not depth)
            ),
        ]
        for twin, is_excused in alike if self._follows != "observation" else ():
            is_open = twin not in self._restated and twin.order is not call.order
            if (
                is_open
                and may_have_taken_effect(twin)
                and self._objects(call, twin, again=again or is_excused)
            ):
                raise self._refusal(call, twin.name, ALIKE.format(twin.name) + AGAIN, twin)
        if self.carried and not again and not self._is_inside_again():
            self._check_carried(call)
        return None

    def _like(self, call: ToolCall, *, by_words: bool) -> Iterator[tuple[ToolCall, bool]]:
        """Each earlier write that is like this one, and whether a caller has said that it may be repeated."""
        if call.site.may_retry and not by_words:
            yield from ((twin, False) for twin in self._failed.like(call, by_words=False))
        for depth, repeats in enumerate(self._chain):
            for twin in repeats._earlier.like(call, by_words=by_words):
                is_own = any(twin in each._restated for each in self._chain) or (
                    self._follows == "observation" and twin in repeats._log.borrowed
                )
                if not is_own:
                    yield twin, self._is_inside_again(depth)

    def _is_inside_again(self, depth: int | None = None) -> bool:
        """Whether a recipe or an agent round it, within so many levels, was called to do its work anew."""
        callers = (repeats._caller for repeats in self._chain[:depth])
        return any(c and (c.site.again or c.callee.repeatable or c.callee.effect == "read") for c in callers)

    def _objects(self, call: ToolCall, twin: ToolCall, *, again: bool) -> bool:
        """An `again` that the repaired plan has acted on may be only restated, so it is refused once."""
        if call.site.again and twin.site.again and any(twin in (w, w.twin) for w in self.restating.writes):
            return twin.name not in self._refused
        is_asked_twice = self._follows == "observation" and twin.name in self._refused
        return not (again or (is_asked_twice and call.callee.is_unmarked))

    def _way_out(self, call: ToolCall, twin: ToolCall) -> str:
        if self._follows == "observation":
            return ASK_AGAIN * (call.callee.is_unmarked and twin.state == DONE)
        return AGAIN * (call.callee.is_unmarked or twin.state == DONE)

    def _check_carried(self, call: ToolCall) -> None:
        digests = {*digests_of(call), *self._workspace.journal.digests_of(call)}
        is_actor, variable = self._follows == "observation", "" if self._has_joined else variable_of(call)
        equal = [made for made in self.carried if digests.intersection(made["digests"])]
        finished = [made for made in equal if made["result"] is not None]
        if equal and not finished:  # it is in doubt, which a person decides
            return
        for made in finished or self.carried:
            is_named_alike = variable and (made["tool"], made["variable"]) == (call.tool, variable)
            is_alike = not is_actor and (is_named_alike or made["words"] == (words_of(call) or None))
            if (equal or is_alike) and not (is_actor and made["name"] in self._refused):
                result = f" Its result was: {made['result']}" if made["result"] else ""
                problem = (MADE if equal else ALIKE).format(made["name"]) + (ASK_AGAIN if is_actor else AGAIN)
                raise self._refusal(call, made["name"], problem + result)

    def _go_on_from(self, failed: ToolCall, call: ToolCall) -> None:
        """An idempotent write takes the key of its failed try. A recipe or an agent repairs that try."""
        if not call.callee.policy.nested:
            call.key, call.is_retry = failed.idempotency_key, True
        elif self._is_overwritten(
            failed
        ):  # going on could leave a write undone, and starting anew double one
            if call.site.again and failed.name in self._refused:
                return
            raise self._refusal(call, failed.name, ALIKE.format(failed.name) + AGAIN)
        call.inner = failed.inner
        self._log.superseded.add(failed)

    def _is_overwritten(self, failed: ToolCall) -> bool:
        """Whether a later write may have undone one that was made inside this call."""
        own = writes_within(failed.inner)
        tools = {write.tool for write in own if write.state == DONE}
        since = self._log.made[self._log.made.index(failed) + 1 :] if failed in self._log.made else []
        since += writes_within([inner for write in since for inner in write.inner])
        return any(write.tool in tools and write.started is not None and write not in own for write in since)

    def _refusal(
        self, stopped: ToolCall | None, name: str, problem: str, twin: ToolCall | None = None
    ) -> Refused:
        """No `try` may hide a refusal that has `stopped` a call, or the plan would seem to end well."""
        is_first = name not in self._refused
        self._refused.add(name)
        if stopped:
            stopped.twin = twin  # whose result the model is shown
            if (place := stopped.order.places[stopped]).guard is not stopped.order.root:
                stopped.order.stop(place, stopped)
        return (Explained if is_first else Refused)(problem)


def adopt(child: Workspace, *, caller: ToolCall | None = None, redone: Sequence[Workspace] = ()) -> None:
    """Make a workspace a part of its outer one, as a branch or as the work of a recipe or an agent."""
    assert child.outer is not None
    if child.catalog.has_writes:
        child.part(Repeats).begin_inside(caller, caller.inner if caller else redone)
    if caller and caller.callee.policy.nested:
        child.caller, child.has_model = caller, caller.callee.policy.nested.has_model
        caller.inner += (child,)
    child.outer.children.append(child)
