"""All that planstream needs of a model: messages in, a stream of text out."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypedDict, TypeVar

import anyio

T = TypeVar("T")

SECONDS_TO_CLOSE = 1


class Message(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True, slots=True)
class Request:
    """The messages say all that is wanted. The rest is for a model that can constrain its output.

    Attributes:
        grammar: Gives GBNF for the next line, after the lines yielded so far, or None at the end.
        schema: The JSON Schema of the reply.
    """

    messages: Sequence[Message]
    grammar: Callable[[], str | None] | None = None
    schema: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Finish:
    """May end a stream. Tokens that are not reported are estimated from the text."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off: bool = False  # it stopped at a length limit


class Model(Protocol):
    def stream(self, request: Request, /) -> AsyncIterator[str | Finish]: ...


@asynccontextmanager
async def closing(stream: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """Closes a stream that is left early, so that its server stops writing, and billing."""
    try:
        yield stream
    finally:
        if hasattr(stream, "aclose"):
            with anyio.move_on_after(SECONDS_TO_CLOSE, shield=True):
                await stream.aclose()
