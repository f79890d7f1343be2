"""Takes secrets out of a text.

An HTTP client's error often quotes its URL, and so a key. That text would go on to the journal and to the
model's provider, so the keys that are in the environment are hidden wherever an error becomes text.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
SHORTEST_SECRET = 4  # a shorter value would be found all over, by chance
SHORTEST_KEY = 12  # a shorter one in the environment is a stand-in or a word, such as "none" or "postgres"
PREFIX = 12  # an error may quote only the start of a secret

_KEY_NAMES = ("API_KEY", "ACCESS_KEY", "SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD")
_REST_OF_WORD = re.compile(r"[^\s'\"]*")


class Secrets:
    """Some texts to hide, indexed by how they begin, so that a search costs no more for many than for one."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.texts = {form for s in secrets if len(s) >= SHORTEST_SECRET for form in (s, repr(s)[1:-1])}
        self._prefixes = {text[:PREFIX] for text in self.texts if len(text) > 2 * PREFIX}
        self._lengths: defaultdict[str, set[int]] = defaultdict(set)
        for text in self.texts:
            self._lengths[text[:SHORTEST_SECRET]].add(len(text))
        columns = ("".join(set(column)) for column in zip(*self._lengths, strict=True))
        self._may_begin = re.compile("".join(f"[{re.escape(column)}]" for column in columns) or "(?!)")

    def hidden(self, text: str) -> str:
        pieces, kept, position = [], 0, 0
        while found := self._may_begin.search(text, position):
            position = found.start() + 1
            if end := self._end_of_secret(text, found):
                pieces += [text[kept : found.start()], REDACTED]
                kept = position = end
        return "".join([*pieces, text[kept:]]) if pieces else text

    def _end_of_secret(self, text: str, beginning: re.Match[str]) -> int | None:
        start = beginning.start()
        if lengths := [
            n for n in self._lengths.get(beginning[0], ()) if text[start : start + n] in self.texts
        ]:
            return start + max(lengths)
        is_cut = text[start : start + PREFIX] in self._prefixes
        return rest.end() if is_cut and (rest := _REST_OF_WORD.match(text, start + PREFIX)) else None


def keys_in_environment() -> set[str]:
    """Each as it is, and as a URL would hold it."""
    keys = [os.environ[name] for name in os.environ if name.endswith(_KEY_NAMES)]
    raw = [key for key in keys if len(key) >= SHORTEST_KEY]
    return {*raw, *(encode(os.fsencode(key)) for key in raw for encode in (quote, quote_plus))}


def without_keys(text: str) -> str:
    keys = keys_in_environment()
    return Secrets(keys).hidden(text) if keys else text


def hide_keys_in(error: BaseException) -> None:
    """Change a call's error in place, since a plan may catch it and pass its text on."""
    hidden = tuple(without_keys(part) if type(part) is str else part for part in error.args)
    if any(new is not old for new, old in zip(hidden, error.args, strict=True)):
        error.args = hidden
