"""The two roles of the `compiler` and `llmcompiler` strategies, set up for one task."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.plan_cache import PlanCache
from planstream.asking.task import Task
from planstream.models import Model, profile_of
from planstream.runs.scope import Scope, Strategy
from planstream.strategies import compiler_prompts as prompts

_MORE_TOOLS = re.compile(r"^\W*MORE_TOOLS\W*(.*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Options:
    """Those of `Compiler`. A planner that is shown a `menu` may name a strategy, which `choose` finds."""

    planner: Model | None
    joiner: Model | None
    planner_prompt: str | None
    joiner_prompt: str | None
    max_shown: int
    max_tools: int
    cache: PlanCache | None
    speculate: bool
    menu: str = ""
    choose: Callable[[str], Strategy | None] = lambda reply: None


class Planning:
    """One task's planner, which keeps its conversation, and its joiner, which begins afresh each time."""

    def __init__(self, scope: Scope, task: Task, options: Options, *, tagged: bool) -> None:
        self._scope, self._options = scope, options
        profile = profile_of(planner := options.planner or scope.model)
        self._offer = offer = scope.offer(task, options.max_tools, planner)
        rules = scope.language(tagged=tagged, example=not profile.needs_exchange)
        language = options.planner_prompt or (rules if profile.follows_rules else None)
        example = profile.needs_exchange and not options.planner_prompt
        tools, menu = scope.describe_tools(offer.tools, brief=language is None), options.menu
        prompt, asked = prompts.planning(task, tools, language, menu, partial=offer.partial, example=example)
        self._conversation = Conversation(
            task,
            prompt,
            style="plan",
            role="planner",
            model=planner,
            asked=asked,
            offer=offer,
            max_shown=options.max_shown,
            tagged=tagged,
            constrained=True,
            speculate=options.speculate,
        )
        self._recall = scope.use_cache(options.cache, self._conversation)
        self._planned = Turn()

    async def plan(self) -> Turn:
        """The planner's next reply, once it has any further tools that it asks for."""
        conversation, offer = self._conversation, self._offer
        self._planned = await self._scope.turn(conversation, written=self._recall.take_plan())
        while offer.requests_left and (wanted := _MORE_TOOLS.search(self._planned.words or "")):
            more = f"More tools:\n{self._scope.describe_tools(offer.more(wanted[1]))}"
            conversation.tell(more if offer.requests_left else f"{more}\n\nYou cannot ask again.")
            self._planned = await self._scope.turn(conversation)
        other = self._options.choose(self._planned.words or "")
        if other and not conversation.progress.has_joined:
            return Turn(answered=True, answer=await other(self._scope, conversation.task))
        return self._planned

    async def join(self, *, may_replan: bool) -> Turn:
        """Have a model with no tools read the last plan's results. It answers, or asks for another plan."""
        planning, options = self._conversation, self._options
        joiner = options.joiner or self._scope.model
        may_replan = may_replan and not self._scope.is_near_limit
        joining = Conversation(
            planning.task,
            prompts.joining(planning.task, joiner, options.joiner_prompt, may_replan=may_replan),
            style="words",
            role="joiner",
            model=joiner,
            max_shown=options.max_shown,
            reads=self._planned,
        )
        if planning.progress.has_joined:  # the planner takes the results that it has read as known
            joining.messages[:-1] = planning.messages
        turn = await self._scope.turn(joining)
        if turn.error:  # which the planner is to be told
            self._planned.fail(turn.error, turn.reason)
            turn.excused = self._planned.excused
        return turn

    def repairs_after(self, turn: Turn, repairs: int) -> int:
        """Take in how a round ended, and return the repairs in a row. Raises if they are too many."""
        self._recall.note(self._planned, turn)
        if not turn.error:
            return 0
        if (repairs := repairs + (not turn.excused)) > self._scope.replans:
            raise turn.error
        self._scope.replanning(turn.reason)
        return repairs
