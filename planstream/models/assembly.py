"""Puts native tool calls together from their fragments, however a server labels those.

Indexes and ids may be missing, blank or repeated. What can be relied on is that a call begins with
its name, and that its arguments are one JSON object.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from planstream.models.protocol import ToolUse

_MARK = re.compile(r'["\\{}]')


@dataclass(slots=True)
class _Partial:
    """A native tool call whose fragments are still arriving."""

    use: ToolUse
    id: str  # as the server gave it; the reader may change that of `use`
    index: int | None
    echo: ToolUse | None  # the finished call whose label it repeats, so that it may be no call at all
    pieces: list[str] = field(default_factory=list)
    depth: int = 0
    in_string: bool = False
    escaped: bool = False
    done: bool = False

    def add(self, text: str) -> None:
        self.pieces.append(text)
        skip = 0 if self.escaped else -1
        for mark in _MARK.finditer(text):
            if mark.start() == skip:
                continue
            if mark[0] == "\\":
                skip = mark.end()
            elif mark[0] == '"':
                self.in_string = not self.in_string
            elif not self.in_string:
                self.depth += 1 if mark[0] == "{" else -1
                self.done = self.done or not self.depth
        self.escaped = skip == len(text)

    def finished(self) -> ToolUse:
        self.done = True
        self.use.arguments = "".join(self.pieces).strip() or "{}"
        return self.use


class Assembler:
    """A collector that takes the fragments of one reply's tool calls, and gives back each call once it is
    whole.
    """

    def __init__(self) -> None:
        self._calls: list[_Partial] = []

    def add(
        self,
        index: int | None,
        id: str | None,
        name: str | None,
        arguments: Any,
        kept: dict[str, Any] | None = None,
    ) -> list[ToolUse]:
        """Take one fragment. Returns the call, if this completes it."""
        text = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        call = self._owner(index, id)
        if call is None or (name and call.use.name and self._is_another(call, id, name)):
            echo = call is not None and (call.use.name, call.id) == (name, id or "")
            use = ToolUse("", "", id or "", earlier=[c.use for c in self._calls if not c.echo])
            self._calls.append(call := _Partial(use, id or "", index, call.use if call and echo else None))
        call.use.name = call.use.name or name or ""
        call.use.kept |= kept or {}
        if call.done and call.use.arguments:
            return []
        call.add(text)
        if not (call.done and call.use.name):
            return []
        use = call.finished()
        resent = call.echo and use.id and index is not None and call.echo.arguments == use.arguments
        return [] if resent else [use]

    def rest(self) -> list[ToolUse]:
        """At the end of a whole reply: calls with no arguments, or with ones that are not valid."""
        left = [call for call in self._calls if not call.use.arguments and call.use.name]
        return [call.finished() for call in left if not call.echo or "".join(call.pieces).strip()]

    def _owner(self, index: int | None, id: str | None) -> _Partial | None:
        same = [call for call in reversed(self._calls) if index is None or call.index == index]
        return next((call for call in same if id and call.id == id), same[0] if same else None)

    @staticmethod
    def _is_another(call: _Partial, id: str | None, name: str) -> bool:
        return call.done or name != call.use.name or bool(id and call.id and id != call.id)
