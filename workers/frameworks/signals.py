"""Lets LangGraph's `interrupt` pass through a run. It is an exception, but no failure of the call."""

from typing import Literal

from planstream.scheduler.errors import Stop
from planstream.workers.frameworks import is_instance

Asker = Literal["tool", "approval"]


class Interrupted(Stop):
    """Ends a run, whose caller then gets `signal`. LangGraph makes such a call again, from its start."""

    def __init__(self, signal: Exception, node: str, asker: Asker) -> None:
        super().__init__("the run was interrupted by LangGraph")
        self.signal, self.node, self.asker = signal, node, asker


def raise_if_signal(error: Exception, node: str, asker: Asker) -> None:
    if is_instance(error, "langgraph", "GraphBubbleUp"):
        raise Interrupted(error, node, asker) from None
