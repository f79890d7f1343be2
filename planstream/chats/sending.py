"""What a call of `Chat.run` comes to, given how it finds the chat.

    the chat is    refuse      queue            steer                          replace
    free           a new message, which gives up any that failed or was interrupted
    answering      raises      waits            its run hears the words        its run is cancelled
    paused         raises      waits            resumes, and hears the words   is given up

A call with `decisions`, or with the open message's `run_id`, goes on with that message instead.
"""

import time
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, get_args

import anyio

from planstream.asking.notes import for_caller
from planstream.asking.task import Asked, check_size, content_of
from planstream.chats.handoffs import agent_named
from planstream.chats.keeping import Held
from planstream.chats.messages import Answering, Attach, Home, closed_entry
from planstream.chats.state import ChatState, OpenMessage
from planstream.chats.tracing import in_chat
from planstream.compiler.text import jsonable
from planstream.models.protocol import Message
from planstream.resume.encoding import decode
from planstream.runs.approval import Decision
from planstream.runs.host import ScopeHost
from planstream.runs.offers import is_agreement
from planstream.runs.result import Result
from planstream.runs.start import RunOptions, Settings, check_settings, check_task
from planstream.scheduler.errors import Busy, JournalError, Replaced
from planstream.scheduler.limits import Budget, Usage
from planstream.scheduler.stores.tables import Entry
from planstream.traces.records import Records

IfBusy: TypeAlias = Literal["refuse", "queue", "steer", "replace"]

YES = "Yes."
PAUSE_SECONDS = 0.25  # between looks at a paused chat, for a message in its queue


class MessageOptions(RunOptions, total=False):
    """The keyword options that one message of a chat takes."""

    if_busy: IfBusy
    accept: str | None


class HeadStart(Protocol):
    """A run that began before its message was sent."""

    async def take_over(self, state: ChatState, message: OpenMessage) -> Answering | None: ...
    async def finish(self, attach: Attach) -> Result[Any]: ...


