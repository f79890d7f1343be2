"""The `Chat` class: a conversation between a user and an agent, one message at a time."""

from __future__ import annotations

import time
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Generic, Unpack

from planstream.asking.notes import for_caller
from planstream.asking.task import Asked
from planstream.chats.carrying import Carrier
from planstream.chats.drafts import Draft
from planstream.chats.handoffs import ChatAgent, agent_named
from planstream.chats.keeping import Held, Keeper
from planstream.chats.messages import Attach, Home, closed_entry
from planstream.chats.preparing import prepare
from planstream.chats.sending import MessageOptions, Sending, check_not_paused
from planstream.chats.state import VERSION, ChatState
from planstream.chats.tracing import in_chat
from planstream.models.protocol import Message
from planstream.resume.encoding import Unstorable, decode
from planstream.resume.stored_trace import plain
from planstream.runs.approval import ApprovalRequest, Decision
from planstream.runs.blocking import run_blocking
from planstream.runs.offers import Offer
from planstream.runs.result import Output, Result
from planstream.runs.start import Settings, check_settings
from planstream.runs.streaming import Run, Streamed
from planstream.scheduler.errors import JournalError
from planstream.scheduler.limits import Budget
from planstream.scheduler.stores.store import Store


class Chat(Generic[Output]):
    """A conversation that remembers its plans, results, variables and writes. `Agent.chat` makes one.

    For a stored chat, each property blocks while it reads the store.

    Attributes:
        name: What it is kept under.
    """

    def __init__(self, agent: ChatAgent, store: Store | None, name: str | None, state: object) -> None:
        _check_name(name)
        if state is not None and name is not None and store:
            raise ValueError(
                "a chat is kept in the store under its name, or by you as its state. Give only one."
            )
        if state is None and name is not None and not store:
            raise ValueError(
                f"chat {name!r} cannot be found again by its name without a store. "
                'Pass Agent(store="chats.db"), or call agent.chat() with no name and keep that object.'
            )
        if state is None:
            kept = ChatState(version=VERSION, name=name or uuid.uuid4().hex[:12])
        else:
            kept = ChatState.from_json(state)
        self.name = name or kept.name
        kept.rename(self.name)
        self._keeper = Keeper(store if state is None else None, kept)
        self._home = Home(agent, self._keeper)

    def __repr__(self) -> str:
        return f"<Chat {self.name!r}>"

    @property
    def state(self) -> dict[str, Any]:
        """All of the chat as JSON, for `agent.chat(state=...)`."""
        state = self._keeper.read(whole=True).model_copy(deep=True)
        if state.open:
            state.open.journal = self._keeper.journal_of(state)
        return state.to_json()

    @property
    def messages(self) -> list[Message]:
        """All that has been said, as `Result.messages` gives it, with a message that is not yet answered."""
        state = self._keeper.read(whole=True).model_copy(deep=True)
        unanswered = [*state.open.history, {"role": "user", "content": state.open.task}] if state.open else []
        return for_caller([*state.messages, *unanswered])

    @property
    def unfinished(self) -> bool:
        """Whether the last message paused or stopped, so that `resume` can go on."""
        return self._keeper.read().open is not None

    @property
    def pending(self) -> list[ApprovalRequest]:
        """The requests at which it is paused."""
        state = self._keeper.read()
        if not (state.open and state.open.paused):
            return []
        if not (stored := state.open.pending):  # format 1 has them only in its run's trace
            traces = [entry["trace"] for entry in self._keeper.journal_of(state) if entry["type"] == "trace"]
            stored = traces[-1].get("pending", []) if traces else []
        return [ApprovalRequest(**{**request, "args": _decoded(request["args"])}) for request in stored]

    @property
    def offer(self) -> Offer | None:
        """What the last reply offers to do on a yes."""
        state = self._keeper.read()
        return state.offer.for_caller if state.offer and not state.open else None

    @property
    def agent(self) -> str:
        """Who has the chat: the name in `handoffs` that it was last passed to, or the first agent's own."""
        return self._keeper.read().agent or self._home.first.name

    async def run(self, task: Asked, **options: Unpack[MessageOptions]) -> Result[Output]:
        """Answer a message, with the options of `Agent.run`. With `decisions`, it resumes that message.

        Args:
            if_busy: What to do if the chat is answering or paused: "refuse", "queue", "steer" or "replace".
            accept: The id of the offer to which this message is a yes.

        Raises:
            JournalError: It was refused, or a later message has replaced it.
        """
        return await self._send(task, None, **options)

    def run_sync(self, task: Asked, **options: Unpack[MessageOptions]) -> Result[Output]:
        """`run`, for code that is not async."""
        return run_blocking(lambda: self.run(task, **options))

    def stream(
        self, task: Asked | None = None, **options: Unpack[MessageOptions]
    ) -> AbstractAsyncContextManager[Run[Output]]:
        """`run`, with its events as they happen. Leaving the block cancels it.

        With `accept` or with `decisions`, it needs no `task`.
        """
        return Streamed(lambda watcher: self._send(task, watcher.attach, **options))

    async def accept(self, offer: str, **options: Unpack[MessageOptions]) -> Result[Output]:
        """Run the offer that has this id, with no model call, as if the user had said yes.

        Raises:
            JournalError: It has lapsed, or has been run.
        """
        return await self._send(None, None, **{**options, "accept": "" if offer is None else offer})

    def draft(self, text: Asked, **options: Unpack[MessageOptions]) -> Draft[Output]:
        """Begin on a message that may yet be sent, in an `async with`. The options are those of `run`."""
        if options.get("decisions") is not None:
            raise ValueError("a draft is a new message, so it takes no `decisions`. Use `resume`.")
        return Draft(lambda task: Sending.of(self._home, task, options), text)

    async def resume(
        self,
        decisions: Mapping[str, Decision] | None = None,
        *,
        deps: Any = None,
        **settings: Unpack[Settings],
    ) -> Result[Output]:
        """Go on with the last message, if it is `unfinished`. With no decisions, a paused one asks again.

        If that message had `tools` or other settings of its own, another `Chat` object needs them again.
        """
        return await self._send(None, None, decisions=decisions or {}, deps=deps, **settings)

    def resume_sync(
        self,
        decisions: Mapping[str, Decision] | None = None,
        *,
        deps: Any = None,
        **settings: Unpack[Settings],
    ) -> Result[Output]:
        """`resume`, for code that is not async."""
        return run_blocking(lambda: self.resume(decisions, deps=deps, **settings))

    async def prepare(
        self,
        plan: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        deps: Any = None,
        **settings: Unpack[Settings],
    ) -> Result[Any]:
        """Run a plan of reads with no model call, so that the model has its results with the next message.

        It also opens the provider's connection. If it fails, the chat gains nothing from it.
        """
        if not isinstance(plan, str):
            raise TypeError(
                f'prepare() takes a plan as text, such as "user = get_user(id)", not {plan!r:.60}'
            )
        async with self._between_messages(settings) as held:
            check_not_paused(held.state)
            await self._give_up(held, deps, settings)
            carrier, agent = Carrier(held.state, None), agent_named(self._home.first, held.state.agent)
            result: Result[Any] = await agent._aside(
                lambda host: prepare(host, plan, inputs or {}), carrier.attach, deps, settings
            )
            result._output, report = result.output
            await held.commit(closed_entry(carrier.prepared(report)))
            result._in_chat = in_chat(held.state)
            return result

    async def cancel(self, *, deps: Any = None, **settings: Unpack[Settings]) -> None:
        """Stop the last message, in whichever process it runs, or withdraw it if it is paused.

        It returns once a write that has started has had its grace. Options are as for `rewind`.
        """
        await self._cancel(None, deps, settings)

    async def _cancel(self, message: str | None, deps: Any, settings: Settings) -> None:
        """If `message` is given, only the one that was sent with that run_id."""
        check_settings(settings)
        signal = {"type": "cancel", "sent": time.time(), "message": message}
        clock = Budget(settings.get("limits") or self._home.first.limits)
        async with self._keeper.held(clock, waits=True, signal=signal) as held:
            if message in (None, held.state.latest):
                await self._give_up(held, deps, settings)

    async def rewind(self, n: int = 1, *, deps: Any = None, **settings: Unpack[Settings]) -> None:
        """Take back the user's last `n` messages and their replies, and withdraw what is pending.

        Writes, doubts and marks stay, and the model is told of the writes. `deps` and the settings are those
        of an unfinished message, whose run is replayed to find its writes.
        """
        if type(n) is not int or n < 1:
            raise ValueError(f"rewind() takes how many messages to take back, 1 or more, not {n!r:.60}")
        await self._rewind(n, None, deps, settings)

    async def _rewind(self, n: int, latest: str | None, deps: Any, settings: Settings) -> None:
        """If `latest` is given, that must still be the run_id of the last message."""
        async with self._between_messages(settings) as held:
            state = held.state = await self._keeper.copy(whole=True) if self._keeper.store else held.state
            if latest not in (None, state.latest):
                raise self._keeper.busy()
            sent = sum(bool(turn.id) for turn in state.turns) + bool(state.open and not state.open.sent_as)
            if n > sent:
                raise ValueError(
                    f"chat {self.name!r} has {sent} of the user's messages, so it cannot take back {n}."
                )
            await self._give_up(held, deps, settings)
            await held.log.flush()  # a snapshot begins its group
            state.rewind(n)
            await held.log.commit(state.snapshot() | {"rewound": n}, durable=True)

    async def fork(
        self, name: str | None = None, *, deps: Any = None, **settings: Unpack[Settings]
    ) -> Chat[Output]:
        """A copy, in the same store. Pending requests and offers stay here. Options are as for `rewind`.

        With no `name`, its own begins with this chat's, so that it is listed and forgotten with its tenant.
        """
        _check_name(name)
        async with self._between_messages(settings):
            copy = Held(await self._keeper.copy(whole=True))
            await self._give_up(copy, deps, settings)
        state, store = copy.state, self._keeper.store
        state.name, state.offer, state.steered = name or f"{self.name}/{uuid.uuid4().hex[:12]}", None, {}
        if store is None:
            return Chat(self._home.first, None, None, state.model_dump())
        fork: Chat[Output] = Chat(self._home.first, store, state.name, None)
        async with fork._between_messages({}) as held:
            if held.state.changes or held.state.open:
                raise JournalError(f"there is already a chat {state.name!r}. Give the fork another name.")
            await held.log.commit({"type": "copy", "state": state.model_dump()}, durable=True)
        return fork

    async def _send(self, task: Asked | None, attach: Attach | None, **options: Any) -> Result[Output]:
        return await Sending.of(self._home, task, options).send(attach)

    @asynccontextmanager
    async def _between_messages(self, settings: Settings) -> AsyncIterator[Held]:
        check_settings(settings)
        async with self._keeper.held(Budget(settings.get("limits") or self._home.first.limits)) as held:
            if held.was_busy and not held.state.open:  # a rewind would take back a message that it never saw
                raise self._keeper.busy()
            yield held

    async def _give_up(self, held: Held, deps: Any, settings: Settings) -> None:
        if held.state.open:
            giving_up = Sending(self._home, None, settings, deps=deps).giving_up(held.state)
            await held.commit(closed_entry(await giving_up.given_up()))


def _check_name(name: object) -> None:
    if not isinstance(name, str | None) or name == "":
        raise TypeError(f'a chat\'s name must be text, such as "user-7", not {name!r:.60}')


def _decoded(args: Any) -> Any:
    """Without its tool, a record's class may not be found."""
    with suppress(Unstorable):
        return decode(args)
    return plain(args)
