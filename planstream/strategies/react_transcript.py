"""What a ReAct actor reads: its prompt, and each earlier turn with its observations."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planstream.asking.messages import is_small, paragraphs, room_of, words_of
from planstream.asking.model_call import ask_for_plan
from planstream.asking.task import Task
from planstream.asking.turn import WANT, ActionTurn, TurnStep
from planstream.compiler.catalog import wire_name
from planstream.compiler.plan import Action, Failed, Plan
from planstream.compiler.prompts.grammar import turn_grammar
from planstream.compiler.prompts.language import describe_tools
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.cluster import fetched
from planstream.compiler.runtime.nodes import ToolCall, value_of
from planstream.compiler.text import as_json, cut
from planstream.models.protocol import Message, Model, Request, user_message
from planstream.runs.scope import Scope
from planstream.scheduler.errors import PlanError
from planstream.strategies.tool_offer import Offer
from planstream.workers.images import images_in
from planstream.workers.tool import AnyTool

TEXT = """\
Do the task step by step. Write one thought and an action, then stop. An observation will follow.

Thought: what you know, and what you need next
Action: tool(name="value")

Actions that do not depend on each other may come on consecutive lines. When you have the answer, write:

Action: Finish[the answer]"""

TEXT_FILTER = """\
Ask only for what you need. keep(tool(...), "id", "items.sku") gives only those fields, and
extract(tool(...), year=int, late=bool) reads such fields out of a text."""

# A small model follows an example better than rules. Three longer ones made it no better.
SMALL_EXAMPLE: list[Message] = [
    user_message("Tools:\nheight(peak: str) -> int\nage(person: str) -> int\n\nQuestion: How high is Etna?"),
    {"role": "assistant", "content": 'Thought: I need the height of Etna.\nAction: height(peak="Etna")'},
    user_message("Observation: 3403"),
    {"role": "assistant", "content": "Thought: I have the height.\nAction: Finish[Etna is 3403 m high.]"},
]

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


@dataclass(frozen=True, slots=True)
class PromptOptions:
    prompt: str | None
    examples: Sequence[str]
    filtered: bool
    max_shown: int
    max_tools: int


class Transcript:
    """The turns themselves are the scope's `messages`."""

    def __init__(
        self,
        scope: Scope,
        task: Task,
        model: Model,
        native: bool,
        reads_text: bool | None,
        style: PromptOptions,
    ) -> None:
        prompt, examples, filtered = style.prompt, style.examples, style.filtered
        self._scope = scope
        self._model = model
        self._native = native
        self._reads_text = reads_text
        self._filtered = filtered
        self._room = room_of(model, style.max_shown)
        most = min(style.max_tools, 8) if is_small(model) else style.max_tools
        self._offer = Offer(scope.workspace.catalog, task, most)
        self._by_example = is_small(model) and not (native or prompt or examples)
        # A grammar would leave no way to filter a result, to pass one on by name, or to answer in JSON.
        self._expressive = filtered or scope.workspace.catalog.may_be_untrusted or not task.output.is_text
        self._asked = len(scope.messages) - 1
        self._tools = "" if native else f"Tools:\n{describe_tools(self._offer.tools, brief=is_small(model))}"
        self._system = paragraphs(
            prompt or ("" if native else TEXT),
            TEXT_FILTER if filtered and not native else "",
            "" if self._by_example else self._tools,
            *(f"An example:\n{example}" for example in examples),
            task.instructions,
            "" if task.output.is_text else f"Give your final answer as JSON alone: {task.output.written}",
        )

    async def take_turn(self, sample: int | None = None) -> tuple[ActionTurn, object, set[tuple[str, str]]]:
        """The turn, its plan's outcome, and each action with its result."""
        workspace = self._scope.workspace
        ids = {call["id"] for message in self._scope.messages for call in message.get("tool_calls") or ()}
        turn = ActionTurn(Plan(workspace, replan=False), ids, self._filtered, reads_text=self._reads_text)
        request = dataclasses.replace(self._request(turn), sample=sample)
        try:
            await ask_for_plan(workspace, self._model, request, turn, role="actor")
            outcome = await turn.plan.outcome()
            if workspace.catalog.has_cluster:
                await fetched(_values(turn))
        finally:  # however the turn ends, each call in the history has its result
            observed = self._record(turn, turn.plan.failed)
        turn.plan.drop_unset_variables()
        return turn, outcome, observed

    def _request(self, turn: ActionTurn) -> Request:
        system = [{"role": "system", "content": self._system}] if self._system else []
        messages = list(self._scope.messages)
        if self._native:
            more = [MORE_TOOLS] if self._offer.requests_left > 0 else []
            return Request([*system, *messages], tools=[*map(self._specification, self._offer.tools), *more])
        if not self._by_example:
            return Request([*system, *words_of(messages)])
        question = messages[self._asked]["content"]
        messages[self._asked] = user_message(f"{self._tools}\n\nQuestion: {question}")
        return Request(
            [*system, *SMALL_EXAMPLE, *words_of(messages)],
            None if self._expressive else lambda: self._grammar(turn),
        )

    def _grammar(self, turn: ActionTurn) -> str | None:
        return None if turn.text else turn_grammar(self._offer.tools)

    def _record(self, turn: ActionTurn, failed: Failed | None) -> set[tuple[str, str]]:
        workspace, messages = self._scope.workspace, self._scope.messages
        workspace.after = [turn.author, [call.name for action in _actions(turn) for call in action.calls]]
        if not turn.steps:
            return set()
        shown = ResultsView(workspace, max(self._room // len(turn.steps), 200))
        observed = [(step, self._observation(step, shown, failed)) for step in turn.steps]
        uses = [(step.use, text) for step, text in observed if step.use]
        if uses:
            calls = [
                {
                    "id": u.id,
                    "type": "function",
                    "function": {"name": u.name, "arguments": u.arguments},
                    **u.kept,
                }
                for u, _ in uses
            ]
            kept = turn.finish.kept or uses[-1][0].kept_so_far
            messages.append({"role": "assistant", "content": turn.text or None, "tool_calls": calls, **kept})
            messages += [{"role": "tool", "tool_call_id": use.id, "content": text} for use, text in uses]
        if written := [(step, text) for step, text in observed if not step.use]:
            actions = "\n".join([turn.thought, *(f"Action: {step.text}" for step, _ in written)])
            messages.append({"role": "assistant", "content": actions.strip()})
            messages.append(user_message("\n".join(f"Observation: {text}" for _, text in written)))
        # Chat Completions takes images only from the user.
        trusted = [
            a for a in _actions(turn) if not workspace.trust.is_marked(getattr(a.operand, "origin", None))
        ]
        if images := list(images_in([value_of(action.operand) for action in trusted])):
            messages.append(user_message("The images of those results, in order:", images))
        return {(_identity(step), re.sub(r"\bresult\d+", "", text)) for step, text in observed}

    def complain(self, turn: ActionTurn, error: Exception) -> None:
        if turn.text.strip() and not turn.steps:
            self._scope.messages.append({"role": "assistant", "content": cut(turn.text, self._room)})
        self._scope.messages.append(user_message(f"That reply could not be used: {error}"))

    def _specification(self, tool: AnyTool) -> dict[str, Any]:
        parameters = tool.parameters
        if self._filtered and WANT not in parameters["properties"]:
            parameters = {**parameters, "properties": {**parameters["properties"], WANT: WANT_SCHEMA}}
        return {"name": wire_name(tool.name), "description": tool.description, "parameters": parameters}

    def _observation(self, step: TurnStep, shown: ResultsView, failed: Failed | None) -> str:
        action = step.outcome
        if isinstance(action, PlanError):
            if step.use and step.use.name == MORE_TOOLS["name"] and self._offer.requests_left > 0:
                added = self._offer.more(str(json.loads(step.use.arguments).get("query")))
                return f"Added: {', '.join(wire_name(tool.name) for tool in added) or 'none'}"
            return f"Error: {action.problem}"
        if (
            len(action.calls) == 1 and (call := action.calls[0]).corrected and not call.derived
        ):  # as if it had written this
            step.text = f"{call.tool}({', '.join(f'{k}={as_json(v)}' for k, v in call.args.items())})"
            if step.use:
                step.use.arguments = as_json(call.args)
        return shown.observation(action, failed)


def _actions(turn: ActionTurn) -> list[Action]:
    return [step.outcome for step in turn.steps if isinstance(step.outcome, Action)]


def _values(turn: ActionTurn) -> list[Any]:
    return [value_of(action.operand) for action in _actions(turn)]


def identity(calls: Sequence[ToolCall]) -> str:
    return as_json([(call.tool, sorted(call.args.items())) for call in calls])


def _identity(step: TurnStep) -> str:
    """The same for `Search[x]` and `search(query="x")`."""
    if isinstance(step.outcome, Action) and step.outcome.calls:
        return identity(step.outcome.calls)
    return f"{step.use.name} {step.use.arguments}" if step.use else step.text
