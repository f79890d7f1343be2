"""The critical path and the time in series. Models are scripted."""

import random

import anyio
import pytest

from planstream import Agent, Limits, run_plan, tool
from planstream.testing import ScriptedModel
from tests.conftest import on_asyncio
from tests.talk import plan


async def work(seconds: float, after: object = None, fails: bool = False) -> float:
    await anyio.sleep(seconds)
    if fails:
        raise ConnectionError
    return seconds


TOOLS = [tool(work, name="read", effect="read"), tool(work, name="write", effect="write")]


def random_agent(rng, *, nested=True):
    def reply(endings):
        steps = []
        for n in range(rng.randint(1, 6)):
            after = f"v{rng.randrange(n)}" if n and rng.random() < 0.5 else None
            name = rng.choice(["read", "read", "write", *["helper"] * nested])
            given = (
                f"str([{rng.random()}, {after}])" if name == "helper" else f"{rng.uniform(0.1, 3)}, {after}"
            )
            steps.append(f"v{n} = {name}({given})")
        return plan(*steps, rng.choice(endings))

    again = ["join(v0)", f"read({rng.uniform(0.1, 2)}, fails=True)", "answer(v0 / 0)", "answer(missing)"]
    replies = [*(reply(again) for _ in range(rng.randint(nested, 3))), reply(["answer(1)"])]

    def scripted(request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return replies[turn] if turn < len(replies) else plan("answer(1)")  # the last had a write refused

    tools = [*TOOLS, random_agent(rng, nested=False).as_tool("helper")] if nested else TOOLS
    tools = tools if nested else [TOOLS[0], TOOLS[0].with_options(name="write")]
    model = ScriptedModel(scripted, first_token=0.5, tokens_per_second=rng.choice([20, 60, 200]))
    return Agent(model, tools, limits=Limits(replans=9, model_calls=500, concurrency=rng.choice([1, 2, 64])))


def test_the_steps_of_the_critical_path_add_up_to_the_run():
    for seed in range(150):
        trace = on_asyncio(lambda seed=seed: random_agent(random.Random(seed)).run("Go"))._trace()
        assert sum(trace["critical_seconds"]) == pytest.approx(trace["seconds"], rel=0.01), seed


def test_the_path_goes_through_a_planner_and_the_failure_that_caused_a_repair():
    model = ScriptedModel(
        [plan("read(1)", "x = read(2, fails=True)"), plan("answer(read(3))")], first_token=1
    )
    trace = on_asyncio(lambda: Agent(model, TOOLS).run("Go"))._trace()
    steps = dict(zip(trace["critical_path"], trace["critical_seconds"], strict=True))
    assert steps == pytest.approx({"planner#1": 1, "x": 2, "planner#2": 1, "read#2": 3})


async def gives_way(n: int) -> None:
    await anyio.sleep(0)


@pytest.mark.parametrize("instant", [lambda n: None, gives_way])
async def test_waiting_for_a_thread_or_the_loop_is_no_time_in_a_call(instant):
    result = await run_plan("[f(n) for n in range(1000)]", [tool(instant, name="f", effect="read")])
    spans = sum(node.ended - node.started for node in result.nodes.values())
    assert result._trace()["serial_seconds"] < spans / 2
