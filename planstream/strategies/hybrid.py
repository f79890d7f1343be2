"""The `hybrid` strategy: a reviewed graph of sub-tasks, and for each a ReAct worker with a critic."""

from typing import Any

from pydantic import Field

from planstream.asking.task import Task
from planstream.models import Model
from planstream.runs.scope import Scope, Strategy
from planstream.strategies.options import optional_model
from planstream.strategies.plan_execute import STEPS, PlanExecute
from planstream.strategies.plan_execute_steps import MAX_STEPS, Step, check_steps, listed
from planstream.strategies.reflection import Reflect
from planstream.strategies.replies import RoleReply

PLANNER = f"""\
Split the task into a few sub-tasks. Each goes to a separate worker, which can explore with its tools.
Give each its `tools` and its `outputs`.
{STEPS}"""
REVIEWER = f"""\
Review this plan before it runs. Look for a missing step, a wrong dependency, and a step that waits for one
that it does not need. If you find any, list the `problems` and give all the corrected `steps`.
{STEPS}"""


# A reviewer's reply on a plan: the problems that it found, and the corrected steps.
class PlanReview(RoleReply):
    problems: list[str] = []
    steps: list[Step] = Field([], max_length=MAX_STEPS)


class Hybrid(PlanExecute):
    """A `PlanExecute` strategy that reviews its plan first, and replans on an error from a short summary.

    Args:
        worker: The strategy for a sub-task. `Reflect("react")` by default.
        reviewer: Reviews the plan. Each role uses the agent's model unless it is given its own.
        critic: The default worker's critic.
        reviewer_prompt: The reviewer's system prompt.
        options: Those of `PlanExecute`.
    """

    def __init__(
        self,
        worker: Strategy | str | None = None,
        *,
        reviewer: Model | str | None = None,
        critic: Model | str | None = None,
        reviewer_prompt: str = REVIEWER,
        **options: Any,
    ) -> None:
        super().__init__(worker or Reflect("react", critic=critic), **{"planner_prompt": PLANNER, **options})
        self._reviewer = optional_model(reviewer)
        self._reviewer_prompt = reviewer_prompt

    async def _plan(self, scope: Scope, task: Task) -> list[Step]:
        if not (steps := await super()._plan(scope, task)):
            return steps
        review = await scope.ask(
            self._reviewer_prompt,
            PlanReview,
            role="reviewer",
            model=self._reviewer,
            check=lambda review: check_steps(review.steps, scope.tools),
            tools=scope.describe_tools(brief=True),
            task=task,
            plan=listed(steps),
        )
        return review.steps or steps
