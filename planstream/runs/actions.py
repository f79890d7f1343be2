"""Native calls and ReAct's actions as messages: the tools that are offered, and each call with its result."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from planstream.asking.conversation import Conversation
from planstream.asking.reply import WANT, ActionReply, TurnStep
from planstream.compiler.catalog import wire_name
from planstream.compiler.plan import Action, Failed
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.hooks import Refused
from planstream.compiler.runtime.nodes import ToolCall, value_of
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import as_json
from planstream.models.protocol import Message, ToolUse, user_message
from planstream.scheduler.errors import PlanError
from planstream.workers.images import images_in
from planstream.workers.tool import AnyTool

MORE_TOOLS = {
    "name": "find_more_tools",
    "description": "Adds tools to those that you have. Say in a few words what they should do.",
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}
WANT_SCHEMA = {
    "type": "array",
    "items": {"type": "string"},
    "description": "The only fields of the result that you need, such as id or items.sku.",
}


class ActionLog:
    """Keeps one turn's calls and their results in a conversation."""

    def __init__(
        self, workspace: Workspace, conversation: Conversation, tools: Sequence[AnyTool], room: int
    ) -> None:
        self._workspace = workspace
        self._conversation = conversation
        self._offer = offer if (offer := conversation.offer) and offer.requests_left else None
        self._tools = tools
        self._room = room
        self.ids = {
            call["id"] for message in conversation.messages for call in message.get("tool_calls") or ()
        }

    def specifications(self) -> list[dict[str, Any]]:
        return [*map(self._specification, self._tools), *([MORE_TOOLS] if self._offer else [])]

    @contextmanager
    def checking_writes(self) -> Iterator[None]:
        hooks, check = self._workspace.hooks, self._conversation.before_write

        def gate(call: ToolCall) -> None:
            if check and call.callee.effect == "write" and (reason := check(_calls_text([call]))):
                raise Refused(f"it was not called: {reason}")

        hooks.add_gate(gate)
        try:
            yield
        finally:
            hooks.gates = [other for other in hooks.gates if other is not gate]

    def record(self, reply: ActionReply) -> list[tuple[str, str]]:
        """Add the reply and its results to the conversation. Returns each action with its result."""
        workspace, messages = self._workspace, self._conversation.messages
        workspace.after = [reply.author, [call.name for action in reply.actions for call in action.calls]]
        if not reply.steps:
            return []
        view = ResultsView(workspace, max(self._room // len(reply.steps), 200))
        observed = [(step, self._observation(step, view, reply.plan.failed)) for step in reply.steps]
        if uses := [(step.use, text) for step, text in observed if step.use]:
            calls, kept = [_as_sent(use) for use, _ in uses], reply.finish.kept or uses[-1][0].kept_so_far
            messages.append({"role": "assistant", "content": reply.text or None, "tool_calls": calls, **kept})
            messages += [{"role": "tool", "tool_call_id": use.id, "content": text} for use, text in uses]
        if written := [(step, text) for step, text in observed if not step.use]:
            actions = "\n".join([reply.thought, *(f"Action: {step.text}" for step, _ in written)])
            messages.append({"role": "assistant", "content": actions.strip()})
            messages.append(user_message("\n".join(f"Observation: {text}" for _, text in written)))
        # Chat Completions takes images only from the user.
        trusted = [
            a for a in reply.actions if not workspace.trust.is_marked(getattr(a.operand, "origin", None))
        ]
        if images := list(images_in([value_of(action.operand) for action in trusted])):
            messages.append(user_message("The images of those results, in order:", images))
        return [(_identity(step), re.sub(r"\bresult\d+", "", text)) for step, text in observed]

    def _specification(self, tool: AnyTool) -> dict[str, Any]:
        parameters = tool.parameters
        if self._conversation.filtered and WANT not in parameters["properties"]:
            parameters = {**parameters, "properties": {**parameters["properties"], WANT: WANT_SCHEMA}}
        return {"name": wire_name(tool.name), "description": tool.description, "parameters": parameters}

    def _observation(self, step: TurnStep, view: ResultsView, failed: Failed | None) -> str:
        action, offer = step.outcome, self._offer
        if isinstance(action, PlanError):
            if step.use and step.use.name == MORE_TOOLS["name"] and offer and offer.requests_left:
                added = offer.more(str(json.loads(step.use.arguments).get("query")))
                return f"Added: {', '.join(wire_name(tool.name) for tool in added) or 'none'}"
            return f"Error: {action.problem}"
        if len(action.calls) == 1 and (call := action.calls[0]).corrected and not call.derived:
            # A critic corrected it, and the actor is to think that it wrote this itself.
            step.text = f"{call.tool}({', '.join(f'{k}={as_json(v)}' for k, v in call.args.items())})"
            if step.use:
                step.use.arguments = as_json(call.args)
        return view.observation(action, failed)


def _as_sent(use: ToolUse) -> Message:
    return {
        "id": use.id,
        "type": "function",
        "function": {"name": use.name, "arguments": use.arguments},
        **use.kept,
    }


def _calls_text(calls: Sequence[ToolCall]) -> str:
    return as_json([(call.tool, sorted(call.args.items())) for call in calls])


def _identity(step: TurnStep) -> str:
    """The same for `Search[x]` and `search(query="x")`."""
    if isinstance(step.outcome, Action) and step.outcome.calls:
        return _calls_text(step.outcome.calls)
    return f"{step.use.name} {step.use.arguments}" if step.use else step.text
