"""A provider's pace and cache, simulated alike for every system, round a model that replies at once."""

import bisect
import json
import math
from dataclasses import dataclass, replace

import anyio

from benchmarks.suites.timeline import EXCHANGES, ModelCall
from planstream import Stop
from planstream.asking.metering import CHARACTERS_PER_TOKEN
from planstream.models import Finish, ToolUse
from planstream.models.protocol import closing, text_of
from planstream.testing.replies import calls_of

WRITTEN_A_SECOND = 60
READ_A_SECOND = 20_000


@dataclass(frozen=True)
class Pace:
    """`ahead` is how many seconds before each message is sent its first model call starts."""

    first_token: float = 0.5
    ahead: float = 0.0


@dataclass(frozen=True)
class Fragment:
    """More of the arguments of a call that is still being written."""

    call: ToolUse
    text: str


class PacedModel:
    """The model of one conversation. Only what no earlier request began with takes time to read.

    Attributes:
        head_start: Seconds by which the first call for each message is taken to have begun already.
        stalled: Whether a request had no reply.
    """

    def __init__(self, model, first_token):
        self._model = model
        self._first_token = first_token
        self._cached = [""]
        self.head_start = 0.0
        self.stalled = False

    def __getattr__(self, name):  # the profile of the model that was recorded
        return getattr(self._model, name)

    async def stream(self, request):
        async with closing(self.stream_with_fragments(request)) as chunks:
            async for chunk in chunks:
                if not isinstance(chunk, Fragment):
                    yield chunk

    async def stream_with_fragments(self, request):
        calls = EXCHANGES.get()[-1].model_calls
        began = anyio.current_time() - (0 if calls else self.head_start)
        calls.append(call := ModelCall(began, began, *self._read(request)))
        try:
            chunks = [chunk async for chunk in self._model.stream(request)]
        except Stop:
            self.stalled = True
            raise
        finish = next((chunk for chunk in chunks if isinstance(chunk, Finish)), Finish())
        begins, written = began + self._first_token + call.new_input_tokens / READ_A_SECOND, 0
        for chunk, length in _tokens(chunks):
            written += length
            tokens = finish.reasoning_tokens + written / CHARACTERS_PER_TOKEN
            due = begins + max(tokens - 1, 0) / WRITTEN_A_SECOND
            await anyio.sleep_until(due)
            call.ended, call.output_tokens = due, math.ceil(tokens)
            yield chunk
        cached = call.input_tokens - call.new_input_tokens
        yield replace(
            finish, input_tokens=call.input_tokens, cached_tokens=cached, output_tokens=call.output_tokens
        )

    def _read(self, request):
        """The tokens of a request: all of them, and those outside the cached prefix."""
        parts = [json.dumps(tool, ensure_ascii=False) for tool in request.tools]
        for message in request.messages:
            parts += [text_of(message), *(name + arguments for name, arguments in calls_of(message))]
        text = "".join(parts)
        known = max(_in_common(old, text) for old in self._cached)
        self._cached.append(text)
        return [math.ceil(length / CHARACTERS_PER_TOKEN) for length in (len(text), len(text) - known)]


def _in_common(old, new):
    """The length of the start that two texts share."""
    lengths = range(1, len(old) + 1)
    return bisect.bisect(lengths, False, key=lambda length: not new.startswith(old[:length]))


def _tokens(chunks):
    """Each piece of a reply, with the number of characters that the model wrote for it."""
    for chunk in chunks:
        if isinstance(chunk, str):
            yield chunk, len(chunk)
        elif isinstance(chunk, ToolUse):
            yield Fragment(chunk, ""), len(chunk.name)
            for start in range(0, len(chunk.arguments), CHARACTERS_PER_TOKEN):
                text = chunk.arguments[start : start + CHARACTERS_PER_TOKEN]
                yield Fragment(chunk, text), len(text)
            yield chunk, 0
