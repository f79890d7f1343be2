"""The `Context` class, through which a tool learns about the call that it is serving."""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from planstream.workers.reporting import Reporter

Deps = TypeVar("Deps", default=Any)


@dataclass(frozen=True)
class Context(Generic[Deps]):
    """The facts about one call that its tool may ask for.

    A tool gets it through a parameter annotated `Context`. The model never sees that parameter.

    Attributes:
        deps: Whatever was passed to the run as `deps`.
        idempotency_key: Unique to this call of this run. Hand it to an API that takes one.
        attempt: Which try this is, from 1.
    """

    deps: Deps
    idempotency_key: str = ""
    attempt: int = 1
    _approved: bool = field(default=False, repr=False)  # its tool asks a person about every call
    _reporter: Reporter | None = field(default=None, repr=False, compare=False)  # if the run has a listener

    async def progress(self, text: str) -> None:
        """Say how far the call has come, as a `Progress` event. No model sees it, and it is not stored."""
        if self._reporter:
            self._reporter.report(text)
            await self._reporter.pace()

    def progress_sync(self, text: str) -> None:
        """`progress`, for a tool that is a plain `def`. From another process it does nothing."""
        if self._reporter:
            self._reporter.report(text)
