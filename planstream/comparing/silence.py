"""Silence, which is the time from a user's message to the first word of the reply, filler aside."""

from collections.abc import Iterable, Sequence

from planstream.scheduler.events import Words


def first_word(words: Sequence[Words], calls_ended: Iterable[float], end: float) -> float:
    """When the silence after one message ended.

    Words that are followed by more work, such as "Let me check", are filler. So a word counts only if it is
    part of the last thing said, and comes once every tool call has ended. With no such word, the silence
    lasts until `end`.
    """
    said = [word for word in words if word.text.strip()]
    worked = max(calls_ended, default=float("-inf"))
    return next((word.at for word in said if word.message == said[-1].message and word.at >= worked), end)
