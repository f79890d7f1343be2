"""The notes that planstream keeps on the messages of a conversation. No model and no caller sees them.

A note is JSON under one key of its message, so a chat stores it with the rest.
"""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from planstream.models.protocol import Message

KEY = "planstream"


class Listing(TypedDict):
    """The tools that a task's message lists, by digest. Its `short` text leaves out the `old` ones."""

    new: list[str]
    old: list[str]
    short: NotRequired[str]


class Note(TypedDict, total=False):
    """What is known of one message.

    Attributes:
        kind: A "task" of the user's; a "turn", which `Result.messages` holds; or "work", which it does not.
            Nor does it hold a chat's "summary", which stays when old turns leave.
            A message that the caller gave as `history` has none.
        sent: What a model is sent in place of the content. None leaves the message out.
        brief: What stands for the message once it is old and room is short.
        writes: The writes that it reports, which are still told when the message is gone.
        room: The model found a request that ended here too long, so this many characters must do.
        attached: It holds images or documents of the caller's, which no model may be sent it without.
    """

    kind: Literal["task", "turn", "work", "summary"]
    sent: str | None
    brief: str
    writes: str
    room: int
    attached: bool
    listing: Listing


def note_of(message: Message) -> Note:
    return cast(Note, message.get(KEY, {}))


def noted(message: Message, **note: Unpack[Note]) -> Message:
    return {**message, KEY: {**note_of(message), **note}}


def bare(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != KEY} if KEY in message else message


def for_caller(messages: Iterable[Message]) -> list[Message]:
    return [bare(message) for message in messages if note_of(message).get("kind") not in ("work", "summary")]
