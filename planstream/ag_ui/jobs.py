"""Jobs, which answer a message in a task of their own, so that a run outlives its connection.

All the clients of one event loop that ask about a message follow the same job. A job in another process waits
for the chat. It then finds the message ended, and tells what was stored, or else goes on with it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import anyio
from anyio.lowlevel import current_token

from planstream.ag_ui import history
from planstream.ag_ui.facts import Ending, Fact, Narrator, failure, redactor_for
from planstream.ag_ui.names import Name, sent_in
from planstream.ag_ui.reading import Stale
from planstream.ag_ui.steps import GONE_ON, Step
from planstream.asking.notes import noted
from planstream.chats.chat import Chat
from planstream.chats.sending import IfBusy, Sending
from planstream.chats.state import ChatState
from planstream.models.protocol import user_message
from planstream.runs.start import Settings
from planstream.scheduler.detached import Detached
from planstream.scheduler.errors import JournalError, Replaced
from planstream.scheduler.limits import Budget
from planstream.scheduler.secrets import Redactor
from planstream.workers.threads import on_thread

UNATTENDED_SECONDS = 600  # after which a job with no client stops. Its message can still be resumed.
STOPPED = Ending(error=("Stopped", "The server stopped this run. Send the request again to go on with it."))

_jobs: dict[tuple[object, ...], "Job"] = {}  # by event loop, keeper, chat and message


@dataclass(frozen=True, slots=True)
class Served:
    """A chat, and the options with which the application serves it."""

    chat: Chat[Any]
    deps: Any
    if_busy: IfBusy
    settings: Settings

    async def read(self, *, whole: bool = False) -> ChatState:
        keeper = self.chat._keeper
        if keeper.store is None:
            return keeper.read()
        with Budget(self.settings.get("limits") or self.chat._home.first.limits).waiting_for_store():
            return await keeper.copy(whole=whole)


async def shutdown() -> None:
    """Stop this event loop's runs, and give the writes that have started their grace.

    Call it when your server stops. Each message goes on when its client asks again.
    """
    jobs = [job for key, job in _jobs.items() if key[0] == current_token()]
    for job in jobs:
        job.task.scope.cancel()
    for job in jobs:
        await job.task.join()


class Job:
    """One step of a request, and the facts that it has given so far."""

    def __init__(self, served: Served, step: Step, key: tuple[object, ...]) -> None:
        self.run_id, self.ending = step.run_id, STOPPED
        self._served, self._step, self._key = served, step, key
        self._facts: list[Fact] = []
        self._news = anyio.Event()
        self._is_over = False
        self._followers = 0
        self._redactor = Redactor()
        self.task = Detached(self._work)

    @classmethod
    async def for_step(cls, served: Served, step: Step) -> "Job":
        """The job that is already at this message, unless that lacks the step's decisions, or a new one."""
        chat, store = served.chat, served.chat._keeper.store
        keeper = store._address if store else chat._keeper
        key = (current_token(), keeper, chat.name, Name.of(step.run_id, chat.name)[:2])
        while job := _jobs.get(key):
            is_taken_back = step.rewinds and not job._step.rewinds
            if not is_taken_back and step.decisions in ({}, job._step.decisions):
                return job
            await job._news.wait()
        job = _jobs[key] = cls(served, step, key)
        return job

    @contextmanager
    def followed(self) -> Iterator[None]:
        self._followers, self.task.scope.deadline = self._followers + 1, math.inf
        try:
            yield
        finally:
            self._followers -= 1
            if not (self._followers or self._is_over):
                self.task.scope.deadline = anyio.current_time() + UNATTENDED_SECONDS

    async def after(self, count: int) -> list[Fact]:
        """The facts beyond the first so many, once there are any. There are none when it has its `ending`."""
        while len(self._facts) <= count and not self._is_over:
            await self._news.wait()
        return self._facts[count:]

    def _tell(self, *facts: Fact) -> None:
        self._facts += facts
        self._news.set()
        self._news = anyio.Event()

    async def _work(self) -> None:
        try:
            self.ending = await self._answer()
        except Exception as error:
            self.ending = failure(error, self._redactor)
        finally:
            del _jobs[self._key]
            self._is_over = True
            self._news.set()

    async def _answer(self) -> Ending:
        served, step = self._served, self._step
        if step.task is not None:
            try:
                if step.rewinds:
                    await served.chat._cancel(step.latest, served.deps, served.settings)
                    await served.chat._rewind(step.rewinds, step.latest, served.deps, served.settings)
                return await self._run(self._sending(), await served.read())
            except JournalError as error:  # another process may have been sent the same
                twin = self._twin(await served.read())
                if isinstance(error, Replaced) or self._facts or twin in (None, step.latest):
                    raise
                self.run_id = twin or self.run_id
        state = await served.read()
        if state.open and state.open.id == self.run_id:
            told = await self._tell_stored(state, 0)
            options = {"run_id": self.run_id, "decisions": step.decisions, "if_busy": "queue"}
            try:
                return await self._run(self._of(None, options), state)
            except JournalError as error:  # it may have ended while this waited
                state = await served.read()
                if isinstance(error, Replaced) or (state.open and state.open.id == self.run_id):
                    raise
                return await self._recall(told)
        return await self._recall(0)

    def _twin(self, state: ChatState) -> str | None:
        """The run_id under which the chat has this message, with the same content."""
        own = Name.of(self.run_id, state.name)[:2]
        return next((run for run in sent_in(state) if Name.of(run, state.name)[:2] == own), None)

    def _of(self, task: Any, options: dict[str, Any]) -> Sending:
        served = self._served
        return Sending.of(served.chat._home, task, {**options, "deps": served.deps, **served.settings})

    def _sending(self) -> Sending:
        step = self._step
        if_busy = "replace" if step.replaces else self._served.if_busy
        if if_busy == "steer" and (step.accept or not isinstance(step.task, str)):
            if_busy = "queue"
        context = [noted(user_message(step.context), kind="work")] if step.context else []
        sending = self._of(step.task, {"run_id": step.run_id, "if_busy": if_busy, "accept": step.accept})
        sending.history, sending.guests = context, step.guests
        sending.is_known = lambda state: self._twin(state) is not None
        sending._id = step.run_id.rpartition("+")[0]  # so words that steer a run are heard only once
        return sending

    async def _run(self, sending: Sending, state: ChatState) -> Ending:
        self._redactor = redactor_for(state)
        narrator = Narrator(self._redactor, self._tell)
        try:
            return narrator.ending(await sending.send(narrator.attach))
        finally:
            narrator.flush()

    async def _tell_stored(self, state: ChatState, told: int) -> int:
        """Tell of the message's ended runs but the first so many, and return how many there are."""
        runs, store = history.runs_of(state, self.run_id), self._served.chat._keeper.store
        if store and runs[told:]:
            self._tell(*await on_thread(lambda: history.stored_facts(store, runs[told:])))
        return len(runs)

    async def _recall(self, told: int) -> Ending:
        state = await self._served.read(whole=True)
        if (messages := history.turns_of(state).get(self.run_id)) is None:
            raise Stale(GONE_ON)
        await self._tell_stored(state, told)
        if (answer := history.answer_in(messages)) is None:
            return Ending(is_cancelled=True)
        stands = state.offer and not state.open and state.latest == self.run_id
        offer = state.offer.for_caller if state.offer and stands else None
        last_run = (history.runs_of(state, self.run_id) or [self.run_id])[-1]
        return Narrator(redactor_for(state), self._tell).answered(last_run, answer, offer)
