"""What a run asks of its journal. This one has none, and remembers nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from planstream.compiler.catalog import Catalog
from planstream.scheduler.node import Call


class Memory:
    def has_outcome(self, call: Call) -> bool:
        return False

    def takes_over(self, call: Call) -> bool:
        """For a call of a model or of a strategy's function: True if it is replayed, or must wait."""
        return False

    def note_reply(self, call: Call) -> None:
        """A planner has said all that matters, though its stream has yet to end."""

    def recall(self, key: str) -> Any:
        return None

    def decide(self, key: str, value: Any) -> Any:
        """For what depends on timing: this JSON value, or the one that it was the first time."""
        return value

    def check_tools(self, agent: str, catalog: Catalog) -> None:
        """Raises if a nested agent's tools have changed."""

    @contextmanager
    def timing(self, key: str, timer: anyio.CancelScope | None) -> Iterator[None]:
        """Work that ran out of time the first time does so again, at the same point."""
        yield
