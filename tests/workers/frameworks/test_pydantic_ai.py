"""pydantic-ai's tools here, and plans in its agents. Models are scripted."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import anyio
import pydantic_ai
import pytest
from pydantic import BaseModel
from pydantic_ai import FunctionToolset, ModelResponse, RunContext, TextPart, ToolCallPart, ToolReturn
from pydantic_ai.models.function import FunctionModel

from planstream import Rejected, RunFailed, Store, plan_tool, run_plan, tool
from planstream.testing import ScriptedModel


@dataclass
class Shop:
    rate: int = 2
    sold: list = field(default_factory=list)


class Price(BaseModel):
    cents: int


def price(ctx: RunContext[Shop], item: str) -> Price:
    """What it costs."""
    return Price(cents=len(item) * ctx.deps.rate)


async def sell(ctx: RunContext[Shop], at: Price) -> ToolReturn:
    ctx.deps.sold.append(at.cents)
    return ToolReturn(ctx.prompt or "sold")


@pytest.mark.parametrize(
    "given",
    [
        price,
        tool(price, effect="read"),
        pydantic_ai.Tool(price),
        tool(pydantic_ai.Tool(price), effect="read"),
        FunctionToolset([price]),
        FunctionToolset([pydantic_ai.Tool(price, name="cost")]).renamed({"price": "cost"}),
    ],
)
async def test_each_form_of_a_tool_gets_the_runs_deps(given):
    shop = Shop()
    text = "p = price('mug')\nanswer([p.cents, sell(p.cents)])"
    assert (await run_plan(text, [given, pydantic_ai.Tool(sell)], deps=shop)).output == [6, "sold"]
    assert shop.sold == [6]


@pytest.mark.parametrize(
    "given", [pydantic_ai.Tool(sell, requires_approval=True), FunctionToolset([sell]).approval_required()]
)
async def test_a_tool_that_needs_approval_there_never_runs_without_it_here(given):
    shop = Shop()
    with pytest.raises(RunFailed, match="needs approval"):
        await run_plan("sell(cents=1)", [given], deps=shop)
    assert not shop.sold


def restock(ctx: RunContext[Shop]) -> None:
    raise pydantic_ai.ModelRetry("name an item")


@pytest.mark.parametrize(
    "given",
    [
        restock,
        pydantic_ai.Tool(restock),
        FunctionToolset([restock]),
        tool(restock, worker=ThreadPoolExecutor(1)),
    ],
)
async def test_a_tools_model_retry_says_that_it_changed_nothing(given):
    with pytest.raises(RunFailed, match="Rejected: name an item") as caught:
        await run_plan("restock()", [given])
    assert isinstance(caught.value.__cause__, Rejected)


async def test_the_model_retry_that_stands_for_a_timeout_does_not():
    async def hang() -> None:
        await anyio.sleep_forever()

    with pytest.raises(RunFailed, match="ModelRetry: Timed out") as caught:
        await run_plan("hang()", [pydantic_ai.Tool(hang, timeout=0.001)])
    assert not isinstance(caught.value.__cause__, Rejected)


async def test_prepare_is_asked_at_each_call_and_a_filter_on_deps_is_refused():
    given = pydantic_ai.Tool(price, prepare=lambda ctx, definition: definition if ctx.deps.rate else None)
    with pytest.raises(RunFailed, match="not available"):
        await run_plan("price('mug')", [given], deps=Shop(rate=0))
    with pytest.raises(TypeError, match=r"run\(\.\.\., tools="):
        await run_plan("price('mug')", [FunctionToolset([price]).filtered(lambda ctx, _: ctx.deps.rate)])


async def test_its_agent_gains_plans_with_its_own_deps(tmp_path):
    def reply(messages, info):
        if len(messages) > 1:
            return ModelResponse([TextPart(messages[-1].parts[0].content)])
        assert list(info.function_tools[0].parameters_json_schema["properties"]) == ["plan"]
        text = "answer(sell(price(extract('a mug', item=str).item).cents))"
        return ModelResponse([ToolCallPart("run_plan", {"plan": text}, "call_0")])

    asked, shop, db = [], Shop(), tmp_path / "runs.db"
    plans = plan_tool(
        [price, tool(pydantic_ai.Tool(sell), effect="write", approval=True)],
        host="pydantic-ai",
        approve=lambda request: not asked.append(request.args),
        model=ScriptedModel(lambda request: '{"item": "mug"}'),
        store=db,
    )
    agent = pydantic_ai.Agent(FunctionModel(reply), tools=[plans], deps_type=Shop)
    for _ in range(2):  # the same call id and plan, in another conversation, is another run
        assert (await agent.run("Sell a mug", deps=shop)).output == "Sell a mug"
    assert (shop.sold, asked[0], len(Store(db).runs())) == ([6, 6], {"cents": 6}, 2)
