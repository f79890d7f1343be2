import pytest

from planstream import (
    Agent,
    AnswerText,
    CallStarted,
    Context,
    Limiter,
    LimitExceeded,
    Limits,
    RunFailed,
    run_plan,
    tool,
)
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, result_of, starts, states
from tests.talk import plan as tagged


def obeying(tools, **options):
    """An agent whose scripted planner takes its task for its plan."""
    return Agent(ScriptedModel(lambda request: tagged(request.messages[1]["content"])), tools, **options)


def test_three_levels_finish_at_concurrency_one(virtually):
    agent, plan = obeying(TOOLS[:1], output_type=int), "answer(wait(1, 1) + wait(1, 1, after=0))"
    for _ in range(3):
        agent = obeying([agent.as_tool(name="child")], output_type=int, limits=Limits(concurrency=1))
        plan = f"answer(child({plan!r}) + child({plan!r}))"
    result = virtually(lambda: agent.run(plan))
    assert (result.output, result.usage.model_calls, result.usage.tool_calls) == (16, 15, 30)
    assert sorted(node.started for node in result.nodes.values() if node.tool == "wait") == list(range(16))


async def test_a_childs_nodes_join_the_graph_and_events_but_share_no_variables():
    @tool(effect="read")
    def who(ctx: Context, n: int) -> str:
        return f"{ctx.deps}{n}"

    parent = obeying([obeying([who]).as_tool(name="child", description="Ask."), who])
    plan = "xs = [child(f'x = who({n})\\nanswer(x)') for n in [1, 2]]\nlast = who(len(xs))\nanswer(xs)"
    async with parent.stream(plan, deps="d") as run:
        events = [event async for event in run]
    result = run.result
    assert result.output == "".join(e.text for e in events if isinstance(e, AnswerText)) == '["d1", "d2"]'
    assert {e.node for e in events if isinstance(e, CallStarted)} == set(result.nodes) == set(result.graph)
    assert {("xs[1]/x", "xs[1]"), ("xs[1]/planner#1", "xs[1]"), ("xs[1]", "last")} <= set(result.graph.edges)
    assert result.nodes["xs[1]/x"].value == "d2"


async def test_the_tool_can_be_called_directly():
    assert await obeying([]).as_tool()("answer(1)") == "1"


def test_a_child_that_can_write_is_a_write(virtually):
    child = obeying(TOOLS).as_tool(name="child")
    result = result_of(
        virtually, "r = read(5)\nc = child('write(1)\\nanswer(1)')\nafter = read(1, 1)", tools=[child, *TOOLS]
    )
    assert (child.effect, starts(result)["c/write#1"], starts(result)["after"]) == ("write", 5, 6)
    with pytest.raises(ValueError, match='must be "write"'):
        obeying(TOOLS).as_tool(effect="read")


async def test_the_replanner_is_told_of_a_childs_writes(shop):
    child = obeying(shop.tools, limits=Limits(replans=0)).as_tool(name="child")
    model = ScriptedModel([tagged("child('refund(1, 5)\\nbroken()')")] * 2 + ["Sorry."])
    await Agent(model, [child]).run("task")
    assert shop.writes == [["refund", 1, 5.0]]
    assert "refund(order_id=1, amount=5): done" in model.requests[1].messages[-1]["content"]


def test_a_childs_timeout_cancels_its_calls_and_frees_their_slots(virtually):
    child = obeying(TOOLS[:1]).as_tool(name="child", timeout=2)
    plan = "c = attempt(child('a = wait(99)\\nb = wait(1, a)'), 0)\nd = wait(1, c)"
    result = result_of(virtually, plan, tools=[child, *TOOLS[:1]], limits=Limits(concurrency=1))
    assert (
        states(result).items() >= {"c": "failed", "c/a": "cancelled", "c/b": "cancelled", "d": "done"}.items()
    )
    assert starts(result)["d"] == 2


@pytest.mark.parametrize(
    "limit", [{"tool_calls": 7}, {"model_calls": 2}, {"tokens": 1500}, {"depth": 0}, {"seconds": 0.5}]
)
def test_limits_cover_all_that_is_nested(virtually, limit):
    child = obeying(TOOLS[:1]).as_tool(name="child")
    plan = "answer([attempt(child('answer([wait(1), wait(1)])'), 0) for i in range(5)])"
    result = result_of(virtually, plan, tools=[child], limits=Limits(**limit))
    assert isinstance(result.error, LimitExceeded)
    assert next(iter(limit)) in str(result.error)
    usage = result.usage
    spent = {
        "tool_calls": usage.tool_calls,
        "model_calls": usage.model_calls,
        "tokens": usage.input_tokens + usage.output_tokens,
    }
    assert all(spent.get(name, 0) <= most for name, most in limit.items())


async def test_a_childs_own_limit_fails_only_its_call(shop):
    child = obeying([shop.add], limits=Limits(tool_calls=1)).as_tool(name="child")
    assert (await run_plan("answer(attempt(child('add(add(1))'), 'gave up'))", [child])).output == "gave up"
    with pytest.raises(RunFailed, match="tool_calls=1"):
        await run_plan("child('add(add(1))')", [child])


async def test_an_idempotent_write_that_failed_is_tried_again_by_a_replan_with_its_key():
    keys = []

    @tool(effect="write", idempotent=True)
    def charge(ctx: Context, amount: int):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError

    plans = [tagged("charge(5)"), tagged("charge(5)", "x = 1 / 0"), tagged("charge(5)", "answer(1)")]
    await Agent(ScriptedModel(plans), [charge]).run("task")
    assert (len(keys), len(set(keys))) == (2, 1)


async def test_a_reworded_task_in_a_replan_does_not_repeat_a_childs_write(shop):
    child = obeying(shop.tools, limits=Limits(replans=0)).as_tool(name="child")
    plans = ["child('refund(1, 5)\\nbroken()')", "answer(child('refund(1, 5)\\nrefund(2, 5)\\nanswer(1)'))"]
    model = ScriptedModel([*map(tagged, plans), tagged("answer(child('answer(refund(2, 5))'))")])
    await Agent(model, [child]).run("task")
    assert "already made, as child#1/refund#1" in model.requests[2].messages[-1]["content"]
    assert shop.writes == [["refund", 1, 5.0], ["refund", 2, 5.0]]


async def test_two_children_of_one_plan_both_write(shop):
    await run_plan(
        "[child('answer(refund(1, 5))') for i in range(2)]", [obeying(shop.tools).as_tool("child")]
    )
    assert len(shop.writes) == 2


def test_a_retried_child_does_not_repeat_its_write(virtually):
    model = ScriptedModel([tagged("write(1)", "fail()"), tagged("w = write(1)", "answer(1)")])
    child = Agent(model, TOOLS, limits=Limits(replans=0)).as_tool("child", idempotent=True, retries=1)
    result = result_of(virtually, "c = child('go')\nanswer(c)", tools=[child])
    assert (result.output, result.nodes["c#2/w"].reused) == ("1", True)


def test_a_child_cannot_share_a_limiter_with_its_own_tools():
    limiter = Limiter(concurrency=1)
    with pytest.raises(ValueError, match="share a limiter"):
        obeying([tool(len, limiter=limiter)]).as_tool(limiter=limiter)
