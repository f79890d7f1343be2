"""Reads the string of an `answer(...)` while it is being written. It does no I/O.

Python's parser takes only whole statements, and a user wants each word as it comes. So this cuts the string
into text and fields, each of which is given as soon as no later character could change it.
"""

import ast
import re
import warnings
from collections.abc import Iterator

OPENER = re.compile(r"""([ \t]*)answer\(\s*([fF]?)(\"\"\"|''')""")
MAY_OPEN = re.compile(r"[ \t]*answer\(\s*")

_ESCAPE = re.compile(
    r"\\(?:N\{[^}\n]*\}|x.{2}|u.{4}|U.{8}|[0-7]{3}|[0-7]{1,2}(?=[^0-7])|N(?=[^{])|(?=[{}])|[^NxuU0-7\r]|\r\n)",
    re.DOTALL,
)
_PLAIN = re.compile(r"""[^\\{}'"\r]+""")
_IN_CODE = re.compile(r"""(\"\"\"|'''|["'])(?:\\.|(?!\1)[^\\])*+(?:\1|\\?\Z)|[()\[\]{}:]|!(?!=)""", re.DOTALL)
_CLOSER = re.compile(r"\s*(?:,\s*)?(\)|\Z)")


class Field(str):
    """The expression that an f-string has between braces. Its `form` is the rest, such as `:.2f`."""

    form: str

    def __new__(cls, code: str, form: str) -> "Field":
        (field := super().__new__(cls, code)).form = form
        return field


class AnswerReader:
    """The reader of one such string, from its opening quotes to the bracket that closes the call.

    Attributes:
        source: The call as far as it has been read.
        unread: What has been fed and not yet read. Once it `is_over`, that is what follows the call.
    """

    def __init__(self, opener: re.Match[str]) -> None:
        self.source = opener[0]
        self.unread = ""
        self.is_over = False
        self._has_fields, self._quotes = bool(opener[2]), opener[3]
        self._in_string = True

    @property
    def as_written(self) -> str:
        """The source, closed if it was cut short, so that a model is not shown an open string."""
        return self.source if self.is_over else f"{self.source}{f' ...{self._quotes}' * self._in_string})"

    def feed(self, text: str) -> Iterator[str]:
        """Raises `ValueError` if the text is no such call."""
        self.unread += text
        while self._in_string and (found := self._next()):
            part, length = found
            self._take(length)
            if isinstance(part, Field) and part.rstrip().endswith("="):  # {x=} shows its own text too
                yield str(part)
                part = Field(part.rstrip()[:-1], part.form or "!r")
            if part or isinstance(part, Field):
                yield part
        if not self._in_string:
            if not (closer := _CLOSER.match(self.unread)):
                raise ValueError("only `)` may follow the string of this answer. Put the rest in its braces.")
            if closer[1]:
                self._take(closer.end())
                self.is_over = True

    def _take(self, length: int) -> None:
        self.source, self.unread = self.source + self.unread[:length], self.unread[length:]

    def _next(self) -> tuple[str, int] | None:
        """The next part and the length of its source, or None if it is too soon to tell."""
        text = self.unread
        if plain := _PLAIN.match(text):
            return plain[0], plain.end()
        if text.startswith(self._quotes):
            self._in_string = False
            return "", len(self._quotes)
        if self._quotes.startswith(text) or text == "\r":
            return None
        if text[0] == "\\":
            return (_unescaped(escape[0]), escape.end()) if (escape := _ESCAPE.match(text)) else None
        if text[0] == "\r":
            return "\n", 1 + text.startswith("\r\n")
        if text[0] not in "{}" or not self._has_fields:
            return text[0], 1
        if len(text) == 1 or text[1] == text[0]:
            return (text[0], 2) if text[1:] else None
        if text[0] == "}":
            raise ValueError("this answer has a single }. Write }} for a brace.")
        return _field_in(text)


def _field_in(text: str) -> tuple[Field, int] | None:
    depth = 0
    for token in _IN_CODE.finditer(text, 1):
        if not depth and token[0] in ("}", ":", "!"):
            start = token.start()
            for brace in re.compile("[{}]").finditer(text, start):
                depth += 1 if brace[0] == "{" else -1
                if depth < 0:
                    return Field(text[1:start], text[start : brace.start()]), brace.end()
            return None
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth < 0:
            raise ValueError(f"a {token[0]} in the braces of this answer closes nothing.")
    return None


def _unescaped(escape: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # "\d" means what the model thinks it does
            return str(ast.literal_eval(f'"""{escape} """'))[:-1]
    except (SyntaxError, ValueError):
        raise ValueError(f"{escape!r} in this answer is no escape. Write a backslash as \\\\.") from None
