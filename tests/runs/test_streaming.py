"""Leaving a stream in the ways that a web framework does."""

import asyncio

import anyio

from planstream import Agent, CallStarted, tool
from planstream.testing import ScriptedModel


def hanging():
    ended = anyio.Event()

    @tool(effect="read")
    async def hang() -> int:
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    async def events():
        async with Agent(ScriptedModel(["answer(hang())"]), [hang]).stream("task") as run:
            async for event in run:
                if isinstance(event, CallStarted) and event.tool == "hang":
                    yield event

    return events, ended


async def test_a_generator_that_is_dropped_ends_its_run_and_spares_its_consumer():
    events, ended = hanging()
    async for _ in events():
        break
    await ended.wait()
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})
    assert not asyncio.current_task().cancelling()


def test_a_generator_may_be_closed_by_another_task(virtually):
    async def main():
        events, ended = hanging()
        stream = events()
        with anyio.fail_after(5):  # a scope that ends while the generator is still inside its block
            await anext(stream)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stream.aclose)
        return ended.is_set()

    assert virtually(main)


def test_cancelling_the_consumer_ends_the_run_before_the_block_is_left(virtually):
    async def main():
        events, ended = hanging()
        with anyio.move_on_after(1) as timer:
            async for _ in events():
                pass
        return timer.cancelled_caught, ended.is_set()

    assert virtually(main) == (True, True)
