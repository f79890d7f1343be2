"""ReWOO, Reflexion, chain of thought, Plan-and-Solve, decomposition and `auto`, with scripted models."""

import json

import anyio
import pytest

from planstream import Agent, RunFailed
from planstream.models.protocol import text_of
from planstream.strategies import Auto, ChainOfThought, Decompose, PlanAndSolve, Reflexion, ReWOO
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, starts
from tests.strategies.test_reflection import everything


def test_rewoo_makes_two_calls_and_its_own_and_runs_independent_steps_together(virtually):
    plan = "Plan: go.\n#E1 = wait(2, 'x')\n#E2 = wait(2, 'y')\n#E3 = LLM[Compare #E1 and #E2]\n#E4 = fail()"
    planner, worker, solver = ScriptedModel([plan]), ScriptedModel(["alike"]), ScriptedModel(["ok"])
    result = virtually(
        lambda: Agent(planner, TOOLS, strategy=ReWOO(worker=worker, solver=solver)).run("task")
    )
    assert starts(result) == {"planner#1": 0, "E1": 0, "E2": 0, "E3": 2, "E4": 0, "solver#1": 2}
    assert "Compare x and y" in everything(worker)
    assert all(text in everything(solver) for text in ("Plan: go.", "alike", "ConnectionError: down"))


async def test_rewoo_passes_on_only_what_a_step_declares(shop):
    model = ScriptedModel(["#E1 = nope[x]", '#E1 = keep(get_order(5120), "id")', "ok"])
    await Agent(model, shop.tools, strategy="rewoo").run("task")
    evidence = text_of(model.requests[-1].messages[-1])
    assert ('{"id": 5120}' in evidence, "coupon" in evidence) == (True, False)


async def test_reflexion_passes_on_the_lesson_and_repeats_no_write(shop):
    actor = ScriptedModel(["answer(refund(1, 5))", "refund(1, 5)\nanswer('Sorry, refunded.')"])
    reviewer = ScriptedModel(['{"passed": false, "lesson": "Apologise."}', '{"passed": true}'])
    result = await Agent(actor, shop.tools, strategy=Reflexion(reviewer=reviewer)).run("task")
    assert (result.output, shop.writes) == ("Sorry, refunded.", [["refund", 1, 5]])
    assert all(text in everything(actor) for text in ("Apologise.", "refund(order_id=1, amount=5): done"))


async def test_a_failed_write_is_not_made_again_however_often_a_later_attempt_asks():
    tries = ["Action: fail_write()"] * 2 + ["Action: Finish[no]"]
    strategy = Reflexion("react", check=lambda answer: False)
    with pytest.raises(RunFailed, match="3 attempts") as caught:
        await Agent(ScriptedModel(tries * 3), TOOLS, strategy=strategy).run("task")
    assert [n.name for n in caught.value.result.nodes.values() if n.tool == "fail_write" and n.attempts] == [
        "attempt1/fail_write#1"
    ]


async def test_reflexion_takes_the_users_own_test():
    def check(answer):
        assert answer > 1, "too small"
        return None if answer == 3 else "make it odd"

    model = ScriptedModel(["1", "2", "3"])
    result = await Agent(model, strategy=Reflexion(check=check), output_type=int).run("task")
    assert (result.output, result.nodes["check#1"].state) == (3, "failed")
    assert all(lesson in text_of(model.requests[-1].messages[-1]) for lesson in ("too small", "make it odd"))


@pytest.mark.parametrize(
    ("answers", "expected", "seconds"),
    [
        (["7", "7.0", "7.", "8", "8"], 7, 3),
        (["8", "7", "", "7", "8"], 8, 5),
        (["1", "7", "7", "7", "1"], 7, 4),
    ],
)
def test_samples_vote_and_stop_once_the_rest_cannot_change_it(virtually, answers, expected, seconds):
    class Sampler:
        async def stream(self, request):
            if request.sample is None or not answers[request.sample]:
                raise ConnectionError
            await anyio.sleep(request.sample + 1)
            yield f"Thinking.\n**Answer:** {answers[request.sample]}"

    result = virtually(lambda: Agent(Sampler(), strategy=ChainOfThought(samples=5)).run("task"))
    assert float(result.output) == expected
    assert max(node.ended for node in result.nodes.values()) == pytest.approx(seconds)


