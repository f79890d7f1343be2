"""All that a chat keeps between messages. This is the format of `Chat.state`, and of a chat in a store.

A store holds the changes, so that it grows by one message at a time, and the state is their sum:

    type     says
    chat     the format's version
    open     that a message is being answered, or with `paused`, is waiting for a person
    closed   what that message added: messages, variables, writes in doubt and untrusted marks
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from planstream.compiler.check.symbols import Definition
from planstream.compiler.runtime.writes import Carried
from planstream.resume.doubts import Doubt
from planstream.scheduler.errors import JournalError
from planstream.scheduler.stores.tables import Entry

VERSION = 2


def _with_role(message: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(message.get("role"), str):
        raise ValueError("a message has no role")
    return message


StoredMessage = Annotated[dict[str, Any], AfterValidator(_with_role)]


class Variable(BaseModel):
    """A variable's value, as the journal would encode it, and its mark.

    Attributes:
        kind: For a dict that the journal's encoding would make a plain one.
        default: For a defaultdict, what a missing key is given.
        private: Whether it may hold what a tool that is not `untrusted` has returned.
    """

    value: Any
    kind: Literal["Counter", "defaultdict"] | None = None
    default: Variable | None = None
    untrusted: bool = False
    private: bool = True


class OpenMessage(BaseModel):
    """A message that has not been answered: it is going on, or it paused, failed or was interrupted.

    Attributes:
        task: Its text or, if it has images or documents, its content parts.
        history: Messages that the caller put before it.
        journal: Its run's entries, where no store has them.
    """

    task: str | list[dict[str, Any]]
    run_id: str
    history: list[StoredMessage] = []
    paused: bool = False
    journal: list[Entry] = []


class Closed(BaseModel):
    """What one message changed.

    Attributes:
        variables: Those that it assigned, or with None, those that it lost.
        definitions: All the functions and imports that its plans now have.
        doubts: All the writes that are now in doubt.
        asked: The labels of its requests. Format 1 did not keep them.
        carried: The writes of the messages since the last that was answered.
        safe_words: Names of fields and members of enums, which may be shown of an untrusted value.
        exposed: Whether the model has been shown numbers of an untrusted value.
        has_read: Whether it has been shown the text.
        results: How many actions have had their result named, as in `result3`.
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
    asked: list[str] | None = None


class ChatState(BaseModel):
    """The sum of a chat's messages. The fields are those of `Closed`, and `answered` counts them."""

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

    @classmethod
    def from_json(cls, data: object) -> ChatState:
        if not isinstance(data, dict):
            fix = " Pass it through json.loads first." if isinstance(data, str | bytes) else ""
            raise TypeError(f"state must be the dict that `chat.state` gave, not {type(data).__name__}.{fix}")
        _check_version(data.get("version"))
        try:
            return cls.model_validate(data).model_copy(update={"version": VERSION}, deep=True)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise JournalError(
                f"this is not a chat's state, or it is damaged at {where}: {first['msg']}. "
                "Pass all that `chat.state` gave."
            ) from None

    @classmethod
    def from_entries(cls, name: str, entries: list[Entry]) -> ChatState:
        state = cls(version=VERSION, name=name)
        for entry in entries:
            match entry["type"]:
                case "chat":
                    _check_version(entry["version"])
                case "open":
                    state.open = OpenMessage.model_validate(entry)
                case "closed":
                    state.close(Closed.model_validate(entry))
                case _:
                    raise JournalError(f"the store has a run, and not a chat, under the name of {name!r}.")
        return state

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
        self.last_run = self.open.run_id if self.open else None
        self.runs += [self.last_run] if self.last_run else []
        known = self.asked if self.answered else []
        self.asked = None if known is None or closed.asked is None else [*known, *closed.asked]
        self.open, self.answered = None, self.answered + 1
        self.messages += closed.messages
        self.definitions, self.carried = closed.definitions, closed.carried
        self.has_read = closed.has_read
        self.safe_words += closed.safe_words
        self.doubts, self.exposed, self.results = closed.doubts, closed.exposed, closed.results
        for name, variable in closed.variables.items():
            self.variables.pop(name, None)
            if variable:
                self.variables[name] = variable


def _check_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise JournalError(
            f"this chat has format {version}, and this planstream reads up to {VERSION}. Upgrade planstream."
        )
