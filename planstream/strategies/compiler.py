"""The default strategy: one conversation, in which a model writes plans and reads their results.

    task -> reply -- words --------------------------> the user
              ^   `-- plan -> calls -- answer(x) ----> the user
              '------ results <------- join(...), or a failure

A joiner with no tools reads the results instead if they are untrusted, if the model is small, or if the
caller has given the two roles different models or prompts. It can only answer, or ask for another plan.
"""

import math
import re
from typing import Any

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.plan_cache import PlanCache
from planstream.asking.task import Task
from planstream.asking.tool_offer import ToolOffer
from planstream.models.names import optional_model
from planstream.models.profile import MAX_SHOWN, MAX_TOOLS, profile_of
from planstream.models.protocol import Model
from planstream.runs.scope import Scope, Strategy
from planstream.strategies import compiler_prompts as prompts
from planstream.strategies.recall import Recall

_MORE_TOOLS = re.compile(r"^\W*MORE_TOOLS\W*(.*)", re.MULTILINE)


class Compiler:
    """Has a model write plans, whose calls run in parallel, until it or a plan gives the answer.

    Args:
        planner: Writes the plans. Each role uses the agent's model unless it is given its own.
        joiner: Reads the results when a plan ends in `join`, in place of the planner. Giving it, the planner
            or either prompt keeps the two roles apart.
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
        self._has_roles = any(given is not None for given in (planner, joiner, planner_prompt, joiner_prompt))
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
        apart = self._has_roles or not profile_of(planner).follows_rules
        language = self._planner_prompt or prompts.language(scope, planner, apart=apart)
        example = profile_of(planner).needs_exchange and not self._planner_prompt
        prompt, asked = prompts.planning(task, offer, language, self._menu, example=example)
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
        return await self._converse(scope, conversation, offer, apart=apart)

    async def _converse(
        self, scope: Scope, conversation: Conversation, offer: ToolOffer, *, apart: bool
    ) -> Any:
        recall = Recall(self._cache, scope, conversation)
        spare = int(bool(recall.plan))  # a plan from the cache costs the planner none of its own
        repairs = scope.replans + spare
        plans = math.inf if scope.further_plans is None else scope.further_plans + spare
        joined = False
        while True:
            conversation.may_plan = plans > 0
            turn = planned = await scope.turn(conversation, written=recall.take_plan())
            if offer.requests_left and (wanted := _MORE_TOOLS.search(turn.words or "")):
                conversation.tell(prompts.more_tools(offer.more(wanted[1]), offer))
                continue
            if not joined and (other := self._handed_to(turn.words or "")):
                return await other(scope, conversation.task)
            if joined and turn.words is None:  # it has read the results, and written the next plan
                plans, repairs = plans - 1, scope.replans
            joined = not (turn.answered or turn.error)
            if joined and (apart or turn.untrusted):
                turn, joined = (
                    await self._join(scope, conversation, may_replan=min(repairs, plans) > 0),
                    False,
                )
            recall.note(planned, turn)
            if turn.answered:
                return turn.answer
            if turn.error:
                if min(repairs, plans) <= 0:
                    raise turn.error
                plans, repairs = plans - 1, repairs - 1
                scope.replanning(planned.fail(turn.error, turn.reason).reason)

    async def _join(self, scope: Scope, planning: Conversation, *, may_replan: bool) -> Turn:
        task, joiner = planning.task, self._joiner or scope.model
        joining = Conversation(
            task,
            prompts.joining(task, joiner, self._joiner_prompt, may_replan=may_replan),
            style="words",
            role="joiner",
            model=joiner,
            max_shown=self._max_shown,
            reads=planning.last,
        )
        if planning.progress.has_joined:  # the planner takes the results that it has read as known
            joining.messages[:-1] = planning.messages
        return await scope.turn(joining)

    def _handed_to(self, reply: str) -> Strategy | None:
        """The strategy that the planner asks for instead, which only `Auto` lets it do."""
        return None
