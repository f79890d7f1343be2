"""Follows a repair through the finished writes of the plans that it repairs.

A repair restates all of those or none. Skipping only some could leave the world as its lines would not: after
`set(1); set(2)`, a repair that says `set(1)` must not end well with the value at 2.

    undecided --restates the first--> restating --restates the last--> over
        `-------------------makes a new write------------------------'
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable

from planstream.compiler.runtime.sameness import identity_of, is_equal, is_same_tool, variable_of, words_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.unheeded import returned_an_error
from planstream.compiler.runtime.writes import has_made_something
from planstream.scheduler.node import DONE, call_names


class Restating:
    """One plan's place among the writes that it may restate.

    Attributes:
        writes: Those since the last plan that was not a repair, in plan order. The ones that failed or were
            skipped are gaps, which a new write of the same tool may fill.
        has_filled: Whether one has.
    """

    def __init__(self, writes: Iterable[ToolCall] = ()) -> None:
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
        self._gaps = [write for write in self.writes if write.state != DONE]

    @property
    def is_open(self) -> bool:
        return bool(self._due)

    @property
    def left_out(self) -> ToolCall | None:
        """The next write that the plan must restate, since it has begun to."""
        return self.writes[self._due[-1]] if self._due and self._has_begun else None

    def restate(self, call: ToolCall) -> ToolCall | None:
        """The next finished write, if this call has its words and its arguments. It is then restated."""
        twin = self.writes[self._due[-1]] if self._due else None
        if not (twin and is_equal(call, twin) and words_of(call) == words_of(twin)):
            return None
        is_another = variable_of(call) not in ("", variable_of(twin)) and variable_of(
            call
        ) in self._unmade.get(words_of(call), ())
        if is_another or (call.site.again and not twin.site.again):
            return None
        self._has_begun = True
        self._place(call, self._due.pop(), replaces=twin.state != DONE)
        return twin

    def fill(self, call: ToolCall) -> bool:
        """Let a new write take a gap, unless it would undo a finished write that the plan has after it."""
        gaps = range(self._next, self._due[-1]) if self._due else ()
        gap = next((i for i in gaps if is_same_tool(call, self.writes[i])), None)
        if gap is None or (
            call.resource and any(self.writes[i].resource == call.resource for i in self._due)
        ):
            return False
        self._place(call, gap, replaces=True)
        self.has_filled = True
        return True

    def decline(self) -> None:
        self._due = []

    def _place(self, call: ToolCall, index: int, *, replaces: bool) -> None:
        self._placed.add(call)
        self._next = index + 1
        if replaces:
            self.writes[index] = call

    def alike(self, call: ToolCall) -> list[ToolCall]:
        """The writes that this call may be a rewording of, unless it is plainly one that was never made.

        They gave its variable from its tool. Or they had its text, in a loop over a read that it goes over too:
        `for row in rows(): put(row.id, row.n - 1)` has changed the very items that would tell them apart.
        """
        variable, sources = variable_of(call), _sources(call) if call.items and self.writes else set()
        if not (variable or sources) or words_of(call) in self._unmade:
            return []
        others = (w for w in self.writes if is_same_tool(w, call) and not (w.superseded or w in self._placed))
        if variable:
            return [write for write in others if variable_of(write) == variable]
        return [w for w in others if w.site.text == call.site.text and not sources.isdisjoint(_sources(w))]

    @functools.cached_property
    def _unmade(self) -> dict[str, set[str]]:
        """By their words, the variables of the writes that failed or were skipped."""
        unmade = defaultdict(set)
        for write in self._gaps:
            unmade[words_of(write)].add(variable_of(write))
        return dict(unmade)

    def followed_by(self, planned: Iterable[ToolCall]) -> list[ToolCall]:
        """What the next repair may restate, once this plan, which held these writes, is over."""
        kept = [write for i, write in enumerate(self.writes) if i < self._end or write.started is not None]
        return [
            *kept,
            *(
                write
                for write in planned
                if write not in self._placed and not (write.twin and write.state == DONE)
            ),
        ]


def _sources(write: ToolCall) -> set[Hashable]:
    """The reads that it, or the loop round it, was made from."""
    calls = map(write.workspace.driver.find, call_names([write.parents]))
    return {identity_of(call) for call in calls if isinstance(call, ToolCall) and call.state == DONE}
