"""Fetches results from a Dask cluster into this process, but only for uses that cannot work on them there."""

from typing import Any

from planstream.compiler.runtime.nodes import Compute, value_of
from planstream.compiler.runtime.order import Order
from planstream.scheduler.driver import Driver
from planstream.workers.backends.remote import Remote, remotes_in, replaced
from planstream.workers.threads import on_thread


class Fetch(Compute):
    """A node that fetches an operand's value from the cluster.

    If not `deep`, the items of a list stay there.
    """

    __slots__ = ("_deep",)

    def __init__(self, operand: Any, order: Order, *, deep: bool) -> None:
        super().__init__(value_of, [operand], order)
        self._deep = deep

    def step(self, driver: Driver) -> None:
        value = value_of(self._operands[0])
        if isinstance(value, Remote) or (self._deep and remotes_in(value)):
            driver.complete(self, lambda: fetched(value))
        else:
            driver.unit.finish(self, value)


async def fetched(value: Any) -> Any:
    return await on_thread(lambda: replaced(value, Remote, Remote.result))
