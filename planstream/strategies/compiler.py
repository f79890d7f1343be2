"""The planner streams a plan. It answers by itself, or the joiner reads its results and does."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from planstream.asking.messages import MAX_SHOWN, is_small, room_of
from planstream.asking.model_call import ask_for_plan, ask_for_text
from planstream.asking.output import without_reasoning
from planstream.asking.task import Task
from planstream.asking.turn import Turn
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.grammar import next_line_grammar
from planstream.compiler.prompts.results import Results, ResultsView
from planstream.models.names import optional_model
from planstream.models.protocol import Model, Request, user_message
from planstream.runs.scope import Scope, Strategy
from planstream.scheduler.errors import LimitExceeded, ModelError, PlanstreamError, RunFailed
from planstream.strategies import compiler_prompts as prompts
from planstream.strategies.plan_cache import PlanCache, Recall
from planstream.strategies.tool_offer import Offer
from planstream.workers.contracts.contract import Misfit

_REPLAN = re.compile(r"\**REPLAN\b[*:\s]*")
_MORE_TOOLS = re.compile(r"^\W*MORE_TOOLS\W*(.*)", re.MULTILINE)
_UNOPENED_REASONING = re.compile(r"^</think>", re.MULTILINE)
_REASONING = re.compile(r"\A\s*<(think|thinking)>.*?</\1>", re.DOTALL)


@dataclass(slots=True)
class _Setback:
    reason: str  # for the replanner
    error: PlanstreamError  # for the caller, if no replan is left
    shown: Join | None  # the results that the replanner sees


class Compiler:
    """Plan once, run the calls in parallel, and plan again only if that gave no answer.

    Args:
        planner: Writes the plans. Each role uses the agent's model unless it is given its own.
        joiner: Reads the results, when a plan ends in `join`.
        extractor: Serves `extract(...)`. A small, cheap model will often do.
        planner_prompt: Replaces the description of the plan language. The tools are added after it.
        joiner_prompt: Replaces the joiner's system prompt.
        max_shown: About how many characters of results a model is shown at once.
        max_tools: With more tools than this, the planner is told of only so many, and may ask for others.
        cache: Gives the plan for a task that recurs, with no planner call.
        speculate: Start the reads of both arms of a branch while its condition is pending.
    """

    def __init__(
        self,
        *,
        planner: Model | str | None = None,
        joiner: Model | str | None = None,
        extractor: Model | str | None = None,
        planner_prompt: str | None = None,
        joiner_prompt: str | None = None,
        max_shown: int = MAX_SHOWN,
        max_tools: int = 30,
        cache: PlanCache | None = None,
        speculate: bool = False,
    ) -> None:
        self._planner, self._joiner, self._extractor = map(optional_model, (planner, joiner, extractor))
        self._planner_prompt = planner_prompt
        self._joiner_prompt = joiner_prompt
        self._max_shown = max_shown
        self._max_tools = max_tools
        if not isinstance(cache, PlanCache | None):
            raise TypeError(f"cache must be a PlanCache(), not {cache!r:.60}")
        self._cache = cache
        self._speculate = speculate
        self._menu = ""  # of other strategies

    async def __call__(self, scope: Scope, task: Task) -> Any:
        planner = self._planner or scope.model
        scope.reader = self._extractor or scope.reader
        scope.workspace.speculates = self._speculate
        offer = Offer(
            scope.workspace.catalog,
            task,
            min(self._max_tools, 8) if is_small(planner) else self._max_tools,
        )
        messages = prompts.planning(task, offer, planner, self._planner_prompt, self._menu)
        results, replans = Results(), scope.budget.replans
        recall = Recall(self._cache, scope, task, messages[0])
        while True:
            written = Turn(Plan(scope.workspace))
            if not (recalled := recall.write_plan(written)):
                grammar = functools.partial(next_line_grammar, written.plan.parser, offer.tools)
                await ask_for_plan(
                    scope.workspace, planner, Request(messages, grammar), written, results.origin
                )
            messages = [*messages, {"role": "assistant", "content": written.text.strip() or "(nothing)"}]
            if offer.requests_left and (wanted := _MORE_TOOLS.search(written.plan.parser.reply or "")):
                messages.append(user_message(prompts.more_tools(offer.more(wanted[1]), offer)))
                continue
            if other := self._handed_to(written.plan.parser.reply or ""):
                return await other(scope, task)
            outcome = await self._conclude(scope, task, written, may_replan=recalled or replans > 0)
            recall.note(written, worked=isinstance(outcome, Answer))
            if isinstance(outcome, Answer):
                return outcome.value
            if not (recalled or replans):
                raise outcome.error
            replans -= not recalled
            scope.replanning(outcome.reason)
            written.plan.drop_unset_variables()
            shown = self._shown(scope, planner)
            results = await shown.results(outcome.shown) if outcome.shown else Results()
            report = prompts.replanning(outcome.reason, results.text, shown.writes(), scope.workspace.shapes)
            messages.append(user_message(report, results.images))

    def _handed_to(self, reply: str) -> Strategy | None:
        """The strategy that the planner asks for instead, which only `Auto` lets it do."""
        return None

    async def _conclude(
        self, scope: Scope, task: Task, written: Turn, *, may_replan: bool
    ) -> Answer | _Setback:
        outcome = await written.plan.outcome()
        shown = self._shown(scope, self._planner or scope.model)
        failures = shown.failures(outcome) if isinstance(outcome, Failed) else ""
        if written.error:
            # Results are not shown: the step that was to filter them may be the one that is wrong.
            return _Setback(f"{written.error}\n{failures}".strip(), written.error, None)
        if isinstance(outcome, Failed):
            return _Setback(failures, outcome.error, Join([]))
        if isinstance(outcome, Answer):
            return _accept(task, lambda: task.output.of_value(outcome.value), None, outcome.untrusted)
        reply = written.plan.parser.reply
        if reply is None or written.steps:
            return await self._join(scope, task, outcome, may_replan=may_replan)
        if not reply:
            return _Setback("Your reply was empty.", ModelError("the planner's reply was empty."), None)
        return _accept(task, lambda: task.output.of_reply(reply), None, False)

    async def _join(self, scope: Scope, task: Task, join: Join, *, may_replan: bool) -> Answer | _Setback:
        joiner = self._joiner or scope.model
        shown = ResultsView(scope.workspace, room_of(joiner, self._max_shown), reader=True)
        results = await shown.results(join)
        request = prompts.joining(
            task,
            results,
            "" if join.values else shown.writes(),
            joiner,
            self._joiner_prompt,
            may_replan=may_replan,
        )
        stream = _AnswerStream(scope.say if task.output.is_text else lambda text: None)
        whole = await ask_for_text(scope.workspace, "joiner", joiner, request, stream.feed, results.origin)
        reply = _REASONING.sub("", whole).strip()
        if _UNOPENED_REASONING.search(reply):  # too late to keep it out of the stream
            reply = without_reasoning(reply)
        if replan := _REPLAN.match(reply):
            reason = reply[replan.end() :] or "more is needed"
            error = LimitExceeded(
                f"no answer within Limits(replans={scope.budget.replans}). The joiner said: {reason}"
            )
            if results.untrusted:  # it has read what a planner may not, so its words go no further
                error, reason = LimitExceeded(str(error).partition(" The joiner")[0]), "more is needed"
            return _Setback(f"The results are not enough: {reason}", error, join)
        if not reply:
            return _Setback("The results gave no answer.", ModelError("the joiner's reply was empty."), join)
        outcome = _accept(task, lambda: task.output.of_reply(reply), join, results.untrusted)
        if results.untrusted and isinstance(outcome, Answer):
            scope.workspace.expose()
            scope.workspace.unread.clear()
        return outcome

    def _shown(self, scope: Scope, model: Model) -> ResultsView:
        return ResultsView(scope.workspace, room_of(model, self._max_shown))


def _accept(task: Task, convert: Callable[[], Any], shown: Join | None, untrusted: bool) -> Answer | _Setback:
    try:
        output = convert()
    except Misfit as misfit:
        reason = task.output.complaint(misfit, quote=not untrusted)
        return _Setback(reason, RunFailed(reason), shown)
    return Answer(output)


class _AnswerStream:
    """Passes the joiner's reply on as it comes, once it is clear that it is an answer."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._held = ""
        self.said = 0

    def feed(self, text: str) -> None:
        self._held += text
        if not self.said:
            self._held = _REASONING.sub("", self._held).lstrip()
            start = self._held.lstrip("*")
            if any(word.startswith(start[: len(word)]) for word in ("REPLAN", "<think>", "<thinking>")):
                return
        ready = self._held.rstrip()  # the answer ends with no white space
        self._held = self._held[len(ready) :]
        self.said += len(ready)
        self._say(ready)
