import contextlib
import itertools

import anyio
import pytest

from planstream import Agent, CallStarted, LimitExceeded, Limits, run_plan, tool
from planstream.runs import streaming
from planstream.testing import ScriptedModel
from planstream.workers.backends import local
from tests.clocked import result_of
from tests.talk import plan


@pytest.mark.parametrize(
    ("options", "ended"), [({"timeout": 2.5}, 2.5), ({"effect": "read"}, 5.5), ({}, 5.5 + Limits().grace)]
)
def test_a_tool_that_swallows_every_cancellation_is_dropped(virtually, options, ended):
    async def stubborn():
        while True:
            with contextlib.suppress(anyio.get_cancelled_exc_class()):
                await anyio.sleep(1)

    result = result_of(
        virtually, "x = stubborn()", tools=[tool(stubborn, **options)], limits=Limits(seconds=5.5)
    )
    assert result.nodes["x"].ended == ended
    assert isinstance(result.error, LimitExceeded) != ("timeout" in options)


def test_a_tools_own_timeouts_are_not_mistaken_for_that(virtually):
    async def poll():
        for _ in range(200):
            with anyio.move_on_after(1):
                await anyio.sleep_forever()
        return "ready"

    assert result_of(virtually, "answer(poll())", tools=[poll]).output == "ready"


async def test_a_warning_names_an_async_tool_that_blocks_the_loop(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(local, "perf_counter", lambda: clock[0])

    @tool(effect="read")
    async def hog():
        clock[0] += 1

    @tool(effect="read")
    async def polite():
        await anyio.sleep(0)

    with pytest.warns(RuntimeWarning, match="'hog' blocked the event loop") as caught:
        await run_plan("polite()\nhog()", [hog, polite])
    assert len(caught) == 1


async def test_a_hundred_megabytes_reach_tools_uncopied_and_the_model_cut_short():
    text = "x" * 100_000_000

    @tool(effect="read")
    def dump() -> str:
        return text

    @tool(effect="read")
    def is_same(value: str) -> bool:
        return value is text

    model = ScriptedModel(["big = dump()\nis_same(big)\njoin()", "ok"])
    result = await Agent(model, [dump, is_same]).run("task")
    assert result.nodes["is_same#1"].value is True
    assert len(model.requests[1].messages[-1]["content"]) < 41_000


def test_a_slow_reader_holds_the_run_back_and_misses_nothing(virtually, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_UNREAD", 20)
    made = itertools.count(1)

    @tool(effect="read")
    async def tick(n: int) -> int:
        return next(made)

    async def main():
        model = ScriptedModel([plan(*["# remark"] * 100, "answer(max([tick(n) for n in range(500)]))")])
        most, seen = 0, 0
        async with Agent(model, [tick]).stream("task") as run:
            async for event in run:
                await anyio.sleep(1)
                most, seen = max(most, len(run._watcher.unread)), seen + isinstance(event, CallStarted)
        return most, seen, run.result.output

    most, seen, output = virtually(main)
    assert (seen, output) == (501, "500")
    assert most < 25
