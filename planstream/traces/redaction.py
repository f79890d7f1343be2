"""Takes values out of a trace, and leaves its calls, times and edges."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

from planstream.scheduler.secrets import REDACTED, Secrets, keys_in_environment
from planstream.traces.trace import Trace

_KEY_LIKE = re.compile(
    r"(?:api|access|private)_?key|secret(?!ar)|pass(?:word|wd|phrase)|authorization|credential|cookie|token$",
    re.IGNORECASE,
)
_OF_RUN = ("task", "output", "pending")
_QUOTED_FIELD = re.compile(r'\b([\w-]{1,64})(?:": |=)"((?:[^"\\]|\\.){1,4096})"')
_SAID = ("messages", "chat")
_OF_NODE = ("args", "checked_args", "raw", "value", "narrowed", "error", "reply", "source", "why")


def redacted(trace: Trace, redact: bool | str | Collection[str]) -> Trace:
    """True hides every value. Names hide those fields, and their values wherever else those appear.

    Fields that are named like keys, and the keys in the environment, are hidden in any case.
    """
    if redact is True:
        return _each_value(trace, _hide_all)
    names = {name.casefold() for name in ([redact] if isinstance(redact, str) else redact or ())}

    def is_hidden(field: str, value: Any) -> bool:
        may_be_key = not isinstance(value, bool | None)  # as in has_password
        return field.casefold() in names or (may_be_key and bool(_KEY_LIKE.search(field.replace("-", "_"))))

    secrets = {key for name, key in os.environ.items() if name.endswith("_API_KEY")} | keys_in_environment()
    _each_value(trace, lambda field, value: secrets.update(_hidden_in(value, is_hidden, False)))
    known = Secrets(secrets)

    def hide(value: Any) -> Any:
        if isinstance(value, dict):
            return {
                hide(key): REDACTED if is_hidden(key, item) else hide(item) for key, item in value.items()
            }
        if isinstance(value, list):
            return list(map(hide, value))
        if isinstance(value, str):
            return known.hidden(value)
        return (
            REDACTED if known.texts and type(value) in (int, float) and str(value) in known.texts else value
        )

    return _each_value(trace, lambda field, value: hide(value))


def _hide_all(field: str, value: Any) -> Any:
    if field == "pending":
        return [{**request, "args": _hide_all("args", request["args"])} for request in value]
    if field == "error":
        kind = re.match(r"[A-Z]\w+(?:: |$)", value)
        return (kind[0] if kind else "") + REDACTED
    return dict.fromkeys(value, REDACTED) if field.endswith("args") else REDACTED


def _hidden_in(value: Any, is_hidden: Callable[[str, Any], bool], inside: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _hidden_in(item, is_hidden, inside or is_hidden(key, item))
    elif isinstance(value, list):
        for item in value:
            yield from _hidden_in(item, is_hidden, inside)
    elif inside and type(value) in (str, int, float):
        yield str(value)
    elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # a body that nobody parsed
        with suppress(ValueError, RecursionError):
            yield from _hidden_in(json.loads(value), is_hidden, inside)
    if isinstance(value, str):  # a message may quote a result of an earlier run, which no node here has
        yield from (text for name, text in _QUOTED_FIELD.findall(value) if is_hidden(name, text))


def _each_value(trace: Trace, change: Callable[[str, Any], Any]) -> Trace:
    def within(part: Trace, fields: Collection[str]) -> Trace:
        return {k: change(k, v) if k in fields and v is not None else v for k, v in part.items()}

    searches = [
        within(search, ["state"]) | {"tree": [within(node, ("state", "action")) for node in search["tree"]]}
        for search in trace["searches"]
    ]
    nodes = {name: within(node, _OF_NODE) for name, node in trace["nodes"].items()}
    said = {key: [within(message, ["text"]) for message in trace[key]] for key in _SAID if key in trace}
    return within(trace, (*_OF_RUN, "error")) | said | {"nodes": nodes, "searches": searches}


def shortened(trace: Trace, shorten: Callable[[Any], Any]) -> Trace:
    """With each value, and each argument, passed through `shorten`."""

    def change(field: str, value: Any) -> Any:
        if field.endswith("args"):
            return {name: shorten(item) for name, item in value.items()}
        return value if field == "pending" else shorten(value)

    return _each_value(trace, change)
