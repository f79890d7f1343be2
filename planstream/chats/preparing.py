"""`Chat.prepare`: a plan of reads that runs before the user has spoken, with no model call."""

from collections.abc import Mapping
from typing import Any

import anyio

from planstream.asking.messages import paragraphs
from planstream.chats.carrying import unasked_room
from planstream.compiler.plan import Answer, Plan, check_only
from planstream.compiler.prompts.results import Checkpoint, ResultsView
from planstream.compiler.text import without_tags
from planstream.models.protocol import connect
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import PlanError
from planstream.scheduler.node import Node
from planstream.traces.story import note

PREPARED = "This plan was run for you before the next message. Its variables have their values."
CONNECT_SECONDS = 5


async def prepare(host: ScopeHost, text: str, inputs: Mapping[str, Any]) -> tuple[Any, str]:
    """Returns the plan's answer, if it has one, and what the model is to be told."""
    workspace = host.workspace
    host.story.notes.append(note("prepare", text))
    before = Checkpoint.of(workspace)
    workspace.bindings.define(inputs)
    catalog = workspace.catalog
    for name in sorted(check_only(workspace, text).symbols.called):
        if (tool := catalog.find(name)) and (tool.effect != "read" or tool.name in catalog.supplied):
            why = "asks a model" if tool.name in catalog.supplied else 'does not have effect="read"'
            raise PlanError(f"plan line 1: prepare() runs only reads, and {name}() {why}. Take it out.")
    host.driver.complete(connected := Node(), lambda: _connect(host))
    plan = Plan(workspace)
    plan.close(text)
    ending = await plan.ending()
    plan.drop_unset_variables()
    await host.driver.wait(connected)
    results = ResultsView(workspace, unasked_room(host)).trusted_results(before)
    given = ", ".join(inputs)
    report = paragraphs(
        PREPARED, given and f"It was given: {given}", without_tags(text), results and f"Results:\n{results}"
    )
    return ending.value if isinstance(ending, Answer) else None, report


async def _connect(host: ScopeHost) -> None:
    with anyio.move_on_after(CONNECT_SECONDS):
        await connect(host.model)
