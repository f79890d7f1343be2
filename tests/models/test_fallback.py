"""A list of models, of which the first that can answer does."""

import json

import pytest

from planstream import Agent, Limits, ModelError
from planstream.cli import main
from planstream.models import AnthropicModel, OpenAIModel
from planstream.testing import ScriptedModel
from tests.models.rules import enforce
from tests.wire import DROP, claude, delta, fragment, says, text_block

BOTH = ["openai:first", "anthropic:second"]


@pytest.mark.parametrize("failure", [(401, "No."), [DROP], [delta("stop", refusal="No.")]])
async def test_the_next_model_answers_and_its_node_says_so(wire, failure, tmp_path):
    wire.replies = [failure, claude(text_block("Hi.")), says("Back.")]
    agent = Agent(["openai:mine", "anthropic:claude-sonnet-5-5"])
    result = await agent.run("task")
    result.save(tmp_path / "run.json")
    node = json.loads((tmp_path / "run.json").read_text())["nodes"]["planner#1"]
    assert (result.output, node["model"]) == ("Hi.", "anthropic:claude-sonnet-5-5")
    assert result.usage.cost > 0
    assert (await agent.run("task")).nodes["planner#1"].model == "openai:mine"


async def test_when_all_fail_the_error_gives_each_cause(wire):
    wire.replies = [(404, "No such model.")]
    with pytest.raises(ModelError, match=r"(?s)openai:first: .*404.*ScriptedModel: OSError: down"):
        await Agent(["openai:first", ScriptedModel([OSError("down")])]).run("task")
    with pytest.raises(ValueError, match="empty"):
        Agent([])


async def test_a_plan_that_breaks_off_is_repaired_by_the_next_model_with_no_call_repeated(wire, shop):
    plan = "<plan>\na = add(1)\nassert refund(1, 5.0)\nb = add(2"
    wire.replies = [[delta(content=plan), DROP], claude(text_block(plan + "0)\nanswer(a + b)"))]
    result = await Agent(BOTH, shop.tools).run("task")
    assert (result.output, result.usage.tool_calls, shop.writes) == ("23", 3, [["refund", 1, 5.0]])
    assert [node.model for node in result.nodes.values() if node.kind == "model"] == BOTH


async def test_another_provider_goes_on_from_native_calls(wire, shop):
    call = [
        delta(reasoning_content="Hm."),
        fragment("add", '{"a": 1}', index=0, id="x:1"),
        delta("tool_calls"),
    ]
    enforce(wire, [call, (403, "No."), claude(text_block("Two."))])
    result = await Agent(BOTH, shop.tools, strategy="native").run("task")
    assert (result.output, result.usage.tool_calls) == ("Two.", 1)


async def test_a_model_that_was_billed_and_gave_no_reply_is_paid_for(wire):
    wire.replies = [claude(stop="refusal"), says("Hi.")]
    first = AnthropicModel("first", price={"input": 1000, "output": 0})
    agent = Agent([first, OpenAIModel("second", price={"input": 0, "output": 0})], limits=Limits(cost=10))
    assert (await agent.run("task")).usage.cost == 0.1


def test_the_command_line_takes_a_list(wire, capfd):
    wire.replies = [(401, "No."), claude(text_block("Hi."))]
    assert not main(["run", "task", "--quiet", "--model", ",".join(BOTH)])
    assert capfd.readouterr().out == "Hi.\n"
