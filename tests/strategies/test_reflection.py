"""Actors and critics are scripted."""

import json

import pytest

from benchmarks.player import Player, Script, role_of
from planstream import Agent, tool
from planstream.models.protocol import text_of
from planstream.strategies import ReAct, Reflect
from planstream.testing import ScriptedModel
from tests.strategies.conformance import REFUND, WITH_TOOLS, Desk


def verdict(right, **more):
    return json.dumps({"evidence": "LONG EVIDENCE", "right": right, "advice": "Mind the coupon.", **more})


def everything(model):
    return "\n".join(text_of(message) for request in model.requests for message in request.messages)


async def reflect(tools, replies, verdicts, **options):
    actor, critic = ScriptedModel([*replies, "Action: Finish[ok]"]), ScriptedModel(verdicts)
    await Agent(actor, tools, strategy=Reflect(ReAct(native=False), critic=critic, **options)).run("task")
    assert len(critic.requests) == len(verdicts)
    return everything(actor), everything(critic)


@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("right", [True, False])
async def test_a_marked_tool_waits_for_the_critic_under_every_strategy(name, right):
    desk, player = Desk(reflect=True), Player(REFUND)
    model = ScriptedModel(lambda request: verdict(right) if role_of(request) == "critic" else player(request))
    await Agent(model, desk.tools, strategy=name).run(REFUND.task)
    assert desk.refunds == ([(5120, 54)] if right else [])
    assert "LONG EVIDENCE" not in everything(model)
    assert ("Mind the coupon." in everything(model)) == (not right)


async def test_no_trigger_no_call(shop):
    await reflect(shop.tools, ["Action: add(1)", "Action: refund(1, 2)"], [])
    assert shop.writes == [["refund", 1, 2]]


async def test_a_repeated_write_can_be_stopped(shop):
    _, critic = await reflect(shop.tools, ["Action: refund(1, 2)"] * 2, [verdict(False)])
    assert (shop.writes, "refunded 2.00" in critic) == ([["refund", 1, 2]], True)


async def test_an_error_comes_with_advice(shop):
    actor, critic = await reflect(shop.tools, ["Action: broken()"], [verdict(False)])
    assert "service is down" in critic
    assert "service is down A critic says: Mind the coupon." in actor


async def test_a_choice_goes_to_the_critic(shop):
    actor, critic = await reflect(
        shop.tools, ['Action: choose("Which?", ["post", "courier"])'], [verdict(True)]
    )
    assert "- courier" in critic
    assert "Observation: A critic says: Mind the coupon." in actor


async def test_a_replaced_step_is_never_seen(shop):
    tools = [tool(shop.get_price, effect="read"), tool(shop.refund, effect="write", reflect=True)]
    fixes = [
        verdict(False, arguments={"sku": "mug"}),
        verdict(False, arguments={"order_id": 1, "amount": 30}),
    ]
    actor, _ = await reflect(
        tools, ["Action: get_price('mugg')", "Action: refund(1, 999)"], fixes, replace=True
    )
    assert 'Action: get_price(sku="mug")\nObservation: 40.0' in actor
    assert ("mugg" in actor, "999" in actor, shop.writes) == (False, False, [["refund", 1, 30]])


async def test_a_correction_cannot_double_a_write_in_a_replan(shop):
    planner = ScriptedModel(["refund(1, 999)\nanswer(broken())", "answer(refund(1, 999))", "Paid."])
    critic = ScriptedModel(lambda request: verdict(False, arguments={"order_id": 1, "amount": 30}))
    tools = [tool(shop.broken, effect="read"), tool(shop.refund, effect="write", reflect=True)]
    strategy = Reflect("compiler", critic=critic, on=["tool"], replace=True)
    assert (await Agent(planner, tools, strategy=strategy).run("task")).output == "Paid."
    assert (shop.writes, 'was: "refunded 30.00"' in everything(planner)) == ([["refund", 1, 30]], True)


async def test_a_critic_that_gives_no_verdict_lets_nothing_through():
    desk, player = Desk(reflect=True), Player(Script("Pay.", REFUND.rounds[1:], "No."))
    await Agent(player.model(), desk.tools, strategy=Reflect(critic=ScriptedModel(["?", "?"]))).run("Pay.")
    assert desk.refunds == []
