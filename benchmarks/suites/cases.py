"""What the suites have in common: the shape of a task, and what every system is told."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from planstream import Tool

BRIEF = """\
The user is waiting, so be brief, and use as few replies as you can. Make as many calls in one reply as you
can: they take effect in the order written."""


class World:
    """The state that one try's tools act on. They find it in `WORLD`, whichever system calls them.

    Attributes:
        unexpected: The writes that the task does not call for, where the suite can tell. Each has the number
            of the message that led to it, from 0.
    """

    unexpected: Sequence[tuple[int, str]] | None = None

    def next_message(self) -> None:
        pass

    def is_right(self, said: Sequence[str]) -> bool:
        """`said` has all that the agent said to the user, in order."""
        raise NotImplementedError


WORLD: ContextVar[Any] = ContextVar("world")


@dataclass(frozen=True)
class Case:
    """One task of a suite.

    Attributes:
        name: Short, and no clue to the suite, since whoever writes replies sees it.
        number: The suite's own, which decides its half.
        messages: The user's, if they are fixed.
        tools: Gives the tools, with outside text marked as untrusted or not.
        begin: Gives a fresh world.
        customer: The prompts of the model that writes the user's messages, if they are not fixed.
    """

    name: str
    number: int
    messages: Sequence[str]
    instructions: str
    tools: Callable[[bool], list[Tool[..., Any]]]
    begin: Callable[[], World]
    customer: Sequence[str] = ()
