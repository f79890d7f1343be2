"""Logs a run's events through structlog, if the application has configured it."""

import sys

from planstream.scheduler.events import CallEnded, CallStarted, Event, Listener, Replanning


def listeners(run_id: str) -> list[Listener]:
    # Whoever configured structlog has imported it. Nobody else should pay for that import.
    structlog = sys.modules.get("structlog")
    if structlog is None or not structlog.is_configured():
        return []
    log = structlog.get_logger("planstream").bind(run_id=run_id)

    def listener(event: Event) -> None:
        """Arguments, results and the text of errors may hold secrets, so none is logged."""
        match event:
            case CallStarted():
                log.debug("call started", node=event.node, tool=event.tool)
            case CallEnded(error=None):
                log.debug("call ended", node=event.node, tool=event.tool, state=event.state)
            case CallEnded():
                log.warning("call failed", node=event.node, tool=event.tool, error=type(event.error).__name__)
            case Replanning():
                log.info("replanning")

    return [listener]
