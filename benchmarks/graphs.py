"""One graph of calls, written for each system as its own docs advise.

A graph is a list: item i holds the indexes of the calls that call i depends on.
"""

import asyncio
import operator
import random
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypedDict

from planstream import Limits, run_plan, tool

Graph = list[list[int]]
Work = Callable[[int], Awaitable[int]]
Runner = Callable[[], Awaitable[Any]]

LAYER_WIDTH = 50


def chain(size: int) -> Graph:
    return [[i - 1] if i else [] for i in range(size)]


def fan_out(size: int) -> Graph:
    return [[] for _ in range(size)]


def layered(size: int) -> Graph:
    def above(i: int) -> list[int]:
        start = i - i % LAYER_WIDTH - LAYER_WIDTH
        return [start + i % LAYER_WIDTH, start + (i + 1) % LAYER_WIDTH] if start >= 0 else []

    return [above(i) for i in range(size)]


def scattered(size: int, seed: int) -> Graph:
    rng = random.Random(seed)
    return [rng.sample(range(i), min(i, rng.randint(0, 3))) for i in range(size)]


def on_planstream(graph: Graph, work: Work) -> Runner:
    """From the plan's text, with every value validated. A fan-out is a comprehension."""

    @tool(effect="read")
    async def call(i: int, a: int = 0, b: int = 0, c: int = 0) -> int:
        return await work(i)

    lines = [
        f"x{i} = call({', '.join([str(i), *(f'x{n}' for n in needs)])})\n" for i, needs in enumerate(graph)
    ]
    text = "".join(lines) if any(graph) else f"xs = [call(i) for i in range({len(graph)})]"
    limits = Limits(tool_calls=len(graph))

    async def run() -> Any:
        result = await run_plan(text, [call], limits=limits)
        assert result.usage.tool_calls == len(graph)
        return result

    return run


def on_asyncio(graph: Graph, work: Work) -> Runner:
    """A bare task for each call, made when its inputs exist. Nothing is parsed or validated."""

    async def one_by_one() -> None:
        for i in range(len(graph)):
            await asyncio.create_task(work(i))

    async def call(i: int, needs: list[asyncio.Task[int]]) -> int:
        for need in needs:
            await need
        return await work(i)

    async def all_at_once() -> None:
        tasks: list[asyncio.Task[int]] = []
        for i, needs in enumerate(graph):
            tasks.append(asyncio.create_task(call(i, [tasks[n] for n in needs])))
        for task in tasks:
            await task

    return one_by_one if graph == chain(len(graph)) else all_at_once


class State(TypedDict):
    done: Annotated[int, operator.add]


def langgraph_of(graph: Graph, work: Work) -> Any:
    """Async nodes, and `Send` for a fan-out."""
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    def node(i: int) -> Any:
        async def call(state: State) -> State:
            await work(i)
            return {"done": 1}

        return call

    builder = StateGraph(State)
    if any(graph):
        for i in range(len(graph)):
            builder.add_node(f"x{i}", node(i))
        for i, needs in enumerate(graph):
            builder.add_edge(
                [f"x{n}" for n in needs] if needs[1:] else f"x{needs[0]}" if needs else START, f"x{i}"
            )
    else:
        builder.add_node("call", node(0))
        builder.add_conditional_edges(START, lambda state: [Send("call", state) for _ in graph])
    return builder.compile()


def on_langgraph(graph: Graph, work: Work) -> Runner:
    """With no checkpointer. Building the graph is not timed."""
    compiled = langgraph_of(graph, work)

    async def run() -> None:
        state = await compiled.ainvoke({"done": 0}, {"recursion_limit": len(graph) + 2})
        assert state["done"] == len(graph)

    return run


SYSTEMS = {"planstream": on_planstream, "asyncio": on_asyncio, "LangGraph": on_langgraph}
