"""Shows progress while a command runs, and saves its trace afterwards."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from planstream.cli.files import UsageError
from planstream.report.watching import View, view_for
from planstream.runs.host import ScopeHost
from planstream.traces import files
from planstream.traces.redaction import redacted
from planstream.traces.trace import Trace


class Display:
    """The progress display of a command. It writes to standard error until the answer begins."""

    def __init__(self, arguments: Namespace) -> None:
        self._quiet = arguments.quiet
        self._view: View | None = None

    def attach(self, host: ScopeHost) -> None:
        if not self._quiet:
            self._view = view_for(sys.stderr)
            self._view.start(host)
            host.driver.listeners.append(lambda event: self._view(event) if self._view else None)

    def stop(self) -> None:
        if view := self._view:
            self._view = None
            view.stop()


def check_trace_path(arguments: Namespace) -> None:
    """Check the path before the run, so that its trace is not lost to a typing mistake."""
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
