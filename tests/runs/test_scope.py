"""Strategies that a user might write."""

import pytest

from planstream import Agent, Conversation, LimitExceeded, Limits, PlanError, RunFailed, Task, tool
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, starts, states


def run(virtually, strategy, replies=(), **options):
    return virtually(lambda: Agent(ScriptedModel(replies), TOOLS, strategy=strategy, **options).run("task"))


async def nap(scope, seconds):
    return await scope.call("wait", seconds=seconds, value=seconds)


def test_branches_overlap_and_the_graph_follows_what_was_awaited(virtually):
    async def strategy(scope, task):
        times = await scope.ask("How long?", list[int], task=task)
        return await nap(scope, sum(await scope.all(scope.start("nap", nap, t) for t in times)))

    result = run(virtually, strategy, ["[2, 1]"])
    assert starts(result) == {"model#1": 0, "nap/wait#1": 0, "nap#2/wait#1": 0, "wait#1": 2}
    assert {"nap/wait#1", "nap#2/wait#1"} <= set(result.graph.predecessors("wait#1"))
    assert result.critical_path == ["model#1", "nap/wait#1", "wait#1"]


def test_a_branch_ends_with_the_scope_that_started_it(virtually):
    async def race(scope):
        slow = scope.start("slow", lambda scope: scope.all([scope.start("inner", nap, 9)]))
        return (await scope.first([slow, scope.start("fast", nap, 1)])).value

    async def strategy(scope, task):
        return [*await scope.all([scope.start("race", race)]), await nap(scope, 20)]

    result = run(virtually, strategy)
    assert (result.output, states(result)["race/slow/inner/wait#1"]) == ("[1, 20]", "cancelled")


def test_a_branch_fails_alone_at_its_own_limit(virtually):
    async def strategy(scope, task):
        await scope.wait([branch := scope.start("b", nap, 9, limits=Limits(seconds=1))])
        return type(branch.error).__name__

    assert run(virtually, strategy).output == "LimitExceeded"


@pytest.mark.parametrize(
    ("work", "error", "text"),
    [
        (lambda scope: scope.call("fail"), RunFailed, "fail.. failed: ConnectionError"),
        (lambda scope: scope.call("wiat"), PlanError, "Did you mean 'wait'"),
        (lambda scope: scope.call("wait", secs=1), PlanError, "no argument 'secs'"),
        (lambda scope: scope.compute("f", lambda: 1 / 0), RunFailed, "ZeroDivisionError"),
        (lambda scope: scope.wait([scope.start("bug", lambda scope: {}["x"])]), KeyError, "x"),
        (lambda scope: scope.call("wait", seconds=0, value="x"), RunFailed, "not of the type asked for"),
    ],
)
async def test_errors_say_whose_fault_it_is(work, error, text):
    with pytest.raises(error, match=text):
        await Agent(ScriptedModel([]), TOOLS, strategy=lambda scope, task: work(scope), output_type=int).run(
            "task"
        )


def test_endless_nesting_reaches_the_depth_limit(virtually):
    async def strategy(scope, task):
        return await scope.all([scope.nested("again", strategy, task)])

    with pytest.raises(LimitExceeded, match="depth=8"):
        run(virtually, strategy)


@pytest.mark.parametrize("strategy", ["reakt", 3, Agent])
def test_a_wrong_strategy_is_named(strategy):
    with pytest.raises((ValueError, TypeError), match="strategy"):
        Agent(ScriptedModel([]), strategy=strategy)


@pytest.mark.parametrize(
    ("work", "advice"),
    [
        (lambda scope: scope.ask("Well?", modle=None), "Did you mean 'model'"),
        (lambda scope: scope.ask("Well?", samples=2), "Did you mean 'sample'"),
        (lambda scope: scope.ask("Well?", output_type="x"), "by position"),
        (lambda scope: scope.plan(models=None), "Did you mean 'model'"),
    ],
)
async def test_a_near_miss_of_an_option_gives_a_warning_at_the_callers_line(work, advice):
    async def strategy(scope, task):
        await work(scope)
        return "ok"

    with pytest.warns(UserWarning, match=advice) as caught:
        await Agent(ScriptedModel(["Fine."]), strategy=strategy).run("task")
    assert caught[0].filename == __file__


async def test_a_loop_of_plans_can_be_written_on_turns_alone(shop):
    async def strategy(scope, task):
        conversation = Conversation(task, "Write plans.", style="plan")
        while not (turn := await scope.turn(conversation)).answered:
            pass
        return turn.answer

    model = ScriptedModel(["<plan>p = get_price('mug')\nbroken()</plan>", "<plan>answer(p + 1)</plan>"])
    assert (await Agent(model, shop.tools, strategy=strategy).run("task")).output == "41.0"
    assert "service is down" in model.requests[1].messages[-1]["content"]


async def test_what_a_scope_remembers_comes_back_on_a_resume_under_its_own_name(tmp_path):
    draws, pay = iter(range(9)), tool(lambda n: n, name="pay", effect="write", approval=True)

    async def draw(scope):
        return [scope.name, scope.remember("draw", next(draws))]

    async def strategy(scope, task):
        drawn = [await draw(scope), *await scope.all([scope.start("inner", draw)])]
        return await scope.call("pay", n=drawn)

    agent = Agent(ScriptedModel([]), [pay], strategy=strategy, store=tmp_path / "db")
    (request,) = (await agent.run("task", run_id="r")).pending
    result = await agent.run("task", run_id="r", decisions={request.node: True})
    assert (result.output, next(draws)) == ('[["", 0], ["inner", 1]]', 4)


@pytest.mark.parametrize(("last", "heard"), [("c", ["a", "b", "c"]), ("a", ["a"])])
async def test_on_line_gets_each_line_that_is_not_reasoning_until_it_has_enough(last, heard):
    lines = []

    async def strategy(scope, task):
        await scope.ask("List them.", on_line=lambda line: lines.append(line) or line == last)
        return "ok"

    await Agent(ScriptedModel(["<think>\nx\n</think>a\nb\nc"]), strategy=strategy).run("task")
    assert lines == heard


def test_a_conversation_names_a_wrong_style():
    with pytest.raises(ValueError, match="style must be one of 'native'"):
        Conversation(Task("task"), style="text")
