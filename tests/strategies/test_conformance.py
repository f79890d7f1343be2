"""What every strategy must do. The model is scripted."""

import asyncio
import itertools

import anyio
import networkx as nx
import psutil
import pytest

from benchmarks.player import Player, Script
from planstream import Agent, AnswerText, LimitExceeded, Limits, PlanstreamError
from planstream.models.protocol import text_of
from planstream.strategies import Decompose, Hybrid, PlanExecute, Reflect, Reflexion
from planstream.testing import ScriptedModel
from tests.conftest import on_trio
from tests.strategies.conformance import ALL, REFUND, WITH_TOOLS, Desk

every_strategy = pytest.mark.parametrize("name", ALL)
with_tools = pytest.mark.parametrize("name", WITH_TOOLS)


def refunds_of(*names):
    return [(5120, 54)] if all(name in WITH_TOOLS for name in names) else []


async def outcome_of(run):
    try:
        return await run, None
    except PlanstreamError as error:
        return error.result, error


@every_strategy
async def test_it_refunds_54_once_and_each_call_is_a_node(name):
    desk, model = Desk(), Player(REFUND).model()
    async with Agent(model, desk.tools, strategy=name).stream(REFUND.task) as run:
        said = "".join([event.text async for event in run if isinstance(event, AnswerText)])
    result = run.result
    assert result.output == said == result.messages[-1]["content"] == "Refunded 54.00."
    assert desk.refunds == refunds_of(name)
    made = [node.kind for node in result.nodes.values() if node.attempts]
    assert made.count("model") == result.usage.model_calls == len(model.requests)
    assert made.count("tool") == result.usage.tool_calls == desk.calls
    assert set(result.graph) == set(result.nodes)
    assert nx.is_directed_acyclic_graph(result.graph)


@every_strategy
def test_it_runs_on_trio_with_one_slot(name):
    desk = Desk()
    agent = Agent(Player(REFUND).model(), desk.tools, strategy=name, limits=Limits(concurrency=1))
    assert on_trio(lambda: agent.run(REFUND.task), virtual=False).output == REFUND.answer
    assert (desk.refunds, desk.most_running <= 1) == (refunds_of(name), True)


@every_strategy
async def test_the_answer_has_the_type_asked_for(name):
    script = Script("What is the fee?", [[("get_fee", {})]], "0.1")
    agent = Agent(Player(script).model(), Desk().tools, strategy=name, output_type=float)
    assert (await agent.run(script.task)).output == 0.1


@every_strategy
@pytest.mark.parametrize("limit", ["model_calls", "tool_calls", "tokens"])
async def test_every_smaller_limit_holds(name, limit):
    def spent(result):
        usage = result.usage
        return usage.input_tokens + usage.output_tokens if limit == "tokens" else getattr(usage, limit)

    needed = spent(await Agent(Player(REFUND).model(), Desk().tools, strategy=name).run(REFUND.task))
    for most in range(0, needed, max(needed // 5, 1)):
        model = Player(REFUND).model()
        agent = Agent(model, Desk().tools, strategy=name, limits=Limits(**{limit: most}))
        try:
            result, problem = await agent.run(REFUND.task), ""
        except LimitExceeded as error:
            result, problem = error.result, str(error)
        was_told = limit == "tool_calls" and "last reply" in str(model.requests[-1].messages[-1])
        assert f"{limit}={most}" in problem if problem else was_told
        assert spent(result) <= most


@every_strategy
def test_the_time_limit_holds(virtually, name):
    agent = Agent(Player(REFUND).model(first_token=60), Desk().tools, strategy=name, limits=Limits(seconds=5))
    with pytest.raises(LimitExceeded, match="seconds=5") as caught:
        virtually(lambda: agent.run(REFUND.task))
    assert {node.state for node in caught.value.result.nodes.values()} == {"cancelled"}


@every_strategy
async def test_cancellation_leaves_nothing(name):
    desk, tasks, children = Desk(), asyncio.all_tasks(), psutil.Process().children()
    desk.entered = anyio.Event()
    model = Player(REFUND).model(first_token=0 if name in WITH_TOOLS else 1000)
    async with Agent(model, desk.tools, strategy=name).stream(REFUND.task) as run:
        await (desk.entered.wait() if name in WITH_TOOLS else anext(run))
    assert (asyncio.all_tasks(), desk.running, desk.refunds) == (tasks, 0, [])
    assert [child for child in psutil.Process().children() if child not in children] == []
    assert {node.state for node in run.result.nodes.values()} <= {"done", "cancelled"}


@with_tools
async def test_a_failing_tool_is_information_for_a_model(name):
    script = Script("Look up order 1.", [[("get_order", {"order_id": 1})]], "It is down.")
    desk, model = Desk(), Player(script).model()
    desk.broken = True
    assert (await Agent(model, desk.tools, strategy=name).run(script.task)).output == "It is down."
    assert any("service is down" in text_of(m) for request in model.requests for m in request.messages)


@every_strategy
@pytest.mark.parametrize(
    "malformed", ["", "Action: get_order(", '{"steps": [{"id": ', "```python\nx = (\n```"]
)
async def test_a_malformed_reply_at_any_point_ends_well_or_in_a_plain_error(name, malformed):
    player, answered = Player(REFUND), 0
    calls = (await Agent(player.model(), Desk().tools, strategy=name).run(REFUND.task)).usage.model_calls
    for wrong in [*({n} for n in range(1, min(calls, 12) + 1)), range(10_000)]:
        count = itertools.count(1)

        def reply(request, wrong=wrong, count=count):
            return malformed if next(count) in wrong else player(request)

        desk, model = Desk(), ScriptedModel(reply)
        result, error = await outcome_of(Agent(model, desk.tools, strategy=name).run(REFUND.task))
        assert desk.refunds in ([], [(5120, 54)])
        assert result.output != ""
        answered += error is None
    assert answered >= min(calls, 12)


@every_strategy
@pytest.mark.parametrize("outer", WITH_TOOLS)
async def test_it_works_as_a_tool_of_every_other(name, outer):
    desk = Desk()
    inner = Agent(Player(REFUND).model(), desk.tools, strategy=name).as_tool("clerk")
    script = Script("Delegate it.", [[("clerk", {"task": REFUND.task})]], "Delegated.")
    agent = Agent(
        Player(script).model(), [inner], strategy=outer, limits=Limits(concurrency=1, model_calls=999)
    )
    result = await agent.run(script.task)
    assert (result.output, desk.refunds) == ("Delegated.", refunds_of(name))
    assert [node.value for node in result.nodes.values() if node.tool == "clerk" and node.attempts] == [
        REFUND.answer
    ]


@every_strategy
@pytest.mark.parametrize(
    "outer", [PlanExecute, Hybrid, Reflexion, Reflect, lambda name: Decompose(worker=name)]
)
async def test_it_works_as_the_worker_of_every_other(name, outer):
    desk = Desk()
    agent = Agent(Player(REFUND).model(), desk.tools, strategy=outer(name), limits=Limits(model_calls=999))
    assert ((await agent.run(REFUND.task)).output, desk.refunds) == (REFUND.answer, refunds_of(name))