@dataclass(slots=True)
class Sending:
    """One call that sends a message, or goes on with one. Making it checks its options.

    Attributes:
        guests: As `OpenMessage` has them.
        is_known: Says, once the chat is held, whether it has had this message under another run_id.
    """

    home: Home
    task: Asked | None
    settings: Settings
    history: Sequence[Message] = ()
    deps: Any = None
    run_id: str | None = None
    decisions: Mapping[str, Decision] | None = None
    if_busy: IfBusy = "refuse"
    accept: str | None = None
    guests: Sequence[dict[str, Any]] = ()
    is_known: Callable[[ChatState], bool] = field(default=lambda state: False)
    _id: str = field(default_factory=lambda: uuid.uuid4().hex)
    _sent: float = 0.0
    _was_busy: bool = False

    @classmethod
    def of(cls, home: Home, task: Asked | None, options: Mapping[str, Any]) -> "Sending":
        own = MessageOptions.__annotations__.keys() - Settings.__annotations__.keys()
        settings: Any = {name: value for name, value in options.items() if name not in own}
        check_settings(settings)
        sending = cls(home, task, settings, **{name: options[name] for name in own & options.keys()})
        if sending.if_busy not in get_args(IfBusy):
            raise ValueError(f"if_busy must be one of {get_args(IfBusy)}, not {sending.if_busy!r:.60}")
        if not isinstance(sending.accept, str | None):
            raise TypeError(
                f"an offer is accepted by its id, as in chat.offer.id, not by {sending.accept!r:.60}"
            )
        if sending.accept is not None and task is None:
            sending.task = YES
        is_resume = sending.task is None and sending.decisions is not None
        sending.history = check_task("" if is_resume else sending.task, sending.history)
        check_size(content := content_of(sending.task or ""))
        if sending.if_busy == "steer" and not (
            isinstance(content, str) and content.strip() and not sending.accept
        ):
            raise ValueError('a message with if_busy="steer" can only be words. Use "queue" or "replace".')
        return sending

    async def send(self, attach: Attach | None = None, head_start: HeadStart | None = None) -> Result[Any]:
        keeper, self._sent = self.home.keeper, time.time()
        clock = Budget(self.settings.get("limits") or self.home.first.limits)  # waits count towards its time
        signal = {"type": self.if_busy, "id": self._id, "sent": self._sent}
        signal |= {"text": content_of(self.task)} if self.if_busy == "steer" else {}
        while True:
            signals, waits = self.if_busy in ("steer", "replace"), self.if_busy != "refuse"
            async with keeper.held(clock, waits=waits, signal=signal if signals else None) as held:
                self._was_busy |= held.was_busy
                is_queued = self.if_busy == "queue" and not self._goes_on(held.state.open)
                if not (is_queued and _is_paused(held.state)):
                    return await self._with_chat(held, clock, attach, head_start)
            self._was_busy = True
            while _is_paused(await keeper.copy() if keeper.store else keeper.read()):
                if late := anyio.current_time() > clock.deadline() and clock.exceed("seconds"):
                    raise late
                await anyio.sleep(PAUSE_SECONDS)

    def _goes_on(self, message: OpenMessage | None) -> bool:
        if self.task is None or self.decisions:
            return True
        is_named = message is not None and self.run_id in (message.id, message.run_id)
        return is_named or (self.decisions is not None and self._is_about(message))

    def _is_about(self, message: OpenMessage | None) -> bool:
        if message is None or self.task is None:
            return message is not None and self.run_id in (None, message.id, message.run_id)
        return content_of(self.task) == message.task

    async def _with_chat(
        self, held: Held, clock: Budget, attach: Attach | None, head_start: HeadStart | None
    ) -> Result[Any]:
        state, home = held.state, self.home
        message = state.open
        if self._id in state.steered and not (message and message.sent_as):
            return self._outcome_of_steered(state)
        steers = message is not None and self.if_busy == "steer" and (message.paused or self._was_busy)
        if message and (steers or (self._goes_on(message) and self._is_about(message))):
            settings = home.settings.get(message.id, Settings()) | self.settings
            message.refused_by = None
            answering = Answering(home, state, message, self.deps, settings)
        elif self._goes_on(message):
            raise JournalError(f"chat {state.name!r} has no such unfinished message. Send a new one.")
        else:
            self._check_may_send(held)
            if message:
                await held.commit(closed_entry(await self.giving_up(state).given_up()))
            answering = self.answering(state)
            if head_start and (begun := await head_start.take_over(state, answering.message)):
                return await self._answer(held, begun, head_start.finish, attach, clock)

        def run(attach: Attach) -> Awaitable[Result[Any]]:
            return answering.run(answering.storage(self.decisions), attach)

        if steers and self._id not in state.steered:
            held.mailbox.post({"type": "steer", "id": self._id, "text": content_of(self.task)})
        return await self._answer(held, answering, run, attach, clock)

    def _check_may_send(self, held: Held) -> None:
        state = held.state
        if self.run_id in state.runs or self.is_known(state):
            raise JournalError(
                f"chat {state.name!r} has already had the message {self.run_id!r}. Use another run_id."
            )
        if self.if_busy == "refuse" and held.was_busy and not state.open:  # or else its holder has just died
            raise self.home.keeper.busy()
        if self.accept is not None:
            self._check_offer(state)
        if self.if_busy != "replace":
            check_not_paused(state)

    def _check_offer(self, state: ChatState) -> None:
        offer = None if state.open else state.offer
        if offer is None or offer.id != self.accept:
            raise JournalError(
                f"chat {state.name!r} has no offer {self.accept!r}. One runs at most once, and lapses "
                "with the next message. `chat.offer` is the one that stands."
            )
        if offer.own_tools and self._settings_for_yes(state).get("tools") is None:
            raise JournalError("that offer's message was given its own `tools`. Pass them again.")

    def _settings_for_yes(self, state: ChatState) -> Settings:
        return self.home.settings.get(state.offer.id if state.offer else "", Settings()) | self.settings

    def giving_up(self, state: ChatState) -> Answering:
        assert state.open is not None
        settings = self.home.settings.get(state.open.id, self.settings)
        return Answering(self.home, state, state.open, self.deps, settings)

    def answering(self, state: ChatState) -> Answering:
        """For this as a new message. One that had to wait was sent before any offer was complete."""
        assert self.task is not None
        content, settings = content_of(self.task), self.settings
        run_id = self.run_id or f"{state.name}/{uuid.uuid4().hex[:12]}"
        message = OpenMessage(
            task=content, run_id=run_id, history=jsonable(self.history), guests=[*self.guests]
        )
        if (offer := state.offer) and (self.accept or not self._was_busy):
            is_screened = any(
                hasattr(hook, "wrap_model") for hook in agent_named(self.home.first, state.agent)._hooks
            )
            agrees = isinstance(content, str) and is_agreement(content) and not self.history
            message.accepts = bool(self.accept) or (agrees and offer.is_plain and not is_screened)
            settings = self._settings_for_yes(state) if message.accepts else settings
            if offer.own_tools and settings.get("tools") is None:
                message.accepts = False
            else:
                message.offer = offer.plan
        return Answering(self.home, state, message, self.deps, settings)

    async def _answer(
        self, held: Held, answering: Answering, run: Any, attach: Attach | None, clock: Budget
    ) -> Result[Any]:
        clock.limits = answering.settings.get("limits") or answering.agent.limits
        stopped_by: set[str] = set()

        def hear(signal: Entry) -> None:
            if signal["type"] in ("replace", "cancel"):
                named = signal.get("message")
                if named == answering.message.id if named else signal["sent"] >= self._sent:
                    stopped_by.add(signal["type"])
                    replaced.cancel()
            elif (
                signal["type"] == "steer"
                and signal["id"] not in held.state.steered
                and answering.carrier.host
            ):
                with suppress(RuntimeError):  # it has come too late, and its sender will find so
                    answering.carrier.host.inbox.send(signal["text"], signal["id"])

        def attach_all(host: ScopeHost) -> None:
            host.budget.began = clock.began
            held.mailbox.read_with(hear)
            if attach:
                attach(host)

        with anyio.CancelScope() as replaced:
            return await answering.answer(held, run, attach_all, clock)
        if "cancel" in stopped_by and held.state.open:  # at once, or one who waits might resume it
            await held.commit(closed_entry(await self.giving_up(held.state).given_up()))
        how = "cancelled" if "cancel" in stopped_by else "replaced by a later one"
        raise Replaced(f"this message of chat {held.state.name!r} was {how}.")

    def _outcome_of_steered(self, state: ChatState) -> Result[Any]:
        """Another call has finished the run that heard this message. That one has its calls and its usage."""
        outcome = state.steered[self._id]
        if "value" not in outcome:
            raise Replaced(f"the run that was given this message, {outcome['run_id']!r}, gave no answer.")
        output = decode(outcome["value"], agent_named(self.home.first, state.agent)._output_type)
        result = Result(output, Records([], {}), Usage(), for_caller(state.recent), outcome["run_id"])
        result._in_chat = in_chat(state)
        if state.offer and not state.open and state.runs[-1:] == [result.run_id]:
            result.offer = state.offer.for_caller
        return result


def _is_paused(state: ChatState) -> bool:
    return bool(state.open and state.open.paused)


def check_not_paused(state: ChatState) -> None:
    if _is_paused(state):
        raise Busy(
            f"chat {state.name!r} is paused, and takes one message at a time. `chat.pending` shows what it "
            "waits for, and `chat.resume({node: True or False})` decides it. "
            'if_busy="replace" would withdraw it.'
        )
