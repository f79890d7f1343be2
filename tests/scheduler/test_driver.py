import asyncio
import random

import anyio
import pytest

from planstream import LimitExceeded, Limits, RunFailed, run_plan, tool
from tests.clocked import result_of, starts, states


def test_a_call_starts_before_the_next_line_is_written(virtually):
    result = result_of(virtually, "a = wait(5, 1)\nb = wait(5, 2)\nc = wait(1, a)\n", pause=1)
    assert starts(result) == {"a": 1, "b": 2, "c": 6}


@pytest.mark.parametrize("seed", range(15))
def test_each_call_starts_the_moment_its_line_and_its_own_inputs_exist(virtually, seed):
    rng, plan, expected, ends = random.Random(seed), "", {}, []
    pause = rng.choice([None, 1])
    for i in range(40):
        needs, seconds = rng.sample(range(i), min(i, rng.randint(0, 3))), rng.randint(0, 20)
        plan += f"x{i} = wait({seconds}, {i}, after=[{', '.join(f'x{n}' for n in needs)}])\n"
        expected[f"x{i}"] = max([i + 1 if pause else 0, *(ends[n] for n in needs)])
        ends.append(expected[f"x{i}"] + seconds)
    assert starts(result_of(virtually, plan, pause=pause)) == expected


def test_the_pool_is_bounded_and_a_freed_slot_is_used_at_once(virtually):
    result = result_of(
        virtually, "a = wait(9)\nb = wait(1)\nc = wait(2)\nd = wait(1, 0)", limits=Limits(concurrency=2)
    )
    assert starts(result) == {"a": 0, "b": 0, "c": 1, "d": 3}


def test_a_failure_skips_dependents_and_keeps_independent_results(virtually):
    result = result_of(virtually, "a = fail(1)\nb = wait(1, a)\nc = wait(5, 'kept')\nanswer(c)")
    assert states(result) == {"a": "failed", "b": "skipped", "c": "done"}
    assert (result.nodes["c"].value, result.output) == ("kept", None)
    assert isinstance(result.error, RunFailed)
    assert isinstance(result.error.__cause__, ConnectionError)


@pytest.mark.parametrize(
    "error",
    [ValueError(), asyncio.CancelledError(), SystemExit(3), ExceptionGroup("two", [OSError(), KeyError()])],
)
@pytest.mark.parametrize("name", ["on_loop", "on_thread"])
async def test_a_tool_that_raises_anything_fails_only_its_own_call(error, name):
    async def on_loop():
        raise error

    def on_thread():
        raise error

    with pytest.raises(RunFailed) as failure:
        await run_plan(
            f"a = {name}()\nb = fine()", [tool(f, effect="read") for f in (on_loop, on_thread, fine)]
        )
    assert type(failure.value.__cause__) is type(error)
    assert states(failure.value.result) == {"a": "failed", "b": "done"}


async def fine():
    return 1


@pytest.mark.parametrize("name", ["on_loop", "on_thread"])
async def test_a_tool_that_raises_stop_iteration_fails(name):
    async def on_loop():
        return next(iter(()))

    def on_thread():
        return next(iter(()))

    with pytest.raises(RunFailed, match="StopIteration"):
        await run_plan(f"{name}()", [on_loop, on_thread])


def test_a_cancelled_run_leaves_no_task_and_starts_nothing_more(virtually):
    seen = []

    @tool(effect="read")
    async def stubborn(n: int):
        try:
            await anyio.sleep(10)
        except BaseException:
            seen.append(n)  # and swallows it

    async def main():
        before = len(anyio.get_running_tasks())
        with anyio.move_on_after(1) as scope:
            await run_plan("[stubborn(n) for n in range(9)]", [stubborn], limits=Limits(concurrency=3))
        return scope.cancelled_caught, len(anyio.get_running_tasks()) - before

    assert virtually(main) == (True, 0)
    assert sorted(seen) == [0, 1, 2]


async def test_native_asyncio_cancellation_leaves_no_task():
    running = asyncio.Event()

    @tool(effect="read")
    async def forever(n: int):
        running.set()
        await asyncio.Event().wait()

    before = asyncio.all_tasks()
    task = asyncio.create_task(run_plan("forever(1)\nforever(2)", [forever]))
    await running.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == before


def test_the_time_limit_cancels_what_is_left(virtually):
    result = result_of(virtually, "a = wait(1)\nb = wait(9)\nc = wait(1, b)", limits=Limits(seconds=5))
    assert isinstance(result.error, LimitExceeded)
    assert states(result) == {"a": "done", "b": "cancelled", "c": "cancelled"}


def test_parallel_calls_cannot_overshoot_the_limit_even_inside_attempt(virtually):
    result = result_of(
        virtually, "answer([attempt(wait(1, i), 0) for i in range(9)])", limits=Limits(tool_calls=4)
    )
    assert isinstance(result.error, LimitExceeded)
    assert "tool_calls=4" in str(result.error)
    assert result.usage.tool_calls == len(starts(result)) == 4


@pytest.mark.parametrize("bad", [{"concurrency": 0}, {"replans": -1}, {"tool_calls": None}, {"seconds": "5"}])
def test_a_limit_that_makes_no_sense_is_refused(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Limits(**bad)


async def test_a_chain_of_ten_thousand_needs_no_recursion():
    @tool(effect="read")
    async def inc(n: int) -> int:
        return n + 1

    plan = "x = 0\n" + "x = inc(x + 0)\n" * 10_000 + "answer(x)"
    result = await run_plan(plan, [inc])
    assert result.output == len(result.critical_path) == 10_000
