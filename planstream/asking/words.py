"""A model's words for the user: what is taken off them, and when each piece may be passed on.

A reader wants each word as it is written, but a reply may turn out to begin with a label, or with a tag.
So text is held back only for as long as it could still become something else.
"""

import re
from collections.abc import Callable

from planstream.asking.splitter import CLOSING, OPENING
from planstream.compiler.read.reasoning import Reasoning, without_reasoning

_LABELS = re.compile(r"\s*(?:\**Thought(?: \d+)?\**:.*(?:\n\s*|\Z))*(?:\**Final Answer\**:\** *)?")
_FENCED_TURN = re.compile(r"```\w*\n(\s*\**(?:Thought|Final Answer)\b.*)\n```", re.DOTALL)
_SIGNAL = re.compile(r"\W*(?:REPLAN\b|MORE_TOOLS|STRATEGY\W*:)")  # may be no words for the user
_FOR_STRATEGY = re.compile(r"\W*(?:MORE_TOOLS|STRATEGY\W*:)")
_KEYWORDS = ("Thought", "Final Answer", "REPLAN", "MORE_TOOLS", "STRATEGY")
_NOT_YET = re.compile(
    r"\W*(?:Thought(?: \d*)?|Final Answer\**:?|REPLAN|STRATEGY)\W{0,3}\Z"  # a label that may be unfinished
    r"|```\w*\s*\**(?:Thought|Final Answer)\b"  # a turn in a fence
    r"|\[\s*(?:\{|\Z)|<\|?tool_call"  # calls as JSON
)
_LONGEST_START = 200  # characters of a line, by when it is plain what kind of line it is

LIKE_A_FENCE = re.compile(r"\s*(?:`{0,2}\Z|```)")


def words_in(reply: str) -> str:
    """A reply without its reasoning, its leading `Thought:` lines and a `Final Answer:` label."""
    text = without_reasoning(reply)
    if fenced := _FENCED_TURN.fullmatch(text):
        text = fenced[1]
    return _LABELS.sub("", text, 1).strip()


def plan_in(reply: str) -> str:
    """What is between the tags of a whole reply, or all of it if it has none."""
    tagged = re.search(
        rf'(?<![`"]){OPENING}(.*?)(?:{CLOSING}(?![^\n]*["\'])|\Z)', without_reasoning(reply), re.DOTALL
    )
    return tagged[1] if tagged else reply


def by_line(on_line: Callable[[str], bool | None]) -> Callable[[str], bool]:
    """Takes a reply in chunks, and passes on each line as it ends, until `on_line` returns True."""
    reasoning, held, has_enough = Reasoning(), "", False

    def feed(chunk: str) -> bool:
        nonlocal held, has_enough
        *lines, held = (held + reasoning.feed(chunk)).split("\n")
        return (has_enough := has_enough or any(map(on_line, lines)))

    return feed


class Speaker:
    """Where the pieces of one message go. This one has no listener."""

    def say(self, text: str) -> None: ...

    def start_over(self) -> None:
        """What was said is no part of the message that follows."""


class WordStream:
    """Passes a message on in pieces that add up to just its words.

    Args:
        labelled: Whether the text may begin with a label, or be a signal to the strategy.

    Attributes:
        pieces: What has been passed on.
        hold: Matches the start of a line that is to wait until a later one, or the end, shows what it is.
    """

    def __init__(self, speaker: Speaker, *, labelled: bool = True) -> None:
        self._speaker = speaker
        self.hold: re.Pattern[str] | None = None
        self._labelled = labelled
        self._reasoning = Reasoning()
        self._held = self._line = ""
        self._muted = False
        self.pieces: list[str] = []

    def feed(self, chunk: str) -> None:
        text = self._reasoning.feed(chunk)
        if self._reasoning.restarted:
            self.start_over()
        self.take(text)

    def start_over(self) -> None:
        self._speaker.start_over()
        self._held, self._line, self._muted, self.pieces = "", "", False, []

    def take(self, text: str) -> None:
        """As `feed`, for text that holds no reasoning."""
        for part in () if self._muted else text.splitlines(keepends=True):
            self._held += part
            self._line = (self._line + part)[:_LONGEST_START]
            if not (self.hold and self.hold.match(self._line)) and (self.pieces or self._has_begun()):
                ready = _without_unfinished_tag(self._held).rstrip()
                self._held = self._held[len(ready) :]
                self._say(ready)
            self._line = "" if part.endswith("\n") else self._line

    def mute(self) -> None:
        """Pass on nothing more, unless `close` is given it."""
        self._muted = True

    def close(self, words: str) -> None:
        """Pass on what remains of the message, now that it is known to be these words."""
        said = "".join(self.pieces)
        if words.startswith(said) and not (self._labelled and _FOR_STRATEGY.match(words)):
            self._say(words[len(said) :])
        self.mute()

    def _has_begun(self) -> bool:
        """Take the labels off what is held, unless it is too soon to tell them."""
        text = self._held.lstrip()
        if self._labelled:
            text = _LABELS.sub("", text, 1).lstrip()
            start = re.sub(r"\A```\w*", "", text).lstrip("*#`_ \n")
            if _NOT_YET.match(text) or _SIGNAL.match(text) or any(k.startswith(start) for k in _KEYWORDS):
                return False
        if has_begun := bool(_without_unfinished_tag(text).strip()):
            self._held = text
        return has_begun

    def _say(self, text: str) -> None:
        if text:
            self.pieces.append(text)
            self._speaker.say(text)


def _without_unfinished_tag(text: str) -> str:
    before, bracket, rest = text.rpartition("<")
    return before if bracket and OPENING.startswith(bracket + rest) else text
