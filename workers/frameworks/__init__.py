"""Recognises the classes, contexts and exceptions of other agent frameworks, which may not be installed."""

from contextvars import ContextVar
from typing import Any

# While a plan runs inside another framework's agent, what that framework gave to the tool that runs it.
HOST_CONTEXT: ContextVar[Any] = ContextVar("planstream_host_context", default=None)


def is_instance(given: object, package: str, name: str) -> bool:
    """`isinstance`, for a class of a package that may not be installed."""
    return is_subclass(type(given), package, name)


def is_subclass(given: object, package: str, name: str) -> bool:
    kinds = given.__mro__ if isinstance(given, type) else ()
    return any(kind.__name__ == name and kind.__module__.partition(".")[0] == package for kind in kinds)
