"""The formats in which some local models were trained to write their tool calls as text.

llama.cpp learns a model's format from how its chat template writes an earlier call. The templates of SmolLM3
and Granite 3 ask for calls but never write one, so the server neither parses their calls nor shows them in a
history. Both are done here.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planstream.models.protocol import Message, ToolUse, text_of

_BETWEEN_CALLS = re.compile(r"(?:[\s,\[\]]|</?tool_call>|<\|tool_call\|>)*")
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_BARE_CALL = re.compile(r'\s*(?:\[\s*)?\{\s*(?:"name"\s*:\s*"[^"]*"\s*,\s*)?"arguments"')


@dataclass(frozen=True, slots=True)
class CallFormat:
    """One such format. Each call in it is a JSON object with a `name` and `arguments`.

    Attributes:
        marker: What comes before the calls.
        closing: What comes after each call. With none, the calls are one JSON list.
        result: How a tool's result is shown. SmolLM3 takes a bare one for the user's words, and calls again.
    """

    marker: str
    closing: str = ""
    result: str = "{}"

    def as_text(self, message: Message) -> Message:
        """A message of the history, with any calls written as the model would write them."""
        if message["role"] == "tool":
            return {"role": "tool", "content": self.result.format(text_of(message))}
        calls = [
            {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"] or "{}")}
            for call in message.get("tool_calls") or ()
        ]
        parts = [text_of(message)]
        if self.closing:
            parts += [f"{self.marker}\n{json.dumps(c, ensure_ascii=False)}\n{self.closing}" for c in calls]
        elif calls:
            parts.append(self.marker + json.dumps(calls, ensure_ascii=False))
        return {"role": message["role"], "content": "\n".join(part for part in parts if part)}


TAGGED = CallFormat("<tool_call>", "</tool_call>", "<tool_response>\n{}\n</tool_response>")
LISTED = CallFormat("<|tool_call|>")
_MARKER = re.compile(r"<tool_call>|<\|tool_call\|>")


def format_of(template: str) -> CallFormat | None:
    """The format that a chat template asks for, unless the server can handle it."""
    if "tool_calls" in template:
        return None
    return next((known for known in (TAGGED, LISTED) if known.marker in template), None)


class CallReader:
    """Splits a reply, as it streams, into its words and its calls. Each call is given as its object closes.

    Models often leave the marker out, so a reply that begins with a call to one of `names` needs none.

    Words after a call are dropped. No result exists yet, so they are a guess at one, and a history would show
    them before the calls, from which a model learns to answer and then call again.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._held = ""
        self._begun = False
        self._in_calls = False
        self._called = False

    def feed(self, text: str) -> list[str | ToolUse]:
        self._held += text
        pieces: list[str | ToolUse] = []
        if not self._in_calls:
            if marker := _MARKER.search(self._held):
                pieces.append(self._take(marker.start()))
                self._in_calls = True
            elif not self._begun and self._held.lstrip()[:1] in "[{":
                name = _NAME.search(self._held)
                self._in_calls = bool(name and name[1] in self._names and _BARE_CALL.match(self._held))
            else:
                start = self._held.rfind("<")
                unfinished = any(known.marker.startswith(self._held[start:]) for known in (TAGGED, LISTED))
                pieces.append(self._take(start if start >= 0 and unfinished else len(self._held)))
        while self._in_calls and (piece := self._next_call() or self._words_between()):
            if isinstance(piece, ToolUse) or not self._called:
                pieces.append(piece)
        return [piece for piece in pieces if piece]

    def close(self) -> list[str | ToolUse]:
        """What is left at the end. A call that is not valid JSON is given as it is, for the model to mend."""
        rest = self._held[self._gap() :] if self._in_calls else self._held
        if self._in_calls and (name := _NAME.search(rest)):
            return [ToolUse(name[1], rest if rest.startswith("{") else json.dumps(rest))]
        return [rest] if rest and not self._called else []

    def _take(self, count: int) -> str:
        taken, self._held = self._held[:count], self._held[count:]
        self._begun = self._begun or bool(taken.strip())
        return taken

    def _gap(self) -> int:
        gap = _BETWEEN_CALLS.match(self._held)
        return gap.end() if gap else 0

    def _next_call(self) -> ToolUse | None:
        call: Any
        try:
            call, end = json.JSONDecoder().raw_decode(self._held, self._gap())
        except (ValueError, RecursionError):
            return None
        if not (isinstance(call, dict) and "name" in call):
            return None
        self._take(end)
        self._called = True
        name = str(call.pop("name"))
        arguments = call.get("arguments", call.get("parameters", call))
        return ToolUse(name, arguments if isinstance(arguments, str) else json.dumps(arguments))

    def _words_between(self) -> str:
        """What stands before the next marker, unless it is a call that could not be read."""
        marker = _MARKER.search(self._held, gap := self._gap())
        if not marker or _NAME.search(self._held, gap, marker.start()):
            return ""
        return self._take(marker.start())[gap:]
