"""ReAct (Yao et al. 2022): thought, action, observation, until the model answers."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from planstream.asking.conversation import Conversation
from planstream.asking.messages import paragraphs
from planstream.asking.task import Task
from planstream.models import Model, profile_of
from planstream.runs.scope import Scope
from planstream.scheduler.errors import LimitExceeded
from planstream.strategies.options import MAX_TOOLS, at_least, optional_model
from planstream.strategies.react_prompts import SMALL_EXAMPLE, TEXT, TEXT_FILTER

NUDGE = "You have made this call before, with the same result. Try something else, or give your answer."


class ReAct:
    """A strategy in which the model acts step by step, reading each result.

    The calls of one turn run in parallel.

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

    _native_style: Literal["mixed", "native"] = "mixed"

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
        max_shown: int = Conversation.max_shown,
        max_tools: int = MAX_TOOLS,
    ) -> None:
        self._actor = optional_model(actor)
        self._native = native
        self._max_turns = max_turns if max_turns is None else at_least(1, "max_turns", max_turns)
        self._detect_loops = detect_loops
        self._prompt = prompt
        self._examples = [examples] if isinstance(examples, str) else examples
        self._filtered = filter_observations
        self._max_shown = max_shown
        self._max_tools = max_tools

    def conversation(self, scope: Scope, task: Task) -> Conversation:
        actor = self._actor or scope.model
        small = not profile_of(actor).follows_rules
        native = not small if self._native is None else self._native
        by_example = small and not (native or self._prompt or self._examples)
        offer = scope.offer(task, self._max_tools, actor)
        tools = "" if native else f"Tools:\n{scope.describe_tools(offer.tools, brief=small)}"
        system = paragraphs(
            self._prompt or ("" if native else TEXT),
            TEXT_FILTER if self._filtered and not native else "",
            "" if by_example else tools,
            *(f"An example:\n{example}" for example in self._examples),
            task.instructions,
            "" if task.output.is_text else f"Give your final answer as JSON alone: {task.output.written}",
        )
        # A grammar would leave no way to filter a result, to pass one on by name, or to answer in JSON.
        expressive = self._filtered or offer.may_be_untrusted or not task.output.is_text
        return Conversation(
            task,
            [{"role": "system", "content": system}, *SMALL_EXAMPLE] if by_example else system,
            style=self._native_style if native else "actions",
            model=actor,
            asked=f"{tools}\n\nQuestion: {task.text}" if by_example else None,
            offer=offer,
            max_shown=self._max_shown,
            constrained=by_example and not expressive,
            filtered=self._filtered,
        )

    async def __call__(self, scope: Scope, task: Task) -> Any:
        seen: Counter[tuple[str, str]] = Counter()
        looping: list[str] = []

        def no_third_write(action: str) -> str | None:
            """Refuse a write that has twice given one result. A third would come too late to end the loop."""
            if any(count > 1 and made == action for (made, _), count in seen.items()):
                looping.append(action)
                return "it has been made twice, with one result."
            return None

        conversation = self.conversation(scope, task)
        conversation.before_write = no_third_write
        repairs = turns = 0
        while (turns := turns + 1) <= (self._max_turns or turns):
            turn = await scope.turn(conversation)
            if turn.answered:
                return turn.answer
            seen.update(set(turn.actions) if self._detect_loops else ())
            if (repeats := max((seen[action] for action in turn.actions), default=0)) >= 3 or looping:
                raise LimitExceeded(
                    "the model is in a loop: it asked a third time for a call with one result."
                )
            if repeats == 2:
                conversation.tell(NUDGE)
            repairs = repairs + 1 if turn.error else 0
            if turn.error:
                if repairs > scope.replans:
                    raise turn.error
                scope.replanning(turn.reason)
        raise LimitExceeded(f"no answer in {self._max_turns} turns. Pass a higher ReAct(max_turns=...).")


class Native(ReAct):
    """The plain loop over the provider's own tool calls: `ReAct` with no turn limit or loop detection."""

    _native_style = "native"

    def __init__(self, *, max_shown: int = Conversation.max_shown, max_tools: int = MAX_TOOLS) -> None:
        super().__init__(
            native=True, max_turns=None, detect_loops=False, max_shown=max_shown, max_tools=max_tools
        )
