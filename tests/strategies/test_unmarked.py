"""What each strategy makes of a tool that has no `effect`. Models are scripted."""

import anyio
import pytest

from planstream import Agent, tool
from planstream.models import ToolUse
from planstream.models.protocol import text_of
from planstream.strategies import LATS, Auto, CodeAct, Decompose, PlanExecute, ReAct, Reflect, Reflexion
from planstream.testing import ScriptedModel
from tests.clocked import starts
from tests.talk import plan


def as_native(*numbers):
    return [ToolUse("look", f'{{"n": {n}}}') for n in numbers]


def as_actions(*numbers):
    return "\n".join(f"Action: look({n})" for n in numbers)


in_a_batch = pytest.mark.parametrize(
    ("strategy", "batch"), [("native", as_native), ("react", as_native), (ReAct(native=False), as_actions)]
)


async def look(n: int) -> int:
    await anyio.sleep(1)
    return n


def tool_starts(result):
    return [at for name, at in starts(result).items() if result.nodes[name].kind == "tool"]


@in_a_batch
@pytest.mark.parametrize(("options", "times"), [({}, [0, 0, 0]), ({"effect": "write"}, [0, 1, 2])])
def test_its_calls_in_one_batch_overlap_as_those_of_a_marked_write_do_not(
    virtually, strategy, batch, options, times
):
    model = ScriptedModel([batch(1, 2, 3), "Final Answer: Done."])
    result = virtually(lambda: Agent(model, [tool(look, **options)], strategy=strategy).run("task"))
    assert tool_starts(result) == times


def test_its_calls_in_a_plan_wait_for_each_other_and_a_warning_names_it(virtually):
    model = ScriptedModel([plan("answer([look(1), look(2), look(3)])")])
    with pytest.warns(RuntimeWarning, match="look"):
        result = virtually(lambda: Agent(model, [look]).run("task"))
    assert tool_starts(result) == [0, 1, 2]


@in_a_batch
@pytest.mark.parametrize("raises", [False, True])
async def test_in_a_batch_it_runs_whenever_it_is_asked_for(strategy, batch, raises):
    calls = []

    def look(n: int) -> int:
        calls.append(n)
        if raises:
            raise TimeoutError(len(calls))
        return len(calls)

    model = ScriptedModel([batch(1), batch(1), batch(1, 2), "Final Answer: Done."])
    result = await Agent(model, [look], strategy=strategy).run("task")
    assert (result.pending, sorted(calls)) == ([], [1, 1, 1, 2])


@pytest.mark.parametrize(
    "strategy",
    [
        LATS(),
        CodeAct(samples=2),
        Reflexion("lats"),
        Reflect(CodeAct(samples=2)),
        PlanExecute("lats"),
        Decompose(worker="lats"),
    ],
)
def test_what_needs_reads_refuses_it_when_the_agent_is_made_and_names_the_fix(strategy):
    marked = tool(look, name="marked", effect="read")
    with pytest.raises(ValueError, match=r': look\. Give.* effect="read"'):
        Agent(ScriptedModel([]), [marked, look], strategy=strategy)
    Agent(ScriptedModel([]), [marked], strategy=strategy)


@pytest.mark.parametrize("effect", [None, "read"])
async def test_auto_offers_only_the_strategies_that_take_the_tools(effect):
    strategies = {"plain": "react", "search": "lats", "vote": CodeAct(samples=2)}
    for auto, needing_reads in (
        (Auto(), ["lats"]),
        (Auto({name: ("so", strategy) for name, strategy in strategies.items()}), ["search", "vote"]),
    ):
        model = ScriptedModel(["Hello."])
        await Agent(model, [tool(look, effect=effect)], strategy=auto).run("task")
        menu = text_of(model.requests[0].messages[0])
        assert "STRATEGY: react" in menu or "STRATEGY: plain" in menu
        assert {f"STRATEGY: {name}" in menu for name in needing_reads} == {effect == "read"}
