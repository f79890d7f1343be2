"""Follows a repair through the finished writes of the plans that it repairs.

A repair restates all of those or none. Skipping only some could leave the world as its lines would not: after
`set(1); set(2)`, a repair that says `set(1)` must not end well with the value at 2.

    undecided --restates the first--> restating --restates the last--> over
        `-------------------makes a new write------------------------'
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from planstream.compiler.runtime.sameness import is_equal, is_same_tool, variable_of, words_of
from planstream.compiler.runtime.unheeded import returned_an_error
from planstream.compiler.runtime.writes import has_made_something
from planstream.scheduler.node import DONE

if TYPE_CHECKING:
    from planstream.compiler.runtime.tool_call import ToolCall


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
        self._unmade = [write for write in self.writes if write.state != DONE]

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
        is_another = variable_of(call) not in ("", variable_of(twin)) and self._unmade_like(call, named=True)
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

    def named_alike(self, call: ToolCall) -> list[ToolCall]:
        """The writes of its tool that gave its variable, unless it is plainly one that was never made."""
        if not (variable := variable_of(call)) or self._unmade_like(call, named=False):
            return []
        alike = (
            write for write in self.writes if variable_of(write) == variable and write not in self._placed
        )
        return [write for write in alike if is_same_tool(write, call) and not write.superseded]

    def _unmade_like(self, call: ToolCall, *, named: bool) -> bool:
        alike = (write for write in self._unmade if not named or variable_of(write) == variable_of(call))
        return any(write.site.text == call.site.text for write in alike)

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
