"""On a virtual clock. test_against_cpython.py also speculates, on some of its random plans."""

import pytest

from planstream import Agent, Limits, run_plan, tool
from planstream.models.protocol import text_of
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel, replay
from tests.clocked import TOOLS, result_of, starts, wait

BRANCH = "if read(2, {}):\n    x = read(3, 'yes')\nelse:\n    x = read(3, 'no')\nanswer(x)"


def wasted(result):
    return {
        node.args["value"]: (node.state, round(node.ended)) for node in result.nodes.values() if node.wasted
    }


@pytest.mark.parametrize(("test", "winner", "loser"), [(1, "yes", "no"), (0, "no", "yes")])
@pytest.mark.parametrize("plan", [BRANCH, "x = read(3, 'yes') if read(2, {}) else read(3, 'no')\nanswer(x)"])
def test_both_arms_start_and_the_loser_is_cancelled(virtually, plan, test, winner, loser):
    result = result_of(virtually, plan.format(test), speculate=True)
    assert (result.output, wasted(result), result.usage.tool_calls) == (winner, {loser: ("cancelled", 2)}, 3)
    assert round(max(node.ended for node in result.nodes.values())) == 3


def test_it_is_off_by_default(virtually):
    result = result_of(virtually, BRANCH.format(1))
    assert (starts(result), wasted(result)) == ({"read#1": 0, "x": 2}, {})


def test_an_arm_starts_as_its_text_arrives(virtually):
    result = result_of(virtually, BRANCH.format(1).replace("read(2", "read(9"), pause=1, speculate=True)
    assert [round(start) for name, start in starts(result).items() if "?" in name] == [2, 4]


@pytest.mark.parametrize("call", ["unmarked(1)", "write(1)", "asks(1)", "rated(1)", "[write(1), read(1)]"])
def test_only_plain_reads_are_guessed(virtually, call):
    tools = [
        *TOOLS,
        tool(wait, name="unmarked"),
        tool(wait, name="rated", effect="read", rate="9/s"),
        tool(wait, name="asks", effect="read", approval=True),
    ]
    result = result_of(
        virtually, f"if read(2, 0):\n    {call}", tools=tools, speculate=True, approve=lambda r: True
    )
    assert result.usage.tool_calls == 1


def test_a_guess_waits_for_earlier_writes(virtually):
    result = result_of(virtually, "put('a', 2)\nt = get('b', 5)\nif t:\n    get('a')", speculate=True)
    assert [start for name, start in starts(result).items() if "?" in name] == [2]


def test_a_failure_in_the_losing_arm_is_no_failure(virtually):
    tools = [*TOOLS, tool(lambda: 1 / 0, name="broken", effect="read")]
    result = result_of(virtually, "answer(broken() if read(2, 0) else 'fine')", tools=tools, speculate=True)
    assert (result.output, result.error) == ("fine", None)


def test_a_read_of_both_arms_is_made_once_and_kept(virtually):
    result = result_of(virtually, "answer(read(3, 7) + 1 if read(2, 0) else read(3, 7))", speculate=True)
    assert (result.output, result.usage.tool_calls, wasted(result)) == (7, 2, {})


@pytest.mark.parametrize("limits", [Limits(tool_calls=2), Limits(concurrency=1)])
def test_guesses_take_only_what_is_spare(virtually, limits):
    result = result_of(virtually, BRANCH.format(1), speculate=True, limits=limits)
    assert (result.output, result.usage.tool_calls) == ("yes", 2)


def test_a_joiner_is_not_shown_the_losing_arm(virtually):
    model = ScriptedModel(["x = read(1, 'taken') if read(2, 1) else read(1, 'other')\njoin()", "Done."])
    result = virtually(lambda: Agent(model, TOOLS, strategy=Compiler(speculate=True)).run("Go"))
    shown = text_of(model.requests[1].messages[-1])
    assert ("taken" in shown, "other" in shown, wasted(result)) == (True, False, {"other": ("done", 1)})


async def test_a_run_that_speculated_replays(tmp_path):
    plan = BRANCH.format(1).replace("(2", "(0.02").replace("(3", "(0.03")
    await run_plan(plan, TOOLS, speculate=True, store=tmp_path / "db", run_id="r")
    assert (await replay(tmp_path / "db", "r", TOOLS)).output == "yes"
