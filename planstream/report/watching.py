"""Shows a run's progress in whichever way its output allows."""

import os
import sys
from typing import Protocol, TextIO

from planstream.report.progress import PlainView
from planstream.runs.host import ScopeHost
from planstream.runs.result import Output, Result
from planstream.runs.streaming import Run
from planstream.scheduler.events import Event


class View(Protocol):
    """A display of a run's progress. It is started, called with each event, and stopped."""

    def __call__(self, event: Event) -> None: ...
    def start(self, host: ScopeHost) -> None: ...
    def stop(self) -> None: ...


def view_for(out: TextIO) -> View:
    if not out.isatty() or os.environ.get("TERM") == "dumb":
        return PlainView(out)
    from planstream.report.live import LiveView  # rich is slow to import

    return LiveView(out)


async def watch(run: Run[Output], out: TextIO | None = None) -> Result[Output]:
    """Show a run of `Agent.stream` until it ends: live at a terminal, and otherwise as a line for each event.

    Args:
        out: Standard error by default.
    """
    view = view_for(out or sys.stderr)
    run._watcher.when_attached(view.start)
    try:
        async for event in run:
            view(event)
    finally:
        view.stop()
    return run.result
