"""Follows a repair through the finished writes of the plans that it repairs.

A repair restates all of those or none. Skipping only some could leave the world as its lines would not: after
`set(1); set(2)`, a repair that says `set(1)` must not end well with the value at 2.

    undecided --restates the first--> restating --restates the last--> over
        `-------------------makes a new write------------------------'
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from planstream.compiler.runtime.guards import Position
from planstream.compiler.runtime.order import Order
from planstream.compiler.runtime.sameness import identity_of, is_equal, is_same_tool, variable_of, words_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.unheeded import returned_an_error
from planstream.compiler.runtime.writes import has_made_something, is_superseded, writes_within
from planstream.scheduler.node import DONE, call_names

Planned = list[tuple[Position, ToolCall]]  # all the writes of one plan, made or not


class Restating:
    """One plan's place among the writes that it may restate.

    Attributes:
        writes: Those since the last plan that was not a repair, in plan order. The ones that failed or were
            skipped are gaps, which a new write of the same tool may fill.
        has_filled: Whether one has. A call that restates a write, or fills a gap, takes its place.
    """

    def __init__(self, writes: Iterable[ToolCall], plans: Mapping[Order, Planned]) -> None:
        self._plans = plans
        self.writes = list(writes)
        self.has_filled = False
        self._due = [
            i for i, w in enumerate(self.writes) if has_made_something(w) and not returned_an_error(w)
        ]
        self._due.reverse()
        self._end = self._due[0] + 1 if self._due else 0
        self._next = 0
        self._has_begun = False
        self._placed: set[ToolCall] = set()  # the calls of this plan that stand for one of `writes`
        self._gaps: dict[Order, defaultdict[str, set[str]]] = {}

    @property
    def is_open(self) -> bool:
        return bool(self._due)

    @property
    def left_out(self) -> ToolCall | None:
        """The next write that the plan must restate, since it has begun to."""
        return _as_made(self.writes[self._due[-1]]) if self._due and self._has_begun else None

    def restate(self, call: ToolCall) -> ToolCall | None:
        """The next finished write, if this call has its words and its arguments. It is then restated."""
        last = self.writes[self._due[-1]] if self._due else None
        if not (last and is_equal(call, last)):
            return None
        if words_of(call) != words_of(last) and not _as_made(last).is_changed_by("person"):
            return None
        is_another = variable_of(call) != variable_of(last) and variable_of(call) in self._unmade(call, last)
        if is_another or self._may_be_what_remains(call, last) or (call.site.again and not last.site.again):
            return None
        self._has_begun = True
        self._place(call, self._due.pop())
        return _as_made(last)

    def _may_be_what_remains(self, call: ToolCall, made: ToolCall) -> bool:
        """After `pay(5); broken(); pay(5)`, a repair with one `pay(5)` may mean either line."""
        if variable_of(call) not in self._unmade(call, made):
            return False

        def alike(plan: Order) -> list[ToolCall]:
            planned = (write for _, write in sorted(self._plans[plan], key=lambda each: each[0]))
            return [
                w for w in planned if (words_of(w), variable_of(w)) == (words_of(call), variable_of(call))
            ]

        earlier = alike(made.order)
        later = earlier[earlier.index(made) + 1 :] if made in earlier else []
        return bool(words_of(call)) and len(alike(call.order)) <= sum(write.state != DONE for write in later)

    def fill(self, call: ToolCall) -> bool:
        """Let a new write take a gap, unless it would undo a finished write that the plan has after it."""
        gaps = range(self._next, self._due[-1]) if self._due else ()
        gap = next((i for i in gaps if is_same_tool(call, self.writes[i])), None)
        if gap is None or (
            call.resource and any(self.writes[i].resource == call.resource for i in self._due)
        ):
            return False
        self._place(call, gap)
        self.has_filled = True
        return True

    def decline(self) -> None:
        self._due = []

    def _place(self, call: ToolCall, index: int) -> None:
        self._placed.add(call)
        self.writes[index], self._next = call, index + 1

    def alike(self, call: ToolCall, *, is_own: bool) -> list[ToolCall]:
        """The writes that this call may be a rewording of, unless it is plainly one that was never made.

        They gave its variable from its tool, if it `is_own` and not a recipe's or an agent's. Or they had its
        text, in a loop over the same read: `for row in rows(): put(row.id, row.n - 1)` has changed the very
        items that would tell them apart.
        """
        others = [w for w in self.writes if not (is_superseded(w) or w in self._placed)]
        alike: list[ToolCall] = []
        if is_own and (variable := variable_of(call)):
            alike = [write for write in others if variable_of(write) == variable]
        elif others and call.items and (sources := _sources(call)):
            others += writes_within([inner for write in others for inner in _as_made(write).inner])
            alike = [w for w in others if w.site.text == call.site.text and sources & _sources(w)]
        return [_as_made(w) for w in alike if is_same_tool(w, call) and not self._unmade(call, w)]

    def _unmade(self, call: ToolCall, beside: ToolCall) -> set[str]:
        """The variables of the writes with this call's words that the plan of another write did not make."""
        if (gaps := self._gaps.get(beside.order)) is None:
            gaps = self._gaps[beside.order] = defaultdict(set)
            for _, write in self._plans[beside.order]:
                if write.state != DONE:
                    gaps[words_of(write)].add(variable_of(write))
        return gaps[words_of(call)]

    def followed_by(self, plan: Planned) -> list[ToolCall]:
        """What the next repair may restate, once this plan is over."""
        kept = [write for i, write in enumerate(self.writes) if i < self._end or write.started is not None]
        planned = sorted(plan, key=lambda each: each[0])
        return [*kept, *(write for _, write in planned if write not in self._placed)]


def _as_made(write: ToolCall) -> ToolCall:
    return write.twin if write.twin and write.state == DONE else write


def _sources(write: ToolCall) -> set[Hashable]:
    """The reads that it, or the loop round it, was made from."""
    calls = map(write.workspace.driver.find, call_names([write.parents]))
    return {identity_of(call) for call in calls if isinstance(call, ToolCall) and call.state == DONE}
