"""Finds the blocks of Python in a model's reply, which are in fences or in `<code>` tags.

A block ends at its closing mark, but not at one inside a string of the code, which may well hold Markdown.
"""

import re
import textwrap
from typing import NamedTuple

_PYTHON = ("python", "python3", "py", "tool_code")
_OPENING = re.compile(r"(?P<fence>`{3,})(?:(?P<language>\w*)[ \t]*\r?\n|(?P<inline>python) )?|<code>")
_STRING = r"""(?P<long>'{3}|"{3})(?:\\.|[^\\])*?(?P=long)|(?P<short>['"])(?:\\.|[^\\\n])*?(?P=short)"""
# Strings and comments are matched only to be passed over.
_FENCE_END = re.compile(rf"{_STRING}|#[^\n]*|(?P<end>```+|\Z)", re.DOTALL)
_TAG_END = re.compile(rf"{_STRING}|#(?:(?!</code>)[^\n])*|(?P<end></code>)", re.DOTALL)
_CALL = re.compile(r"^[^:]*\w\(", re.MULTILINE)


class CodeBlock(NamedTuple):
    """One block of code, with all of the reply that came before it."""

    before: str
    code: str

    @property
    def as_reply(self) -> str:
        """The reply as if it had ended with this block, in a fence longer than any that the code holds."""
        fence = "`" + max(["``", *re.findall("`+", self.code)], key=len)
        return f"{self.before}{fence}python\n{self.code}\n{fence}"


def blocks_in(reply: str) -> list[CodeBlock]:
    """A block that names no language is code only if it calls something."""
    blocks, position = [], 0
    while opening := _OPENING.search(reply, position):
        fence, position = opening["fence"], opening.end()
        language = (opening["language"] or opening["inline"] or "").lower()
        tokens = (_FENCE_END if fence else _TAG_END).finditer(reply, position)
        if language and language not in _PYTHON:
            position = len(reply) - len(reply[position:].partition(fence)[2])
        elif end := next((token for token in tokens if token["end"] is not None), None):
            code, position = reply[position : end.start()].lstrip("\r\n"), end.end()
            # To dedent it also empties the blank lines of its strings, so that is done only where needed.
            code = (textwrap.dedent(code) if code[:1].isspace() else code).strip()
            if code and (language or _CALL.search(code)):
                blocks.append(CodeBlock(reply[: opening.start()], code))
    return blocks
