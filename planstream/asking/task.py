"""The `Task` class, which holds what a strategy is asked to do."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from planstream.asking.output import OutputType, output_of
from planstream.models.protocol import Message


@dataclass(frozen=True, slots=True)
class Task:
    """A request for a strategy to carry out, with its context and the type of answer that is wanted.

    Attributes:
        text: The task, in words.
        history: The turns of the conversation before it.
        instructions: The agent's own.
        output: The type of the answer. `Scope.ask` takes it in place of a type.
    """

    text: str
    history: Sequence[Message] = ()
    instructions: str = ""
    output: OutputType = field(default_factory=lambda: output_of(str))

    def with_note(self, note: str) -> Task:
        """The same task, with a paragraph added."""
        return dataclasses.replace(self, text=f"{self.text}\n\n{note}") if note else self

    def part(self, text: str, output_type: Any = str) -> Task:
        """Another task for the same agent, in the same conversation."""
        return dataclasses.replace(self, text=text, output=output_of(output_type))
