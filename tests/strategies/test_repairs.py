"""`Limits.replans` bounds the repairs in a row, under each strategy that repairs. Models are scripted."""

import json

import pytest

from planstream import Agent, LimitExceeded, Limits, ModelError, PlanError, RunFailed, tool
from planstream.models import ToolUse
from planstream.strategies import Hybrid, PlanExecute, ReAct
from planstream.testing import ScriptedModel
from tests.talk import plan


def steps(number, tool="add"):
    return json.dumps({"steps": [{"id": number, "text": f"Call {tool}."}]})


async def executor(scope, task):
    """Makes the one call that its step names."""
    return str(await scope.call(task.text.split()[3].rstrip("."), a=int(task.text.split()[1][0])))


def with_limits(replans):
    """With nothing set it must behave as with the default spelt out."""
    return {"limits": Limits() if replans is None else Limits(replans=replans)}


each_bound = pytest.mark.parametrize(("replans", "most"), [(None, 2), (2, 2), (0, 0), (3, 3)])
# A strategy, a reply that needs a repair and its error, and the replies that then answer "2".
MISTAKES = {
    "compiler": ("compiler", plan("broken()"), RunFailed, ["2"]),
    "auto": ("auto", plan("oops()"), PlanError, ["2"]),
    "llmcompiler": ("llmcompiler", "broken()", RunFailed, ["answer(2)"]),
    "rewoo": ("rewoo", "#E1 = oops(1)", PlanError, ["#E1 = add(1)", "2"]),
    "native": ("native", "", ModelError, ["2"]),
    "react": (ReAct(native=False), "Hm.", ModelError, ["Action: Finish[2]"]),
}


@each_bound
@pytest.mark.parametrize(("strategy", "mistake", "error", "ending"), MISTAKES.values(), ids=MISTAKES)
async def test_so_many_repairs_are_made_and_no_more(shop, strategy, mistake, error, ending, replans, most):
    def agent(count):
        model = ScriptedModel([mistake] * count + ending)
        return Agent(model, shop.tools, strategy=strategy, **with_limits(replans))

    assert (await agent(most).run("task")).output == "2"
    with pytest.raises(error) as caught:
        await agent(most + 1).run("task")
    assert caught.value.result.usage.model_calls == most + 1


@each_bound
@pytest.mark.parametrize(("strategy", "review"), [(PlanExecute, []), (Hybrid, ["{}"])])
async def test_so_many_failed_steps_are_repaired_and_no_more(shop, strategy, review, replans, most):
    def agent(count):
        repairs = [steps(n + 2, "broken") for n in range(count)]
        model = ScriptedModel([steps(1, "broken"), *review, *repairs, '{"answer": "No."}'])
        return Agent(model, shop.tools, strategy=strategy(executor), **with_limits(replans))

    assert (await agent(most).run("task")).output == "No."
    with pytest.raises(LimitExceeded, match=f"replans={most}"):
        await agent(most + 1).run("task")


@each_bound
@pytest.mark.parametrize(
    ("strategy", "mistake", "progress", "ending"),
    [
        ("compiler", plan("broken()"), plan("join(1)"), "2"),
        ("auto", plan("broken()"), plan("join(1)"), "2"),
        ("native", "", [ToolUse("add", '{"a": 1}')], "2"),
        (
            ReAct(native=False, max_turns=None, detect_loops=False),
            "Hm.",
            "Action: add(1)",
            "Action: Finish[2]",
        ),
    ],
)
async def test_a_turn_that_goes_well_is_no_repair_and_starts_the_count_again(
    shop, strategy, mistake, progress, ending, replans, most
):
    model = ScriptedModel([*[mistake] * most, progress] * 4 + [ending])
    result = await Agent(model, shop.tools, strategy=strategy, **with_limits(replans)).run("task")
    assert result.output == "2"


@pytest.mark.parametrize(
    ("strategy", "replies"),
    [
        ("compiler", [plan("pay(1)"), plan("pay(2)"), "No."]),
        ("llmcompiler", ["pay(1)", "pay(2)", "answer('No.')"]),
        ("native", [[ToolUse("pay", '{"a": 1}')], [ToolUse("pay", '{"a": 2}')], "No."]),
        ("react", ["Action: pay(1)", "Action: pay(2)", "Action: Finish[No.]"]),
        ("codeact", ["```python\npay(1)\n```", "```python\npay(2)\n```", "No."]),
        (PlanExecute(executor), [steps(1, "pay"), steps(2, "pay"), '{"answer": "No."}']),
    ],
)
async def test_a_denial_is_no_repair(strategy, replies):
    asked, pay = [], tool(lambda a: None, name="pay", effect="write", approval=True)
    options = {"limits": Limits(replans=0), "approve": lambda request: bool(asked.append(request.tool))}
    result = await Agent(ScriptedModel(replies), [pay], strategy=strategy, **options).run("task")
    assert (result.output, asked, result.usage.tool_calls) == ("No.", ["pay", "pay"], 0)
