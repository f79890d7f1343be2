"""Finds the fields that a text quotes, so that they can be redacted there when their calls are long gone.

A chat's later messages are sent the plans and results of its earlier ones, as text. That does not say which
field a value came from: an argument may be positional, and rows name their fields once. Nor is it known yet
which names a trace will be told to hide. So the quoted values are kept under their fields' names.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from planstream.compiler.text import MAX_DEPTH
from planstream.scheduler.secrets import PREFIX, SHORTEST_SECRET


def quoted_in(text: str, values: Iterable[Any]) -> list[Any]:
    """These JSON values, each reduced to the fields that the text quotes. They hold nothing that it lacks."""
    pieces: set[str] = set()  # which spare a search of the text for each item of a large result
    searches = 0

    def has(part: str) -> bool:
        nonlocal searches
        if (searches := searches + 1) == 200:
            pieces.update(text[i : i + SHORTEST_SECRET] for i in range(len(text)))
        may_have = not pieces or (part[:SHORTEST_SECRET] in pieces and part[-SHORTEST_SECRET:] in pieces)
        return may_have and part in text

    def shows(part: str) -> bool:
        if part.isprintable() and not ("\\" in part or '"' in part or "'" in part):
            return has(part) or (not part.isascii() and has(json.dumps(part)[1:-1]))
        escaped = json.dumps(part, ensure_ascii=False), json.dumps(part), repr(part)
        return has(part) or any(has(form[1:-1]) for form in escaped)

    def reduced(value: Any, is_named: bool, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:  # which a chat could not store
            return None
        if isinstance(value, dict):
            return {key: kept for key, item in value.items() if (kept := reduced(item, True, depth + 1))}
        if isinstance(value, list):
            return [kept for item in value if (kept := reduced(item, is_named, depth + 1))]
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # a body that nobody parsed
            with suppress(ValueError, RecursionError):
                return [
                    kept for kept in (reduced(json.loads(value), is_named, depth + 1), leaf(value)) if kept
                ]
        is_text = type(value) in (str, float) or (type(value) is int and value.bit_length() < 10_000)
        return leaf(str(value)) if is_named and is_text else None

    def leaf(part: str) -> str | None:
        if len(part) >= SHORTEST_SECRET and shows(part):
            return part
        # The redactor knows a long secret by its start, which is all that is kept of one that was cut.
        is_cut = len(part) > 2 * PREFIX and shows(part[:PREFIX])
        return part[:PREFIX].ljust(2 * PREFIX + 1, "~") if is_cut else None

    found = (kept for value in values if (kept := reduced(value, False)))
    return list({json.dumps(kept): kept for kept in found}.values())
