"""The one redactor, which takes secrets out of values and texts.

A secret is a key in the environment, or the value of a field that is named like a key. Such a field is
hidden in the value itself, before that is printed, and its content is then hidden wherever else it appears.

An HTTP client's error often quotes its URL, and so a key. That text would go on to the journal and to the
model's provider, so the keys that are in the environment are hidden wherever an error becomes text.
"""

import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

REDACTED = "[redacted]"
SHORTEST_SECRET = 4  # a shorter value would be found all over, by chance
SHORTEST_KEY = 12  # a shorter one in the environment is a stand-in or a word, such as "none" or "postgres"
PREFIX = 12  # an error may quote only the start of a secret

_KEY_NAMES = ("API_KEY", "ACCESS_KEY", "SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD")
_KEY_LIKE = re.compile(
    r"(?:api|access|private)_?key|secret(?!ar)|pass(?:word|wd|phrase)|authorization|credential|cookie|token$",
    re.IGNORECASE,
)
_QUOTED_FIELD = re.compile(r"""\b([\w-]{1,64})(?:["']: ?|=)(["'])((?:(?!\2)[^\\]|\\.){1,4096})\2""")
_REST_OF_WORD = re.compile(r"[^\s'\"]*")


class Redactor:
    """Hides the keys in the environment and the secrets that it has learnt, in JSON data or in a text.

    Secrets are indexed by how they begin, so that a search costs no more for many than for one.

    Args:
        names: Further fields whose values are secret.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names = {name.casefold() for name in names}
        self._texts: set[str] = set()
        self._by_beginning: defaultdict[str, set[int]] = defaultdict(set)  # their lengths
        self._prefixes: set[str] = set()
        self._may_begin = re.compile("(?!)")
        self._add(keys_in_environment())

    def learn(self, *values: Any) -> None:
        """Note the secrets that this JSON data holds."""
        self._add(secret for value in values for secret in self._secrets_in(value, inside=False))

    def hide(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.hide(key): REDACTED if self._is_secret(key, item) else self.hide(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return list(map(self.hide, value))
        if isinstance(value, str):
            pieces, kept = [], 0
            for start, end in self._found_in(value):
                pieces += [value[kept:start], REDACTED]
                kept = end
            return "".join([*pieces, value[kept:]]) if pieces else value
        is_number = type(value) is float or (type(value) is int and value.bit_length() < 10_000)
        return REDACTED if is_number and str(value) in self._texts else value

    def hide_so_far(self, text: str) -> tuple[str, str]:
        """For a text that will go on: what can be shown now, and its end, which may be part of a secret."""
        firsts = {beginning[0] for beginning in self._by_beginning}
        tails = (text[start:] for start, first in enumerate(text) if first in firsts)
        cut = len(text) - len(next((t for t in tails if any(s.startswith(t) for s in self._texts)), ""))
        cut = next((start for start, end in self._found_in(text) if start < cut <= end), cut)
        return self.hide(text[:cut]), text[cut:]

    def _is_secret(self, field: str, value: Any) -> bool:
        may_be_key = not isinstance(value, bool | None)  # as in has_password
        is_key = may_be_key and _KEY_LIKE.search(field.replace("-", "_"))
        return bool(is_key) or field.casefold() in self._names

    def _secrets_in(self, value: Any, *, inside: bool) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from self._secrets_in(item, inside=inside or self._is_secret(key, item))
        elif isinstance(value, list):
            for item in value:
                yield from self._secrets_in(item, inside=inside)
        elif inside and type(value) in (str, int, float):
            yield str(value)
        elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # a body that nobody parsed
            with suppress(ValueError, RecursionError):
                yield from self._secrets_in(json.loads(value), inside=inside)
        # A message or an error may quote a value that is nowhere else to be seen.
        for name, _, text in _QUOTED_FIELD.findall(value) if isinstance(value, str) else ():
            if self._is_secret(name, text):
                yield text
                with suppress(ValueError):
                    yield json.loads(f'"{text}"')

    def _add(self, secrets: Iterable[str]) -> None:
        if not (new := {s for s in secrets if len(s) >= SHORTEST_SECRET} - self._texts):
            return
        # Twice, since a value may be printed into a text that is then printed in its turn.
        for text in _printed(_printed(new)):
            self._texts.add(text)
            self._by_beginning[text[:SHORTEST_SECRET]].add(len(text))
            if len(text) > 2 * PREFIX:
                self._prefixes.add(text[:PREFIX])
        columns = ("".join(sorted(set(column))) for column in zip(*self._by_beginning, strict=True))
        self._may_begin = re.compile("".join(f"[{re.escape(column)}]" for column in columns))

    def _found_in(self, text: str) -> Iterator[tuple[int, int]]:
        position = 0
        while found := self._may_begin.search(text, position):
            start, lengths = found.start(), self._by_beginning.get(found[0], ())
            whole = (n for n in lengths if start + n <= len(text) and text[start : start + n] in self._texts)
            end = start + max(whole, default=0)
            if end == start and text[start : start + PREFIX] in self._prefixes:
                end = rest.end() if (rest := _REST_OF_WORD.match(text, start + PREFIX)) else end
            if end > start:
                yield start, end
            position = max(end, start + 1)


def _printed(texts: set[str]) -> set[str]:
    """These texts, and each as it reads inside JSON, a repr or a URL."""
    forms = set(texts)
    for text in texts:
        if not re.fullmatch(r"[\w.-]*", text, re.ASCII):
            raw = text.encode(errors="surrogatepass")
            quoted = (json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text), ascii(text))
            forms |= {form[1:-1] for form in quoted} | {repr(f'"{text}')[2:-1], repr(raw)[2:-1]}
            forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return forms


def keys_in_environment() -> set[str]:
    keys = [os.environ[name] for name in os.environ if name.endswith(_KEY_NAMES)]
    return {key for key in keys if len(key) >= SHORTEST_KEY}


def without_keys(text: str) -> str:
    return str(_knowing(frozenset(keys_in_environment())).hide(text))


@functools.lru_cache(maxsize=1)
def _knowing(keys: frozenset[str]) -> Redactor:
    """The redactor that knows only the environment, for as long as that has these keys."""
    return Redactor()


def hide_keys_in(error: BaseException) -> None:
    """Change a call's error in place, since a plan may catch it and pass its text on."""
    hidden = tuple(without_keys(part) if type(part) is str else part for part in error.args)
    if any(new is not old for new, old in zip(hidden, error.args, strict=True)):
        error.args = hidden
