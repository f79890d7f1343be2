"""Stops a resumed run that is no longer the run in its journal, before it writes anything.

A run is resumed by running it again, which is safe only while it goes as it did. A deploy may have changed a
tool, or a read that could not be stored may give another result, which sends it down the other arm of an
`if`.
"""

from collections.abc import Callable

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.resume.format_1 import changes_since
from planstream.resume.outlines import Outlines
from planstream.resume.past import Key, Past, Trail
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import JournalError
from planstream.scheduler.node import Node
from planstream.scheduler.stores.tables import Entry


class Divergence:
    """The checks that hold one stored run to its past."""

    def __init__(self, host: ScopeHost, past: Past, write: Callable[[Entry], None]) -> None:
        self._host = host
        self._past = past
        self.outlines = Outlines(past.outlines, write)
        self._caught_up = Node()  # done once each write in the journal has been reached again
        self._waiting: list[ToolCall] = []

    def check_tools(self, owner: str, catalog: Catalog) -> None:
        changes = self.outlines.changes(owner, catalog)
        if self._past.is_format_1 and not changes:
            changes = changes_since(self._past, owner, catalog)
        if changes:
            raise self._stop(
                f"was started with other tools: {'; '.join(changes)}", "those tools as they were"
            )

    def check_new_write(self, call: ToolCall, key: Key) -> None:
        if clash := self._past.clashing_write(key):
            raise self._went_astray(clash, call)

    def hold_new_write(self, call: ToolCall) -> Node | None:
        """A write that is not in the journal waits until the run has come to all that are."""
        if not self._past.unclaimed_writes:
            return None
        self._waiting.append(call)
        return self._caught_up

    def note_claim(self) -> None:
        if self._waiting and not self._past.unclaimed_writes:
            self._host.driver.unit.finish(self._caught_up)

    def refuse_new_writes(self) -> bool:
        """Nothing else can go on, so what the held writes wait for will not come. False if none is held."""
        waiting = [call for call in self._waiting if not call.settled]
        if self._caught_up.settled or not waiting:
            return False
        error = self._went_astray(next(iter(self._past.unclaimed_writes)), waiting[0])
        self._host.driver.unit.fail(self._caught_up, error)
        return True

    def _went_astray(self, started: Trail, call: ToolCall) -> Exception:
        return self._stop(
            f"is not going as it did: it had started the write {started.node}, and now asks for {call.name} "
            "in its place. Nothing was written",
            "the same plan, strategy and options, and the same data behind any read that it could not store",
        )

    def _stop(self, problem: str, needs: str) -> Exception:
        """Starting afresh is advised only where that would repeat nothing."""
        if started := self._past.started:
            named = ", ".join(started[:5]) + (f" and {len(started) - 5} more" if len(started) > 5 else "")
            otherwise = f"Do not run its task afresh, since it has already started {named}"
        else:
            otherwise = "It has started no write, so it may also be run afresh under a new run_id"
        message = f"run {self._host.run_id!r} {problem}. Resume it with {needs}. {otherwise}."
        return self._host.budget.abort(JournalError(message))
