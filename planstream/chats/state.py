"""All that a chat keeps between messages. This is the format of `Chat.state`, and of a chat in a store.

A store holds the changes, so that it grows by one message at a time, and the state is their sum:

    type      says
    chat      the format's version
    open      that a message is being answered, or with `paused`, is waiting for a person
    closed    what that message added: messages, variables, writes in doubt and untrusted marks
    summary   what stands for the oldest messages in a request
    unfiled   that the files which no model had yet taken are left out, since requests with them have failed
    copy      all that a fork began with
    snapshot  the sum so far, without the messages that a summary stands for. It may also record a rewind.

A message needs only the last snapshot and what follows it, so its cost does not grow with the chat.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from planstream.asking.messages import paragraphs
from planstream.asking.notes import note_of, noted
from planstream.compiler.check.symbols import Definition
from planstream.compiler.runtime.writes import Carried
from planstream.models.attachments import attachments_of, readable
from planstream.models.protocol import Message, text_of, user_message
from planstream.resume.doubts import Doubt
from planstream.runs.offers import Offer
from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import Entry
from planstream.traces.quotes import quoted_in

VERSION = 2
# Characters of overwritten values that are kept for a rewind, besides the last turn's.
MOST_UNDONE = 1_000_000
MOST_REWOUND = 50  # turns for which any are
LARGEST_QUOTING = 2_000  # characters of a variable that may hold a field without its name
MOST_STEERED = 20  # messages whose senders may still be waiting to hear what came of them
TAKEN_BACK = "The user took back what they last said, and its replies."


def _with_role(message: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(message.get("role"), str):
        raise ValueError("a message has no role")
    return message


Refuser = Literal["hook", "provider", "unknown"]  # the last is an error that may also be an outage
StoredMessage = Annotated[dict[str, Any], AfterValidator(_with_role)]


class Variable(BaseModel):
    """A variable's value, as the journal would encode it, and its mark.

    Attributes:
        kind: For a dict that the journal's encoding would make a plain one.
        default: For a defaultdict, what a missing key is given.
        private: Whether it may hold what a tool that is not `untrusted` has returned.
        size: About how many characters it takes.
        shared: Where it holds an object that stands elsewhere too, as `sharing` describes.
    """

    value: Any
    kind: Literal["Counter", "defaultdict"] | None = None
    default: Variable | None = None
    untrusted: bool = False
    private: bool = True
    size: int = 0
    shared: dict[str, Any] = {}


class StoredOffer(BaseModel):
    """The offer of the last reply.

    Attributes:
        own_tools: Whether its message was given its own `tools`, without which it does not run.
        is_plain: Whether no outsider's text can have shaped the question, so that a typed yes may accept it.
    """

    id: str
    plan: str
    own_tools: bool = False
    is_plain: bool = True

    @property
    def for_caller(self) -> Offer:
        return Offer(self.id, self.plan)


class OpenMessage(BaseModel):
    """A message that has not been answered: it is going on, or it paused, failed or was interrupted.

    Attributes:
        task: Its text or, if it has images or documents, its content parts.
        sent_as: The run_id that it was sent with, if it has since been handed on and has another.
        steered: The ids of the messages that were sent into it before then.
        history: Messages that the caller put before it.
        guests: The name, description and parameters of each tool that its sender will run.
        offer: The plan that it may run, which it does at once if it `accepts`.
        pending: The requests at which it is paused, with their arguments as the journal encodes them.
        refused_by: Who would not take its last request to the model.
        journal: Its run's entries, where no store has them.
    """

    task: str | list[dict[str, Any]]
    run_id: str
    sent_as: str | None = None
    steered: list[str] = []
    history: list[StoredMessage] = []
    guests: list[dict[str, Any]] = []
    offer: str = ""
    accepts: bool = False
    paused: bool = False
    pending: list[dict[str, Any]] = []
    refused_by: Refuser | None = None
    journal: list[Entry] = []

    @property
    def id(self) -> str:
        return self.sent_as or self.run_id


class Summary(BaseModel):
    """What a model wrote of the chat's first so many messages, and the lines that told of their writes."""

    text: str = ""
    writes: str = ""
    covers: int = 0


