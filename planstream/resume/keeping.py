"""Whether a run is kept in a store, or played back from one."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from planstream.approval import Decision
from planstream.result import Result
from planstream.resume.driving import run_recorded, run_stored
from planstream.runs import run_scope
from planstream.scheduler.stores.store import Store
from planstream.scheduler.stores.tables import Entry
from planstream.scope import Scope


@dataclass(frozen=True, slots=True)
class Keeping:
    store: Store | None = None
    decisions: Mapping[str, Decision] | None = None
    command: Entry = field(default_factory=dict)  # what the command line needs to resume it
    recording: list[Entry] | None = None

    async def run(
        self,
        scope: Scope,
        main: Callable[[], Awaitable[Any]],
        header: Callable[[], Entry],
        output_type: Any = None,
    ) -> Result[Any]:
        if self.recording is not None:
            return await run_recorded(scope, main, self.recording)
        if self.store:
            described = {**header(), "command": self.command}
            return await run_stored(scope, main, self.store, described, self.decisions or {}, output_type)
        if self.decisions:
            raise ValueError(
                "`decisions` resume a paused run, which needs the `store` and the `run_id` that it had"
            )
        return await run_scope(scope, main)
