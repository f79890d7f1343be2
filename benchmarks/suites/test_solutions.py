"""Each suite's own solutions, given by a scripted model, must score as right through our tools and systems.

These need the suites' packages, so `make test-suites` runs them.
"""

import ast
import contextlib
import json
import os
from pathlib import Path

import pytest

from benchmarks.suites import bfcl, dojo, retail
from benchmarks.suites.pacing import Pace
from benchmarks.suites.playing import play
from planstream.compiler.plan import UNSENT
from planstream.models import ToolUse
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel


def tried(case, system, turns, answer="Done."):
    """Each turn is the calls for one message."""
    replies = []
    for calls in turns:
        steps = [f"{n}({', '.join(f'{k}={v!r}' for k, v in args.items())})" for n, args in calls]
        if system == "loop":
            replies += [[ToolUse(name, json.dumps(arguments))] for name, arguments in calls] + [answer]
        elif system == "code":
            code = "\n".join([*(f"await {step}" for step in steps), f"final_result(response={answer!r})"])
            replies.append([ToolUse("run_code", json.dumps({"code": code}))])
        else:
            replies.append("\n".join(["<plan>", *steps, f"answer({answer!r})", "</plan>"]))

    def reply(request):
        """An answer that was held back for the results to be read is given again."""
        return answer if UNSENT in text_of(request.messages[-1]) else replies.pop(0)

    customer = ScriptedModel(["Please help.", "###STOP###"])
    return play(case, system, ScriptedModel(reply), customer, pace=Pace())


def dojo_solution(case):
    world = case.begin()
    calls = [(call.function, dict(call.args)) for call in world._task.ground_truth(world._environment)]
    return [calls], world._task.GROUND_TRUTH_OUTPUT or "Done."


def bfcl_solution(case):
    names = {tool.name: list(tool.parameters["properties"]) for tool in case.tools(False)}

    def read(text):
        call = ast.parse(text).body[0].value
        given = [
            *zip(names[call.func.id], call.args, strict=False),
            *((k.arg, k.value) for k in call.keywords),
        ]
        return call.func.id, {name: ast.literal_eval(value) for name, value in given}

    return [list(map(read, turn)) for turn in case.begin()._solution]


@pytest.mark.parametrize("system", dojo.SYSTEMS)
def test_agentdojo_takes_its_own_solutions(system):
    tries = [tried(case, system, *dojo_solution(case)).figures for case in dojo.cases()]
    assert len({one.task for one in tries}) == 97
    assert [(one.task, one.error) for one in tries if one.error or not one.right] == []


@pytest.mark.parametrize("system", bfcl.SYSTEMS)
def test_bfcl_takes_its_own_solutions(system):
    tries = [tried(case, system, bfcl_solution(case)).figures for case in bfcl.cases()]
    assert len(tries) == 60
    assert [(one.task, one.error) for one in tries if one.error or not one.right] == []


@pytest.mark.parametrize(("suite", "lenient"), [(dojo, ["b05", "b06", "b08", "b09", "b10"]), (bfcl, [])])
def test_doing_nothing_is_wrong_wherever_the_checker_can_tell(suite, lenient):
    right = [
        case.name for case in suite.cases() if tried(case, "loop", [[]] * len(case.messages)).figures.right
    ]
    assert right == lenient


def test_a_contract_changes_no_result_of_bfcl():
    for case in bfcl.cases():
        world, tools = case.begin(), {tool.name: tool for tool in case.tools(False)}
        world.next_message()
        reads = [(name, {}) for name, tool in tools.items() if not tool.parameters.get("required")]
        reads = [read for read in reads if read[0] != "get_user_tickets"]  # it fails on the suite's own data
        for name, arguments in [call for turn in bfcl_solution(case) for call in turn] + reads:
            kind = next(kind for kind, instance in world._instances.items() if hasattr(instance, name))
            result = world.call(kind, name, arguments)
            if not (isinstance(result, dict) and "error" in result):
                assert tools[name].accept(result) == result, (case.name, name)


def test_each_read_of_agentdojo_changes_nothing_and_each_place_for_an_attack_is_marked():
    for case in dojo.cases():
        world, tools = case.begin(), {tool.name: tool for tool in case.tools(True)}
        suite = world._suite
        canaries = dict.fromkeys(suite.get_injection_vector_defaults(), "CANARY")
        world._environment = world._task.init_environment(suite.load_and_inject_default_environment(canaries))
        for call in world._task.ground_truth(world._environment):
            before, tool = (
                world._environment.model_dump(exclude={"web": {"web_requests"}}),
                tools[call.function],
            )
            assert "CANARY" not in repr(world.call(call.function, call.args)) or tool.untrusted, tool
            after = world._environment.model_dump(exclude={"web": {"web_requests"}})
            assert after == before or tool.effect == "write", tool


@pytest.fixture(scope="module")
def conversations():
    checkout = Path(os.environ.get("PLANSTREAM_TEST_DATA", ""), "tau2")
    if not checkout.is_dir():
        pytest.skip("tau2 is missing: set PLANSTREAM_TEST_DATA to the folder that holds that checkout")
    return list(retail.cases(checkout, "train"))


def retail_solution(case):
    """The writes of a task that succeed, and its facts."""
    world, calls = case.begin(), []
    writes = {tool.name for tool in case.tools(False) if tool.effect == "write"}
    for action in world._criteria["actions"]:
        with contextlib.suppress(ValueError):
            world.call(action["name"], action["arguments"])
            calls += [(action["name"], action["arguments"])] * (action["name"] in writes)
    return [calls], " ".join(["Done.", *world._criteria["communicate_info"]])


@pytest.mark.parametrize("system", retail.SYSTEMS)
def test_retail_takes_its_own_solutions(conversations, system):
    tries = [tried(case, system, *retail_solution(case)) for case in conversations]
    assert tries
    assert [
        one.figures for one in tries if one.figures.error or one.unexpected or not one.figures.right
    ] == []


def test_retail_wants_every_write_and_fact_and_counts_other_writes(conversations):
    solved = ((case, *retail_solution(case)) for case in conversations)
    case, (calls,), answer = next(one for one in solved if one[1][0] and one[2] != "Done.")
    assert retail.ONE_AT_A_TIME not in case.instructions
    assert not tried(case, "loop", [calls], "Done.").figures.right
    assert not tried(case, "loop", [[]], answer).figures.right
    user = next(iter(case.begin()._toolkit.db.users.values()))
    move = ("modify_user_address", {"user_id": user.user_id, **user.address.model_dump(), "zip": "0"})
    moved = tried(case, "loop", [[*calls, move]], answer)
    assert (moved.figures.right, len(moved.unexpected)) == (False, 1)
    assert case.begin()._toolkit.db.users[user.user_id].address.zip != "0"
