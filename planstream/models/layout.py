"""The order of the parts of a reply, kept so that the reply can go back to its provider as it came.

A message has one text and one list of calls, but a provider interleaves those with its reasoning and its own
tools, and may refuse any other order. A layout lists the provider's parts whole, with a slot for each piece
of text and each call. A slot holds none of the content, so a change to the message, such as a hook's
redaction or a mended call, is still what gets sent.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from planstream.models.protocol import Message, text_of

Part = dict[str, Any]


class Layout:
    """The layout of one reply while it streams. Each part has the place that its provider gave it."""

    def __init__(self) -> None:
        self.parts: dict[int, Part] = {}
        self.text = ""
        self._last: int | None = None

    def say(self, place: int, text: str, *, apart: bool) -> list[str]:
        """Add text. Returns what to yield, which begins with a blank line if the part stands `apart`."""
        if not text:
            return []
        gap = "\n\n" if apart and self._last not in (None, place) and not self.text.endswith("\n") else ""
        self._last, start = place, len(self.text) + len(gap)
        self.text += gap + text
        slot = self.parts.setdefault(place, {})
        slot["span"] = [slot.get("span", [start])[0], len(self.text)]
        return [gap + text]


def filled(layout: Sequence[Part], message: Message) -> Iterator[tuple[Part, str | Message | None]]:
    """Each part in order, with the text or the call that belongs in it, or None if it is no slot.

    A text that has changed goes whole into the last slot for text. Calls with no slot come at the end.
    """
    text, calls = text_of(message), list(message.get("tool_calls") or ())
    slots = [part for part in layout if "span" in part]
    is_intact = bool(slots) and slots[-1]["span"][1] == len(text)
    if not slots:
        first_call = next((i for i, part in enumerate(layout) if "call" in part), len(layout))
        layout = [*layout[:first_call], *(slots := [{"span": None}]), *layout[first_call:]]
    for part in layout:
        if "call" in part:
            if call := next((call for call in calls if call["id"] == part["call"]), None):
                calls.remove(call)
                yield part, call
        elif "span" not in part:
            yield part, None
        elif is_intact:
            yield part, text[slice(*part["span"])]
        elif part is slots[-1]:
            yield part, text
    yield from (({}, call) for call in calls)
