"""Takes a model's reasoning off the front of its reply. Every reader of replies uses this one filter.

Reasoning is a leading `<think>` or `<thinking>` block. Some chat templates write the opening tag themselves,
so a closing tag also ends reasoning if it starts a line or comes right after a sentence. A tag anywhere else
is a part of the reply.
"""

import re

_OPENING = re.compile(r"[\s\ufeff]*<(think|thinking)>")
_CLOSING = re.compile(r"</think(?:ing)?>")
_UNOPENED = re.compile(r"[\n.!?]</think(?:ing)?>|```|<think(?:ing)?>")
_LONGEST_TAG = len("\n</thinking>")


class Reasoning:
    """A filter that removes the reasoning from a reply as the reply streams.

    Attributes:
        restarted: Whether the last chunk showed that all the text passed on so far was reasoning.
    """

    def __init__(self) -> None:
        self.restarted = False
        self._held: str | None = ""  # None once the reply proper has begun
        self._searched = 0
        self._tail: str | None = "\n"  # of the reply, for as long as a closing tag may yet disown it

    @property
    def is_inside(self) -> bool:
        return bool(self._held and _OPENING.match(self._held))

    def feed(self, text: str) -> str:
        """What this chunk adds to the reply proper."""
        self.restarted = False
        if self._held is not None:
            self._held = held = self._held + text
            if _OPENING.match(held):
                closing = _CLOSING.search(held, max(self._searched - _LONGEST_TAG, 0))
                self._searched = len(held)
                if closing is None:
                    return ""
                text, self._tail = held[closing.end() :], None
            elif any(tag.startswith(held.lstrip()) for tag in ("<think>", "<thinking>")):
                return ""
            else:
                text = held
            self._held = None
        if self._tail is not None:
            window = self._tail + text
            found = _UNOPENED.search(window)
            self._tail = None if found else window[-_LONGEST_TAG:]
            if found and "/" in found[0]:
                self.restarted = True
                return window[found.end() :]
        return text

    def close(self) -> str:
        """What was held back and has turned out to be the reply, as in "<think> is a tag"."""
        held = self._held or ""
        opening = _OPENING.match(held)
        return "" if opening and not held.startswith(" ", opening.end()) else held


class ReasoningLines:
    """A line-by-line reasoning filter, used when looking for the steps of a plan.

    Unlike `Reasoning`, it errs on the side of dropping text, since no step may be taken from any reasoning.
    """

    def __init__(self) -> None:
        self.inside = self.restarted = False

    def outside(self, line: str) -> str | None:
        """The part of this line that is not reasoning, if it has one."""
        self.restarted = False
        if not self.inside:
            if "think" not in line:
                return line
            self.restarted = line.rstrip().endswith("</think>") or line.lstrip().startswith("</think>")
            if _OPENING.match(line):
                self.restarted = False
            elif not self.restarted:
                self.inside = line.rstrip().endswith("<think>")
                return line.rstrip().removesuffix("<think>") if self.inside else line
        closing = _CLOSING.search(line)
        self.inside = closing is None
        return line[closing.end() :].lstrip() if closing else None


def without_reasoning(text: str) -> str:
    reasoning = Reasoning()
    return (reasoning.feed(text) + reasoning.close()).strip()
