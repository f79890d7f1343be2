from langchain_core.tools import tool as langchain_tool

from planstream import plan_tool, run_plan, tool


async def test_a_plan_tool_is_a_plain_function_that_another_framework_takes(shop):
    wrapped = langchain_tool(plan_tool(shop.tools))
    assert (wrapped.name, list(wrapped.args)) == ("run_plan", ["plan"])
    assert "get_price(sku: str) -> float" in wrapped.description
    assert await wrapped.ainvoke({"plan": "answer(get_price('mug') * 2)"}) == "80.0"
    failure = await wrapped.ainvoke({"plan": "refund(1, 5)\nbroken()"})
    assert failure.startswith("Error: plan line 2: broken() failed")
    assert failure.endswith("refund(order_id=1, amount=5): done")


async def test_a_langchain_tool_is_a_tool_and_takes_options():
    @langchain_tool
    def scale(n: int, by: int = 2) -> dict:
        """Multiply."""
        return {"n": n * by}

    assert (await run_plan("answer(scale(scale(1).n, by=5).n)", [scale])).output == 10
    assert (await run_plan("scale(1)\nscale(n=1)", [tool(scale, effect="read")])).usage.tool_calls == 1
