"""A small shop for the tests of chats. As a program, it sends one message to a stored chat."""

import datetime
import os
import sys

import anyio
from pydantic import BaseModel

from planstream import Agent, Context, tool
from planstream.testing import ScriptedModel


class Order(BaseModel):
    id: str
    item: str
    placed: datetime.date


class Orders:
    def __init__(self, **options):
        self.calls, self.keys, self.faults, self.hanging = [], [], [], None
        self.tools = [tool(self.list_orders, effect="read"), tool(self.cancel, effect="write", **options)]

    def list_orders(self) -> list[Order]:
        self.calls.append("list")
        return [Order(id=id, item=item, placed="2026-01-02") for id, item in (("A", "mug"), ("B", "cap"))]

    async def cancel(self, ctx: Context, order: str) -> str:
        self.calls.append(order)
        self.keys.append(ctx.idempotency_key)
        if order == "crash":
            os._exit(9)
        if self.hanging:
            self.hanging.set()
            await anyio.sleep_forever()
        if self.faults:
            raise self.faults.pop()
        return f"cancelled {order}"


if __name__ == "__main__":
    (store, message, reply), shop = sys.argv[1:], Orders()
    print(
        Agent(ScriptedModel([reply]), shop.tools, store=store).chat("user-7").run_sync(message).output,
        shop.calls,
    )
