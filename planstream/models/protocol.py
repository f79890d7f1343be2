"""The interface between planstream and a model: messages go in, and a stream of text and tool calls comes
out.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias, TypeVar

import anyio

from planstream.scheduler.errors import ModelError
from planstream.workers.images import Image

T = TypeVar("T")

SECONDS_TO_CLOSE = 1
MAX_IMAGES = 20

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
    """

    messages: Sequence[Message]
    grammar: Callable[[], str | None] | None = None
    schema: dict[str, Any] | None = None
    tools: Sequence[dict[str, Any]] = ()
    sample: int | None = None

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


Chunk: TypeAlias = str | ToolUse | Finish


class Model(Protocol):
    """A language model: any object whose `stream(request)` yields text, `ToolUse`s and perhaps a `Finish`."""

    def stream(self, request: Request, /) -> AsyncIterator[Chunk]: ...


class BrokenStream(ModelError):
    """The error raised when a reply stalls or breaks off. Asking again may well succeed."""


def user_message(text: str, images: Sequence[Image] = ()) -> Message:
    parts = [{"type": "image_url", "image_url": {"url": image.url}} for image in images[:MAX_IMAGES]]
    return {"role": "user", "content": [{"type": "text", "text": text}, *parts] if parts else text}


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p)


def image_urls(message: Message) -> list[str]:
    content = message.get("content")
    return [p["image_url"]["url"] for p in content if "image_url" in p] if isinstance(content, list) else []


@asynccontextmanager
async def closing(stream: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """Closes a stream that is left early, so that its server stops writing, and billing."""
    try:
        yield stream
    finally:
        if hasattr(stream, "aclose"):
            with anyio.move_on_after(SECONDS_TO_CLOSE, shield=True):
                await stream.aclose()
