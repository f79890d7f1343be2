"""The stage at which calls wait for a write that was given up, and whose thread is still at work.

Such a write may yet take effect, so it keeps its place for `Limits.grace` seconds. After that, a call that
would have waited for it fails uncalled.
"""

import functools

import anyio

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.node import DONE, Node
from planstream.workers.running import RUNNING

STILL_RUNNING = "it was not called, because {} was given up and may still be running."


class Lingering(Stage[ToolCall]):
    """The writes of a whole run that outlast their calls, each with the end of its grace."""

    rank = Rank.LINGERING

    def __init__(self, workspace: Workspace) -> None:
        self._until: dict[ToolCall, float] = workspace.outer.part(Lingering)._until if workspace.outer else {}

    def is_on(self, catalog: Catalog) -> bool:
        return catalog.has_writes

    def end(self, call: ToolCall) -> None:
        if call.must_finish and call.state != DONE and call.idempotency_key in RUNNING:
            self._until[call] = anyio.current_time() + call.budget.grace
            call.advice = "It may still be running."

    def enter(self, call: ToolCall) -> Node | None:
        running = [write for write in self._until if write.idempotency_key in RUNNING and call.kind == "tool"]
        if not (ahead := [w for w in running if w.resource is None or call.resource in (None, w.resource)]):
            return None
        driver = call.workspace.driver
        driver.note_wait(call, "write")
        driver.complete(node := Node(), functools.partial(self._wait_for, ahead))
        return node

    async def _wait_for(self, writes: list[ToolCall]) -> None:
        for write in writes:
            with anyio.CancelScope(deadline=self._until[write]):
                await RUNNING.ended(write.idempotency_key)
            if write.idempotency_key in RUNNING:
                raise Refused(STILL_RUNNING.format(write.name))
