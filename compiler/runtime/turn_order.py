"""The stage at which a call waits for its turn. `order.py` has the rules. It is the first of every plan."""

from typing import Any

from planstream.compiler.runtime.lingering import Lingering
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.repeats import Repeats
from planstream.compiler.runtime.stages import PARKED, Rank, Stage, Stages
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.runtime.writes import Writes
from planstream.scheduler.node import Node


class TurnOrder(Stage[ToolCall]):
    """It also warns when tools pay for having no mark."""

    rank = Rank.ORDER

    def enter(self, call: ToolCall) -> Node | None:
        if call.callee.effect == "read":
            return None if call.order.may_start(call, "read", call.resource) else PARKED
        workspace = call.workspace
        resource = None if workspace.part(Repeats).restating.is_open else call.resource  # that goes in order
        if not call.order.may_start(call, "write", resource, overlaps=call.overlaps):
            return PARKED
        ahead = workspace.part(Writes).made[-1:] if call.waiting_for == "write" else []
        if ahead and ahead[0].callee.is_unmarked and call.callee.is_unmarked:
            workspace.catalog.warn_of_unmarked("their calls have had to wait for each other")
        return None


def stages_of(workspace: Workspace, *own: Stage[ToolCall]) -> Stages:
    """The stages that are on for a plan of this workspace, with any of the plan's `own`."""
    kept = (workspace.part(kind) for kind in (Reads, Repeats, Lingering))
    stages: list[Any] = [TurnOrder(), *kept, *own, *workspace.stages]
    return Stages(stage for stage in stages if stage.is_on(workspace.catalog))
