"""Tools that take a stated time, for tests on a virtual clock."""

from typing import Any

import anyio

from planstream import PlanstreamError, run_plan, tool
from tests.streams import lines


async def wait(seconds: float, value: Any = None, after: Any = None) -> Any:
    await anyio.sleep(seconds)
    return value


async def fail(seconds: float = 0) -> Any:
    await anyio.sleep(seconds)
    raise ConnectionError("down")


async def on(key: str, seconds: float = 1, after: Any = None) -> str:
    await anyio.sleep(seconds)
    return key


TOOLS = [
    tool(wait, effect="read"),
    tool(fail, effect="read"),
    tool(wait, name="read", effect="read"),
    tool(wait, name="write", effect="write"),
    tool(fail, name="fail_write", effect="write"),
    tool(on, name="get", effect="read", resource="row:{key}"),
    tool(on, name="put", effect="write", resource="row:{key}"),
    tool(wait, name="log", effect="write", resource="log"),
]


def result_of(virtually, plan, *, pause=None, tools=TOOLS, **options):
    """The result, partial if the run failed. `error` is then set on it."""

    async def main():
        try:
            result, error = await run_plan(lines(plan, pause) if pause else plan, tools, **options), None
        except PlanstreamError as caught:
            result, error = caught.result, caught
        result.error = error
        return result

    return virtually(main)


def starts(result):
    """When each call that started did."""
    return {name: round(node.started, 3) for name, node in result.nodes.items() if node.started is not None}


def states(result):
    return {name: node.state for name, node in result.nodes.items()}
