"""Models are scripted."""

import dataclasses
import enum
import re

import pytest
from pydantic import SecretStr

from benchmarks import reuse
from planstream import Agent, Limits, PlanCache, tool
from planstream.models.protocol import text_of
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel


def agent_of(tools, plan, cache=None, **options):
    """Its planner fills `plan` with the last word of the task."""

    def reply(request):
        last = text_of(request.messages[-1])
        return (
            "Read."
            if "Results:" in last
            else "answer('afresh')"
            if "new plan" in last
            else plan.replace("@", last.split()[-1])
        )

    return Agent(ScriptedModel(reply), tools, strategy=Compiler(cache=cache or PlanCache()), **options)


async def model_calls(agent, *values, **options):
    return [(await agent.run(f"Do it for {value}", **options)).usage.model_calls for value in values]


async def test_a_plan_is_reused_for_new_values_once_it_has_been_written_twice(shop):
    agent = agent_of(shop.tools, "n_@ = add(@)\nanswer(f'After @ comes {n_@}')")
    assert await model_calls(agent, 11, 11, 25, 37, 400) == [1, 0, 1, 0, 1]
    assert (await agent.run("Do it for 48")).output == "After 48 comes 49"


@pytest.mark.parametrize(
    ("plan", "values", "calls"),
    [
        ("x = search('@')\njoin(x)", ["Oslo", "Rome", "Lima"], [2, 2, 1]),
        ("x_@ = search('@')\njoin(x_@)", ["Oslo", "Rome", "Lima"], [2, 2, 2]),
        ("answer(search('@'))", ["mugs", "caps", "pens"], [1, 1, 1]),
        ("answer(set_stock('@', 0))", ["Mug", "Cap", "Pen"], [1, 1, 1]),
        ("add(1)\nanswer('@ is prime')", [3, 5, 9], [1, 1, 1]),
        ("answer(search('@'))", ["3.11", "3.12", "3.13", "3.10"], [1, 1, 0, 1]),
        ("answer(@ * 2)", [3, 3, 5, 9], [1, 1, 1, 1]),
    ],
    ids=["joins", "misleading name", "plain word", "name in a write", "only said", "version", "no tool"],
)
async def test_on_any_doubt_it_plans(shop, plan, values, calls):
    assert await model_calls(agent_of(shop.tools, plan), *values) == calls


async def test_history_instructions_and_tools_keep_tasks_apart(shop):
    cache, plan = PlanCache(), "answer(add(@))"
    assert await model_calls(agent_of(shop.tools, plan, cache), 1, 2, 3) == [1, 1, 0]
    assert await model_calls(agent_of(shop.tools, plan, cache), 4) == [0]
    assert await model_calls(
        agent_of(shop.tools, plan, cache), 4, history=[{"role": "user", "content": "Hi"}]
    ) == [1]
    assert await model_calls(agent_of(shop.tools, plan, cache, instructions="Be kind."), 4) == [1]
    assert await model_calls(agent_of(shop.tools[1:], plan, cache), 4) == [1]


async def test_a_reused_plan_that_fails_falls_back_and_repeats_no_write(shop):
    stock = [1]
    tools = [*shop.tools, tool(lambda: stock.pop(), name="take", effect="read")]
    agent = agent_of(tools, "r = refund(@, 1)\nanswer([r, take()])", limits=Limits(replans=0))
    await model_calls(agent, 5120)
    assert (await agent.run("Do it for 5120")).output == "afresh"
    assert re.search(r"refund\(order_id=5120.*done", text_of(agent.model.requests[-1].messages[-1]))
    assert len(shop.writes) == 2
    stock.append(1)
    assert await model_calls(agent, 5120) == [1]


async def test_a_paused_run_goes_on_with_its_reused_plan_where_the_cache_is_empty(tmp_path):
    pay, plan = tool(lambda n: n, name="pay", effect="write", approval=True), "answer(pay(@))"
    await model_calls(agent_of([pay], plan, cache := PlanCache(), approve=lambda request: True), 3)
    await agent_of([pay], plan, cache, store=tmp_path / "db").run("Do it for 3", run_id="r")
    elsewhere = agent_of([pay], plan, store=tmp_path / "db")
    result = await elsewhere.run("Do it for 3", run_id="r", decisions={"pay#1": True})
    assert (result.output, result.usage.model_calls) == ("3", 0)


async def test_the_least_recently_used_wording_goes(shop):
    agent = agent_of(shop.tools, "answer(add(@))", PlanCache(size=2))
    assert await model_calls(agent, 1, 10, 1, 100, 1, 10) == [1, 1, 0, 1, 0, 1]


async def test_near_misses_are_wrong_only_where_a_value_changes_the_meaning():
    wrong = {task for task, outcome in (await reuse.outcomes("near_misses")).items() if outcome == "wrong"}
    assert wrong == {
        "How many people live in Mexico?",
        "Find news about Nothing",
    }
    assert set((await reuse.outcomes("recurring")).values()) == {"reused", "planned"}


@pytest.mark.parametrize("effect", ["write", None])
async def test_a_plan_that_writes_gets_no_new_values(effect):
    agent = agent_of([tool(lambda n: n, name="pay", effect=effect)], "answer(pay(@))")
    assert await model_calls(agent, 120, 250, 990, 120) == [1, 1, 1, 0]


Role = enum.Enum("Role", "USER ADMIN")


@dataclasses.dataclass
class Account:
    name: object
    role: Role = Role.USER


@pytest.mark.parametrize(
    "make",
    [str, lambda n: {"user": n}, Account, lambda n: Account("", Role(n)), lambda n: SecretStr(str(n))],
)
async def test_only_equal_deps_share_a_plan(shop, make):
    agent = agent_of(shop.tools, "answer(add(@))")
    assert [await model_calls(agent, 5, deps=make(n)) for n in (1, 2, 1)] == [[1], [1], [0]]


class Session:
    """Nothing but its address tells it from another."""


@pytest.mark.parametrize("deps", [Session(), Account(Session()), lambda: "alice"])
async def test_deps_that_have_no_plain_content_share_no_plan(shop, deps):
    assert await model_calls(agent_of(shop.tools, "answer(add(@))"), 5, 5, deps=deps) == [1, 1]


class Watching:
    async def wrap_model(self, request, call_next):
        return await call_next(request)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_hook_on_the_model_neither_reads_the_cache_nor_teaches_it(shop, is_nested):
    plain = agent_of(shop.tools, "answer(add(@))", cache := PlanCache())
    hooked = agent_of(shop.tools, "answer(add(@))", cache, hooks=[Watching()])
    if is_nested:
        hooked = agent_of([plain.as_tool("inner")], "answer(inner('Do it for @'))", hooks=[Watching()])
    calls = [await model_calls(agent, 5) for agent in (hooked, plain, plain, hooked)]
    assert calls == [[1 + is_nested], [1], [0], [1 + is_nested]]
