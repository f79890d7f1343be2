"""Handles on results that are still on the cluster that made them."""

from collections.abc import Callable
from typing import Any


class Remote:
    """A handle on a result that is still on a cluster.

    It stands for the value in `Result.nodes`, if only other cluster calls needed that value.
    """

    def __init__(self, future: Any) -> None:
        self.future = future
        self.fetched: list[Any] = []  # the value, once it is here

    def result(self) -> Any:
        """Fetch the value. Blocks."""
        if not self.fetched:
            self.fetched = [self.future.result()]
        return self.fetched[0]

    def __deepcopy__(self, memo: Any) -> "Remote":
        return self

    def __repr__(self) -> str:
        return "<a value on the cluster>"


def replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """`value`, with each `kind` in it replaced. A plan can put one only in lists and tuples."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) in (list, tuple):
        items = [replaced(item, kind, replace) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return type(value)(items)
    return value


def remotes_in(value: Any) -> list[Remote]:
    found: list[Remote] = []
    replaced(value, Remote, found.append)
    return found


def as_fetched(value: Any) -> Any:
    """The value itself if it has been fetched, or else as it is."""
    return value.fetched[0] if type(value) is Remote and value.fetched else value
