"""How close a run comes to its critical path, on random graphs of 200 calls of 50 to 300 ms."""

import asyncio
import random

from benchmarks import graphs
from benchmarks.measure import best_seconds, table

CALLS = 200


def row(seed: int) -> list[str]:
    graph, rng = graphs.scattered(CALLS, seed), random.Random(seed)
    delays = [rng.uniform(0.05, 0.3) for _ in graph]
    ends: list[float] = []
    for delay, needs in zip(delays, graph, strict=True):
        ends.append(delay + max((ends[n] for n in needs), default=0))

    async def work(i: int) -> int:
        await asyncio.sleep(delays[i])
        return i

    ratios = [best_seconds(system(graph, work), 2) / max(ends) for system in graphs.SYSTEMS.values()]
    return [str(seed), f"{max(ends):.2f} s", *(f"{ratio:.3f}" for ratio in ratios)]


def main() -> None:
    table(
        "Wall time over the critical path",
        ["Seed", "Critical path", *graphs.SYSTEMS],
        [row(s) for s in range(3)],
    )


if __name__ == "__main__":
    main()
