"""The usual tool loop on the provider's own calls, but each starts as soon as its arguments have come."""

import json
from typing import Any

from planstream.answers import without_reasoning
from planstream.compiler.catalog import wire_name
from planstream.compiler.fetching import fetched
from planstream.compiler.plan import Plan
from planstream.compiler.shown import as_text, cut
from planstream.models.protocol import Message, Request, user_message
from planstream.planning import Step, Written
from planstream.scheduler.errors import ModelError, PlanError, PlanstreamError, RunFailed, describe
from planstream.scheduler.node import DONE, Call
from planstream.scope import Scope
from planstream.strategies.offers import Offer
from planstream.strategies.protocol import Task
from planstream.workers.contract import Misfit
from planstream.workers.images import images_in
from planstream.workers.remote import as_fetched
from planstream.workers.tool import AnyTool

MORE_TOOLS = {
    "name": "find_more_tools",
    "description": "Adds tools to those that you have. Say in a few words what they should do.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}
NOT_RUN = "Not run, because an earlier call of this turn failed, or the turn was cut short."
CUT_SHORT = "Cancelled before it finished. It may have taken effect."


class Native:
    """
    Args:
        max_shown: About how many characters of results the model is shown for each turn.
        max_tools: With more tools than this, it is offered only so many, and may ask for others.
    """

    def __init__(self, *, max_shown: int = 40_000, max_tools: int = 30) -> None:
        self._max_shown = max_shown
        self._max_tools = max_tools

    async def __call__(self, scope: Scope, task: Task) -> Any:
        offer = Offer(scope.workspace.catalog, task, self._max_tools)
        wanted = "" if task.output.is_text else f"Give your final answer as JSON alone: {task.output.written}"
        prompt = f"{task.instructions}\n\n{wanted}".strip()
        system = [{"role": "system", "content": prompt}] if prompt else []
        repairs = scope.budget.replans
        calls: list[Call] = []
        ids = {call["id"] for message in scope.messages for call in message.get("tool_calls") or ()}
        while True:
            tools = [*map(_specification, offer.tools), *([MORE_TOOLS] if offer.requests_left > 0 else [])]
            turn = Written(Plan(scope.workspace, replan=False), native=True, ids=ids)
            try:
                await scope.plan(
                    task.model,
                    Request([*system, *scope.messages], tools=tools),
                    turn,
                    [c.name for c in calls],
                )
                await turn.plan.outcome()
                calls = [step.outcome for step in turn.steps if isinstance(step.outcome, Call)]
                if scope.workspace.catalog.has_cluster:
                    await fetched([call.value for call in calls])
            finally:  # however the turn ends, each call in the history has its result
                scope.messages += self._record(turn, offer)
            error: PlanstreamError | None = turn.error
            if not turn.steps and error is None:
                try:
                    return _answer(scope, task, without_reasoning(turn.text))
                except (RunFailed, ModelError) as wrong:
                    error = wrong
            if error:
                if not repairs:
                    raise error
                repairs -= 1
                scope.replanning(str(error))
                if turn.text.strip() and not turn.steps:
                    scope.messages.append({"role": "assistant", "content": turn.text})
                scope.messages.append(user_message(f"That reply could not be used: {error}"))

    def _record(self, turn: Written, offer: Offer) -> list[Message]:
        if not turn.steps:
            return []
        calls = [
            {
                "id": use.id,
                "type": "function",
                "function": {"name": use.name, "arguments": use.arguments},
                **use.kept,
            }
            for use in (step.use for step in turn.steps)
        ]
        messages: list[Message] = [
            {
                "role": "assistant",
                "content": turn.text or None,
                "tool_calls": calls,
                **(turn.finish.kept or turn.steps[-1].use.kept_so_far),
            }
        ]
        share = max(self._max_shown // len(calls), 200)
        messages += [
            {"role": "tool", "tool_call_id": s.use.id, "content": cut(_result(s, offer), share)}
            for s in turn.steps
        ]
        # Chat Completions takes images only from the user.
        if images := list(images_in([getattr(step.outcome, "value", None) for step in turn.steps])):
            messages.append(user_message("The images of those results, in order:", images))
        return messages


def _specification(tool: AnyTool) -> dict[str, Any]:
    return {"name": wire_name(tool.name), "description": tool.description, "parameters": tool.parameters}


def _result(step: Step, offer: Offer) -> str:
    call = step.outcome
    if isinstance(call, PlanError):
        if step.use.name == MORE_TOOLS["name"] and offer.requests_left > 0:
            added = offer.more(str(json.loads(step.use.arguments).get("query")))
            return f"Added: {', '.join(wire_name(tool.name) for tool in added) or 'none'}"
        return f"Error: {str(call).partition(': ')[2].splitlines()[0]}"
    if call.state == DONE:
        return as_text(as_fetched(call.value)) or '""'
    if call.error:
        return f"Error: {describe(call.error)}"
    return NOT_RUN if call.started is None else CUT_SHORT


def _answer(scope: Scope, task: Task, reply: str) -> Any:
    if not reply:
        raise ModelError("the model's reply was empty.")
    try:
        output = task.output.of_reply(reply)
    except Misfit as misfit:
        raise RunFailed(task.output.complaint(misfit)) from None
    scope.say(as_text(output))
    return output
