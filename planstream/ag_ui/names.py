"""The ids of messages and calls. Each is made from a run_id, so any process gives a thing the same one.

A user's message has the run_id `CHAT/MESSAGE+CONTENT+REQUEST`: the client's id for it, then digests of its
content and of the `runId` that first sent it. So the chat's own record shows whether a message that comes
again is edited, and whether it is the very same request. One that was sent in another way has no digests.
"""

import hashlib
import json
from typing import NamedTuple
from urllib.parse import quote, unquote

from planstream.asking.task import Asked, content_of
from planstream.chats.state import ChatState


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]


class Name(NamedTuple):
    """The parts of a message's run_id."""

    message: str
    content: str = ""
    request: str = ""

    @classmethod
    def new(cls, message: str, task: Asked, request: str) -> "Name":
        return cls(message, digest(content_of(task)), digest(request))

    @classmethod
    def of(cls, run_id: str, chat: str) -> "Name":
        """A fork's messages have the run_ids of the chat that it was made from."""
        message, *digests = run_id.rpartition("/")[2].split("+")
        is_ours = [len(each) for each in digests] == [10, 10]
        return cls(unquote(message), *digests) if is_ours else cls(run_id.removeprefix(f"{chat}/"))

    def run_id(self, chat: str) -> str:
        return f"{chat}/{quote(self.message, safe='', errors='replace')}+{self.content}+{self.request}"


def sent_in(state: ChatState) -> list[str]:
    """The run_ids of the user's messages that stand, oldest first."""
    sent = [turn.id for turn in state.turns if turn.id]
    return [*sent, state.open.id] if state.open and state.open.id not in sent[-1:] else sent


def call_id(run_id: str, node: str) -> str:
    """`node` may be a request's label, which has a suffix."""
    return f"{run_id}:{node.partition('@')[0]}"


def result_id(call: str) -> str:
    return f"{call}<result>"
