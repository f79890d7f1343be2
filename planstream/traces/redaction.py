"""Takes values out of a trace, and leaves its calls, times and edges."""

import os
import re
from collections.abc import Callable, Collection
from typing import Any

from planstream.scheduler.secrets import REDACTED, Redactor
from planstream.traces.trace import Trace

_OF_RUN = ("task", "output", "pending")
_SAID = ("messages", "chat")
_OF_NODE = ("args", "checked_args", "raw", "value", "narrowed", "error", "reply", "source", "why")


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
    if field == "error":
        kind = re.match(r"[A-Z]\w+(?:: |$)", value)
        return (kind[0] if kind else "") + REDACTED
    return dict.fromkeys(value, REDACTED) if field.endswith("args") else REDACTED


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
