"""Saves and loads a trace as a file: JSON, or one web page that needs nothing else."""

import base64
import hashlib
import html
import json
import os
import re
import uuid
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from planstream.compiler.text import cut
from planstream.scheduler.node import Kind, State
from planstream.traces.dropped import dropped_from
from planstream.traces.redaction import shortened
from planstream.traces.trace import VERSION, Trace

PAGE_CHARACTERS = 20_000_000  # of values, shared between the nodes
LONGEST_VALUE, SHORTEST_CUT = 50_000, 500
SHORTEST_TEXT = 40
LARGEST_IN_JAVASCRIPT = 2**53

_EMBEDDED = re.compile(r'<script id="trace" type="application/json">(.*?)</script>', re.DOTALL)


def check_suffix(path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".json", ".html"):
        raise ValueError(f"a trace is saved as .html or .json, and not as {Path(path).name!r}")


def save(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Write a trace to a file. A file that is already there stays whole if this fails."""
    check_suffix(path := Path(path))
    text = page_of(trace) if path.suffix.lower() == ".html" else json.dumps(trace, indent=1) + "\n"
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_text(text, "utf-8")
        draft.replace(path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def page_of(trace: Trace) -> str:
    texts = sum(len(part.get("messages", ())) for part in (trace, *trace.get("turns", ())))
    room = min(max(PAGE_CHARACTERS // (len(trace["nodes"]) + texts + 1), SHORTEST_CUT), LONGEST_VALUE)
    # JSON escapes all that is not ASCII. With no "<" either, no value can end the element.
    data = json.dumps(shortened(trace, lambda value: fitted(value, room))).replace("<", "\\u003c")
    folder = resources.files(__package__)
    names = "page.html", "page.css", "story.js", "conversation.js", "page.js"
    page, style, *scripts = (folder.joinpath(name).read_text("utf-8") for name in names)
    script = "\n".join(scripts)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {"style": style, "script": script, "digest": digest, "trace": data}
    return re.sub(r"\{\{(\w+)\}\}", lambda match: parts[match[1]], page)


def frame_of(trace: Trace) -> str:
    """Wrap the page in a frame for a notebook, so that the page cannot reach the notebook."""
    style = "width:100%;height:560px;border:1px solid #8884;border-radius:6px"
    page = html.escape(page_of(trace))
    return f'<iframe title="Run" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def fitted(value: Any, room: int) -> Any:
    """About so many characters of it. Its fields stay fields, so that it can still be redacted."""

    def fit(part: Any) -> Any:
        nonlocal room
        if isinstance(part, dict | list):
            kept: dict[Any, Any] = {}
            for key, item in part.items() if isinstance(part, dict) else enumerate(part):
                if room <= 0:
                    kept[f"[cut: {len(part) - len(kept):,} more]"] = "..."
                    break
                room -= len(key) + 4 if isinstance(key, str) else 2
                kept[key] = fit(item)
            return kept if isinstance(part, dict) else list(kept.values())
        if isinstance(part, int) and abs(part) > LARGEST_IN_JAVASCRIPT:
            part = str(part)
        if isinstance(part, str):
            part = cut(part, max(room, SHORTEST_TEXT))
        room -= len(part) if isinstance(part, str) else 6
        return part

    return fit(value) if isinstance(value, dict | list | str | int) else value


# A decision on a call. In a turn of a chat it also names that call.
class _Decision(BaseModel):
    verdict: str
    node: str = ""
    tool: str = ""
    args: dict[str, Any] = {}
    before: dict[str, Any] = {}
    after: dict[str, Any] = {}


# Something that shaped a run and is no call, such as an offer.
class _Note(BaseModel):
    kind: str
    text: str


# The fields that each call must have in a trace that is loaded.
class _Node(BaseModel, allow_inf_nan=False):
    kind: Kind
    tool: str
    state: State
    args: dict[str, Any]
    value: Any
    error: str | None
    started: float | None
    ended: float | None
    waits: dict[str, float]
    parents: list[str]
    held_by: list[str]
    sent: list[int] | None = None
    decisions: list[_Decision] = []


# A message that a model was sent, or that the user saw.
class _Message(BaseModel):
    role: str
    text: str


# One message of a chat, with all that came of it.
class _Turn(BaseModel, allow_inf_nan=False):
    messages: list[_Message]
    decisions: list[_Decision] = []
    notes: list[_Note] = []
    silence: float | None = None


# The fields that each pending request for approval must have.
class _Request(BaseModel):
    node: str
    args: dict[str, Any]


# The fields that each search must have.
class _Search(BaseModel):
    tree: list[dict[str, Any]]


class _Usage(BaseModel, extra="allow", allow_inf_nan=False):
    """Counts of any name, and the cost, which older traces lack."""

    __pydantic_extra__: dict[str, int]
    cost: float | None = None


# The schema that a loaded trace is checked against: the fields that its readers rely on.
class _Trace(BaseModel, allow_inf_nan=False):
    """What its readers rely on."""

    run_id: str
    seconds: float
    serial_seconds: float
    usage: _Usage
    critical_path: list[str]
    nodes: dict[str, _Node]
    searches: list[_Search]
    pending: list[_Request] = []
    messages: list[_Message] = []
    chat: list[_Message] = []
    turns: list[_Turn] = []
    notes: list[_Note] = []
    silence: float | None = None
    sent_at: float = 0


def load(path: str | os.PathLike[str]) -> Trace:
    """Read a trace from JSON or from a page. Raises `ValueError` or `OSError`."""
    data = Path(path).read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
        embedded = None if text.lstrip().startswith("{") else _EMBEDDED.search(text)
        trace: Trace = json.loads(embedded[1] if embedded else text)
        version = trace["version"]
        if version <= VERSION:
            _Trace.model_validate(trace, strict=True)
            for node in trace["nodes"].values() if version < 3 else ():
                node |= dropped_from(node, node["value"])
            return trace
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(
            f"{path} is a damaged trace, at {place}: {first['msg']}. Save the run again."
        ) from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(f"{path} is not a whole trace. One comes from --trace or Result.save.") from None
    raise ValueError(f"{path} has format {version}, and this planstream reads {VERSION}. Upgrade it.")
