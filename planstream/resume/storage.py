"""Chooses how a run is driven: kept in a store, played back from a recording, or neither."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from planstream.resume.doubts import Doubt
from planstream.resume.driving import run_recorded, run_stored
from planstream.resume.logs import ListLog, Log
from planstream.runs.approval import Decision
from planstream.runs.host import ScopeHost
from planstream.runs.start import Drive, run_to_end
from planstream.scheduler.journal import held
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import Entry

_NEEDS_ITS_RUN = "`decisions` resume a paused run, which needs the `store` and the `run_id` that it had"


def check_decisions(decisions: object, run_id: str | None) -> None:
    if not isinstance(decisions, Mapping | None):
        raise TypeError(f"decisions must be a dict, such as {{request.node: True}}, not {decisions!r:.60}")
    if decisions and not run_id:
        raise ValueError(_NEEDS_ITS_RUN)


@dataclass(frozen=True, slots=True)
class Storage:
    """The settings that say whether a run is stored or played back, and with which decisions it resumes."""

    store: Store | None = None
    decisions: Mapping[str, Decision] | None = None
    command: Entry = field(default_factory=dict)  # what the command line needs to resume it
    recording: list[Entry] | None = None
    entries: list[Entry] | None = None  # with no store, the journal itself
    log: Log | None = None  # in place of either, for a run that is not yet to be kept
    about: Entry = field(default_factory=dict)  # replaces parts of the header
    doubts: Sequence[Doubt] = ()
    label_for: Callable[[str], str] = str  # the label of the first request about a call of this name

    def drive(
        self, header: Callable[[], Entry], output_type: Any = None, *, may_hand_over: bool = False
    ) -> Drive:
        """The way to drive a run. `header` says what the run is, and is called only if it is kept."""
        if (recording := self.recording) is not None:
            return lambda host, main: run_recorded(host, main, recording, self.doubts)
        if self.store is None and self.entries is None and self.log is None:
            if self.decisions:
                raise ValueError(_NEEDS_ITS_RUN)
            return run_to_end
        described = {**header(), **self.about, "command": self.command}
        title = described.get("task") or described.get("plan") or ""
        return lambda host, main: run_stored(
            host,
            main,
            self.opened(host, title),
            described,
            self.decisions or {},
            output_type,
            self.doubts,
            self.label_for,
            may_hand_over,
        )

    def opened(self, host: ScopeHost, title: str) -> AbstractAsyncContextManager[Log]:
        if self.store:
            return held(self.store, host.run_id, title, host.budget)
        return nullcontext(self.log or ListLog([] if self.entries is None else self.entries))
