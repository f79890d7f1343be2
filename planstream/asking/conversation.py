"""A conversation with one model about one task, and what each turn of it gives back."""

from __future__ import annotations

import typing
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias, Unpack

from planstream.asking.compaction import BRIEF
from planstream.asking.listings import listing_of
from planstream.asking.notes import Note, note_of, noted
from planstream.asking.task import Task
from planstream.asking.tool_offer import ToolOffer
from planstream.compiler.plan import Join
from planstream.compiler.prompts.results import Checkpoint
from planstream.compiler.runtime.repeats import Follows
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.text import cut
from planstream.models.profile import MAX_SHOWN, profile_of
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
        excused: Whether that error was no mistake of the model's, such as a denial, and so costs no repair.
        actions: Each native call or written action as text, with its result.
        untrusted: Whether its answer, or the results that its plan asks to see, draw on an untrusted tool.
        plan: The text of its plan, if it had one.
    """

    text: str = ""
    words: str | None = None
    answered: bool = False
    answer: Any = None
    error: PlanstreamError | None = None
    reason: str = ""
    actions: Sequence[tuple[str, str]] = ()
    untrusted: bool = False
    plan: str = ""
    excused: bool = False
    _results: Join | None = None  # those that a model is to be shown
    _is_whole: bool = True  # its plan was read to the end
    _author: str | None = None  # the node of its model call
    _kept: dict[str, Any] = field(default_factory=dict)  # goes back to the provider with its text
    _malformed: PlanstreamError | None = None  # the first thing that was wrong with the reply itself

    def fail(self, error: PlanstreamError, reason: str | None = None) -> Turn:
        self.error, self.reason = error, reason or str(error)
        return self


@dataclass(slots=True)
class Progress:
    """What a conversation's model has been told so far.

    Attributes:
        shown: The workspace as it was when the model last saw results.
        told: The writes that it knows of.
        follows: What it has just been told of: a failure, or the results that it asked for with a join.
        has_joined: Whether it has ever been shown such results.
        sent: How many of the texts that the user has sent to the run it has been given.
    """

    shown: Checkpoint | None = None
    told: set[ToolCall] = field(default_factory=set)
    follows: Follows = "start"
    has_joined: bool = False
    sent: int = 0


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
        tagged: Whether plans come between tags. If not, every step that a reply holds is run.
        constrained: Whether a small local model is held to a grammar of valid calls.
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
    tagged: bool = True
    constrained: bool = False
    filtered: bool = False
    speculate: bool = False
    before_write: Callable[[str], str | None] | None = None
    reads: Turn | None = None
    messages: list[Message] = field(init=False)
    last: Turn = field(init=False, default_factory=Turn)  # until the model has been told what came of it
    progress: Progress = field(init=False, default_factory=Progress)

    def __post_init__(self) -> None:
        if self.style not in (styles := typing.get_args(ReplyStyle)):
            raise ValueError(f"style must be one of {', '.join(map(repr, styles))}, not {self.style!r}")
        if self.reads and self.style != "words":
            raise ValueError('a model that `reads` results whole may choose no action. Pass style="words".')
        task = self.task.message()
        is_reworded = self.asked not in (None, self.task.text)
        self.messages = [*self.task.history, noted(task, sent=self.asked) if is_reworded else task]
        is_capable = not self.model or profile_of(self.model).follows_rules  # a small one needs them at hand
        if self.asked and is_reworded and self.offer and self.offer.partial and is_capable:
            listing = listing_of(self.asked, self.offer.tools, self.task.history)
            self.messages[-1] = noted(self.messages[-1], listing=listing)

    def explain_files(self) -> None:
        """Tell the model, once, how to pass the task's files to a tool."""
        how = self.task.how_to_pass_files(native=self.style in ("native", "mixed"))
        if note_of(self.messages[-1]).get("kind") == "task":
            self.messages.append(noted(user_message(how), kind="work"))

    def tell(self, text: str) -> None:
        """Add a message for the model. If its last reply was words, this is the response to them."""
        self.respond(user_message(text), brief=cut(text, BRIEF))

    def respond(self, message: Message, **note: Unpack[Note]) -> None:
        if self.last.words is not None:
            self.add(
                {"role": "assistant", "content": self.last.text.strip() or "(nothing)", **self.last._kept}
            )
            self.last = Turn()
        self.add(message, **note)

    def add(self, message: Message, **note: Unpack[Note]) -> None:
        note["kind"] = "work" if self.style in ("plan", "words") else "turn"
        self.messages.append(noted(message, **note))

    def as_sent(self) -> list[Message]:
        if isinstance(self.prompt, str):
            return [*([{"role": "system", "content": self.prompt}] if self.prompt else []), *self.messages]
        return [*self.prompt, *self.messages]
