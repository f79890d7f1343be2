"""Writes a line of text for each thing that happens in a run."""

from typing import TextIO

from planstream.compiler.text import as_json
from planstream.report.terminal import call_text, shorten
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import describe
from planstream.scheduler.events import CallEnded, CallStarted, Event, PlanText, Progress, Replanning

WIDTH = 110


class PlainView:
    """A view of a run that writes plain lines, for output that cannot be redrawn."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._unfinished: dict[str, str] = {}  # each planner's last line

    def start(self, host: ScopeHost) -> None:
        """Do nothing, since plain lines need no setting up."""

    def stop(self) -> None:
        """Do nothing, since plain lines need no taking down."""

    def __call__(self, event: Event) -> None:
        match event:
            case PlanText():
                begun = self._unfinished.get(event.node, "")[: WIDTH + 1]
                *lines, self._unfinished[event.node] = (begun + event.text).split("\n")
                for line in filter(str.strip, lines):
                    self._write(event, "plan", line)
            case CallStarted(tool="model"):
                self._write(event, "ask", event.node)
            case CallStarted():
                self._write(event, "start", f"{event.node}: {call_text(event.tool, event.args)}")
            case CallEnded(tool="model"):
                if (last := self._unfinished.pop(event.node, "")).strip():
                    self._write(event, "plan", last)
                self._write(event, event.state, event.node)
            case CallEnded(state="done"):
                self._write(event, "done", f"{event.node} -> {as_json(event.value)}")
            case CallEnded():
                self._write(
                    event, event.state, event.node + (f": {describe(event.error)}" if event.error else "")
                )
            case Progress():
                self._write(event, "note", f"{event.node}: {event.text}")
            case Replanning():
                self._write(event, "replan", event.reason.partition("\n")[0])

    def _write(self, event: Event, label: str, text: str) -> None:
        print(f"{event.at:6.2f}s {label:<7} {shorten(text, WIDTH)}", file=self._out, flush=True)
