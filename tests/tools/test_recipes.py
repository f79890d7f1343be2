"""Models are scripted."""

from pathlib import Path

import pytest

from planstream import Agent, PlanError, Recipe, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel

SAMPLE = Path(__file__).with_name("recipe-1.plan")
REPLY = '''Here is the plan:
<plan>
order = get_order(order_id=5120)  # look it up
prices = [get_price(sku=i.sku) for i in order.items]
found = f"{search('about 5120')}"
answer(f"""Order 5120, not 51200:
{sum(prices):.2f} for {found}""")
</plan>'''


async def answered(shop, *replies):
    return await Agent(ScriptedModel(replies), shop.tools).run("Price order 5120")


async def test_a_plan_that_worked_becomes_a_tool_with_no_planner(shop, tmp_path):
    Recipe.from_result(await answered(shop, REPLY), "price_order", {"order_id": 5120}).save(
        tmp_path / "r.plan"
    )
    recipe = Recipe.load(tmp_path / "r.plan")
    assert "    order = get_order(order_id=order_id)  # look it up\n" in recipe.text
    made = recipe.as_tool(shop.tools)
    assert (made.effect, made.description) == ("read", "Does tasks such as: Price order 5120")
    assert await made("7781") == "Order 7781, not 51200:\n57.50 for <about 7781>"
    result = await run_plan("a = add(7780)\np = price_order(a)", [*shop.tools, made])
    assert (result.usage.model_calls, ("a", "p/order") in result.graph.edges) == (0, True)


async def test_the_sample_opens_and_is_a_write(shop):
    made = Recipe.load(SAMPLE).as_tool(shop.tools)
    assert (made.effect, made.parameters["required"]) == ("write", ["order_id"])
    assert ((await run_plan("answer(refund_order(5120))", [made])).output, shop.writes) == (
        "refunded 120.00",
        [["refund", 5120, 120]],
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
        lambda t: t.replace("    ", "\t"),
        lambda t: t.partition("\n")[2],
    ],
)
async def test_it_may_be_edited_as_people_do(shop, change):
    assert await Recipe(change(SAMPLE.read_text())).as_tool(shop.tools)(5120, share=0.5) == "refunded 60.00"


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("i.sku", "i.skew", 5, "no field 'skew'"),
        ("get_price", "get_prize", 5, "Did you mean 'get_price'"),
        ("total * share", "total * part", 6, "part"),
        ("order_id: int", "order_id: integer", 2, "no type 'integer'"),
        ("1.0", "open('x')", 2, "must be a literal"),
        ("share:", "*, share:", 2, "plain names"),
        ("recipe 1", "recipe 2", 1, "Upgrade"),
        ("    answer", "answer", 6, "one function"),
        ("-> str:", "-> str", 2, "expected ':'"),
    ],
)
def test_a_wrong_edit_is_refused_at_its_line(shop, old, new, line, says):
    with pytest.raises(PlanError, match=says) as caught:
        Recipe(SAMPLE.read_text().replace(old, new)).as_tool(shop.tools)
    assert caught.value.line == line


@pytest.mark.parametrize(
    ("replies", "parameters", "says"),
    [
        (["answer(get_order(5120))"], {"n": 99}, "does not hold 99"),
        (["answer(add(1, 1))"], {"a": 1, "b": 1}, "one value"),
        (["n = get_order(5120)\nanswer(n)"], {"n": 5120}, "assigns to 'n'"),
        (["<plan>broken()</plan>", "answer(get_order(5120))"], {}, "first plan"),
        (["It is 40."], {}, "no step"),
        (['1. search("x")\n2. join()', "Done."], {}, "another dialect"),
    ],
)
async def test_what_cannot_become_one_says_why(shop, replies, parameters, says):
    with pytest.raises(ValueError, match=says):
        Recipe.from_result(await answered(shop, *replies), "name", parameters)


async def test_one_that_joins_gives_what_a_joiner_would_read(shop):
    recipe = Recipe("def look(key: str):\n    x = lookup(key)\n    join(x.owner.name)")
    assert await recipe.as_tool(shop.tools)(key="a") == 'x.owner.name -> "Zoë"'


async def test_an_untrusted_argument_still_needs_approval(shop):
    note = tool(lambda: 5120, name="note", effect="read", untrusted=True)
    with pytest.raises(RunFailed, match="untrusted"):
        await run_plan("refund_order(note())", [note, Recipe.load(SAMPLE).as_tool(shop.tools)])
    assert shop.writes == []


async def test_its_result_is_held_to_its_type():
    made = Recipe("def count() -> int:\n    answer('many')").as_tool([])
    with pytest.raises(RunFailed, match="broke its contract"):
        await run_plan("count()", [made])
