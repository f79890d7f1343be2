"""The planner streams a plan. It answers by itself, or the joiner reads its results and does."""

import re
from typing import Any

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.plan_cache import PlanCache
from planstream.asking.task import Task
from planstream.models.names import optional_model
from planstream.models.profile import MAX_SHOWN, MAX_TOOLS
from planstream.models.protocol import Model
from planstream.runs.scope import Scope, Strategy
from planstream.strategies import compiler_prompts as prompts
from planstream.strategies.recall import Recall

_MORE_TOOLS = re.compile(r"^\W*MORE_TOOLS\W*(.*)", re.MULTILINE)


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
        max_tools: int = MAX_TOOLS,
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
        scope.extract_with(self._extractor)
        offer = scope.offer(task, self._max_tools, planner)
        prompt, asked = prompts.planning(task, offer, planner, self._planner_prompt, self._menu)
        conversation = Conversation(
            task,
            prompt,
            style="plan",
            role="planner",
            model=planner,
            asked=asked,
            offer=offer,
            max_shown=self._max_shown,
            constrained=True,
            speculate=self._speculate,
        )
        recall, replans = Recall(self._cache, scope, conversation), scope.replans
        while True:
            replans += bool(recall.plan)  # a plan from the cache that fails costs the planner none
            turn = planned = await scope.turn(conversation, written=recall.plan)
            if offer.requests_left and (wanted := _MORE_TOOLS.search(turn.words or "")):
                recall.note(planned, worked=False)
                conversation.tell(prompts.more_tools(offer.more(wanted[1]), offer))
                continue
            if other := self._handed_to(turn.words or ""):
                return await other(scope, task)
            if not (turn.answered or turn.error):
                turn = await self._join(scope, task, planned, may_replan=replans > 0)
            recall.note(planned, worked=turn.answered)
            if not turn.error:
                return turn.answer
            if (replans := replans - 1) < 0:
                raise turn.error
            scope.replanning(planned.fail(turn.error, turn.reason).reason)

    async def _join(self, scope: Scope, task: Task, planned: Turn, *, may_replan: bool) -> Turn:
        joiner = self._joiner or scope.model
        prompt = prompts.joining(task, joiner, self._joiner_prompt, may_replan=may_replan)
        return await scope.turn(
            Conversation(
                task,
                prompt,
                style="words",
                role="joiner",
                model=joiner,
                max_shown=self._max_shown,
                reads=planned,
            )
        )

    def _handed_to(self, reply: str) -> Strategy | None:
        """The strategy that the planner asks for instead, which only `Auto` lets it do."""
        return None
