"""Keeps the remarks of OpenAI's models, which are messages whose phase is "commentary", out of an answer."""

from collections.abc import Callable


class Commentary:
    """Holds a reply's commentary back until it is known what it is.

    If an answer follows, it is no part of the reply's text, and goes to `set_aside`. If it holds a plan, or
    if a call or nothing follows, it is text like any other.

    Attributes:
        phases: That of each message, by its place in the reply.
    """

    def __init__(self, set_aside: Callable[[int, str], None]) -> None:
        self.phases: dict[int, str | None] = {}
        self._set_aside = set_aside
        self._held: dict[int, str] = {}
        self._is_released = False

    def take(self, place: int, text: str) -> dict[int, str]:
        """Returns the text that may now be passed on, by place."""
        if not text:
            return {}
        if self.phases.get(place) == "commentary" and not self._is_released:
            self._held[place] = self._held.get(place, "") + text
            return self.release() if "<plan>" in self._held[place] else {}
        for earlier in list(self._held):
            self._set_aside(earlier, self._held.pop(earlier))
        return {place: text}

    def release(self) -> dict[int, str]:
        held, self._held, self._is_released = self._held, {}, True
        return held