async def test_cot_shows_its_examples_and_extracts_an_answer_that_is_not_marked():
    model = ScriptedModel(["So it is four.", "4"])
    strategy = ChainOfThought(examples=[("1+1?", "Answer: 2")])
    assert (await Agent(model, strategy=strategy, output_type=int).run("2+2?")).output == 4
    assert "1+1?\nAnswer: 2" in everything(model)


@pytest.mark.parametrize("plus", [True, False])
async def test_plan_and_solve(plus):
    model = ScriptedModel(["Plan, then 54.", "54"])
    assert (await Agent(model, strategy=PlanAndSolve(plus=plus), output_type=int).run("task")).output == 54
    assert ("variables" in everything(model)) == plus


async def echo(scope, task):
    return await scope.call("wait", seconds=1, value=task.text.partition("\n")[0].upper())


@pytest.mark.parametrize(
    ("mode", "splits", "expected"),
    [
        ("parallel", {"task": {"parts": ["a", "b"], "in_order": True}}, {"A": 0, "B": 0}),
        (
            "recursive",
            {"task": {"parts": ["a", "b"], "in_order": True}, "a": {"parts": ["c", "d"]}, "b": {"parts": []}},
            {"C": 0, "D": 0, "B": 1},
        ),
        (
            "hierarchical",
            {"task": {"sub_goals": [{"goal": "g", "tasks": ["a", "b"]}, {"goal": "h", "tasks": ["c"]}]}},
            {"A": 0, "B": 1, "C": 0},
        ),
    ],
)
def test_decompose(virtually, mode, splits, expected):
    splitter = ScriptedModel(lambda request: json.dumps(splits[text_of(request.messages[1]).split("\n")[1]]))
    merger = ScriptedModel(lambda request: "merged")
    agent = Agent(merger, TOOLS, strategy=Decompose(mode, worker=echo, splitter=splitter))
    result = virtually(lambda: agent.run("task"))
    assert {n.value: round(n.started) for n in result.nodes.values() if n.kind == "tool"} == expected
    assert all(f'"answer": "{answer}"' in everything(merger) for answer in expected)


@pytest.mark.parametrize("reply", ["Hello.", "answer(add(1))", "Our STRATEGY: react to events, then plan."])
async def test_auto_costs_a_simple_task_one_call(shop, reply):
    assert (
        await Agent(ScriptedModel([reply]), shop.tools, strategy="auto").run("task")
    ).usage.model_calls == 1


@pytest.mark.parametrize(
    ("choice", "reply", "node"),
    [
        ("react", "4", "actor#1"),
        ("cot", "Answer: 4", "reasoner#1"),
        ("codeact", "4", "coder#1"),
        ("x", "4", "actor#1"),
    ],
)
async def test_auto_hands_over_to_the_strategy_that_the_planner_names(choice, reply, node):
    result = await Agent(ScriptedModel([f"STRATEGY: {choice}", reply]), strategy="auto").run("task")
    assert (result.output, list(result.nodes)) == ("4", ["planner#1", node])


async def test_auto_takes_the_users_choices():
    model = ScriptedModel(["STRATEGY: mine"])
    agent = Agent(
        model,
        TOOLS,
        strategy=Auto({"mine": ("it is odd", lambda scope, task: scope.call("wait", seconds=0, value=1))}),
    )
    assert (await agent.run("task")).output == "1"
    assert ("# if it is odd" in everything(model), "hybrid" in everything(model)) == (True, False)


@pytest.mark.parametrize(
    "ending", ["**Answer: 54**", "Final Answer: 54\n\nAnything else?", "3. **Answer:** 54"]
)
async def test_each_way_to_mark_an_answer(ending):
    assert (await Agent(ScriptedModel([f"So.\n{ending}"]), strategy="cot").run("task")).output == "54"


async def test_a_check_that_returns_its_failures_does_not_pass():
    with pytest.raises(TypeError, match="must return a bool"):
        await Agent(ScriptedModel(["1"]), strategy=Reflexion(check=lambda answer: ["it failed"])).run("task")


@pytest.mark.parametrize("line", ["Strategy: ReAct", "**STRATEGY:** react because it must be read"])
async def test_autos_choice_is_never_the_answer(line):
    assert (await Agent(ScriptedModel([line, "4"]), strategy="auto").run("task")).output == "4"
