"""The stage at which a strategy's own rule may refuse a call."""

from collections.abc import Callable

from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall


class Ruling(Stage[ToolCall]):
    """Fails each call for which `objection` gives a reason."""

    rank = Rank.RULES

    def __init__(self, objection: Callable[[ToolCall], str | None]) -> None:
        self._objection = objection

    def enter(self, call: ToolCall) -> None:
        if call.kind == "tool" and (reason := self._objection(call)):
            raise Refused(f"it was not called: {reason}")
