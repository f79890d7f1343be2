"""The interface between planstream and a model: messages go in, and a stream of text and tool calls comes
out.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias, TypeVar

import anyio

from planstream.compiler.prompts.results import CUT_SHORT, NOT_RUN
from planstream.scheduler.errors import ModelError

T = TypeVar("T")

SECONDS_TO_CLOSE = 1

Message: TypeAlias = dict[str, Any]
"""A message of OpenAI's Chat Completions. An assistant's may also have what `Finish.kept` gave."""


@dataclass(frozen=True, slots=True)
class Request:
    """One request to a model.

    The messages say all that is wanted. `grammar` and `schema` are for a model that can be held to them.

    Attributes:
        grammar: Gives GBNF for the next line, after the lines yielded so far, or None at the end.
        schema: The JSON Schema of the reply.
        sample: Which of several independent samples this is. A model should not answer all alike.
        tools: For native calls. Each has a `name`, a `description` and `parameters`.
        attached: Whether the caller put images or documents in it. Unlike a tool's, those are never left out.
        tally: Where planstream's own adapters note what the reply has used so far.
    """

    messages: Sequence[Message]
    grammar: Callable[[], str | None] | None = None
    schema: dict[str, Any] | None = None
    tools: Sequence[dict[str, Any]] = ()
    sample: int | None = None
    attached: bool = False
    tally: "Tally" = field(default_factory=lambda: Tally(), compare=False, repr=False)

    def followed_by(self, *messages: Message) -> "Request":
        return replace(self, messages=[*self.messages, *messages])


@dataclass(slots=True, eq=False)
class ToolUse:
    """A tool call that a model made through its provider's API.

    It is yielded as soon as its arguments are complete.
    """

    name: str
    arguments: str  # JSON
    id: str = ""
    kept: dict[str, Any] = field(default_factory=dict)  # goes back to the provider with the call
    earlier: Sequence["ToolUse"] = ()  # the calls that began before it, complete or not
    kept_so_far: dict[str, Any] = field(default_factory=dict)  # stands for `Finish.kept` if the stream breaks


@dataclass(frozen=True, slots=True)
class Finish:
    """The optional last item of a model's stream, which reports its tokens and how it ended.

    Tokens that are not reported are estimated from the text.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off: bool = False  # it stopped at a length limit
    cached_tokens: int = 0  # among the input
    reasoning_tokens: int = 0  # among the output
    kept: dict[str, Any] = field(default_factory=dict)  # goes back to the provider with the message
    cache_write_tokens: int = 0  # among the input
    hour_cache_write_tokens: int = 0  # among those, the ones kept for an hour, at a higher price
    total_tokens: int | None = None  # what it has beyond the input and the output counts as reasoning
    tier: str | None = None  # the service tier or the speed at which it was served, which sets its price


@dataclass(frozen=True, slots=True)
class Source:
    """A page or a file that a model has cited. `quote` is the passage, if the provider gives it."""

    url: str = ""
    title: str = ""
    quote: str = ""


@dataclass(slots=True)
class Tally:
    """What is known of a reply's usage before its end, for when the stream breaks or is left early.

    Attributes:
        model: The one that is answering.
        so_far: The counts that the provider has given.
        reasoning_characters: How much reasoning it has shown.
        hides_reasoning: Whether it has reasoned more than it has shown.
        earlier: The tallies of the models that were billed for this request, and failed.
        on_reasoning: Is given each piece of the reasoning that is shown.
        on_own_tool: Is called when the provider uses a tool of its own, before the text that follows from
            that is yielded. It is also given each `Source` that the reply cites.
    """

    model: object = None
    so_far: Finish = field(default_factory=Finish)
    reasoning_characters: int = 0
    hides_reasoning: bool = False
    earlier: list["Tally"] = field(default_factory=list)
    on_reasoning: Callable[[str], None] = lambda text: None
    on_own_tool: Callable[..., None] = lambda *sources: None

    def think(self, text: str) -> None:
        self.reasoning_characters += len(text)
        if text:
            self.on_reasoning(text)

    @property
    def was_billed(self) -> bool:
        return bool(self.so_far.input_tokens or self.reasoning_characters or self.hides_reasoning)

    def begin(self, model: object) -> None:
        if self.was_billed:
            self.earlier.append(replace(self, earlier=[]))
        self.model, self.so_far, self.reasoning_characters, self.hides_reasoning = model, Finish(), 0, False


Chunk: TypeAlias = str | ToolUse | Finish


class Model(Protocol):
    """A language model: any object whose `stream(request)` yields text, `ToolUse`s and perhaps a `Finish`."""

    def stream(self, request: Request, /) -> AsyncIterator[Chunk]: ...


def name_of(model: object) -> str:
    """What a node and an error call a model, such as "openai:NAME"."""
    name, provider = getattr(model, "name", None), getattr(model, "provider", None)
    if not isinstance(name, str):
        return type(model).__name__
    return f"{provider}:{name}" if isinstance(provider, str) else name


def has_own_tools(model: object) -> bool:
    """Whether its provider may run tools for it, such as a web search, and so show it an outsider's text."""
    return any(getattr(one, "has_own_tools", False) for one in getattr(model, "fallbacks", [model]))


async def connect(model: object) -> None:
    """Have a model open its provider's connection ahead of a request, if it can. That costs no tokens."""
    if opening := getattr(model, "connect", None):
        await opening()


@asynccontextmanager
async def staying_connected(model: object) -> AsyncIterator[None]:
    """Keeps the connection of a model that would otherwise close it after each request."""
    async with AsyncExitStack() as stack:
        for one in getattr(model, "fallbacks", [model]):
            if hasattr(one, "held_open"):
                await stack.enter_async_context(one.held_open())
        yield


class BrokenStream(ModelError):
    """The error raised when a reply stalls or breaks off. Asking again may well succeed."""

    transient = True


class Unavailable(ModelError):
    """The error raised when a provider is down or over its rate limit, even after its SDK's retries."""

    transient = True


class SafetyStop(ModelError):
    """The error raised when a provider has blocked the work itself. It ends the run, with no retry."""


def user_message(text: str) -> Message:
    return {"role": "user", "content": text}


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(
        p if isinstance(p, str) else p["text"] for p in content if isinstance(p, str) or "text" in p
    )


def reports_failure(message: Message) -> bool:
    """Whether a tool's message is of a call that did not succeed. Chat Completions has no field for that."""
    return bool(message.get("is_error", text_of(message).startswith(("Error:", NOT_RUN, CUT_SHORT))))


@asynccontextmanager
async def closing(stream: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """Closes a stream that is left early, so that its server stops writing, and billing."""
    try:
        yield stream
    finally:
        if hasattr(stream, "aclose"):
            with anyio.move_on_after(SECONDS_TO_CLOSE, shield=True):
                await stream.aclose()
