"""The interface through which a run uses its journal, for all but the stages of its tool calls."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from planstream.compiler.catalog import Catalog
from planstream.scheduler.node import Call


class RunJournal:
    """That interface. This base class is for a run that has no journal, and remembers nothing."""

    generation = ""  # keeps the idempotency keys from after a handover apart from those before

    def has_outcome(self, call: Call) -> bool:
        return False

    def digests_of(self, call: Any) -> list[str]:
        """Any by which the journal would know an equal call."""
        return []

    async def catch_up(self) -> None:
        """Return once a resumed run has been found to go as it did."""

    def replay_or_hold(self, call: Call) -> bool:
        """For a call of a model or of a strategy's function: True if it is replayed, or must wait."""
        return False

    def note_reply(self, call: Call) -> None:
        """A planner has said all that matters, though its stream has yet to end."""

    def recall(self, key: str) -> Any:
        return None

    def decide(self, key: str, value: Any) -> Any:
        """For what depends on timing: this JSON value, or the one that it was the first time."""
        return value

    async def run_nested(self, call: Any, hooked: Callable[[], Awaitable[Any]]) -> Any:
        """Await a nested call's `hooked` work, unless the journal knows what its hooks made of it."""
        return await hooked()

    def check_tools(self, agent: str, catalog: Catalog) -> None:
        """Raises if the tools of a recipe or a nested agent have changed in a way that matters."""

    @contextmanager
    def timing(self, key: str, timer: anyio.CancelScope | None) -> Iterator[None]:
        """Work that ran out of time the first time does so again, at the same point."""
        yield
