"""Puts native tool calls together from their fragments, however a server labels those.

Indexes and ids may be missing, blank or repeated. What can be relied on is that a call begins with
its name, and that its arguments are one JSON object. A call is given back as that object closes, with two
cautions:

- Some servers send `{}` or `null` first, and the real arguments after it. So empty arguments wait for the
  next call, or for the reply's end.
- What follows a closed object is never dropped. Other values for the same arguments are a second call.
  Anything else may mean that the first was not all of it, so it becomes a call that is not valid, which holds
  back the reply's writes and has the model try again.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from planstream.models.protocol import BrokenStream, ToolUse

_MARK = re.compile(r'["\\{}]')


@dataclass(slots=True)
class _Partial:
    """A native tool call whose fragments are still arriving."""

    use: ToolUse
    id: str  # as the server gave it; the reader may change that of `use`
    index: int | None
    echo: str | None = None  # the arguments of the finished call whose label it repeats: it may be no call
    follows: str | None = None  # those of the finished call after which it came, with no label of its own
    pieces: list[str] = field(default_factory=list)
    depth: int = 0
    in_string: bool = False
    escaped: bool = False
    closed: bool = False
    given: str | None = None  # its arguments, once it has been dealt with

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip().removeprefix("null").strip()

    @property
    def is_empty(self) -> bool:
        return "".join(self.text.split()) in ("", "{}")

    def add(self, text: str) -> str:
        """Returns what is left of the text, if the object closes in it."""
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
                if self.depth <= 0:
                    self.pieces.append(text[: mark.end()])
                    self.closed, self.escaped, self.depth = True, False, 0
                    return text[mark.end() :]
        self.pieces.append(text)
        self.escaped = skip == len(text)
        return ""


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
        """Take one fragment. Returns the calls that it completes."""
        text = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
        call, whole = self._owner(index, id), []
        if call is None or (name and call.use.name and self._is_another(call, id, name)):
            for held in self._calls:
                whole += self._give(held) if held.closed else []
            echo = call.given if call and (call.use.name, call.id) == (name, id or "") else None
            call = self._begin(_Partial(ToolUse("", "", id or ""), id or "", index, echo))
        call.use.name = call.use.name or name or ""
        call.use.kept |= kept or {}
        while True:
            if call.closed and call.use.name and not call.is_empty:
                whole += self._give(call)
            if not text or (call.closed and text.isspace()):
                return whole
            if call.given is not None:
                use = ToolUse(call.use.name, "", kept=call.use.kept)
                call = self._begin(_Partial(use, call.id, call.index, follows=call.given))
            elif call.closed and call.is_empty:  # it was a placeholder
                call.pieces, call.closed = [], False
            text = call.add(text)

    def has(self, index: int) -> bool:
        return any(call.index == index for call in self._calls)

    def rest(self) -> list[ToolUse]:
        """At the end of a whole reply: calls with no arguments, or with ones that are not valid."""
        if any(not (call.use.name or call.is_empty) for call in self._calls):
            raise BrokenStream("the reply has the arguments of a call, but not the name of its tool.")
        left = (call for call in self._calls if call.use.name and (call.text or call.echo is None))
        return [use for call in left for use in self._give(call)]

    def _begin(self, call: _Partial) -> _Partial:
        certain = (c for c in self._calls if c.use.arguments or (c.echo is None and c.follows is None))
        call.use.earlier = [c.use for c in certain]
        self._calls.append(call)
        return call

    @staticmethod
    def _give(call: _Partial) -> list[ToolUse]:
        if call.given is not None or not call.use.name:
            return []
        call.given = arguments = "{}" if call.is_empty else call.text
        if call.id and call.index is not None and arguments == call.echo:  # the same call, sent twice
            return []
        if call.follows is not None:
            first, second = _parsed(call.follows), _parsed(arguments.removeprefix(","))
            if second is not None and second in ({}, first):  # it says nothing more
                call.given = call.follows
                return []
            is_second_call = first and second and any(first[k] != second[k] for k in first.keys() & second)
            arguments = arguments.removeprefix(",").strip() if is_second_call else call.follows + arguments
        call.use.arguments = arguments
        return [call.use]

    def _owner(self, index: int | None, id: str | None) -> _Partial | None:
        same = [call for call in reversed(self._calls) if index is None or call.index == index]
        return next((call for call in same if id and call.id == id), same[0] if same else None)

    @staticmethod
    def _is_another(call: _Partial, id: str | None, name: str) -> bool:
        is_labelled_again = bool(id) and id == call.id  # some servers label every fragment
        is_over = call.given is not None or (call.closed and not is_labelled_again)
        return is_over or name != call.use.name or bool(id and call.id and id != call.id)


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
