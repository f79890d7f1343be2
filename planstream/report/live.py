"""Draws a run in the terminal as it goes on: its plan, a growing timeline, and its tokens."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from planstream.report.terminal import call_text, shorten
from planstream.runs.host import ScopeHost
from planstream.scheduler.events import CallStarted, Event, PlanText, Progress, Replanning, Words
from planstream.scheduler.node import DONE, FAILED, Call, Node

PLAN_ROWS = 8
LONGEST_LINE = 400
FRAMES_A_SECOND = 8
STYLES = {"running": "bold yellow", "done": "green", "failed": "bold red"}


class LiveView:
    """A terminal view of a run that redraws itself as the run goes on.

    It listens for text, and reads all else from the run at each frame, so a call costs it nothing.
    """

    def __init__(self, out: TextIO) -> None:
        self._host: ScopeHost | None = None
        self._questions = 0
        self._over = False
        self._console = Console(file=out, highlight=False)
        self._plan: deque[str] = deque([""], maxlen=PLAN_ROWS + 1)
        self._writer = ""
        self._progress: dict[str, str] = {}  # the latest of each call
        self._hears_plan = False  # a planner's words come twice: as `PlanText`, and then as `Words`
        self._live: Live | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Replanning):
            self._plan.extend([f"# again: {event.reason:.{LONGEST_LINE}}".partition("\n")[0], ""])
        elif isinstance(event, Progress):
            self._progress[event.node] = event.text[:LONGEST_LINE]
        elif isinstance(event, CallStarted) and event.tool == "model":
            self._hears_plan = False
        elif isinstance(event, PlanText) or (isinstance(event, Words) and not self._hears_plan):
            writer = event.node if isinstance(event, PlanText) else str(event.message)
            if writer != self._writer and self._plan[-1]:
                self._plan.append("")
            self._writer, self._hears_plan = writer, isinstance(event, PlanText)
            first, *others = event.text.split("\n")
            self._plan[-1] = (self._plan[-1] + first)[:LONGEST_LINE]
            self._plan.extend(line[:LONGEST_LINE] for line in others)

    def start(self, host: ScopeHost) -> None:
        self._host = host
        if sys.stdin and sys.stdin.isatty():
            host.driver.while_asking = self._aside
        self._draw()

    def stop(self) -> None:
        """The last frame stays on the screen."""
        self._over = True
        self._freeze()

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """An `approve` callback may want the terminal."""
        self._questions += 1
        self._freeze()
        try:
            yield
        finally:
            self._questions -= 1
            if not (self._questions or self._over):
                self._draw()

    def _draw(self) -> None:
        self._live = Live(
            console=self._console,
            get_renderable=self.frame,
            refresh_per_second=FRAMES_A_SECOND,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._live.start()

    def _freeze(self) -> None:
        if live := self._live:
            self._live = None
            live.stop()

    def frame(self) -> Group:
        if (host := self._host) is None:
            return Group()
        width, calls = self._console.width, [call for call in list(host.driver.calls) if _is_shown(call)]
        plan = [Text(shorten(f"  {line}", width), "cyan") for line in list(self._plan) if line.strip()]
        plan = plan[-min(PLAN_ROWS, self._console.height // 3) :]
        going = any(not call.settled for call in calls)
        now = host.driver.now() if going else max((call.ended or 0 for call in calls), default=0)
        shown = _most_telling(calls, max(self._console.height - len(plan) - 6, 3))
        rows = [_row(call, now, width, self._progress.get(call.name, "")) for call in shown]
        if len(shown) < len(calls):
            rows.append(Text(f"and {len(calls) - len(shown):,} more", "dim"))
        usage, states = host.budget.usage, Counter(map(_state, calls))
        counts = ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))
        totals = f"{now:.1f} s · {counts} · {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"
        return Group(*plan, *([Text()] if plan else []), *rows, Text(totals, "bold"))


def _is_shown(call: Call) -> bool:
    return not call.guessed or call.started is not None


def _state(call: Call) -> str:
    return call.state if call.settled else "waiting" if call.started is None else "running"


def _most_telling(calls: Sequence[Call], room: int) -> list[Call]:
    """Failures and what is running go first, and then the latest to end. They keep the plan's order."""

    def rank(place: int) -> tuple[int, float]:
        call = calls[place]
        urgency = {FAILED: 0, "running": 1, DONE: 2}.get(_state(call), 3)
        return urgency, -(call.ended or 0)

    return [calls[place] for place in sorted(sorted(range(len(calls)), key=rank)[:room])]


def _row(call: Call, now: float, width: int, progress: str) -> Text:
    label_width = min(max(width * 2 // 5, 12), 60)
    bar_width = max(width - label_width - 22, 4)
    state = _state(call)
    arguments = {name: ... if isinstance(value, Node) else value for name, value in list(call.args.items())}
    written = "" if call.tool == "model" else call_text(call.tool, arguments if call.kind == "tool" else {})
    written = progress if progress and not call.settled else written
    label = Text(shorten(call.name, label_width))
    label.append(f" {shorten(written, label_width)}", "dim")
    label.truncate(label_width, overflow="ellipsis", pad=True)
    if call.started is None:
        bar, note = "", str(call.waiting_for or "")
    else:
        ended = now if call.ended is None else call.ended
        first, last = (min(int(t / (now or 1) * bar_width), bar_width - 1) for t in (call.started, ended))
        bar, note = (
            " " * first + ("━" if call.kind == "tool" else "═") * (last - first + 1),
            f"{ended - call.started:.2f} s",
        )
    colour = "red" if state == FAILED else "blue" if call.kind == "tool" else "magenta"
    cells = (
        (f" {state:<9} ", STYLES.get(state, "dim")),
        (bar.ljust(bar_width), colour),
        (f" {note:>9.9}", "dim"),
    )
    return Text.assemble(label, *cells, no_wrap=True, overflow="crop")
