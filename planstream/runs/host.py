"""The internal state of a scope: what planstream keeps about it, and no strategy needs to see."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio

from planstream.asking.conversation import Progress
from planstream.asking.task import Task
from planstream.asking.words import Speaker
from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.workspace import Workspace
from planstream.models.protocol import Message, Model
from planstream.runs.inbox import Inbox
from planstream.runs.offers import Offers
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ModelError
from planstream.scheduler.events import AnswerText, Words
from planstream.scheduler.limits import Budget
from planstream.traces.story import Story
from planstream.traces.trees import Found
from planstream.workers.identity import Identities

T = TypeVar("T")


class ScopeHost:
    """The state behind one `Scope`. A tool's job reaches the run through it.

    Attributes:
        agent: The agent's name, in the outermost scope of its run.
        extractor: The model that `extract` asks, if that is not the scope's own.
        handover: What the model is told first, if a stored run has been handed over to it.
        has_own_strategy: Whether its strategy is the user's, and so are the questions that it asks.
        messages: Those about its task. `Result.messages` and a chat each keep some of them.
        progress: What the model of those messages has been told.
        inbox: What the user has sent to the whole run since it began.
        offers: Those of a chat's message, in its outermost scope.
        said: The pieces of the answer that have been streamed as `AnswerText`.
        last_message: The pieces of the last that was streamed as `Words`.
        searches: What each tree search of the whole run found.
        story: What the trace of the whole run says beyond its calls.
        room: Bounds the strategy's own functions, which take no slot of the pool.
    """

    def __init__(
        self,
        catalog: Catalog,
        driver: Driver,
        budget: Budget,
        deps: Any,
        run_id: str,
        outer: Workspace | None = None,
        prefix: str = "",
    ) -> None:
        self.driver = driver
        self.budget = budget
        self.deps = deps
        self.run_id = run_id
        self.workspace = Workspace(catalog, self, budget, outer, prefix)
        self.agent: str | None = None
        self.task: Task | None = None
        self.handover = ""
        self.has_own_strategy = False
        self.own_model: Model | None = None
        self.extractor: Model | None = None
        self.messages: list[Message] = []
        self.progress = Progress()
        self.inbox = Inbox(self.workspace)
        self.told: Callable[[], Any] | None = None  # what a front end was told, for the journal to keep
        self.spoken = 0  # messages that have been streamed as `Words`
        self.last_words: list[str] = []  # the pieces of a joiner's words, which may become the answer
        self.said: list[str] = []
        self.last_message: list[str] = []
        self.answerer = Answerer(self)
        self.offers: Offers | None = None
        self.timer: anyio.CancelScope | None = None
        self.searches: list[Found[Any]] = []
        self.story = Story()
        self.room = anyio.Semaphore(budget.limits.concurrency, fast_acquire=True)

    @property
    def model(self) -> Model:
        if self.own_model is None:
            raise ModelError("this run has no model. Pass one as `model`.")
        return self.own_model

    def child(self, name: str, catalog: Catalog, budget: Budget) -> ScopeHost:
        child = ScopeHost(catalog, self.driver, budget, self.deps, self.run_id, self.workspace, f"{name}/")
        child.task, child.own_model, child.extractor = self.task, self.own_model, self.extractor
        child.searches, child.inbox, child.has_own_strategy = self.searches, self.inbox, self.has_own_strategy
        child.story = self.story
        if budget is self.budget:
            child.room = self.room
        return child

    def ask_about(self, style: str, *texts: Any) -> None:
        """Note what the next model call asks for: a plan, calls or words, and about what.

        The library's own prompts may change, and do not count.
        """
        said = [text.text if isinstance(text, Task) else text for text in texts]
        self.workspace.question = style + (f" {Identities().digest(said)}" if self.has_own_strategy else "")

    def say(self, text: str) -> None:
        self.said += [text] if text else []
        if text and not self.workspace.outer:
            self.driver.emit(AnswerText(self.driver.now(), text))

    def announce(self, message: int, text: str) -> None:
        self.story.words.append(words := Words(self.driver.now(), message, text))
        self.driver.emit(words)

    def speaker(self) -> Speaker:
        """For one message of a model to the user. Only the outermost scope is heard."""
        return Speaker() if self.workspace.outer else _Announcer(self)

    async def with_deadline(self, main: Callable[[], Awaitable[T]]) -> T:
        """Await `main` for at most `Limits.seconds`."""
        workspace, seconds = self.workspace, self.budget.limits.seconds
        with anyio.CancelScope(deadline=self.budget.deadline()) as timer:
            self.timer = timer
            is_remembered = workspace.outer and seconds is not None  # a resumed run's own time starts afresh
            key = f"{workspace.namer.prefix}<seconds>"
            with workspace.journal.timing(key, timer if is_remembered else None):
                return await main()
        raise self.budget.exceed("seconds")


class _Announcer(Speaker):
    """Tells the run's listeners a message as `Words`. The message is numbered when it begins."""

    def __init__(self, host: ScopeHost) -> None:
        self._host = host
        self._number = 0

    def say(self, text: str) -> None:
        if not self._number:
            self._number = self._host.spoken = self._host.spoken + 1
            self._host.last_message = []
        self._host.last_message.append(text)
        self._host.announce(self._number, text)

    def start_over(self) -> None:
        self._number = 0


class Answerer(Speaker):
    """Streams words that can only be the answer, so both as `Words` and as `AnswerText`."""

    def __init__(self, host: ScopeHost) -> None:
        self._host = host
        self._speaker = host.speaker()

    def say(self, text: str) -> None:
        if text:
            self._speaker.say(text)
            self._host.say(text)

    def start_over(self) -> None:
        self._speaker.start_over()
