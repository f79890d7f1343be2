"""Every error that a run can raise. The type says whose fault it is."""

from typing import Any

from planstream.scheduler.secrets import without_keys


class PlanstreamError(Exception):
    """The base of all planstream errors. `result` is what the run had done by then."""

    result: Any = None


class PlanError(PlanstreamError):
    """The error raised when a plan is wrong. `line` counts from 1 in the text as it was given."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line

    @property
    def problem(self) -> str:
        """The message, without the line that it is about."""
        return str(self).partition(": ")[2].partition("\n")[0]


class RunFailed(PlanstreamError):
    """The error raised when a call or an expression fails. `__cause__` is its exception."""


class LimitExceeded(PlanstreamError):
    """The error raised when a run reaches one of its `Limits`, which `limit` names, or a bound of its
    strategy.
    """

    limit: str | None = None


class ModelError(PlanstreamError):
    """The error raised when a model cannot be loaded or reached, or its reply is of no use.

    It is `transient` if the same request may succeed later, as after a rate limit or an outage.
    """

    transient = False


class ContractError(PlanstreamError):
    """The error raised when a tool's arguments or its result do not fit its signature."""


class JournalError(PlanstreamError):
    """The error raised when the store cannot be used, or the run does not match what it holds."""


class Busy(JournalError):
    """The run, or the chat, is held by someone else."""


class Replaced(JournalError):
    """A chat's message has given way to a later one, or was cancelled."""


class NotStored(JournalError):
    """The store, or the run that was asked for, does not exist."""


class Stop(PlanstreamError):
    """A hook or a tool raises this to end the whole run. It reaches the caller, and no model reads it.

    Calls that are in flight finish, and no other starts.
    """


class Rejected(Exception):
    """A tool raises this to say that it changed nothing, and why. Such a write may be called again."""


def describe(error: BaseException) -> str:
    """An exception as a person or a replanning model should read it."""
    if isinstance(error, PlanstreamError):
        return without_keys(str(error))
    return without_keys(f"{type(error).__name__}: {error}".removesuffix(": "))
