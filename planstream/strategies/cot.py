"""Chain of thought (Wei et al. 2022), with self-consistency (Wang et al. 2022). It calls no tool."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from planstream.asking.messages import paragraphs
from planstream.asking.task import Task
from planstream.models import Model
from planstream.runs.scope import Scope
from planstream.strategies.options import at_least, optional_model
from planstream.strategies.replies import marked_answer
from planstream.strategies.voting import majority
from planstream.workers.contracts.contract import Misfit

REASON = "Think step by step. Then end with a line that begins `Answer:` and holds the answer alone."
EXTRACT = "The reasoning below solves the task. Reply with its final answer alone."


class ChainOfThought:
    """A strategy in which the model reasons step by step and then answers, with no tools.

    Args:
        reasoner: Its model. The agent's by default.
        examples: Pairs of a question and its worked answer. With none it is zero-shot.
        samples: With more than one, they are drawn in parallel and vote.
        prompt: The system prompt.
    """

    def __init__(
        self,
        *,
        reasoner: Model | str | None = None,
        examples: Sequence[tuple[str, str]] = (),
        samples: int = 1,
        prompt: str = REASON,
    ) -> None:
        self._reasoner = optional_model(reasoner)
        self._samples = at_least(1, "samples", samples)
        self._prompt = paragraphs(prompt, *(f"Example task: {asked}\n{worked}" for asked, worked in examples))

    async def __call__(self, scope: Scope, task: Task) -> Any:
        return await majority(scope, self._samples, self._reason, task)

    async def _reason(self, scope: Scope, task: Task, sample: int | None) -> Any:
        wanted = "" if task.output.is_text else f"The answer is JSON of this type: {task.output.written}"
        model = self._reasoner
        reasoning = await scope.ask(
            paragraphs(self._prompt, wanted), role="reasoner", model=model, sample=sample, task=task
        )
        if answer := marked_answer(reasoning):
            with suppress(Misfit):
                return task.output.of_reply(answer)
        return await scope.ask(
            EXTRACT, task.output, role="extractor", model=model, task=task, reasoning=reasoning
        )
