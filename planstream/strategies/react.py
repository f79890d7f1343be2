"""ReAct (Yao et al. 2022): thought, action, observation, until the model answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from planstream.asking.messages import MAX_SHOWN, is_small
from planstream.asking.output import without_reasoning
from planstream.asking.task import Task
from planstream.asking.turn import ActionTurn
from planstream.compiler.plan import Answer, Failed
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.hooks import Refused
from planstream.compiler.runtime.nodes import ToolCall
from planstream.models.names import optional_model
from planstream.models.protocol import Model, user_message
from planstream.runs.scope import Scope
from planstream.scheduler.errors import LimitExceeded, ModelError, PlanstreamError, RunFailed
from planstream.strategies.options import at_least
from planstream.strategies.react_transcript import PromptOptions, Transcript, identity
from planstream.workers.contracts.contract import Misfit

NUDGE = "You have made this call before, with the same result. Try something else, or give your answer."
NO_ACTION = "it has no action. Write `Action:` and a call, or `Action: Finish[your answer]`."


class ReAct:
    """Act step by step, reading each result. The calls of one turn run in parallel.

    Args:
        actor: The model that acts. The agent's by default.
        native: Whether it makes the provider's own tool calls, or writes `Action:` lines. By default
            only a small local model writes text.
        prompt: Replaces the system prompt. In text, the tools are added after it.
        examples: Whole worked transcripts, for the system prompt.
        max_turns: After so many it raises `LimitExceeded`. None leaves that to `Limits.model_calls`.
        detect_loops: The same action with the same result gets a nudge, and a third time ends the run.
        filter_observations: Asks each action to state which fields it wants. Only those are shown.
        max_shown: About how many characters of results the model is shown for each turn.
        max_tools: With more tools than this, it is offered only so many.
    """

    reads_text: bool | None = None  # with native calls; see `ActionTurn`

    def __init__(
        self,
        *,
        actor: Model | str | None = None,
        native: bool | None = None,
        prompt: str | None = None,
        examples: Sequence[str] = (),
        max_turns: int | None = 10,
        detect_loops: bool = True,
        filter_observations: bool = False,
        max_shown: int = MAX_SHOWN,
        max_tools: int = 30,
    ) -> None:
        self._actor = optional_model(actor)
        self._native = native
        self._max_turns = max_turns if max_turns is None else at_least(1, "max_turns", max_turns)
        self._detect_loops = detect_loops
        examples = [examples] if isinstance(examples, str) else examples
        self._style = PromptOptions(prompt, examples, filter_observations, max_shown, max_tools)

    def transcript(self, scope: Scope, task: Task) -> Transcript:
        actor = self._actor or scope.model
        native = not is_small(actor) if self._native is None else self._native
        return Transcript(scope, task, actor, native, self.reads_text if native else True, self._style)

    async def __call__(self, scope: Scope, task: Task) -> Any:
        transcript = self.transcript(scope, task)
        seen: Counter[tuple[str, str]] = Counter()
        looping: list[ToolCall] = []

        def no_third_write(call: ToolCall) -> None:
            """Its result would come too late to end the loop."""
            action = identity([call]) if call.callee.effect == "write" else None
            if action and any(count > 1 and made == action for (made, _), count in seen.items()):
                looping.append(call)
                raise Refused("it was not called: it has been made twice, with one result.")

        scope.workspace.gates = [no_third_write, *scope.workspace.gates]
        repairs, turns = scope.budget.replans, 0
        while (turns := turns + 1) <= (self._max_turns or turns):
            turn, outcome, observed = await transcript.take_turn()
            seen.update(observed if self._detect_loops else ())
            if (repeats := max((seen[step] for step in observed), default=0)) >= 3 or looping:
                raise LimitExceeded(
                    "the model is in a loop: it asked a third time for a call with one result."
                )
            if repeats == 2:
                scope.messages.append(user_message(NUDGE))
            error: PlanstreamError | None = turn.error
            if not turn.steps and error is None:
                try:
                    return answer_of(scope, task, turn, outcome)
                except (RunFailed, ModelError) as wrong:
                    error = wrong
            if error:
                if (repairs := repairs - 1) < 0:
                    raise error
                scope.replanning(str(error))
                transcript.complain(turn, error)
        raise LimitExceeded(f"no answer in {self._max_turns} turns. Pass a higher ReAct(max_turns=...).")


class Native(ReAct):
    """The plain loop over the provider's own tool calls: `ReAct` with no turn limit and no loop detection."""

    reads_text = False

    def __init__(self, *, max_shown: int = MAX_SHOWN, max_tools: int = 30) -> None:
        super().__init__(
            native=True, max_turns=None, detect_loops=False, max_shown=max_shown, max_tools=max_tools
        )


def answer_of(scope: Scope, task: Task, turn: ActionTurn, outcome: object) -> Any:
    if isinstance(outcome, Failed):
        raise RunFailed(ResultsView(scope.workspace).failures(outcome))
    if turn.reads_text and not turn.finished:
        raise ModelError(f"the model's reply is no answer, and {NO_ACTION}")
    value = outcome.value if isinstance(outcome, Answer) else without_reasoning(turn.text)
    if isinstance(value, str) and not value.strip():
        raise ModelError("the model's reply was empty.")
    try:
        return task.output.of_reply(value) if isinstance(value, str) else task.output.of_value(value)
    except Misfit as misfit:
        raise RunFailed(task.output.complaint(misfit, quote=not scope.workspace.holds_text)) from None
