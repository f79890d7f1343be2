"""The events that a run sends to its listeners. `at` is in seconds since the run began."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from planstream.scheduler.node import Kind, State


@dataclass(frozen=True, slots=True)
class CallStarted:
    """The event sent when a tool or a model is called."""

    at: float
    node: str
    kind: Kind
    tool: str
    args: dict[str, Any]


@dataclass(frozen=True, slots=True)
class CallEnded:
    """The event sent when a call settles. One that was skipped, or that reused a result, never started."""

    at: float
    node: str
    kind: Kind
    tool: str
    state: State
    value: Any
    error: BaseException | None


@dataclass(frozen=True, slots=True)
class Progress:
    """The event sent when a running tool says how far it has come."""

    at: float
    node: str
    text: str


@dataclass(frozen=True, slots=True)
class PlanText:
    """The event sent when a planner has written some more of its reply."""

    at: float
    node: str
    text: str


@dataclass(frozen=True, slots=True)
class Replanning:
    """The event sent when a plan did not give an answer, and the planner is asked again."""

    at: float
    reason: str


@dataclass(frozen=True, slots=True)
class AnswerText:
    """The event that carries some more of the answer. Joined, these are the whole answer as text."""

    at: float
    text: str


@dataclass(frozen=True, slots=True)
class Words:
    """Some more words for the user, from a model or a plan. They are the answer, or a remark on the way.

    `message` numbers the messages of a run from 1. Joined, the texts of one number are that message.
    """

    at: float
    message: int
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """Some more of the reasoning that a provider shows apart from its model's reply."""

    at: float
    node: str
    text: str


@dataclass(frozen=True, slots=True)
class PartialOutput:
    """A typed answer as far as a model has written it, as JSON data that has not been validated."""

    at: float
    node: str
    value: Any


Event: TypeAlias = (
    CallStarted
    | CallEnded
    | Progress
    | PlanText
    | Replanning
    | AnswerText
    | Words
    | Reasoning
    | PartialOutput
)
"""What `Agent.stream` gives."""

Listener: TypeAlias = Callable[[Event], None]
