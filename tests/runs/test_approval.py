"""Models are scripted."""

import anyio
import pytest

from benchmarks.player import Player
from planstream import Agent, JournalError, Limits, PlanstreamError, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from tests.clocked import states
from tests.strategies.conformance import REFUND, WITH_TOOLS, Desk
from tests.strategies.test_reflection import everything


@pytest.fixture
def tools(shop):
    return [*shop.tools[:-1], tool(shop.refund, effect="write", approval=True)]


async def test_the_callback_sees_the_exact_call_and_cannot_change_it(shop, tools):
    seen = []

    def approve(request):
        seen.append((request.node, request.tool, dict(request.args), request.kind))
        request.args["amount"] = 999
        return True

    await run_plan("paid = refund('1', get_price('mug'))", tools, approve=approve)
    assert (seen, shop.writes) == (
        [("paid", "refund", {"order_id": 1, "amount": 40}, "approval")],
        [["refund", 1, 40]],
    )


@pytest.mark.parametrize(
    ("approve", "problem"),
    [
        (None, "neither `approve` nor a `store`"),
        (lambda request: False, "it was denied"),
        (lambda request: "yes", "it was denied: yes"),
        (lambda request: None, "must return True, False"),
        (lambda request: 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_only_true_lets_it_run(shop, tools, approve, problem):
    with pytest.raises(RunFailed, match=problem):
        await run_plan("refund(1, 2)", tools, approve=approve)
    assert (await run_plan("answer(attempt(refund(1, 2), 'no'))", tools, approve=approve)).output == "no"
    assert shop.writes == []


def test_callbacks_overlap_and_hold_no_slot(virtually, shop):
    async def approve(request):
        await anyio.sleep(10)
        return True

    async def pay(order: int) -> None: ...

    tools = [tool(pay, effect="write", approval=True, resource="order:{order}")]
    result = virtually(
        lambda: run_plan("for n in (1, 2):\n    pay(n)", tools, approve=approve, limits=Limits(concurrency=1))
    )
    assert [(round(n.started), round(n.waits["approval"])) for n in result.nodes.values()] == [(10, 10)] * 2


async def test_a_pause_lets_the_rest_finish_and_lists_every_request(store, shop, tools):
    def run(**options):
        plan = "p = get_price('mug')\nrs = [attempt(refund(n, p), 'no') for n in (1, 2, 3)]\n"
        plan += "last = search(rs[2])\nanswer(rs)"
        return run_plan(plan, tools, store=store, run_id="r", **options)

    paused = await run()
    nodes = [request.node for request in paused.pending]
    assert [request.args["order_id"] for request in paused.pending] == [1, 2, 3]
    assert list(states(paused).values()) == ["done", *["pending"] * 4]
    with pytest.raises(PlanstreamError, match="paused at"):
        _ = paused.output
    assert [r.node for r in (await run(decisions={nodes[0]: True, nodes[2]: True})).pending] == nodes[1:2]
    assert shop.writes == [["refund", 1, 40]]
    assert (await run(decisions={nodes[1]: False})).output == ["refunded 40.00", "no", "refunded 40.00"]
    assert shop.writes == [["refund", 1, 40], ["refund", 3, 40]]


@pytest.mark.parametrize(
    ("decisions", "problem"),
    [({"p": True, "q": True}, "has not asked about 'q'"), ({"p": 1}, "must be one of True, False")],
)
async def test_a_wrong_decision_changes_nothing(tmp_path, shop, tools, decisions, problem):
    options = {"store": tmp_path / "db", "run_id": "r"}
    await run_plan("p = refund(1, 2)", tools, **options)
    with pytest.raises(JournalError, match=problem):
        await run_plan("p = refund(1, 2)", tools, decisions=decisions, **options)
    assert (len((await run_plan("p = refund(1, 2)", tools, **options)).pending), shop.writes) == (1, [])
    with pytest.raises(ValueError, match="needs the `store`"):
        await run_plan("p = refund(1, 2)", tools, decisions=decisions)


async def test_a_decision_does_not_cover_other_arguments(tmp_path, shop, tools):
    def run(amount, **options):
        def strategy(scope, task):
            return scope.call("refund", order_id=1, amount=amount)

        return Agent(ScriptedModel([]), tools, strategy=strategy, store=tmp_path / "db").run(
            "t", run_id="r", **options
        )

    (request,) = (await run(2)).pending
    with pytest.raises(JournalError, match="no longer comes to refund#1"):
        await run(200, decisions={request.node: True})
    assert shop.writes == []
    await run(2, decisions={request.node: True})
    assert shop.writes == [["refund", 1, 2]]


@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("decision", [True, "That is too much."])
async def test_every_strategy_pauses_inside_a_nested_agent_and_hears_a_denial(tmp_path, name, decision):
    desk, model = Desk(approval=True), Player(REFUND).model()
    clerk = Agent(model, desk.tools, strategy=name).as_tool("clerk")
    options = {"inputs": {"task": REFUND.task}, "store": tmp_path / "db", "run_id": "r"}
    (request,) = (await run_plan("c = clerk(task)", [clerk], **options)).pending
    assert (request.node.startswith("c/"), request.args["amount"], desk.calls) == (True, 54, 2)
    result = await run_plan("c = clerk(task)", [clerk], decisions={request.node: decision}, **options)
    assert (result.pending, desk.refunds) == ([], [(5120, 54)] if decision is True else [])
    assert decision is True or decision in everything(model)


async def test_a_run_pauses_though_an_agent_queues_behind_the_one_that_waits(tmp_path, shop):
    model = ScriptedModel(lambda request: "answer(add(1))")
    helper = Agent(model, [tool(shop.add, approval=True)]).as_tool(concurrency=1)
    assert len((await run_plan("agent('a')\nagent('b')", [helper], store=tmp_path / "db")).pending) == 1
