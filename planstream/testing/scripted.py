"""A model that gives the replies that a test has written for it. Its answers say nothing of accuracy."""

import dataclasses
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import anyio

from planstream.models.protocol import Request, ToolUse, text_of
from planstream.scheduler.errors import ModelError

ScriptedReply = str | Sequence[str | ToolUse]
_TOKEN = re.compile(r"[^\n]{0,3}\n|[^\n]{1,4}")


class ScriptedModel:
    """A fake model for tests.

    It streams the given replies, one for each call, in tokens of up to four characters.

    Args:
        replies: Each is a text, a list of texts and `ToolUse`s, or an exception to raise. Or one function
            from a request to its reply.
        first_token: Seconds before a reply begins.
        tokens_per_second: The pace after that. None is as fast as it can be read.

    Attributes:
        requests: What it has been asked so far.
    """

    def __init__(
        self,
        replies: Iterable[ScriptedReply | Exception] | Callable[[Request], ScriptedReply],
        *,
        first_token: float = 0.0,
        tokens_per_second: float | None = None,
    ) -> None:
        self._replies = (
            replies if callable(replies) else [replies] if isinstance(replies, str) else list(replies)
        )
        self._first_token = first_token
        self._interval = 1 / tokens_per_second if tokens_per_second else 0.0
        self.requests: list[Request] = []

    async def stream(self, request: Request) -> AsyncIterator[str | ToolUse]:
        self.requests.append(request)
        if callable(self._replies):
            reply: ScriptedReply | Exception = self._replies(request)
        elif len(self.requests) <= len(self._replies):
            reply = self._replies[len(self.requests) - 1]
        else:
            raise ModelError(
                f"the scripted model has {len(self._replies)} replies, and was asked for one more, "
                f"after: {text_of(request.messages[-1]):.500}"
            )
        if isinstance(reply, Exception):
            raise reply
        # Against deadlines, so that the lateness of each sleep does not add up.
        begins = anyio.current_time() + self._first_token
        count = 0
        for part in [reply] if isinstance(reply, str) else reply:
            if isinstance(part, ToolUse):
                count += len(_TOKEN.findall(part.name + part.arguments))
                await anyio.sleep_until(begins + (count - 1) * self._interval)
                yield dataclasses.replace(part)
            for token in _TOKEN.finditer(part) if isinstance(part, str) else ():
                await anyio.sleep_until(begins + count * self._interval)
                count += 1
                yield token[0]
