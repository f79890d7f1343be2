"""Logs a run's events through structlog, if the application has configured it."""

import functools
import sys

from planstream.scheduler.driver import Driver
from planstream.scheduler.events import CallEnded, CallStarted, Event, Replanning


def attach(driver: Driver, run_id: str) -> None:
    """A tool's own events get `run_id` and `node` too, through structlog's context variables."""
    # Whoever configured structlog has imported it. Nobody else should pay for that import.
    structlog = sys.modules.get("structlog")
    if structlog is None or not structlog.is_configured():
        return
    log = structlog.get_logger("planstream").bind(run_id=run_id)
    bind = functools.partial(structlog.contextvars.bind_contextvars, run_id=run_id)

    def listener(event: Event) -> None:
        """Arguments, results and the text of errors may hold secrets, so none is logged."""
        match event:
            case CallStarted():
                driver.find(event.node).prepare += (functools.partial(bind, node=event.node),)
                log.debug("call started", node=event.node, tool=event.tool)
            case CallEnded(error=None):
                log.debug("call ended", node=event.node, tool=event.tool, state=event.state)
            case CallEnded():
                log.warning("call failed", node=event.node, tool=event.tool, error=type(event.error).__name__)
            case Replanning():
                log.info("replanning")

    driver.listeners.append(listener)