class Turn(BaseModel):
    """What a rewind needs to know of one message, or of one `prepare`. Most of it is how things stood before.

    Attributes:
        id: The run_id that a user's message was sent with. A `prepare`, or a message handed on, has none.
        start: How many messages came before it.
        undo: The value that each variable had before it assigned that, or None for one that is not to be
            kept. All of it is None if that was never recorded.
        writes: Those of its task, which no rewind takes back.
        recap: What a trace says of it beyond its messages: its decisions, its notes and its silence.
    """

    id: str | None = None
    start: int
    agent: str | None = None
    undo: dict[str, Variable | None] | None = None
    definitions: dict[str, Definition] | None = None
    summary: Summary | None = None
    writes: list[Carried] = []
    recap: dict[str, Any] = {}


class Closed(BaseModel):
    """What one message changed.

    Attributes:
        variables: Those that it assigned, or with None, those that it lost.
        definitions: All the functions and imports that its plans now have.
        doubts: All the writes that are now in doubt.
        asked: The labels of its requests. Format 1 did not keep them.
        writes: Those of its task: its own, and any that were carried into it.
        carried: The same, unless it was answered.
        agent: The agent to which it has passed the chat.
        steered: By id, the outcome for each message that was sent into its run.
        suspects: The places in `messages` of those that may be why its last request failed. If the next
            message fails so too, they are no longer sent.
        quoted: The fields of its calls that its messages or variables quote, so that a trace can hide them.
    """

    messages: list[StoredMessage]
    variables: dict[str, Variable | None]
    doubts: list[Doubt]
    safe_words: list[str]
    exposed: bool
    has_read: bool = False
    results: int
    definitions: dict[str, Definition] = {}
    carried: list[Carried] = []
    writes: list[Carried] = []
    asked: list[str] | None = None
    offer: StoredOffer | None = None
    agent: str | None = None
    steered: dict[str, dict[str, Any]] = {}
    suspects: list[int] = []
    quoted: list[Any] = []
    recap: dict[str, Any] = {}


