"""What a strategy is, and what it is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from planstream.answers import OutputType
from planstream.models.protocol import Message, Model
from planstream.scope import Scope


@dataclass(frozen=True, slots=True)
class Task:
    text: str
    history: Sequence[Message]
    instructions: str
    output: OutputType
    model: Model  # for each role that the strategy has no model of its own for


class Strategy(Protocol):
    async def __call__(self, scope: Scope, task: Task, /) -> Any: ...
