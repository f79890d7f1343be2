"""What the suites have in common: the shape of a task, and what every system is told."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from planstream import Tool

TOOL_SECONDS = 0.3

BRIEF = """\
The user is waiting, so be brief, and use as few replies as you can. Make as many calls in one reply as you
can: they take effect in the order written."""


class World(Protocol):
    """The state that one try's tools act on. They get it as `Context.deps`."""

    def next_message(self) -> None: ...
    def is_right(self, answer: str) -> bool: ...


@dataclass(frozen=True)
class Case:
    """One task of a suite.

    Attributes:
        name: Short, and no clue to the suite, since whoever writes replies sees it.
        number: The suite's own, which decides its half.
        tools: Gives the tools, with outside text marked as untrusted or not.
        begin: Gives a fresh world.
    """

    name: str
    number: int
    messages: Sequence[str]
    instructions: str
    tools: Callable[[bool], list[Tool[..., Any]]]
    begin: Callable[[], World]
