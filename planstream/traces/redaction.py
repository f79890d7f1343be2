"""Takes values out of a trace, and leaves its calls, times and edges."""

import os
import re
from collections.abc import Callable, Collection
from typing import Any

from planstream.scheduler.secrets import REDACTED, Redactor
from planstream.traces.trace import Trace

_OF_RUN = ("task", "output", "pending", "error", "quoted")
_OF_ITEMS = {
    "messages": ["text"],
    "chat": ["text"],
    "notes": ["text"],
    "decisions": ["args", "reason", "before", "after"],
    "turns": [],
    "tree": ["state", "action"],
    "searches": ["state"],
}
_BY_NAME = ("args", "checked_args", "before", "after")
_OF_NODE = (
    "args",
    "checked_args",
    "raw",
    "value",
    "narrowed",
    "error",
    "reply",
    "source",
    "why",
    "dropped",
    "unkept",
)


def redacted(trace: Trace, redact: bool | str | Collection[str]) -> Trace:
    """True hides every value. Names hide those fields, and their values wherever else those appear.

    Fields that are named like keys, and the keys in the environment, are hidden in any case.
    """
    if redact is True:
        return _each_value(trace, _hide_all)
    learn_from(trace, redactor := Redactor([redact] if isinstance(redact, str) else redact or ()))
    return _each_value(trace, lambda field, value: redactor.hide(value))


def learn_from(trace: Trace, redactor: Redactor) -> None:
    """Teach it the secrets of a run. A trace is passed on, so even a short key in the environment counts."""
    values: list[Any] = [{name: key for name, key in os.environ.items() if name.endswith("_API_KEY")}]
    _each_value(trace, lambda field, value: values.append(value))
    redactor.learn(*values)


def _hide_all(field: str, value: Any) -> Any:
    if field == "pending":
        return [{**request, "args": _hide_all("args", request["args"])} for request in value]
    if field in ("quoted", "dropped", "unkept"):
        return []
    if field == "error":
        kind = re.match(r"[A-Z]\w+(?:: |$)", value)
        return (kind[0] if kind else "") + REDACTED
    return dict.fromkeys(value, REDACTED) if field in _BY_NAME else REDACTED


def _each_value(trace: Trace, change: Callable[[str, Any], Any]) -> Trace:
    def within(part: Trace, fields: Collection[str]) -> Trace:
        changed = {k: change(k, v) if k in fields and v is not None else v for k, v in part.items()}
        lists = (key for key in _OF_ITEMS if key in part)
        return changed | {key: [within(item, _OF_ITEMS[key]) for item in part[key]] for key in lists}

    return within(trace, _OF_RUN) | {
        "nodes": {k: within(node, _OF_NODE) for k, node in trace["nodes"].items()}
    }


def shortened(trace: Trace, shorten: Callable[[Any], Any]) -> Trace:
    """With each value, and each argument, passed through `shorten`."""

    def change(field: str, value: Any) -> Any:
        if field in _BY_NAME:
            return {name: shorten(item) for name, item in value.items()}
        return value if field in ("pending", "quoted") else shorten(value)

    return _each_value(trace, change)
