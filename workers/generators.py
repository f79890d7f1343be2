"""Collects the items of a tool's generator into a list, and refuses one that may never end."""

import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from planstream.scheduler.errors import ContractError

MOST_ITEMS = 1_000_000
MOST_MEGABYTES = 250
_DEPTH = 4  # to which the parts of an item are measured
_LARGE = 1000  # bytes. Such a part counts once, however many items share it.


class _Items:
    """The items so far, and about how much memory they take."""

    def __init__(self) -> None:
        self.all: list[Any] = []
        self._bytes = 0
        self._large: set[int] = set()

    def add(self, item: Any) -> None:
        self.all.append(item)
        self._measure(item, _DEPTH)
        if len(self.all) > MOST_ITEMS or self._bytes > MOST_MEGABYTES * 1_000_000:
            self.all.clear()  # the error's traceback would keep them
            raise ContractError(
                f"its generator gave more than {MOST_ITEMS:,} items or {MOST_MEGABYTES} MB, and may never "
                "end. A plan gets all the items as one list, so have the tool stop at a limit, or return "
                "one page at a time."
            )

    def _measure(self, value: Any, depth: int) -> None:
        if (size := sys.getsizeof(value, 0)) > _LARGE:
            if id(value) in self._large:
                return
            self._large.add(id(value))
        self._bytes += size
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        parts = value if isinstance(value, list | tuple) else fields.values() if fields else ()
        for part in parts if depth else ():
            self._measure(part, depth - 1)


def collected(result: Any) -> Any:
    """An iterator as a list, and any other result as it is."""
    if not isinstance(result, Iterator):
        return result
    items = _Items()
    for item in result:
        items.add(item)
    return items.all


async def finished(result: Any) -> Any:
    """The value of an awaitable or of an async generator."""
    if not isinstance(result, AsyncIterator):
        result = await result
    if not isinstance(result, AsyncIterator):
        return collected(result)
    items = _Items()
    async for item in result:
        items.add(item)
    return items.all
