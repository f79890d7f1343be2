"""The life of one message of a chat that is held: it is opened, run, and then closed or left open.

Each message is a run with a journal. The chat notes that the message is open before that run begins, and
closes it once it is answered. A message that fails, is cancelled or loses its process stays open, so `resume`
can go on with it. If another message comes instead, the open one is replayed from its journal, calling
nothing, to learn what it had read and written. So no way of stopping makes a chat forget a write.
"""

import dataclasses
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from planstream.asking.compaction import is_overfull
from planstream.asking.model_call import ModelCall
from planstream.asking.requests import REFUSALS
from planstream.asking.task import asked_in
from planstream.chats import summaries
from planstream.chats.carrying import Carrier
from planstream.chats.handoffs import ChatAgent, HandedOn, Handoff, agent_named
from planstream.chats.keeping import Held, Keeper
from planstream.chats.state import ChatState, Closed, OpenMessage, Refuser
from planstream.chats.tracing import in_chat
from planstream.compiler.text import jsonable
from planstream.models.profile import profile_of
from planstream.models.protocol import SafetyStop
from planstream.resume.encoding import Unstorable, encode
from planstream.resume.storage import Storage
from planstream.runs.approval import ApprovalRequest, Decision
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.runs.start import Settings
from planstream.scheduler.errors import ModelError, PlanstreamError, Stop, describe
from planstream.scheduler.limits import Budget
from planstream.traces.records import Record
from planstream.traces.story import note
from planstream.workers.threads import on_thread
from planstream.workers.tool import AnyTool, Tool

Attach = Callable[[ScopeHost], None]


@dataclass(slots=True)
class Home:
    """What all the messages of one `Chat` object share.

    Attributes:
        first: The agent with which the chat began.
        settings: Those of the last message that was sent from here, by its run_id or by its offer's id.
    """

    first: ChatAgent
    keeper: Keeper
    settings: dict[str, Settings] = field(default_factory=dict)


