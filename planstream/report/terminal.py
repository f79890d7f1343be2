"""Makes text from models and tools safe to print, so that a terminal never takes it for commands."""

import re

from planstream.compiler.text import as_json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With escape codes, and the marks that reorder text, written out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, width: int) -> str:
    text = printable(text[: width + 1]).replace("\n", " ")
    return text if len(text) <= width else text[: width - 3] + "..."


def call_text(tool: str, args: dict[str, object]) -> str:
    return f"{tool}({', '.join(map(_brief, args.values()))})"


def _brief(value: object) -> str:
    if isinstance(value, str | list):  # a live view writes these at every frame
        value = value[:200]
    return "..." if value is ... else as_json(value)
