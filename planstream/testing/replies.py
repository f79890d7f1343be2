"""The format of a recording: how a request is named, and how its reply is kept.

A recording is a file of JSON lines. The first gives the version, and each other is one reply. A request is
kept only as a digest, so the file holds no prompt and no tool's result, beyond what a reply quotes.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from planstream.models.protocol import Finish, Message, Request, ToolUse
from planstream.traces.json_lines import read_lines

VERSION = 1


class _Line(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def as_line(self) -> str:
        return json.dumps(self.model_dump(exclude_defaults=True)) + "\n"


class Header(_Line):
    """The first line. It describes the model, since that decides which requests are made, and their cost."""

    recording: int
    small: bool = False
    context_tokens: int | None = None
    name: str | None = None
    provider: str | None = None
    price: dict[str, float] | None = None

    @classmethod
    def of(cls, model: object) -> "Header":
        first = getattr(model, "fallbacks", [model])[0]
        known = {name: getattr(first, name) for name in cls.model_fields if hasattr(first, name)}
        return cls.model_validate(known | {"recording": VERSION})


class NativeCall(_Line):
    """A `ToolUse`, as it is kept."""

    name: str
    arguments: str
    id: str = ""
    kept: dict[str, Any] = {}


class Reply(_Line):
    """One reply. It is `partial` if its reader stopped before the model did."""

    id: str
    said: list[str | NativeCall]
    finish: Finish | None = None
    partial: bool = False

    def add(self, chunk: str | ToolUse | Finish) -> None:
        if isinstance(chunk, Finish):
            self.finish = chunk
        elif isinstance(chunk, ToolUse):
            self.said.append(
                NativeCall(name=chunk.name, arguments=chunk.arguments, id=chunk.id, kept=chunk.kept)
            )
        elif self.said and isinstance(self.said[-1], str):
            self.said[-1] += chunk
        else:
            self.said.append(chunk)


def calls_of(message: Message) -> list[tuple[str, str]]:
    """The name and the arguments of each native call in a message."""
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return [(function["name"], function["arguments"]) for function in functions]


def request_id(task: str, request: Request) -> str:
    """The ids of native calls are left out, as is whatever a provider keeps: those differ from run to run."""
    messages = [[m["role"], m.get("content") or "", calls_of(m)] for m in request.messages]
    text = json.dumps([messages, list(request.tools), request.schema, request.sample], sort_keys=True)
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"{task}-{digest}" if task else digest


def task_of(id: str) -> str:
    return id.rpartition("-")[0]


def read_recording(path: Path) -> tuple[Header, Sequence[Reply]]:
    header, replies = Header(recording=VERSION), []
    lines = read_lines(path)
    for place, (number, data) in enumerate(lines):
        try:
            if place:
                replies.append(Reply.model_validate(data))
            elif isinstance(data, dict) and data.get("recording", VERSION) != VERSION:
                raise ValueError(
                    f"{path} is a recording of version {data['recording']!r}, and this planstream reads "
                    f"version {VERSION}. Upgrade planstream."
                )
            else:
                header = Header.model_validate(data)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(
                f"{path}, line {number}, is not part of a recording: {'.'.join(map(str, problem['loc']))}: "
                f"{problem['msg']}. Mend that line, or name another file."
            ) from None
    return header, replies
