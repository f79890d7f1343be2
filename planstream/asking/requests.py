"""Sends a request and reads the reply. Every request to any model passes through `read_reply`.

That one function fits the messages into the model's context, hides untrusted text, counts tokens against the
budget, and asks again if a stream breaks or the request is too long.
"""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

import anyio

from planstream.asking.compaction import compacted, demand_less, is_overfull
from planstream.asking.messages import words_of
from planstream.asking.model_hooks import reply_through_hooks
from planstream.asking.model_stream import as_model_errors
from planstream.asking.notes import bare, note_of
from planstream.compiler.read.reasoning import without_reasoning
from planstream.compiler.runtime.trust import Trust
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import encodable
from planstream.models.attachments import holds_tool_files, with_files_told, with_text
from planstream.models.fallback import Fallback
from planstream.models.profile import profile_of
from planstream.models.protocol import (
    BrokenStream,
    Finish,
    Message,
    Model,
    Request,
    SafetyStop,
    ToolUse,
    text_of,
)
from planstream.scheduler.errors import ModelError
from planstream.scheduler.node import Call

RETRY_DELAYS = (0.5, 2)
REFUSALS = (400, 413, 415, 422)  # any other status says nothing of what the request held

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
    room = workspace.context or profile_of(model).context
    delays, begun = list(RETRY_DELAYS), False

    def note(chunk: str | ToolUse) -> bool | None:
        nonlocal begun
        begun = True
        return hear(chunk)

    while True:
        kept = compacted(request.messages, room)
        messages = [encodable(_as_sent(message, workspace.trust, acts=acts)) for message in kept]
        sent = replace(
            request,
            messages=messages if request.tools else list(words_of(messages)),
            attached=any(note_of(message).get("attached") for message in kept),
        )
        try:
            return await _read(workspace, call, model, sent, note)
        except ModelError as error:
            if not begun and is_overfull(error) and demand_less(request.messages, room):
                continue
            if not begun and _without_tool_files(request.messages, error):
                continue
            if begun or not (delays and isinstance(error, BrokenStream)):
                raise
        await anyio.sleep(delays.pop(0))


def _as_sent(message: Message, trust: Trust, *, acts: bool) -> Message:
    if message.get(UNTRUSTED):
        return {"role": message["role"], "content": text_of(message) if trust.gates else EARLIER}
    if acts and trust.marked and (veiled := trust.veil_text(text_of(message))) != text_of(message):
        return with_text(bare(message), veiled)
    return bare(message)


def _without_tool_files(messages: Sequence[Message], error: ModelError) -> bool:
    """Have words stand for the tools' files from now on, if this error may be a refusal of one."""
    held = list(filter(holds_tool_files, messages)) if _may_be_refusal(error) else []
    for message in held:
        message.update(with_files_told(message))
    return bool(held)


def _may_be_refusal(error: BaseException | None) -> bool:
    """Whether the request was turned away for what it held. An adapter's error hides its SDK's as context."""
    if error is None or isinstance(error, SafetyStop):
        return False
    is_one = getattr(error, "status_code", None) in REFUSALS or isinstance(error, NotImplementedError)
    return is_one or _may_be_refusal(error.__cause__ or error.__context__)


async def _read(workspace: Workspace, call: Call, model: Model, request: Request, hear: OnChunk) -> Finish:
    driver, finish = workspace.driver, Finish()
    if isinstance(model, Fallback):
        model = model.avoiding(
            [other.model for other in driver.calls if isinstance(other.error, BrokenStream)]
        )
    async with AsyncExitStack() as opened:
        chunks = await reply_through_hooks(workspace, call, model, request, opened)
        with as_model_errors():
            async for chunk in chunks:
                if isinstance(chunk, Finish):
                    finish = chunk
                elif chunk:
                    if hear(chunk):
                        break
                    if driver.pace:
                        await driver.pace()
    return finish


async def read_text(workspace: Workspace, call: Call, model: Model, request: Request) -> str:
    """The whole reply, for a node that is not a `ModelCall`, such as an `extract`."""
    chunks: list[str | ToolUse] = []
    check_whole(await read_reply(workspace, call, model, request, chunks.append))
    return without_reasoning("".join(chunk for chunk in chunks if isinstance(chunk, str)))


def check_whole(finish: Finish) -> None:
    if finish.cut_off:
        raise ModelError("the reply was cut off at the model's limit of output tokens. Raise that limit.")