@dataclass(slots=True)
class Answering:
    """The runs that answer one open message. There is one more for each handoff."""

    home: Home
    state: ChatState
    message: OpenMessage
    deps: Any
    settings: Settings
    carrier: Carrier = field(init=False)

    def __post_init__(self) -> None:
        self.carrier = Carrier(self.state, self.message)

    @property
    def agent(self) -> ChatAgent:
        return agent_named(self.home.first, self.state.agent)

    def storage(self, decisions: Mapping[str, Decision] | None = None) -> Storage:
        return Storage(self.home.keeper.store, decisions, entries=self.message.journal)

    async def run(self, storage: Storage, attach: Attach | None = None) -> Result[Any]:
        state, message, agent = self.state, self.message, self.agent
        handoff = Handoff(agent) if agent.handoffs else None

        def attach_all(host: ScopeHost) -> None:
            self.carrier.attach(host)
            if handoff:
                host.workspace.add_stage(handoff)
            if attach:
                attach(host)

        about = {"chat": [state.name, state.answered], "history": message.history}
        return await agent._run(
            asked_in(message.task),
            attach_all,
            history=[*self.carrier.history, *message.history],
            deps=self.deps,
            run_id=message.run_id,
            storage=dataclasses.replace(storage, about=about, doubts=state.doubts, label_for=state.label_for),
            handoff=handoff and handoff.tool,
            guests=list(map(guest_tool, message.guests)),
            **self.settings,
        )

    async def given_up(self) -> Closed:
        """All that the run of a message had done, when it is not to go on."""
        keeper = self.home.keeper
        entries = (
            await on_thread(lambda: keeper.journal_of(self.state)) if keeper.store else self.message.journal
        )
        if entries and entries[0].get("chat") != [self.state.name, self.state.answered]:
            entries = []  # its run_id was another run's, so it never began
        try:
            result = await self.run(Storage(recording=entries))
        except Exception:  # the replay ends as the run did, or where its journal does
            if self.carrier.host is None:
                raise
            self.carrier.host.story.notes.append(note("unanswered", "It was given up."))
            closed = self.carrier.closed(answered=False)
        else:
            closed = self.carrier.closed(answered=True, output=result.output)
        # Even if the replay came to an answer, nobody may have seen that, or the question of its offer.
        closed.carried, closed.offer = closed.writes, None
        closed.recap.pop("silence", None)  # which would be the replay's
        return closed

    async def answer(
        self, held: Held, first_run: Callable[[Attach], Awaitable[Result[Any]]], attach: Attach, clock: Budget
    ) -> Result[Any]:
        """Take the message to its end, or to a pause. `first_run` makes or takes over the first run."""
        await self._note_open(held)
        earlier: list[Record] = []
        for _ in range(clock.limits.depth + 2):
            try:
                result = await first_run(attach)
                result._earlier = earlier
                return await self._finish(held, result)
            except HandedOn as handed:
                earlier += handed.result.nodes.values() if handed.result else ()
                first_run = self._hand_on(held, handed.to)
                await self._note_open(held)
            except Exception as error:
                if isinstance(error, PlanstreamError) and error.result:
                    error.result._in_chat = in_chat(held.state)
                refuser = self.carrier.host and _refuser(self.carrier.host, error)
                if refuser in ("provider", "unknown") and held.state.doubtful_files:
                    first_run = await self._without_files(held)
                    continue
                if refuser:
                    self.message.refused_by = refuser
                    with suppress(PlanstreamError):
                        await self._note_open(held)
                raise
            finally:
                if self.carrier.host and self.state.open:  # settings that began no run would fail the next
                    self.home.settings = {self.message.id: self.settings}
        raise clock.exceed("depth")

    async def _without_files(self, held: Held) -> Callable[[Attach], Awaitable[Result[Any]]]:
        """An earlier message failed too, and a file of that one may be why. So the run goes on without."""
        held.add({"type": "unfiled"})
        await self._note_open(held)
        self.state, self.carrier = held.state, Carrier(held.state, self.message)
        return lambda attach: self.run(self.storage(), attach)

    def _hand_on(self, held: Held, to: str) -> Callable[[Attach], Awaitable[Result[Any]]]:
        before, old = self.carrier.host, self.message
        assert before is not None
        closed = self.carrier.closed(answered=False, handed_to=to)
        closed.recap.pop("silence", None)  # which goes on into the next run
        held.add(closed_entry(closed))  # in one commit with the message that is then opened
        run_id = f"{old.id}>{held.state.answered}"
        self.state, self.message = held.state, OpenMessage(task=old.task, run_id=run_id, sent_as=old.id)
        self.message.steered, self.message.guests = list(closed.steered), old.guests
        self.carrier = Carrier(self.state, self.message)

        def run(attach: Attach) -> Awaitable[Result[Any]]:
            def go_on(host: ScopeHost) -> None:
                host.spoken = before.spoken
                host.story.sent = before.story.sent - before.driver.now()
                host.budget.count(before.budget.usage)
                for text in before.inbox.texts:  # or the message would come last, and seem to overrule them
                    host.inbox.send(text)
                attach(host)

            return self.run(self.storage(), go_on)

        return run

    async def _note_open(self, held: Held, pending: list[ApprovalRequest] | None = None) -> None:
        message = held.state.open = self.message
        message.paused, message.pending = bool(pending), list(map(_stored, pending or ()))
        if pending and self.carrier.host:  # one that was left out must not pass for the agent's of that name
            admitted = self.carrier.host.workspace.catalog.guests
            message.guests = [guest for guest in message.guests if guest["name"] in admitted]
        await held.log.commit({"type": "open", **message.model_dump(exclude={"journal"})}, durable=True)

    async def _finish(self, held: Held, result: Result[Any]) -> Result[Any]:
        held.mailbox.read_with(None)
        if result.pending:
            await self._note_open(held, result.pending)
            result._in_chat = in_chat(held.state)
            return result
        closed = self.carrier.closed(answered=True, output=result.output)
        if closed.offer:
            closed.offer.own_tools = self.settings.get("tools") is not None
            result.offer = closed.offer.for_caller
        self.state, self.home.settings = held.state, {closed.offer.id: self.settings} if closed.offer else {}
        await held.commit(closed_entry(closed))
        result._in_chat = in_chat(held.state)
        await self._summarise(held, result)
        return result

    async def _summarise(self, held: Held, result: Result[Any]) -> None:
        """The message has its answer whatever happens here, and the next one tries again."""
        state, host = held.state, self.carrier.host
        assert host is not None
        room = host.workspace.context or profile_of(host.model).context
        while old := summaries.oldest(state, room):
            earlier = Carrier(state, None).history[: bool(state.summary.text)]
            try:
                written = await self.agent._aside(
                    lambda aside: summaries.summarise(aside, earlier, old, room),  # noqa: B023
                    None,
                    self.deps,
                    self.settings | {"tools": []},
                )
            except PlanstreamError as error:
                logging.getLogger("planstream").warning("a chat was not summed up: %s", describe(error))
                return
            result.usage.add(written.usage)
            await held.commit(summaries.entry_of(state, written.output, old, room))


def guest_tool(described: Mapping[str, Any]) -> AnyTool:
    """A tool that a message's sender runs, and whose result is therefore an outsider's text."""
    return Tool.from_schema(**described, effect="write", external=True, untrusted=True)


def closed_entry(closed: Closed) -> dict[str, Any]:
    return {"type": "closed", **closed.model_dump(exclude_defaults=True)}


def _stored(request: ApprovalRequest) -> dict[str, Any]:
    try:
        args = encode(request.args)
    except Unstorable:
        args = encode(jsonable(request.args))
    return dataclasses.asdict(dataclasses.replace(request, args={})) | {"args": args}


def _refuser(host: ScopeHost, error: Exception) -> Refuser | None:
    """Who would not take a request of the message's own conversation, if that is what ended its run."""
    if not any(isinstance(call, ModelCall) and call.error is error for call in host.workspace.calls):
        return None
    if isinstance(error, Stop):
        return "hook"
    if (
        isinstance(error, SafetyStop)
        or is_overfull(error)
        or getattr(error.__cause__, "status_code", None) in REFUSALS
    ):
        return "provider"
    return "unknown" if type(error) is ModelError else None
