"""Silence, which is the time from a user's message to the first word of the reply, filler aside."""

from collections.abc import AsyncIterable, Iterable, Sequence
from dataclasses import replace

import anyio

from planstream.scheduler.events import CallEnded, CallStarted, Event, Words


def first_word(words: Sequence[Words], calls_ended: Iterable[float], end: float) -> float:
    """When the silence after one message ended.

    Words that are followed by more work, such as "Let me check", are filler. So a word counts only if it is
    part of the last thing said, and comes once every tool call has ended. With no such word, the silence
    lasts until `end`.
    """
    said = [word for word in words if word.text.strip()]
    worked = max(calls_ended, default=float("-inf"))
    return next((word.at for word in said if word.message == said[-1].message and word.at >= worked), end)


class Stopwatch:
    """Times the silence after a message that is sent now."""

    def __init__(self) -> None:
        self._sent = anyio.current_time()
        self.silence = 0.0

    async def follow(self, run: AsyncIterable[Event]) -> None:
        words, started, ended = [], set(), []
        try:
            async for event in run:
                if isinstance(event, Words):
                    words.append(replace(event, at=anyio.current_time()))
                elif isinstance(event, CallStarted) and event.kind == "tool":
                    started.add(event.node)
                elif isinstance(event, CallEnded) and event.node in started:
                    ended.append(anyio.current_time())
        finally:
            self.silence = first_word(words, ended, anyio.current_time()) - self._sent
