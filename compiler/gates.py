"""Conditions that a call must pass once its turn has come, and before it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import Node
from planstream.workers.tool import AnyTool

if TYPE_CHECKING:
    from planstream.compiler.nodes import ToolCall

# None lets the call pass, and a node holds it until that has settled. If that node fails, or the
# gate raises, the call fails uncalled. A gate may also settle the call itself.
Gate: TypeAlias = Callable[["ToolCall"], Node | None]

# May hold a failed call open until a node has settled. If that gives True, the call is made again.
Rescue: TypeAlias = Callable[["ToolCall", Exception], Node | None]

Rule: TypeAlias = Callable[[AnyTool, Mapping[str, Any]], str | None]


class Refused(RunFailed):
    """A call was not made."""


def refusing(rule: Rule) -> Gate:
    def gate(call: ToolCall) -> None:
        if call.kind == "tool" and (reason := rule(call.callee, call.checked or {})):
            raise Refused(f"it was not called: {reason}")

    return gate
