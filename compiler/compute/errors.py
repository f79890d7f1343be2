"""The exceptions of the plan language: those that a plan may raise, and what its `except` sees."""

import builtins
from typing import Any

from planstream.scheduler.errors import JournalError, LimitExceeded, Stop

_NAMES = """ArithmeticError AssertionError AttributeError ConnectionError Exception FileNotFoundError
    IndexError KeyError LookupError NotImplementedError OSError OverflowError PermissionError RuntimeError
    TimeoutError TypeError ValueError ZeroDivisionError"""
RAISABLE: dict[str, type[Exception]] = {name: getattr(builtins, name) for name in _NAMES.split()}


class Unsupported(ValueError):
    """The error raised when a plan turns out, as it runs, to do what it cannot do just as Python would."""


# No `except` catches these, and no `finally` runs after them: each is a bound, or ends the whole run. A pause
# and a cancellation need no place here, since neither is the failure of a step.
UNCATCHABLE: tuple[type[BaseException], ...] = (
    LimitExceeded,
    JournalError,
    Stop,
    Unsupported,
    MemoryError,
    RecursionError,
)


def in_python(expected: Exception, helpful: Exception) -> Exception:
    """The error that tells a model what to do, carrying the one that Python raises, for an `except`."""
    vars(helpful)["_in_python"] = expected
    return helpful


def as_caught(error: BaseException) -> BaseException | None:
    """What an `except` sees of this error. None if nothing may catch it."""
    if isinstance(error, UNCATCHABLE) or not isinstance(error, Exception):
        return None
    caught: BaseException = vars(error).get("_in_python", error)
    return caught


def throw(cost: Any, error: Any) -> None:
    if not isinstance(error, Exception):
        raise TypeError("exceptions must derive from BaseException")
    raise error
