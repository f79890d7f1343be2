"""What happened after each of a user's messages, and when. Every system is measured from this alone."""

import itertools
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio

from planstream.scheduler.events import Words
from planstream.traces.timing import first_word

TOOL_SECONDS = 0.3
KINDS = ("only talks", "looks things up", "writes")


@dataclass
class ModelCall:
    began: float
    ended: float
    input_tokens: int
    new_input_tokens: int
    output_tokens: int = 0


@dataclass(frozen=True)
class ToolCall:
    began: float
    ended: float
    name: str
    writes: bool


@dataclass
class Exchange:
    """One message and its reply. Work that is done ahead of the message begins before `sent`."""

    text: str
    sent: float
    ended: float = 0.0
    model_calls: list[ModelCall] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    words: list[Words] = field(default_factory=list)
    calls_in_series: int = 0
    approvals: int = 0
    error: str | None = None

    def say(self, text: str, remark: int) -> None:
        """Show the user more words. Those of one `remark` belong together."""
        self.words.append(Words(anyio.current_time(), remark, text))

    @property
    def said(self) -> list[str]:
        remarks = itertools.groupby(self.words, key=lambda word: word.message)
        return [text for _, words in remarks if (text := "".join(word.text for word in words).strip())]

    @property
    def silence(self) -> float:
        return first_word(self.words, (call.ended for call in self.tool_calls), self.ended) - self.sent

    @property
    def seconds(self) -> float:
        """Until the last word that the user sees."""
        return max([self.silence, *(word.at - self.sent for word in self.words if word.text.strip())])

    @property
    def kind(self) -> str:
        return KINDS[max((1 + call.writes for call in self.tool_calls), default=0)]

    def tokens(self, which: str) -> int:
        return sum(getattr(call, which) for call in self.model_calls)


EXCHANGES: ContextVar[list[Exchange]] = ContextVar("exchanges")  # of the try in hand, so far


async def tool_time(name: str, *, writes: bool) -> None:
    """Take as long as a tool call does, and note it."""
    began = anyio.current_time()
    await anyio.sleep(TOOL_SECONDS)
    EXCHANGES.get()[-1].tool_calls.append(ToolCall(began, anyio.current_time(), name, writes))
