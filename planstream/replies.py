"""Reads one reply of a model, within a budget."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from planstream.models.protocol import BrokenStream, Finish, Model, Request, ToolUse, closing, text_of
from planstream.scheduler.errors import ModelError, PlanstreamError, describe
from planstream.scheduler.limits import Budget

CHARACTERS_PER_TOKEN = 4  # to estimate usage until a model reports it
RETRY_DELAYS = (0.5, 2)

OnChunk = Callable[[str | ToolUse], bool | None]  # returns True to stop reading
Pace = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class Reply:
    text: str
    finish: Finish


async def read_reply(
    model: Model, request: Request, budget: Budget, on_chunk: OnChunk, pace: Pace | None
) -> Reply:
    """A stream that breaks before it has said anything is asked for again. Later ones raise."""
    begun = False

    def note(chunk: str | ToolUse) -> bool | None:
        nonlocal begun
        begun = True
        return on_chunk(chunk)

    for delay in RETRY_DELAYS:
        try:
            return await _read(model, request, budget, note, pace)
        except BrokenStream:
            if begun:
                raise
        await anyio.sleep(delay)
    return await _read(model, request, budget, note, pace)


async def _read(
    model: Model, request: Request, budget: Budget, on_chunk: OnChunk, pace: Pace | None
) -> Reply:
    pieces: list[str] = []
    finish = Finish()
    # Estimates count against the budget as they go, and the model's own figures replace them.
    read = _tokens(
        sum(len(text_of(message)) for message in request.messages) + sum(map(len, map(str, request.tools)))
    )
    length = written = 0
    budget.admit_model_call(read)
    try:
        async with closing(model.stream(request)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Finish):
                    finish = chunk
                elif chunk:
                    length += len(chunk if isinstance(chunk, str) else chunk.name + chunk.arguments)
                    budget.admit_tokens(0, _tokens(length) - written)
                    written = _tokens(length)
                    pieces.append(chunk if isinstance(chunk, str) else "")
                    if on_chunk(chunk):
                        break
                    if pace:
                        await pace()
    except PlanstreamError:
        raise
    except Exception as error:
        raise ModelError(f"the model failed: {describe(error)}") from error
    finally:
        budget.count_tokens(
            0 if finish.input_tokens is None else finish.input_tokens - read,
            0 if finish.output_tokens is None else finish.output_tokens - written,
            finish.cached_tokens,
            finish.reasoning_tokens,
        )
    return Reply("".join(pieces), finish)


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
