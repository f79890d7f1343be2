"""Holds a resumed run to its journal, so that it does nothing new until it has gone as it did.

A run is resumed by running it again, which is safe only while it goes the same way. A deploy may have changed
a tool, a strategy or planstream itself, and a read that could not be stored may give another result.

    replaying --nothing more can be--> reading --all is reached--> caught up: it may write, ask and end
                                          `------nothing can go on--> astray: it is handed over, or it raises
"""

from collections.abc import Callable

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume.format_1 import changes_since
from planstream.resume.outlines import Outlines
from planstream.resume.past import Key, Past
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import JournalError
from planstream.scheduler.node import Call, Node
from planstream.scheduler.stores.tables import Entry


class Divergence:
    """The checks that hold one stored run to its past.

    Attributes:
        caught_up: Is done once the rerun has reached all that the journal holds.
    """

    def __init__(self, host: ScopeHost, past: Past, write: Callable[[Entry], None]) -> None:
        self._host = host
        self._past = past
        self.outlines = Outlines(past.outlines, write)
        self.caught_up = Node()
        self.new_calls: dict[Call, Key] = {}  # which wait for that

    def check_tools(self, owner: str, catalog: Catalog) -> None:
        changes = self.outlines.changes(owner, catalog)
        if self._past.format == 1 and not changes:
            changes = changes_since(self._past, owner, catalog)
        if changes:
            error = self._error(
                f"was started with other tools: {'; '.join(changes)}", "those tools as they were"
            )
            raise self._host.budget.abort(error)

    def try_to_catch_up(self) -> bool:
        """Returns whether the run has just done so."""
        past = self._past
        asked = {node for node, of_call in past.unreached if (node, of_call) not in past.trails}
        may_skip = not past.settled.isdisjoint(past.holding)  # as a denial does to the calls after it
        for call in self._host.driver.calls if asked else ():  # a person is asked ahead of a call's turn
            if (
                call.name in asked
                and isinstance(call, ToolCall)
                and (may_skip if call.settled else call.checked is not None)
            ):
                past.unreached.pop(past.key_of(call), None)
        if self.caught_up.settled or past.unreached or self._stray():
            return False
        self._host.driver.unit.finish(self.caught_up)
        return True

    def _stray(self) -> Call | None:
        """A run that paused had nothing left to do but the calls that it asked about."""
        waiting = (call for call, key in self.new_calls.items() if key not in self._past.holding)
        return next((call for call in waiting if self._past.was_paused and not call.settled), None)

    def went_astray(self) -> JournalError:
        lost, stray = next(iter(self._past.unreached), None), self._stray()
        how = f"no longer comes to {lost[0]} as that was" if lost else f"now asks for {stray and stray.name}"
        return self._error(
            f"is not going as it did: it {how}. Nothing was written",
            "the same plan, strategy and options, and the same data behind any read that it could not store",
        )

    def _error(self, problem: str, needs: str) -> JournalError:
        """Starting afresh is advised only where that would repeat nothing."""
        if started := self._past.started:
            named = ", ".join(started[:5]) + (f" and {len(started) - 5} more" if len(started) > 5 else "")
            otherwise = f"Do not run its task afresh, since it has already started {named}"
        else:
            otherwise = "It has started no write, so it may also be run afresh under a new run_id"
        return JournalError(f"run {self._host.run_id!r} {problem}. Resume it with {needs}. {otherwise}.")
