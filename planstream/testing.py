"""A scripted model, for tests and latency benchmarks. Its answers say nothing of accuracy."""

import re
from collections.abc import AsyncIterator, Callable, Iterable

import anyio

from planstream.models.protocol import Request, text_of
from planstream.scheduler.errors import ModelError

__all__ = ["ScriptedModel"]


class ScriptedModel:
    """Streams the given replies, one for each call, in tokens of up to four characters.

    Args:
        replies: Each is a text, or an exception to raise. Or one function from a request to its reply.
        first_token: Seconds before a reply begins.
        tokens_per_second: The pace after that. None is as fast as it can be read.

    Attributes:
        requests: What it has been asked so far.
    """

    def __init__(
        self,
        replies: Iterable[str | Exception] | Callable[[Request], str],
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

    async def stream(self, request: Request) -> AsyncIterator[str]:
        self.requests.append(request)
        if callable(self._replies):
            reply: str | Exception = self._replies(request)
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
        for count, token in enumerate(re.finditer(r"[^\n]{0,3}\n|[^\n]{1,4}", reply)):
            await anyio.sleep_until(begins + count * self._interval)
            yield token[0]
