from benchmarks.selection import measure, tasks_of
from planstream import Agent, Limits, tool
from planstream.testing import ScriptedModel


def many_tools(shop):
    return [*(tool(lambda: 0, name=f"filler_{i}") for i in range(300)), *shop.tools]


async def test_the_planner_is_shown_the_relevant_tools_and_can_ask_for_more(shop):
    model = ScriptedModel(["MORE_TOOLS: pay money back", "answer(refund(1, get_price('mug')))", "Hello."])
    agent = Agent(model, many_tools(shop), limits=Limits(replans=0))
    assert (await agent.run("What is the price of a mug?")).output == "refunded 40.00"
    await agent.run("Another task")
    first, second, other = (
        [message["content"] for message in request.messages] for request in model.requests
    )
    assert first[1].startswith("Tools:\nget_price(")
    assert (first[1].count("\nfiller_") < 30, "refund(" in first[1]) == (True, False)
    assert second[-1].startswith("More tools:\nrefund(")
    assert first[0] == other[0]  # so it stays cached


def test_recall_on_the_public_tool_sets(public_data):
    recalls = {name: measure(tools, tasks, 30)[0] for name, (tools, tasks) in tasks_of(public_data).items()}
    assert min(recalls.values()) > 0.9, recalls