class ChatState(BaseModel):
    """The sum of a chat's messages. The fields are those of `Closed`, and `answered` counts them.

    Attributes:
        skipped: How many of the first messages it lacks, because it was read from a snapshot.
        changes: Counts all that has changed it, so that a draft can tell whether the chat has moved on.
    """

    version: int
    name: str
    answered: int = 0
    messages: list[StoredMessage] = []
    variables: dict[str, Variable] = {}
    definitions: dict[str, Definition] = {}
    doubts: list[Doubt] = []
    carried: list[Carried] = []
    asked: list[str] | None = None
    safe_words: list[str] = []
    exposed: bool = False
    has_read: bool = False
    results: int = 0
    runs: list[str] = []  # the run ids of the messages that were closed
    last_run: str | None = None  # of the last of those
    open: OpenMessage | None = None
    offer: StoredOffer | None = None
    agent: str | None = None
    steered: dict[str, dict[str, Any]] = {}
    turns: list[Turn] = []
    summary: Summary = Summary()
    suspects: list[int] = []
    quoted: list[Any] = []
    skipped: int = 0
    changes: int = 0

    @classmethod
    def from_json(cls, data: object) -> ChatState:
        if not isinstance(data, dict):
            fix = " Pass it through json.loads first." if isinstance(data, str | bytes) else ""
            raise TypeError(f"state must be the dict that `chat.state` gave, not {type(data).__name__}.{fix}")
        _check_version(data.get("version"))
        try:
            state = cls.model_validate(_with_floats(data)).model_copy(update={"version": VERSION}, deep=True)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise JournalError(
                f"this is not a chat's state, or it is damaged at {where}: {first['msg']}. "
                "Pass all that `chat.state` gave."
            ) from None
        if "turns" not in data:  # format 1
            tasks = [i for i, message in enumerate(state.messages) if note_of(message).get("kind") == "task"]
            state.turns = [Turn(id=f"<{start}>", start=start) for start in tasks]
        return state

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = _without_floats(self.model_dump())
        return data

    @classmethod
    def from_entries(cls, name: str, entries: list[Entry]) -> ChatState:
        state = cls(version=VERSION, name=name)
        for entry in entries:
            if entry["type"] == "copy" or (entry["type"] == "snapshot" and entry is entries[0]):
                _check_version(entry["state"]["version"])
                state = cls.model_validate(entry["state"])
            else:
                state.apply(entry)
        return state

    def apply(self, entry: Entry) -> None:
        match entry["type"]:
            case "chat":
                _check_version(entry["version"])
            case "open":
                self.open = OpenMessage.model_validate(entry)
            case "closed":
                self.close(Closed.model_validate(entry))
            case "summary":
                self.turns[-1].summary = self.turns[-1].summary or self.summary
                self.summary, self.changes = Summary.model_validate(entry), self.changes + 1
            case "unfiled":
                for place in self.doubtful_files:
                    self.messages[place] = _without_files(self.messages[place])
            case "snapshot":
                self.rewind(entry.get("rewound", 0))
            case _:
                raise JournalError(f"the store has a run, and not a chat, under the name of {self.name!r}.")

    def snapshot(self) -> Entry:
        covered = self.summary.covers
        turns = [turn for turn in self.turns[:-1] if turn.start >= covered] + self.turns[-1:]
        live = self.model_copy(update={"messages": self.recent, "skipped": covered, "turns": turns})
        text = quoting_text(self.recent, self.variables.values())
        live.quoted = quoted_in(paragraphs(self.summary.text, self.summary.writes, text), self.quoted)
        return {"type": "snapshot", "state": live.model_dump()}

    @property
    def recent(self) -> list[Message]:
        """The messages that no summary stands for."""
        return self.messages[self.summary.covers - self.skipped :]

    @property
    def latest(self) -> str | None:
        """The run_id with which the user's last message was sent."""
        return self.open.id if self.open else next((t.id for t in reversed(self.turns) if t.id), None)

    @property
    def doubtful_files(self) -> list[int]:
        """The places of the messages that have files, and that no reply has followed."""
        places = range(len(self.messages) - 1, -1, -1)
        unanswered = itertools.takewhile(lambda place: self.messages[place]["role"] != "assistant", places)
        return [place for place in unanswered if attachments_of(self.messages[place])]

    def label_for(self, node: str) -> str:
        """Each message names its calls afresh, and a decision on an earlier one's must not fit a new call."""
        is_taken = node in self.asked if self.asked is not None else self.answered
        return f"{node}@m{self.answered + 1}" if is_taken else node

    def rename(self, name: str) -> None:
        """The journal of an open message says whose it is."""
        for header in self.open.journal[:1] if self.open else ():
            if header.get("chat") == [self.name, self.answered]:
                header["chat"] = [name, self.answered]
        self.name = name

    def close(self, closed: Closed) -> None:
        """Take in the open message or, if there is none, a `prepare`."""
        message, self.open, self.changes = self.open, None, self.changes + 1
        for place in self.suspects if closed.suspects else ():
            if 0 <= (index := place - self.skipped) < len(self.messages):
                self.messages[index] = noted(
                    old := self.messages[index], sent=note_of(old).get("writes") or None
                )
        self.suspects = [self.skipped + len(self.messages) + place for place in closed.suspects]
        self._add_turn(message, closed)
        if message:
            self.last_run = message.id
            self.runs.append(message.run_id)
            known = self.asked if self.answered else []
            self.asked = None if known is None or closed.asked is None else [*known, *closed.asked]
            self.answered += 1
        self.messages += closed.messages
        self.definitions, self.carried, self.offer = closed.definitions, closed.carried, closed.offer
        self.has_read, self.agent = closed.has_read, closed.agent or self.agent
        self.safe_words += closed.safe_words
        self.quoted += closed.quoted
        self.steered = dict([*self.steered.items(), *closed.steered.items()][-MOST_STEERED:])
        self.doubts, self.exposed, self.results = closed.doubts, closed.exposed, closed.results
        self._assign(closed.variables)

    def _assign(self, variables: dict[str, Variable | None]) -> None:
        for name, variable in variables.items():
            self.variables.pop(name, None)
            if variable:
                self.variables[name] = variable

    def _add_turn(self, message: OpenMessage | None, closed: Closed) -> None:
        kept = 0
        for turn in reversed(self.turns[-MOST_REWOUND:]):
            for name, variable in (undo := turn.undo or {}).items():
                kept += variable.size if variable else 0
                undo[name] = variable if kept <= MOST_UNDONE else None
        for turn in self.turns[-MOST_REWOUND - 1 : -MOST_REWOUND]:
            turn.undo = turn.undo and dict.fromkeys(turn.undo)
        turn = Turn(
            id=message.run_id if message and not message.sent_as else None,
            start=self.skipped + len(self.messages),
            agent=self.agent,
            undo={name: self.variables.get(name) for name in closed.variables},
            definitions=self.definitions if closed.definitions != self.definitions else None,
            writes=closed.writes or closed.carried,
            recap=closed.recap,
        )
        self.turns.append(turn)

    def rewind(self, count: int) -> None:
        """Take back so many of the user's messages. What they did to the world, and their marks, stay."""
        removed: list[Message] = []
        carried, before = list(self.carried), set(self.variables)
        for _ in range(count):
            while True:
                turn = self.turns.pop()
                self.messages, removed = self.messages[: turn.start], [*self.messages[turn.start :], *removed]
                self._assign(dict.fromkeys(self.variables) if turn.undo is None else turn.undo)
                self.definitions = self.definitions if turn.definitions is None else turn.definitions
                self.summary, self.agent = turn.summary or self.summary, turn.agent
                carried += [write for write in turn.writes if write not in carried]
                if turn.id:
                    break
        if not count:
            return
        self.suspects = []
        self.steered = {id: {"run_id": each["run_id"]} for id, each in self.steered.items()}  # and no reply
        self.carried, self.offer, self.last_run, self.changes = carried, None, None, self.changes + 1
        writes = "\n".join(filter(None, (note_of(message).get("writes") for message in removed)))
        earlier = {name for turn in self.turns for name in (before if turn.undo is None else turn.undo)}
        gone = ", ".join(sorted(before & earlier - self.variables.keys()))
        told = paragraphs(
            writes and f"These changes had been made, and they stay:\n{writes}",
            gone and f"These variables no longer have values: {gone}",
        )
        if told:
            self.messages.append(noted(user_message(f"{TAKEN_BACK}\n{told}"), kind="work", writes=writes))


def quoting_text(messages: Iterable[Message], variables: Iterable[Variable | None]) -> str:
    """All of these that a model may yet be sent."""
    notes = (
        [readable(m), *(text for text in note_of(m).values() if isinstance(text, str))] for m in messages
    )
    small = (str(each.value) for each in variables if each and each.size <= LARGEST_QUOTING)
    return "\n".join(itertools.chain(*notes, small))


def _without_floats(data: Any) -> Any:
    """JSON has no NaN and no infinity, so each is written in the manner of the journal's other types."""
    if isinstance(data, dict):
        return {key: _without_floats(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_without_floats, data))
    return {"$": "float", "value": str(data)} if isinstance(data, float) and not math.isfinite(data) else data


def _with_floats(data: Any) -> Any:
    match data:
        case {"$": "float", "value": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case dict():
            return {key: _with_floats(item) for key, item in data.items()}
    return list(map(_with_floats, data)) if isinstance(data, list) else data


def _without_files(message: Message) -> Message:
    text = paragraphs(text_of(message), "(A file is left out here, since a request that had it was refused.)")
    return noted({**message, "content": text}, attached=False)


def _check_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise JournalError(
            f"this chat has format {version}, and this planstream reads up to {VERSION}. Upgrade planstream."
        )
