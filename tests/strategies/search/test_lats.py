"""Actors and judges are scripted."""

import json
import runpy
from pathlib import Path

from planstream import Agent
from planstream.models.protocol import text_of
from planstream.strategies import LATS, ReAct
from planstream.testing import ScriptedModel
from tests.strategies.test_reflection import everything


async def search(shop, branches, wrong=(), **options):
    """The n-th sample from the root takes the n-th branch, which it then keeps to."""

    def act(request):
        said = [m["content"].removeprefix("Action: ") for m in request.messages if m["role"] == "assistant"]
        fitting = [steps for steps in branches if steps[: len(said)] == said]
        return "Action: " + fitting[request.sample % len(fitting)][len(said)]

    def judge(request):
        dead = any(text in text_of(request.messages[-1]) for text in wrong)
        scores = dict.fromkeys(["progress", "validity", "consistency"], 8)
        return json.dumps({**scores, "dead_end": dead, "lesson": "Not that way."})

    actor, judging, solver = ScriptedModel(act), ScriptedModel(judge), ScriptedModel(["concluded"])
    strategy = LATS(actor=ReAct(actor=actor, native=False), judge=judging, **options)
    return await Agent(solver, shop.tools, strategy=strategy).run("task"), actor, judging, solver


async def test_only_the_chosen_paths_writes_run_once_and_in_order(shop):
    chosen = ["refund(1, 54)\nAction: set_stock('mug', 6)", "Finish[paid]"]
    branches = [["refund(1, 120)", "Finish[overpaid]"], chosen, ["set_stock('mug', 0)", "Finish[emptied]"]]
    result, _, _, solver = await search(shop, branches, wrong=["overpaid", "emptied"])
    assert shop.writes == [["refund", 1, 54], ["set_stock", "mug", 6]]
    assert (result.output, "refunded 54.00" in everything(solver)) == ("concluded", True)
    assert {n.state for n in result.nodes.values() if n.kind == "tool" and n.name.startswith("search/")} == {
        "skipped"
    }


async def test_nothing_is_written_when_a_budget_runs_out(shop):
    result, _, _, solver = await search(shop, [["refund(1, 54)", "add(1)", "Finish[paid]"]], nodes=2)
    assert (shop.writes, result.searches[0].solved, result.searches[0].spent) == ([], False, "nodes")
    assert "Changes made:\nNone." in everything(solver)


async def test_branches_share_equal_reads_but_not_their_traces(shop):
    branches = [
        ["search('one')", "get_price('mug')", "Finish[bad]"],
        ["search('two')", "get_price('mug')", "Finish[ok]"],
    ]
    result, actor, *_ = await search(shop, branches, wrong=["bad"])
    assert (result.output, result.usage.tool_calls) == ("ok", 3)
    assert not any(
        {"Observation: <one>", "Observation: <two>"} <= set(map(text_of, r.messages)) for r in actor.requests
    )


async def test_hard_rules_cost_no_judge_and_teach_a_lesson(shop):
    def rule(tool, arguments):
        return "never pens" if arguments.get("sku") == "pen" else None

    branches = [["add('x')"], ["get_price('pen')"], ["add(1)", "add(a=1)"], ["add(1)", "Finish[ok]"]]
    result, actor, judge, _ = await search(shop, branches, candidates=4, rules=[rule])
    assert (result.output, result.usage.tool_calls, len(judge.requests)) == ("ok", 1, 2)
    assert "never pens" in text_of(actor.requests[-1].messages[1])


def test_the_example_leaves_a_dead_end_that_react_stays_in(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "dead_end.py"), run_name="__main__")
    out = capsys.readouterr().out
    assert all(text in out for text in ("ReAct: no answer in 10 turns", "LATS: Dock 4", "depth 2, score 0"))


async def test_a_failed_sample_costs_only_itself(shop):
    result, *_ = await search(shop, [[], ["Finish[ok]"]])
    assert result.output == "ok"


async def test_an_answer_that_scores_too_low_is_not_passed_on(shop):
    result, *_ = await search(shop, [["Finish[I have refunded you]"]], accept=9, iterations=2)
    assert (result.output, result.searches[0].spent) == ("concluded", "iterations")
