"""A turn whose reply may hold native calls or ReAct's actions.

Each call and its result join the conversation as soon as the turn ends, however it ends, so the messages are
always a history that a provider accepts.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from planstream.asking.action_reply import ActionReply
from planstream.asking.compaction import BRIEF
from planstream.asking.conversation import Turn
from planstream.asking.model_call import ask_for_plan
from planstream.asking.notes import Note
from planstream.asking.reply import WANT, TurnStep
from planstream.asking.words import WordStream
from planstream.compiler.catalog import wire_name
from planstream.compiler.plan import Action, Answer, Failed, Join, Plan
from planstream.compiler.prompts.grammar import turn_grammar
from planstream.compiler.prompts.language import native_description
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.runtime.cluster import fetched
from planstream.compiler.runtime.nodes import has_value
from planstream.compiler.runtime.rules import Ruling
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.text import as_json, cut
from planstream.models.protocol import Message, Request, ToolUse, user_message
from planstream.runs.turns import TurnTaker
from planstream.scheduler.errors import LimitExceeded, ModelError, PlanError, RunFailed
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


NO_ACTION = (
    "the model's reply is no answer, and it has no action. "
    "Write `Action:` and a call, or `Action: Finish[your answer]`."
)
_READS_TEXT = {"native": False, "mixed": None, "actions": True}


class ActionTurn(TurnTaker):
    """Takes a turn in a conversation of the "native", "actions" or "mixed" style."""

    async def take(self, sample: int | None) -> Turn:
        conversation, workspace = self.conversation, self.workspace
        if (last := conversation.last).error:
            if last.text.strip() and not last.actions:
                conversation.add({"role": "assistant", "content": cut(last.text, self.room)})
            conversation.add(user_message(f"That reply could not be used: {last.reason}"))
        self.add_sent()
        reply = ActionReply(
            Plan(
                workspace,
                follows="observation",
                batch=True,
                stages=[Ruling(self._objection)] if conversation.before_write else [],
            ),
            {call["id"] for message in conversation.messages for call in message.get("tool_calls") or ()},
            conversation.filtered,
            reads_text=_READS_TEXT[conversation.style],
            stream=WordStream(self.host.speaker(), labelled=False),
        )
        request = Request(
            self.as_sent(),
            (lambda: None if reply.text else turn_grammar(self.tools)) if conversation.constrained else None,
            tools=() if reply.reads_text else self._specifications(),
            sample=sample,
        )
        try:
            await ask_for_plan(workspace, self.model, request, reply, role=conversation.role)
            outcome = await reply.plan.outcome()
            if workspace.catalog.has_cluster:
                await fetched(reply.values)
        except LimitExceeded as error:
            if not (conversation.task is self.host.task and self.host.budget.allow_last_turn(error)):
                raise
            outcome = Join([])  # each call that was not made has that error as its result
        finally:
            turn = Turn(reply.text, actions=self._record(reply), untrusted=workspace.trust.holds_text)
        reply.plan.drop_unset_variables()
        return self._conclude(turn, reply, outcome)

    def _conclude(self, turn: Turn, reply: ActionReply, outcome: Answer | Join | Failed) -> Turn:
        wrong = (step.outcome for step in reply.steps if isinstance(step.outcome, PlanError))
        turn._malformed = reply.error or next(wrong, None)
        if reply.error:
            return turn.fail(reply.error)
        value = outcome.value if isinstance(outcome, Answer) else without_reasoning(reply.text)
        if isinstance(value, str) and (reply.finished or not reply.reads_text):
            reply.stream.close(value)
        if reply.steps:
            return turn
        if isinstance(outcome, Failed):
            return turn.fail(RunFailed(ResultsView(self.workspace).failures(outcome)))
        if reply.reads_text and not reply.finished:
            return turn.fail(ModelError(NO_ACTION))
        if not isinstance(value, str):
            return self.accept(turn, value)
        turn.words = value
        return self.accept_words(turn, value)

    def _specifications(self) -> list[dict[str, Any]]:
        offer = self.conversation.offer
        return [
            *map(self._specification, self.tools),
            *([MORE_TOOLS] if offer and offer.requests_left else []),
        ]

    def _objection(self, call: ToolCall) -> str | None:
        check, tool = self.conversation.before_write, call.callee
        return (
            check(_calls_text([call])) if check and tool.effect == "write" and not tool.is_unmarked else None
        )

    def _record(self, reply: ActionReply) -> list[tuple[str, str]]:
        """Add the reply and its results to the conversation. Returns each action with its result."""
        workspace, add = self.workspace, self.conversation.add
        workspace.after = [reply.author, [call.name for action in reply.actions for call in action.calls]]
        if not reply.steps:
            return []
        view = ResultsView(workspace, max(self.room // len(reply.steps), 200))
        observed = [(step, self._observation(step, view, reply.plan.failed)) for step in reply.steps]
        if uses := [(step.use, text) for step, text in observed if step.use]:
            calls, kept = [_as_sent(use) for use, _ in uses], reply.finish.kept or uses[-1][0].kept_so_far
            add({"role": "assistant", "content": reply.text or None, "tool_calls": calls, **kept})
            for step, text in observed:
                if step.use:
                    add(
                        {"role": "tool", "tool_call_id": step.use.id, "content": text},
                        **self._note([step], text, view),
                    )
        if written := [(step, text) for step, text in observed if not step.use]:
            actions = "\n".join([reply.thought, *(f"Action: {step.text}" for step, _ in written)])
            add({"role": "assistant", "content": actions.strip(), **({} if uses else reply.finish.kept)})
            seen = "\n".join(f"Observation: {text}" for _, text in written)
            add(user_message(seen), **self._note([step for step, _ in written], seen, view))
        return [(_identity(step), re.sub(r"\bresult\d+", "", text)) for step, text in observed]

    def _note(self, steps: Sequence[TurnStep], text: str, view: ResultsView) -> Note:
        """What is to be remembered of these steps' results, once there is no room for them."""
        actions = [step.outcome for step in steps if isinstance(step.outcome, Action)]
        writes = [call for action in actions for call in action.calls if call.callee.effect == "write"]
        self.conversation.progress.told.update(writes)
        names = ", ".join(
            f'"${a.variable}"' if steps[0].use else a.variable for a in actions if has_value(a.operand)
        )
        kept = f"\n(Shortened to save room. To pass all of it to a tool, write {names}.)" if names else ""
        return Note(
            brief=cut(text, BRIEF) + kept,
            writes="\n".join(
                view.write_line(write) for write in writes if write.started is not None and not write.reused
            ),
        )

    def _specification(self, tool: AnyTool) -> dict[str, Any]:
        parameters = tool.parameters
        if self.conversation.filtered and WANT not in parameters["properties"]:
            parameters = {**parameters, "properties": {**parameters["properties"], WANT: WANT_SCHEMA}}
        return {
            "name": wire_name(tool.name),
            "description": native_description(tool, filtered=self.conversation.filtered),
            "parameters": parameters,
        }

    def _observation(self, step: TurnStep, view: ResultsView, failed: Failed | None) -> str:
        action, offer = step.outcome, self.conversation.offer
        if isinstance(action, PlanError):
            if step.use and step.use.name == MORE_TOOLS["name"] and offer and offer.requests_left:
                added = offer.more(str(json.loads(step.use.arguments).get("query")))
                return f"Added: {', '.join(wire_name(tool.name) for tool in added) or 'none'}"
            return f"Error: {action.problem}"
        if len(action.calls) == 1 and (call := action.calls[0]).is_changed_by("critic") and not call.derived:
            # A critic corrected it, and the actor is to think that it wrote this itself.
            step.text = f"{call.tool}({', '.join(f'{k}={as_json(v)}' for k, v in call.args.items())})"
            if step.use:
                step.use.arguments = as_json(call.args)
        changed = [
            c
            for c in action.calls
            if c.as_written is not c.args and (c.callee.effect != "read" or c.is_changed_by("person"))
        ]
        made = [f"(The arguments were changed, and the call was {view.heading(call)}.)" for call in changed]
        return "\n".join([view.observation(action, failed), *made])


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
