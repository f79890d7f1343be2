"""Measures silence, which is the time from a user's message to the first word of the reply, filler aside."""

from collections.abc import AsyncIterable
from dataclasses import replace

import anyio

from planstream.scheduler.events import CallEnded, CallStarted, Event, Words
from planstream.traces.timing import first_word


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
