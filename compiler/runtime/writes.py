"""What became of the writes of earlier plans, and an index in which a later write finds its like."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from typing_extensions import TypedDict

from planstream.compiler.runtime.sameness import is_same_tool, keys_of, words_of
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.node import DONE


class Carried(TypedDict):
    """A write that an earlier run started for the same task: an unanswered message, or a run handed over.

    Attributes:
        digests: Of its tool and arguments. An equal write has one of them too.
        result: What it gave, as a model may read it. None if it did not finish.
    """

    name: str
    tool: str
    digests: list[str]
    words: str
    variable: str
    result: str | None


class Writes:
    """The log of one workspace's writes.

    Attributes:
        made: Each that was let through.
        borrowed: The earlier ones that it has restated.
        superseded: Those of the whole run that a later try has taken the place of.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.made: list[ToolCall] = []
        self.borrowed: dict[ToolCall, None] = {}
        self.superseded: set[ToolCall] = workspace.outer.part(Writes).superseded if workspace.outer else set()


def is_superseded(write: ToolCall) -> bool:
    return write in write.workspace.part(Writes).superseded


def writes_within(workspaces: Iterable[Workspace]) -> list[ToolCall]:
    """The writes that these workspaces, and all below them, made or restated."""
    each = (inner.part(Writes) for outermost in workspaces for inner in outermost.family())
    return list(dict.fromkeys(write for log in each for write in (*log.borrowed, *log.made)))


def has_made_something(write: ToolCall) -> bool:
    """Whether it finished or, as a recipe or an agent, holds a write that did."""
    return write.state == DONE or any(inner.state == DONE for inner in writes_within(write.inner))


def may_have_taken_effect(write: ToolCall) -> bool:
    """A recipe or an agent that failed has had just the effects of the writes inside it."""
    if write.callee.policy.nested and write.state != DONE:
        return any(map(may_have_taken_effect, writes_within(write.inner)))
    return write.started is not None and not write.changed_nothing


def is_in_doubt(write: ToolCall) -> bool:
    """Whether it may have taken effect without finishing, and would do harm if it did so twice."""
    tool = write.callee
    is_safe = tool.idempotent or tool.repeatable or tool.policy.nested
    return write.state != DONE and not is_safe and may_have_taken_effect(write)


class WriteIndex:
    """Some writes that were started, by their arguments and by their words."""

    def __init__(self, writes: Iterable[ToolCall] = ()) -> None:
        self._by_key: defaultdict[Hashable, list[ToolCall]] = defaultdict(list)
        for write in writes:
            self.add(write)

    def add(self, write: ToolCall) -> None:
        if write.started is not None or write.inner:
            for key in (*keys_of(write), words_of(write)):
                self._by_key[key].append(write)

    def like(self, call: ToolCall, *, by_words: bool) -> Iterator[ToolCall]:
        """Those with equal arguments, or the same words, that no later try has taken the place of."""
        for key in () if not self._by_key else [words_of(call)] if by_words else keys_of(call):
            found = self._by_key.get(key, ()) if key else ()
            yield from (write for write in found if not is_superseded(write) and is_same_tool(write, call))
