"""Sends a request and reads the reply. Every request to any model passes through `read_reply`.

That one function fits the messages into the model's context, hides untrusted text, counts tokens against the
budget, and asks again if a stream breaks or the request is too long.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace

import anyio

from planstream.asking.compaction import compacted, demand_less, is_overfull
from planstream.asking.messages import words_of
from planstream.asking.metering import Meter
from planstream.asking.notes import bare, note_of
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import encodable
from planstream.models.attachments import with_text
from planstream.models.fallback import Fallback
from planstream.models.profile import profile_of
from planstream.models.protocol import (
    BrokenStream,
    Chunk,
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
from planstream.scheduler.node import Call

SECONDS_FOR_THE_COUNT = 0.5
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
        kept = compacted(request.messages, room)
        messages = [encodable(_as_sent(message, trust)) for message in kept]
        sent = replace(
            request,
            messages=messages if request.tools else list(words_of(messages)),
            attached=any(note_of(message).get("attached") for message in kept),
        )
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
        return with_text(bare(message), veiled)
    return bare(message)


async def _read(driver: Driver, call: Call, model: Model, request: Request, hear: OnChunk) -> Finish:
    if isinstance(model, Fallback):
        model = model.avoiding(
            [other.model for other in driver.calls if isinstance(other.error, BrokenStream)]
        )
    meter, failed = Meter(call, model, request), False
    try:
        async with closing(model.stream(replace(request, tally=meter.tally))) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, Finish):
                    meter.finish = chunk
                elif chunk:
                    meter.add(chunk)
                    if hear(chunk):
                        await _read_to_the_count(chunks, meter)
                        return Finish()
                    if driver.pace:
                        await driver.pace()
    except Exception as error:
        failed = True
        if isinstance(error, PlanstreamError):
            raise
        raise ModelError(f"the model failed: {describe(error)}") from error
    finally:
        meter.settle(refused=failed)
    return meter.finish or Finish()


async def _read_to_the_count(chunks: AsyncIterator[Chunk], meter: Meter) -> None:
    """The rest of the reply is of no use, but its end has the provider's count. That is worth a wait."""
    if meter.needs_the_count:
        with anyio.move_on_after(SECONDS_FOR_THE_COUNT), suppress(Exception):  # the reply was whole by then
            async for chunk in chunks:
                if isinstance(chunk, Finish):
                    meter.finish = chunk
                else:
                    meter.add(chunk, may_refuse=False)


async def read_text(workspace: Workspace, call: Call, model: Model, request: Request) -> str:
    """The whole reply, for a node that is not a `ModelCall`, such as an `extract`."""
    chunks: list[str | ToolUse] = []
    check_whole(await read_reply(workspace, call, model, request, chunks.append))
    return without_reasoning("".join(chunk for chunk in chunks if isinstance(chunk, str)))


def check_whole(finish: Finish) -> None:
    if finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")
