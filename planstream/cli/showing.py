"""Progress while a command runs, and its trace afterwards."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from planstream.approval import ApprovalRequest, Approver
from planstream.cli.deciding import ONE_QUESTION, ask, at_terminal
from planstream.cli.files import UsageError
from planstream.report.watching import view_for
from planstream.scheduler.events import Event
from planstream.scope import Scope
from planstream.traces import files
from planstream.traces.redaction import redacted
from planstream.traces.trace import Trace


class Display:
    """It gives way to a question, and to the answer."""

    def __init__(self, arguments: Namespace) -> None:
        self.approve: Approver | None = self._ask if at_terminal(arguments) else None
        self._scope: Scope | None = None
        self._view = None if arguments.quiet else view_for(sys.stderr, lambda: self._scope)
        self._showing = False

    def attach(self, scope: Scope) -> None:
        self._scope, self._showing = scope, True
        scope.driver.listeners.append(self._hear)
        if self._view:
            self._view.start()

    def stop(self) -> None:
        self._showing = False
        if self._view:
            self._view.stop()

    def _hear(self, event: Event) -> None:
        if self._view and self._showing:
            self._view(event)

    def _ask(self, request: ApprovalRequest) -> bool | str:
        with ONE_QUESTION:
            if self._view:
                self._view.stop()
            verdict = ask(request)
            if self._view and self._showing:
                self._view.start()
            return verdict


def check_trace_path(arguments: Namespace) -> None:
    """Before the run, so that its trace is not lost to a slip."""
    if not (path := arguments.trace):
        if "raw" in arguments and (arguments.redact or arguments.raw):
            raise UsageError("--redact and --raw are for a trace. Add --trace OUT.html.")
        return
    try:
        files.check_suffix(path)
    except ValueError as error:
        raise UsageError(f"--trace: {error}.") from None
    if Path(path).is_dir() or not os.access(Path(path).absolute().parent, os.W_OK):
        raise UsageError(f"--trace: cannot write {path}. Name a file in a folder that exists.")


def hidden(trace: Trace, arguments: Namespace) -> Trace:
    return redacted(trace, "*" in arguments.redact or arguments.redact)


def save_trace(trace: Trace, arguments: Namespace) -> None:
    try:
        files.save(hidden(trace, arguments), arguments.trace)
    except OSError as error:  # the answer matters more
        print(f"planstream: cannot write the trace {arguments.trace}: {error.strerror}", file=sys.stderr)
