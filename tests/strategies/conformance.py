"""What the tests that run over every strategy share."""

import re
from pathlib import Path

import anyio

from benchmarks.player import WITHOUT_TOOLS, Script
from planstream import Scope, Task, tool
from planstream.strategies.names import STRATEGIES


def loop_of_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "own-strategy.md").read_text("utf-8")
    (source,) = [
        block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "def my_react" in block
    ]
    assert len(source.splitlines()) < 40
    names = {"Scope": Scope, "Task": Task}
    exec(source, names)
    return names["my_react"]


ALL = [*STRATEGIES, loop_of_the_manual()]
WITH_TOOLS = [name for name in ALL if name not in WITHOUT_TOOLS]

REFUND = Script(
    "Two items of order 5120 came back. Refund them, less the restocking fee.",
    [
        [("get_order", {"order_id": 5120}), ("get_fee", {})],
        [("refund", {"order_id": 5120, "amount": 54.0})],
    ],
    "Refunded 54.00.",
    """\
order = get_order(order_id=5120)
fee = get_fee()
paid = refund(order_id=5120, amount=round(2 * order["price"] * (1 - order["coupon"]) * (1 - fee), 2))
answer(f"Refunded {paid:.2f}.")""",
)


class Desk:
    def __init__(self, **refund_options):
        self.refunds = []
        self.calls = self.running = self.most_running = 0
        self.broken = False
        self.entered = None  # an event. Reads then set it, and hang.
        self.tools = [
            tool(self.get_order, effect="read"),
            tool(self.get_fee, effect="read"),
            tool(self.refund, effect="write", **refund_options),
        ]

    async def _visit(self):
        self.calls += 1
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            if self.entered:
                self.entered.set()
                await anyio.sleep_forever()
            for _ in range(20):
                await anyio.lowlevel.checkpoint()
        finally:
            self.running -= 1

    async def get_order(self, order_id: int) -> dict[str, float]:
        await self._visit()
        if self.broken:
            raise ConnectionError("the order service is down")
        return {"count": 3, "price": 40, "coupon": 0.25}

    async def get_fee(self) -> float:
        await self._visit()
        return 0.1

    async def refund(self, order_id: int, amount: float) -> float:
        await self._visit()
        self.refunds.append((order_id, amount))
        return amount
