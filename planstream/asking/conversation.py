"""A conversation with one model about one task, and what each turn of it gives back."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

from planstream.asking.messages import words_of
from planstream.asking.task import Task
from planstream.asking.tool_offer import ToolOffer
from planstream.compiler.plan import Join
from planstream.models.profile import MAX_SHOWN
from planstream.models.protocol import Message, Model, user_message
from planstream.scheduler.errors import PlanstreamError

ReplyStyle: TypeAlias = Literal["native", "actions", "mixed", "plan", "words"]


@dataclass(slots=True)
class Turn:
    """What came of `Scope.turn`: an answer, a failure, or else results, which the next turn shows the model.

    Attributes:
        text: What the model wrote.
        words: The reply without its reasoning, if it held no call.
        answered: Whether it gave an answer of the type that the task asks for.
        answer: That answer.
        error: Why the reply was of no use, or its plan failed.
        reason: The same as a model may read it, with no untrusted text.
        actions: Each native call or written action as text, with its result.
    """

    text: str = ""
    words: str | None = None
    answered: bool = False
    answer: Any = None
    error: PlanstreamError | None = None
    reason: str = ""
    actions: Sequence[tuple[str, str]] = ()
    _results: Join | None = None  # those that a model is to be shown
    _author: str | None = None  # the node of its model call
    _untrusted: bool = False  # of its answer
    _malformed: PlanstreamError | None = None  # the first thing that was wrong with the reply itself

    def fail(self, error: PlanstreamError, reason: str | None = None) -> Turn:
        self.error, self.reason = error, reason or str(error)
        return self


@dataclass(eq=False)
class Conversation:
    """The messages about one task. `Scope.turn` sends them, and adds the reply and what came of it.

    Args:
        task: Its history and its text are the first messages, and its `output` checks the answer.
        prompt: The system prompt, or all the messages that come before the task's.
        style: What a reply may hold besides words: the provider's "native" calls, ReAct's "actions" as text,
            either of those ("mixed"), a "plan", or nothing ("words").
        role: Names the nodes of its model calls.
        model: The scope's by default.
        asked: What is sent in place of the task's own text.
        offer: From `Scope.offer`, if the model is told of only some of the tools.
        max_shown: About how many characters of results the model is shown for each turn.
        constrained: Whether a local model is held to a grammar of valid calls.
        filtered: Whether a native call may name the only fields that it wants back.
        speculate: Whether a plan starts the reads of both arms of a branch while its condition is pending.
        before_write: Is given each write as `Turn.actions` would name it. A reason that it returns fails it.
        reads: A turn of another conversation, whose results follow the task whole, untrusted text included.
            The style must be "words".

    Attributes:
        messages: Those so far, without the prompt.
    """

    task: Task
    prompt: str | Sequence[Message] = ""
    _: KW_ONLY
    style: ReplyStyle = "native"
    role: str = "actor"
    model: Model | None = None
    asked: str | None = None
    offer: ToolOffer | None = None
    max_shown: int = MAX_SHOWN
    constrained: bool = False
    filtered: bool = False
    speculate: bool = False
    before_write: Callable[[str], str | None] | None = None
    reads: Turn | None = None
    messages: list[Message] = field(init=False)
    last: Turn = field(init=False, default_factory=Turn)  # until the model has been told what came of it

    def __post_init__(self) -> None:
        if self.style not in (styles := typing.get_args(ReplyStyle)):
            raise ValueError(f"style must be one of {', '.join(map(repr, styles))}, not {self.style!r}")
        if self.reads and self.style != "words":
            raise ValueError('a model that `reads` results whole may choose no action. Pass style="words".')
        self.messages = [*self.task.history, user_message(self.task.text)]

    def tell(self, text: str) -> None:
        """Add a message for the model. If its last reply was words, this is the response to them."""
        if self.last.words is not None:
            self.messages.append({"role": "assistant", "content": self.last.text.strip() or "(nothing)"})
            self.last = Turn()
        self.messages.append(user_message(text))

    def as_sent(self, *, native: bool) -> list[Message]:
        """The messages of the next request."""
        prompt, messages = self.prompt, list(self.messages)
        if isinstance(prompt, str):
            prompt = [{"role": "system", "content": prompt}] if prompt else []
        if self.asked:
            messages[len(self.task.history)] = user_message(self.asked)
        return [*prompt, *(messages if native else words_of(messages))]
