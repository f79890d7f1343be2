"""Near a limit, a model is told so and can still answer. Every model here is scripted."""

import pytest

from planstream import Agent, LimitExceeded, Limits, tool
from planstream.models import ToolUse
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel

STRATEGIES = ["compiler", "llmcompiler", "native", "react", "codeact"]


@tool(effect="read")
async def page(n: int) -> str:
    return f"page {n} " + "word " * 200


def reader(strategy, *, each=1, obeys=True):
    """Reads on and on, until it is told that this is its last reply."""

    def reply(request):
        number, system = len(model.requests), text_of(request.messages[0])
        if "last reply" in text_of(request.messages[-1]) and obeys:
            return "answer('Enough.')" if strategy == "llmcompiler" else "Enough."
        if strategy == "llmcompiler" and "page(" not in system:
            return "REPLAN: more" if "REPLAN" in system else "Enough."
        numbers = [number * 100 + i for i in range(each)]
        code = "\n".join(f"p{n} = page({n})" for n in numbers)
        return {
            "compiler": f"<plan>\n{code}\njoin()\n</plan>",
            "llmcompiler": f"{code}\njoin()",
            "codeact": f"```python\n{code}\nprint(p{numbers[0]})\n```",
        }.get(strategy) or [ToolUse("page", f'{{"n": {n}}}', f"c{n}") for n in numbers]

    model = ScriptedModel(reply)
    model.price = {"input": 10, "output": 10}
    return model


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    "limit", [{"model_calls": 4}, {"tokens": 6000}, {"cost": 0.06}, {"tool_calls": 3}], ids=str
)
async def test_the_run_ends_in_an_answer(strategy, limit):
    agent = Agent(model := reader(strategy), [page], strategy=strategy, limits=Limits(replans=50, **limit))
    result = await agent.run("Read")
    assert result.output == "Enough."
    assert len(model.requests) > 1
    assert "last reply" not in str(result.messages)


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_so_does_one_that_asks_for_more_calls_than_are_left(strategy):
    agent = Agent(reader(strategy, each=5), [page], strategy=strategy, limits=Limits(tool_calls=3))
    result = await agent.run("Read")
    assert (result.output, result.usage.tool_calls) == ("Enough.", 3)


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_there_is_only_one_last_turn(strategy):
    model = reader(strategy, each=5, obeys=False)
    with pytest.raises(LimitExceeded, match="tool_calls=3"):
        await Agent(model, [page], strategy=strategy, limits=Limits(tool_calls=3)).run("Read")
    assert len(model.requests) == 2


async def test_results_are_shortened_to_leave_room_for_the_answer():
    agent = Agent(reader("native", each=30), [page], strategy="native", limits=Limits(tokens=6000))
    assert (await agent.run("Read")).output == "Enough."
