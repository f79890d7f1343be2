"""The default strategy, in which one model writes plans and reads their results, and the paper's.

    compiler      task -> reply -- words --------------------------> the user
                            ^   `-- plan -> calls -- answer(x) ----> the user
                            '------ results <------- join(...), or a failure

    llmcompiler   task -> planner -> calls -- answer(x) -----------> the user
                            ^          `-- join(...) -> joiner ----> the user
                            '------ REPLAN, or a failure --'

The second is LLMCompiler (Kim et al. 2023). Its joiner has no tools, and can only answer or ask for another
plan. So the first uses that joiner too, for results that are untrusted.
"""

from typing import Any

from planstream.asking.conversation import Conversation
from planstream.asking.plan_cache import PlanCache
from planstream.asking.task import Task
from planstream.models import Model, profile_of
from planstream.runs.scope import Scope
from planstream.strategies.options import MAX_TOOLS, optional_model
from planstream.strategies.planning import Options, Planning


async def converse(scope: Scope, planning: Planning) -> Any:
    repairs = 0
    while True:  # Limits.model_calls bounds it
        turn = await planning.plan()
        if turn.untrusted and not (turn.answered or turn.error):
            turn = await planning.join(may_replan=repairs < scope.replans)
        repairs = planning.repairs_after(turn, repairs)
        if turn.answered:
            return turn.answer


async def plan_and_join(scope: Scope, planning: Planning) -> Any:
    repairs = 0
    while True:
        turn = await planning.plan()
        if not (turn.answered or turn.error):
            turn = await planning.join(may_replan=repairs < scope.replans)
        repairs = planning.repairs_after(turn, repairs)
        if turn.answered:
            return turn.answer


class Compiler:
    """Has a model write plans, whose calls run in parallel, until it or a plan gives the answer.

    Args:
        planner: Writes the plans. Each role uses the agent's model unless it is given its own.
        joiner: Reads the results when a plan ends in `join`, in place of the planner. Giving it, the planner
            or either prompt makes this an `LLMCompiler`, and so does a small local model.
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
        max_shown: int = Conversation.max_shown,
        max_tools: int = MAX_TOOLS,
        cache: PlanCache | None = None,
        speculate: bool = False,
    ) -> None:
        if not isinstance(cache, PlanCache | None):
            raise TypeError(f"cache must be a PlanCache(), not {cache!r:.60}")
        roles = optional_model(planner), optional_model(joiner), planner_prompt, joiner_prompt
        self._has_joiner = any(given is not None for given in roles)
        self._options = Options(*roles, max_shown, max_tools, cache, speculate)
        self._extractor = optional_model(extractor)

    async def __call__(self, scope: Scope, task: Task) -> Any:
        return await self._run(scope, task, self._options)

    async def _run(self, scope: Scope, task: Task, options: Options) -> Any:
        scope.extract_with(self._extractor)
        if self._has_joiner or not profile_of(scope.model).follows_rules:
            return await plan_and_join(scope, Planning(scope, task, options, tagged=False))
        return await converse(scope, Planning(scope, task, options, tagged=True))


class LLMCompiler(Compiler):
    """The paper's loop: a planner that writes nothing but plans, and a joiner that answers or replans.

    It takes the options of `Compiler`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._has_joiner = True
