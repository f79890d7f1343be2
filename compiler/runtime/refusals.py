"""The errors of calls that were not allowed to start."""

from planstream.scheduler.errors import RunFailed


class Refused(RunFailed):
    """The error of a call that was not allowed to start."""


class Excused(Exception):
    """Marks a failure that was no mistake of the plan's author, and so costs no repair."""


class Explained(Refused, Excused):
    """The error of a call that is refused for the first time as a repeat."""


def is_excused(error: BaseException | None) -> bool:
    """A recipe's failure has that of its step as a cause."""
    return error is not None and (isinstance(error, Excused) or is_excused(error.__cause__))
