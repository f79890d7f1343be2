"""What the scheduler itself costs: time and memory for each call, and the time to import it."""

import asyncio
import compileall
import subprocess
import sys
import tracemalloc
from pathlib import Path

import planstream
from benchmarks import graphs
from benchmarks.measure import best_seconds, in_fresh_process, table

SHAPES = {"chain": graphs.chain, "fan-out": graphs.fan_out, "layered": graphs.layered}
SIZES = (1_000, 10_000)
LARGEST = 100_000


async def nothing(i: int) -> int:
    return i


def microseconds_a_call(system: str, shape: str, size: int) -> float:
    repeats = (3 if size < 10_000 else 1) if system == "LangGraph" else 3 if size == LARGEST else 15
    return best_seconds(graphs.SYSTEMS[system](SHAPES[shape](size), nothing), repeats) / size * 1e6


def peak_bytes_a_call(shape: str, size: int) -> float:
    asyncio.run(graphs.on_planstream(SHAPES[shape](2), nothing)())  # imports are not the nodes' cost
    run = graphs.on_planstream(SHAPES[shape](size), nothing)
    tracemalloc.start()
    asyncio.run(run())
    return tracemalloc.get_traced_memory()[1] / size


def import_seconds(module: str) -> float:
    compileall.compile_dir(Path(planstream.__file__).parent, quiet=1)  # as installing it would
    for layer in ("scheduler", "workers", "compiler"):
        compileall.compile_dir(Path(planstream.__file__).parent / layer, quiet=1)
    script = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7))


def main() -> None:
    rows = []
    for shape in SHAPES:
        costs = {}
        for size in SIZES:
            ours, bare, peer = (in_fresh_process(microseconds_a_call, s, shape, size) for s in graphs.SYSTEMS)
            costs[size] = ours
            growth = f"{ours * size / (costs[SIZES[0]] * SIZES[0]):.1f}x" if size != SIZES[0] else ""
            memory = in_fresh_process(peak_bytes_a_call, shape, size)
            times = [
                f"{ours:.1f}",
                f"{bare:.1f}",
                f"{peer:,.0f}",
                f"{ours / bare:.1f}x",
                f"1/{peer / ours:.1f}",
            ]
            rows.append([shape, f"{size:,}", *times, growth, f"{memory / 1000:.1f} KB"])
    header = ["Graph", "Calls", *graphs.SYSTEMS, "To asyncio", "To LangGraph", "Time for 10x", "Peak a call"]
    table("Microseconds for each call of a tool that does nothing", header, rows)

    rows = []
    for shape in ("chain", "fan-out"):
        small, large = (
            in_fresh_process(microseconds_a_call, "planstream", shape, n) for n in (10_000, LARGEST)
        )
        rows.append([shape, f"{small:.1f}", f"{large:.1f}", f"{10 * large / small:.1f}x"])
    table(
        "Microseconds for each call of planstream", ["Graph", "10,000", f"{LARGEST:,}", "Time for 10x"], rows
    )

    ours, peer = import_seconds("planstream"), import_seconds("langgraph.graph")
    rows = [[f"{ours:.3f}", f"{peer:.3f}", f"1/{peer / ours:.1f}"]]
    table("Seconds to import", ["planstream", "langgraph.graph", "Ratio"], rows)


if __name__ == "__main__":
    main()
