"""Timing and tables."""

import asyncio
import gc
import multiprocessing
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def best_seconds(run: Callable[[], Awaitable[Any]], repeats: int) -> float:
    """The fastest of several runs, with the garbage collector on."""

    async def once() -> float:
        gc.collect()
        began = time.perf_counter()
        await run()
        return time.perf_counter() - began

    return min(asyncio.run(once()) for _ in range(repeats))


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    """So that one system's heap does not slow another's garbage collection."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
