"""Plan-and-Solve (Wang et al. 2023): one call plans and solves, and a second extracts the answer."""

from typing import Any

from planstream.asking.task import Task
from planstream.models import Model
from planstream.runs.scope import Scope
from planstream.strategies.cot import EXTRACT
from planstream.strategies.options import optional_model

PS = "First write a short plan for the task. Then carry it out, one step at a time."
PS_PLUS = """\
First list the variables of the task, each with its number. Next write a short plan. Then carry it out,
one step at a time, showing each intermediate result and checking its arithmetic."""


class PlanAndSolve:
    """A strategy in which one model call plans and solves the task, and a second extracts the answer.

    It calls no tool.

    Args:
        plus: PS+, which also asks for the variables, their numbers and the intermediate results.
        solver: Plans and solves. Each role uses the agent's model unless it is given its own.
        extractor: Gives the answer as `output_type`.
        prompt: Replaces the solver's system prompt.
    """

    def __init__(
        self,
        *,
        plus: bool = True,
        solver: Model | str | None = None,
        extractor: Model | str | None = None,
        prompt: str | None = None,
    ) -> None:
        self._solver, self._extractor = map(optional_model, (solver, extractor))
        self._prompt = prompt or (PS_PLUS if plus else PS)

    async def __call__(self, scope: Scope, task: Task) -> Any:
        reasoning = await scope.ask(self._prompt, role="solver", model=self._solver, task=task)
        return await scope.ask(
            EXTRACT, task.output, role="extractor", model=self._extractor, task=task, reasoning=reasoning
        )
