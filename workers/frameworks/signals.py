"""The exceptions of other frameworks that say more than that a call has failed.

LangGraph's `interrupt` is no failure, and passes through a run. pydantic-ai's `ModelRetry` is a `Rejected`.
"""

import traceback
from typing import Literal

from planstream.scheduler.errors import Rejected, Stop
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


def raise_if_model_retry(error: Exception) -> None:
    """Only a tool's own counts. pydantic-ai also raises it for a timeout, or an MCP server's error."""
    if is_instance(error, "pydantic_ai", "ModelRetry"):
        *_, (raiser, _line) = traceback.walk_tb(error.__traceback__)
        if not raiser.f_globals.get("__name__", "").startswith("pydantic_ai"):
            raise Rejected(str(error)) from error
