"""What a journal costs for each call, beside LangGraph's checkpointer."""

import tempfile
import uuid
from pathlib import Path

from benchmarks import graphs
from benchmarks.measure import best_seconds, in_fresh_process, table
from benchmarks.overhead import nothing
from planstream import run_plan, tool

SIZE = 1_000


def ours(effect: str, store: Path) -> float:
    plan = "x0 = call(0)\n" + "".join(f"x{i} = call({i}, x{i - 1})\n" for i in range(1, SIZE))

    async def call(i: int, after: int = 0) -> int:
        return i

    tools = [tool(call, effect=effect)]
    return best_seconds(lambda: run_plan(plan, tools, store=store), 5) / SIZE * 1e6


def langgraph(durability: str, store: Path) -> float:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    compiled = graphs.langgraph_of(graphs.chain(SIZE), nothing)

    async def run() -> None:
        async with AsyncSqliteSaver.from_conn_string(str(store)) as compiled.checkpointer:
            config = {"recursion_limit": SIZE + 2, "configurable": {"thread_id": uuid.uuid4().hex}}
            await compiled.ainvoke({"done": 0}, config, durability=durability)

    return best_seconds(run, 2) / SIZE * 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "runs.db")
        peer = {
            mode: in_fresh_process(langgraph, mode, Path(folder, f"{mode}.db")) for mode in ("async", "sync")
        }
        rows = []
        for effect, mode in (("read", "async"), ("write", "sync")):
            cost = in_fresh_process(ours, effect, store)
            rows.append([effect, f"{cost:.0f}", f"{peer[mode]:,.0f} ({mode})", f"1/{peer[mode] / cost:.1f}"])
        table(
            f"Microseconds a call, on a chain of {SIZE:,}",
            ["Effect", "planstream", "LangGraph", "Ratio"],
            rows,
        )


if __name__ == "__main__":
    main()
