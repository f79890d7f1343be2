"""Tells whether a call of an `untrusted` tool could carry private data out.

Such a tool, like one that fetches a page, talks to outsiders. If their text helps to make its arguments, they
choose where the rest of those arguments goes. Whatever another tool has returned counts as private.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.compiler.text import jsonable
from planstream.scheduler.node import DONE, Origin, call_names

EARLIER_RESULT = "<a result of an earlier message>"
SHORTEST_SECRET = 4  # characters. A shorter text may occur inside an argument by chance.


class Leaks:
    """Judges the calls of one whole run.

    Attributes:
        earlier: Outsiders' text from a chat's earlier messages.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.earlier: list[Any] = []
        self._driver = workspace.driver

    @staticmethod
    def of(workspace: Workspace) -> "Leaks":
        return Leaks.of(workspace.outer) if workspace.outer else workspace.part(Leaks)

    def _find(self, name: str) -> ToolCall | None:
        with suppress(KeyError):
            return call if isinstance(call := self._driver.find(name), ToolCall) else None
        return None

    @property
    def _finished(self) -> list[ToolCall]:
        return [call for call in self._driver.calls if isinstance(call, ToolCall) and call.state == DONE]

    def may_leak(self, call: ToolCall) -> bool:
        trust = call.workspace.trust
        if trust.has_read:  # its model may have worked anything into any argument
            return not self._only_quotes(call)
        if trust.holds_text:  # its values have passed through a model or a sandbox, and lost their origins
            return (self.is_private(call.sources) or self._holds_a_result(call)) and not self._only_quotes(
                call
            )
        if not trust.is_marked(call.sources):
            return False
        behind = self._behind(call.sources)
        if any(name not in trust.marked and self._is_own(name) for name in behind):
            return True
        # An own tool that was given marked text may just have tidied it, unless the two are then joined.
        nearest = call_names([call.sources])
        return any(map(self._is_own, nearest)) and not all(map(self._is_own, nearest))

    def is_private(self, origin: Origin) -> bool:
        return any(map(self._is_own, self._behind(origin)))

    def _is_own(self, name: str) -> bool:
        call = self._find(name)
        return (
            bool(call and call.kind == "tool" and not call.callee.may_be_untrusted) or name == EARLIER_RESULT
        )

    def _behind(self, origin: Origin) -> set[str]:
        """The calls whose results went into a value. What an outsider returns holds nothing of its inputs."""
        names, new = set[str](), call_names([origin])
        while new:
            names |= new
            calls = filter(None, map(self._find, new))
            new = call_names(call.parents for call in calls if not call.callee.untrusted) - names
        return names

    def _only_quotes(self, call: ToolCall) -> bool:
        """Whether each argument occurs in the outsiders' own text, as a link does."""
        results = [made.value for made in self._finished if made.callee.untrusted]
        texts = list(_texts([self.earlier, results]))
        return all(any(part in text for text in texts) for part in _texts(_given(call)))

    def _holds_a_result(self, call: ToolCall) -> bool:
        results = [made.value for made in self._finished if self._is_own(made.name)]
        parts = list(_texts(_given(call)))
        return any(text in part for text in _texts(results) if len(text) >= SHORTEST_SECRET for part in parts)


def _given(call: ToolCall) -> list[Any]:
    defaults = call.callee.contract.defaults
    given = [
        jsonable(value)
        for name, value in call.args.items()
        if name not in defaults or value != defaults[name]
    ]
    return [given, [list(value) for value in given if isinstance(value, dict)]]


def _texts(value: Any) -> Iterator[str]:
    """Each text and each number in a value."""
    stack = [jsonable(value)]
    while stack:
        if isinstance(part := stack.pop(), dict | list):
            stack += part.values() if isinstance(part, dict) else part
        elif not isinstance(part, bool | None):
            yield str(part)
