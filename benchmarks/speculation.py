"""What speculation saves, and what it wastes. Each call sleeps for 0.3 s."""

import asyncio
import time

from benchmarks.measure import table
from planstream import run_plan, tool

PLANS = {
    "if, with no else, taken": "if look(1):\n    look(2)",
    "the same, not taken": "if look(0):\n    look(2)",
    "if and else": "x = look(2) if look(1) else look(3)",
    "four arms": "k = look(3)\nif k == 1:\n    look(11)\nelif k == 2:\n    look(12)\n"
    "elif k == 3:\n    look(13)\nelse:\n    look(14)",
    "a branch in each of ten turns": "[look(100 + i) if look(i) % 2 else look(200 + i) for i in range(10)]",
    "arms that need the condition's value": "k = look(1)\nx = look(k + 1) if k else look(k + 2)",
}


@tool(effect="read")
async def look(n: int) -> int:
    await asyncio.sleep(0.3)
    return n


async def row(name: str) -> list[object]:
    cells: list[object] = [name]
    for speculate in (False, True):
        began = time.perf_counter()
        result = await run_plan(PLANS[name], [look], speculate=speculate)
        cells.append(f"{time.perf_counter() - began:.2f} s, {result.usage.tool_calls}")
    return [*cells, sum(node.wasted for node in result.nodes.values())]


def main() -> None:
    rows = [asyncio.run(row(name)) for name in PLANS]
    table("Seconds, and calls", ["Plan", "Without", "Speculating", "Wasted calls"], rows)


if __name__ == "__main__":
    main()
