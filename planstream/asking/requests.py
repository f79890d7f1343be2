"""Sends a request and reads the reply. Every request to any model passes through `read_reply`.

That one function fits the messages into the model's context, hides untrusted text, counts tokens against the
budget, and asks again if a stream breaks or the request is too long.
"""

from collections.abc import Callable
from dataclasses import replace

import anyio

from planstream.asking.compaction import compacted, demand_less, is_overfull
from planstream.asking.messages import words_of
from planstream.asking.notes import bare
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import encodable
from planstream.models.profile import profile_of
from planstream.models.protocol import (
    BrokenStream,
    Finish,
    Message,
    Model,
    Request,
    ToolUse,
    closing,
    text_of,
)
from planstream.scheduler.driver import Driver
from planstream.scheduler.errors import ModelError, PlanstreamError, describe
from planstream.scheduler.limits import Usage
from planstream.scheduler.node import Call

CHARACTERS_PER_TOKEN = 4  # to estimate usage until a model reports it
RETRY_DELAYS = (0.5, 2)

UNTRUSTED = "untrusted"  # marks a message of the history whose words no model may read
EARLIER = "(An answer was given here. It is withheld, because it drew on untrusted text.)"

OnChunk = Callable[[str | ToolUse], bool | None]  # returns True to stop reading


async def read_reply(
    workspace: Workspace, call: Call, model: Model, request: Request, hear: OnChunk, *, acts: bool = False
) -> Finish:
    """Send a request on behalf of `call`, and give each chunk of the reply to `hear`.

    If the model `acts`, the request is veiled. A stream that breaks before it has said anything is asked for
    again, and any other raises.
    """
    trust, room = workspace.trust if acts else None, profile_of(model).context
    delays, begun = list(RETRY_DELAYS), False

    def note(chunk: str | ToolUse) -> bool | None:
        nonlocal begun
        begun = True
        return hear(chunk)

    while True:
        messages = [encodable(_as_sent(message, trust)) for message in compacted(request.messages, room)]
        sent = replace(request, messages=messages if request.tools else list(words_of(messages)))
        try:
            return await _read(workspace.driver, call, model, sent, note)
        except ModelError as error:
            if not begun and is_overfull(error) and demand_less(request.messages, room):
                continue
            if begun or not (delays and isinstance(error, BrokenStream)):
                raise
        await anyio.sleep(delays.pop(0))


def _as_sent(message: Message, trust: Trust | None) -> Message:
    if message.get(UNTRUSTED):
        return {"role": message["role"], "content": EARLIER}
    if trust and trust.marked and (veiled := trust.veil_text(text_of(message))) != text_of(message):
        return {**bare(message), "content": veiled}
    return bare(message)


async def _read(driver: Driver, call: Call, model: Model, request: Request, hear: OnChunk) -> Finish:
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
                    if hear(chunk):
                        break
                    if driver.pace:
                        await driver.pace()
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
    return finish


async def read_text(workspace: Workspace, call: Call, model: Model, request: Request) -> str:
    """The whole reply, for a node that is not a `ModelCall`, such as an `extract`."""
    chunks: list[str | ToolUse] = []
    check_whole(await read_reply(workspace, call, model, request, chunks.append))
    return without_reasoning("".join(chunk for chunk in chunks if isinstance(chunk, str)))


def check_whole(finish: Finish) -> None:
    if finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)
