"""The words that a user sends to a run while it is going on.

The outermost conversation hears them when its next turn begins. Until then the model may be acting on a wish
that the user has taken back, so no write starts. Each fails uncalled, and the model may ask for it again.

When words arrive is a matter of timing, so the journal keeps with them how many times a turn had begun or
ended. A resumed run then hears them at the same turn.
"""

from typing import NotRequired, TypedDict

from planstream.compiler.catalog import Catalog
from planstream.compiler.runtime.refusals import Refused
from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.node import Call

UNREAD = "it was not called, because the user has said something more, which must be read first."
TOO_LATE = "the run has ended, so no model would read this. Send it as the next message."


class _Sent(TypedDict):
    text: str
    ticks: int
    id: NotRequired[str]  # of words that may be sent twice, and count once


class Inbox(Stage[ToolCall]):
    """What has been sent to one run, and how much of it a model has been given."""

    rank = Rank.INBOX

    def __init__(self, root: Workspace) -> None:
        self._root = root
        self._sent: list[_Sent] = []
        self._early: list[tuple[str, str]] = []  # sent before the journal was open, or during its replay
        self._is_open = False
        self.is_replaying = False  # a turn that is replayed asks no model, so it can hear nothing new
        self._is_closed = False
        self._ticks = 0
        self._heard = 0
        self._in_task = 0  # how many have become a task of their own
        self._stopped: set[Call] = set()

    def open(self) -> None:
        """Begin with what the journal holds."""
        while sent := self._root.journal.recall(self._next_key):
            self._sent.append(sent)
        self._is_open = True
        self._send_early()

    def end_replay(self) -> None:
        self.is_replaying = False
        self._send_early()

    def _send_early(self) -> None:
        early, self._early = self._early, []
        for text, id in early:
            self.send(text, id)

    def close(self) -> None:
        self._is_closed = True

    def send(self, text: str, id: str = "") -> None:
        if self._is_closed:
            raise RuntimeError(TOO_LATE)
        if self.is_replaying or not self._is_open:
            self._early.append((text, id))
        elif id not in self.ids:
            sent = _Sent(text=text, ticks=self._ticks, id=id) if id else _Sent(text=text, ticks=self._ticks)
            self._sent.append(self._root.journal.decide(self._next_key, sent))

    @property
    def ids(self) -> list[str]:
        return [sent["id"] for sent in self._sent if "id" in sent]

    @property
    def texts(self) -> list[str]:
        return [sent["text"] for sent in self._sent]

    @property
    def heard(self) -> list[str]:
        """The texts that add to the current task, and that its conversations are to be given."""
        return [sent["text"] for sent in self._sent[self._in_task : self._heard]]

    @property
    def count_heard(self) -> int:
        return self._heard

    @property
    def unheard(self) -> list[str]:
        return [sent["text"] for sent in self._sent[self._heard :]]

    def begin_turn(self) -> None:
        self._heard = self._arrived()

    def end_turn(self) -> bool:
        """Returns whether words have come that the turn did not hear."""
        return self._arrived() > self._heard

    def as_next_task(self) -> str:
        """The words that no turn has heard, now that the strategy has ended."""
        if not self.unheard:  # the journal has no further task
            self.end_replay()
        first, self._heard = self._heard, self._arrived()
        texts = [sent["text"] for sent in self._sent[first : self._heard]]
        self._in_task = self._heard if texts else self._in_task
        return "\n\n".join(texts)

    def stops(self, call: Call) -> bool:
        """Whether this is a new write that was asked for before the latest words were heard."""
        if len(self._sent) > self._heard and isinstance(call, ToolCall) and _is_new_write(call):
            self._stopped.add(call)
        return call in self._stopped

    @property
    def _next_key(self) -> str:
        return f"<sent>#{len(self._sent)}"

    def _arrived(self) -> int:
        """How many texts have come by this tick. Each look is a tick."""
        self._ticks += 1
        return sum(sent["ticks"] < self._ticks for sent in self._sent)

    def is_on(self, catalog: Catalog) -> bool:
        return catalog.has_writes

    def start(self, call: ToolCall) -> None:
        if self.stops(call):
            raise Refused(UNREAD)


def _is_new_write(call: ToolCall) -> bool:
    """A nested call does not count, since a resume runs it again. The writes inside it do."""
    is_under_way = call.attempts or call.is_retry
    return call.callee.effect == "write" and not (is_under_way or call.callee.policy.nested)
