"""Reads one reply of a model, within a budget."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

import anyio

from planstream.models.protocol import BrokenStream, Finish, Model, Request, ToolUse, closing, text_of
from planstream.scheduler.errors import ModelError, PlanstreamError, describe
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call

CHARACTERS_PER_TOKEN = 4  # to estimate usage until a model reports it
RETRY_DELAYS = (0.5, 2)

UNTRUSTED = "untrusted"  # marks a message of the history whose words no model may read
EARLIER = "(An answer was given here. It is withheld, because it drew on untrusted text.)"

OnChunk = Callable[[str | ToolUse], bool | None]  # returns True to stop reading
Pace = Callable[[], Awaitable[None]]


@dataclass(slots=True)
class Reply:
    text: str
    finish: Finish


async def read_reply(
    model: Model, request: Request, call: Call, on_chunk: OnChunk, pace: Pace | None
) -> Reply:
    """A stream that breaks before it has said anything is asked for again. Later ones raise."""
    begun = False
    if any(message.get(UNTRUSTED) for message in request.messages):
        said = [{"role": m["role"], "content": EARLIER} if m.get(UNTRUSTED) else m for m in request.messages]
        request = replace(request, messages=said)

    def note(chunk: str | ToolUse) -> bool | None:
        nonlocal begun
        begun = True
        return on_chunk(chunk)

    for delay in RETRY_DELAYS:
        try:
            return await _read(model, request, call, note, pace)
        except BrokenStream:
            if begun:
                raise
        await anyio.sleep(delay)
    return await _read(model, request, call, note, pace)


async def _read(model: Model, request: Request, call: Call, on_chunk: OnChunk, pace: Pace | None) -> Reply:
    pieces: list[str] = []
    finish = Finish()
    # Estimates count against the budget as they go, and the model's own figures replace them.
    read = _tokens(
        sum(len(text_of(message)) for message in request.messages) + sum(map(len, map(str, request.tools)))
    )
    length = written = 0
    budget, usage = call.budget, call.usage or Usage()
    budget.admit_model_call(read)
    usage.add(Usage(model_calls=1, input_tokens=read))
    call.usage, call.model = usage, model
    try:
        async with closing(model.stream(request)) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Finish):
                    finish = chunk
                elif chunk:
                    length += len(chunk if isinstance(chunk, str) else chunk.name + chunk.arguments)
                    budget.admit_tokens(0, _tokens(length) - written)
                    usage.output_tokens += _tokens(length) - written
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
        correction = Usage(
            input_tokens=0 if finish.input_tokens is None else finish.input_tokens - read,
            output_tokens=0 if finish.output_tokens is None else finish.output_tokens - written,
            cached_tokens=finish.cached_tokens,
            reasoning_tokens=finish.reasoning_tokens,
        )
        budget.count(correction)
        usage.add(correction)
    return Reply("".join(pieces), finish)


def check_whole(finish: Finish) -> None:
    if finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
