"""One turn of a conversation: a model call, the steps in its reply, and what they came to.

This is the one place where a reply and its plan's outcome become a `Turn`. The results of native calls and
actions join the conversation at once, so that it is a valid history however the run ends. Those of a plan
join it only when the next turn is taken, because showing a result to a planner may expose it to untrusted
values.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.messages import paragraphs
from planstream.asking.model_call import ask_for_plan, ask_for_text
from planstream.asking.reply import ActionReply, PlanReply
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.grammar import next_line_grammar, turn_grammar
from planstream.compiler.prompts.results import Results, ResultsView
from planstream.compiler.read.reasoning import Reasoning, without_reasoning
from planstream.compiler.runtime.cluster import fetched
from planstream.compiler.text import cut
from planstream.models.profile import profile_of
from planstream.models.protocol import Finish, Request, user_message
from planstream.runs.actions import ActionLog
from planstream.runs.host import ScopeHost
from planstream.scheduler.errors import LimitExceeded, ModelError, PlanError, RunFailed
from planstream.scheduler.events import PlanText
from planstream.workers.contracts.contract import Misfit

NO_ACTION = (
    "the model's reply is no answer, and it has no action. "
    "Write `Action:` and a call, or `Action: Finish[your answer]`."
)
_REPLAN = re.compile(r"\**REPLAN\b[*:\s]*")
_READS_TEXT = {"native": False, "mixed": None, "actions": True}


class TurnTaker:
    """Takes the next turn of a conversation in a scope."""

    def __init__(self, host: ScopeHost, conversation: Conversation, sample: int | None = None) -> None:
        self._host = host
        self._workspace = host.workspace
        self._conversation = conversation
        self._sample = sample
        self._model = conversation.model or host.model
        self._room = profile_of(self._model).room(conversation.max_shown)
        self._tools = (
            conversation.offer.tools if conversation.offer else list(host.workspace.catalog.tools.values())
        )

    async def take(self, written: str | None = None) -> Turn:
        conversation = self._conversation
        if conversation.style == "plan":
            turn = await self._plan(written)
        else:
            turn = await (self._words() if conversation.style == "words" else self._actions())
        conversation.last = turn
        return turn

    async def _plan(self, written: str | None) -> Turn:
        conversation, workspace = self._conversation, self._workspace
        shown = await self._report_on_plan(conversation.last)
        reply = PlanReply(Plan(workspace, speculate=conversation.speculate))
        if written:
            self._replay(reply, written)
        else:
            grammar = functools.partial(next_line_grammar, reply.plan.parser, self._tools)
            request = Request(
                conversation.as_sent(native=False), grammar if conversation.constrained else None
            )
            await ask_for_plan(workspace, self._model, request, reply, shown.origin, conversation.role)
        outcome = await reply.plan.outcome()
        reply.plan.drop_unset_variables()
        turn = Turn(
            reply.text,
            None
            if reply.steps or reply.error
            else (None if reply.plan.parser.begun else without_reasoning(reply.text)),
            _author=reply.author,
        )
        if turn.words is None:
            conversation.messages.append({"role": "assistant", "content": turn.text.strip() or "(nothing)"})
        failures = ResultsView(workspace).failures(outcome) if isinstance(outcome, Failed) else ""
        if reply.error:  # no results are shown: the step that was to filter them may be the one that is wrong
            turn._malformed = reply.error
            return turn.fail(reply.error, f"{reply.error}\n{failures}".strip())
        if isinstance(outcome, Failed):
            turn._results = Join([])
            return turn.fail(outcome.error, failures)
        if isinstance(outcome, Answer):
            return self._accept(turn, outcome.value, untrusted=outcome.untrusted)
        if turn.words is None:
            turn._results = outcome
            return turn
        return self._accept_words(turn, turn.words, untrusted=False)

    def _replay(self, reply: PlanReply, text: str) -> None:
        driver = self._host.driver
        driver.emit(PlanText(driver.now(), f"{self._workspace.namer.prefix}cache#1", text + "\n"))
        try:
            reply.take(text)
            reply.end(Finish())
        except PlanError as error:
            reply.error = error

    async def _report_on_plan(self, last: Turn) -> Results:
        """Tell the planner what came of its last reply."""
        if not (last.error or last._results):
            return Results()
        view = ResultsView(self._workspace, self._room)
        results = await view.results(last._results) if last._results else Results()
        writes, variables = view.writes(), self._workspace.bindings.shapes
        names = ", ".join(name if name.isidentifier() else f"${name}" for name in variables)
        report = paragraphs(
            last.reason,
            results.text and f"Results so far:\n{results.text}",
            writes and f"These writes were started. An identical one would do nothing:\n{writes}",
            names and f"These variables still have their values: {names:.2000}",
            "Write a new plan for what remains. A call that has finished is not run again.",
        )
        self._conversation.tell(report)
        self._conversation.messages[-1] = user_message(report, results.images)
        return results

    async def _actions(self) -> Turn:
        conversation, workspace = self._conversation, self._workspace
        if (last := conversation.last).error:
            if last.text.strip() and not last.actions:
                conversation.messages.append({"role": "assistant", "content": cut(last.text, self._room)})
            conversation.messages.append(user_message(f"That reply could not be used: {last.reason}"))
        log = ActionLog(workspace, conversation, self._tools, self._room)
        reads_text = _READS_TEXT[conversation.style]
        reply = ActionReply(
            Plan(workspace, follows="observation"), log.ids, conversation.filtered, reads_text=reads_text
        )
        request = Request(
            conversation.as_sent(native=not reads_text),
            (lambda: None if reply.text else turn_grammar(self._tools)) if conversation.constrained else None,
            tools=() if reads_text else log.specifications(),
            sample=self._sample,
        )
        try:
            with log.checking_writes():
                await ask_for_plan(workspace, self._model, request, reply, role=conversation.role)
                outcome = await reply.plan.outcome()
            if workspace.catalog.has_cluster:
                await fetched(reply.values)
        finally:  # however the turn ends, each call in the history has its result
            turn = Turn(reply.text, actions=log.record(reply))
        reply.plan.drop_unset_variables()
        wrong = (step.outcome for step in reply.steps if isinstance(step.outcome, PlanError))
        turn._malformed = reply.error or next(wrong, None)
        if reply.error or reply.steps:
            return turn.fail(reply.error) if reply.error else turn
        if isinstance(outcome, Failed):
            return turn.fail(RunFailed(ResultsView(workspace).failures(outcome)))
        if reply.reads_text and not reply.finished:
            return turn.fail(ModelError(NO_ACTION))
        value = outcome.value if isinstance(outcome, Answer) else without_reasoning(reply.text)
        accept = self._accept_words if isinstance(value, str) else self._accept
        return accept(turn, value, untrusted=workspace.trust.holds_text)

    async def _words(self) -> Turn:
        conversation = self._conversation
        messages = conversation.as_sent(native=False)
        if source := conversation.reads:
            return await self._read_results(messages, source._results or Join([]))
        text = await ask_for_text(
            self._workspace, conversation.role, self._model, Request(messages, sample=self._sample)
        )
        turn = Turn(text, without_reasoning(text))
        return self._accept_words(turn, turn.words or "", untrusted=self._workspace.trust.holds_text)

    async def _read_results(self, messages: list[Any], join: Join) -> Turn:
        """The turn of a joiner, which has no tools, and so may read untrusted text."""
        conversation, output = self._conversation, self._conversation.task.output
        view = ResultsView(self._workspace, self._room, reader=True)
        results, writes = await view.results(join), "" if join.values else view.writes()
        report = paragraphs(
            conversation.task.text, f"Results:\n{results.text}", writes and f"Changes made:\n{writes}"
        )
        request = Request(
            [*messages[:-1], user_message(report, results.images)],
            schema=None if output.is_text else output.schema,
        )
        on_text = _AnswerStream(self._host.say).feed if output.is_text else None
        text = await ask_for_text(
            self._workspace, conversation.role, self._model, request, on_text, results.origin
        )
        words = without_reasoning(text)
        if replan := _REPLAN.match(words):
            # If it has read what a planner may not, its words go no further.
            reason = "" if results.untrusted else words[replan.end() :]
            said = reason and f" The joiner said: {reason}"
            error = LimitExceeded(f"no answer within Limits(replans={self._host.budget.replans}).{said}")
            return Turn().fail(error, f"The results are not enough: {reason or 'more is needed'}")
        turn = self._accept_words(Turn(), words, untrusted=results.untrusted)
        if results.untrusted and turn.answered:
            self._workspace.trust.read_withheld()
        return turn

    def _accept_words(self, turn: Turn, words: str, *, untrusted: bool) -> Turn:
        if not words.strip():
            return turn.fail(ModelError(f"the {self._conversation.role}'s reply was empty."))
        return self._accept(turn, words, untrusted=untrusted, is_text=True)

    def _accept(self, turn: Turn, value: Any, *, untrusted: bool, is_text: bool = False) -> Turn:
        output, turn._untrusted = self._conversation.task.output, untrusted
        try:
            turn.answered, turn.answer = True, (output.of_reply if is_text else output.of_value)(value)
        except Misfit as misfit:
            turn.fail(RunFailed(output.complaint(misfit, quote=not untrusted)))
        return turn


class _AnswerStream:
    """Passes the joiner's reply on as it comes, once it is clear that it is an answer."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._reasoning = Reasoning()
        self._held = ""
        self._begun = False

    def feed(self, text: str) -> None:
        self._held += self._reasoning.feed(text)
        if not self._begun:
            self._held = self._held.lstrip()
            if "REPLAN".startswith(self._held.lstrip("*")[: len("REPLAN")]):
                return
        ready = self._held.rstrip()  # the answer ends with no white space
        self._held, self._begun = self._held[len(ready) :], True
        self._say(ready)
