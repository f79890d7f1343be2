"""The model is scripted, or plays back a recorded run."""

import json
from collections import Counter

import pytest

from planstream import Agent, LimitExceeded, ModelError, tool
from planstream.models import ToolUse
from planstream.models.protocol import text_of
from planstream.strategies import ReAct
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, starts


async def act(shop, *replies, **options):
    model = ScriptedModel(replies)
    result = await Agent(model, shop.tools, strategy=ReAct(**{"native": False, **options})).run("task")
    return result, [text_of(message) for message in model.requests[-1].messages]


@pytest.mark.parametrize("native", [False, None])
@pytest.mark.parametrize(
    "action",
    [
        "Action: Search[it's]",
        "Action 3: Search[it's]\n",
        'Action: search(query="it\'s")',
        "Action: search\nAction Input: it's",
        'Action: search\nAction Input: {"query": "it\'s"}',
        "Action: Search[it's] and then I will know",
        'Action: search("it\'s") Observation: made up',
        "Action: Search[it's]\nObservation: made up\nAction: refund(1, 5)",
        "Action: Search[it's]\nAction: Finish[made up]",
        "Action: Search[it's]\nFinal Answer: made up",
        "x = refund(1, 5) would be rash.\n\n**Action:** Search[it's]",
    ],
)
async def test_each_way_to_write_an_action_makes_one_call(shop, action, native):
    result, seen = await act(shop, f"Thought: look.\n{action}", "Action: Finish[ok]", native=native)
    assert (result.output, result.usage.tool_calls, seen[-1]) == ("ok", 1, "Observation: <it's>")
    assert "made up" not in "".join(seen)


@pytest.mark.parametrize(
    "ending",
    ["Action: Finish[a [b]\nc]", 'Action: finish("a [b]\\nc")', "Thought: so.\nFinal Answer: a [b]\nc"],
)
async def test_each_way_to_finish(shop, ending):
    assert (await act(shop, ending))[0].output == "a [b]\nc"


def test_the_actions_of_a_turn_overlap_and_generation_stops_after_them(virtually):
    model = ScriptedModel(
        ["Action: wait(50)\nAction: wait(51)\nObservation: " + "word " * 1000, "Action: Finish[ok]"],
        tokens_per_second=1,
    )
    result = virtually(lambda: Agent(model, TOOLS, strategy="react").run("task"))
    assert starts(result) == {"actor#1": 0, "wait#1": 4, "wait#2": 9, "actor#2": 60}
    assert result.nodes["actor#1"].ended == pytest.approx(10)
    assert set(result.graph.predecessors("actor#2")) == {"actor#1", "wait#1", "wait#2"}


async def test_a_wrong_action_is_an_observation_and_holds_back_the_writes_of_its_turn(shop):
    _, seen = await act(
        shop, "Action: serch[x]\nAction: refund(1, 5)\nAction: broken()", "Action: Finish[ok]"
    )
    first, second, _ = seen[-1].splitlines()
    assert "Did you mean 'search'?" in first
    assert (second.startswith("Observation: Not run"), shop.writes) == (True, [])


async def test_a_repeat_gets_a_nudge_and_a_third_ends_the_run(shop):
    replies = ["Action: Search[x]", 'Action: search(query="x")']
    assert "made this call before" in (await act(shop, *replies, "Action: Finish[ok]"))[1][-1]
    with pytest.raises(LimitExceeded, match="in a loop"):
        await act(shop, *replies, "Action: add(1)", "Action: Search[x]")


async def test_the_same_action_with_another_result_is_no_loop(shop):
    turns = [f"Action: set_stock('mug', {n})\nAction: get_stock('mug')" for n in range(4)]
    assert "made this call before" not in "".join((await act(shop, *turns, "Action: Finish[ok]"))[1])


async def test_scratch_text_is_never_the_answer(shop):
    with pytest.raises(LimitExceeded, match="10 turns"):
        await act(shop, *(f"Thought: hm.\nAction: add({n})" for n in range(10)))
    for native in (True, False):
        with pytest.raises(ModelError, match="no action"):
            await act(shop, *["Thought: it might be 4."] * 3, native=native)


async def test_only_what_an_action_asks_for_enters_the_history(shop):
    replies = ['Action: keep(get_order(5120), "items.sku")', "Action: extract(search('secret'), long=bool)"]
    _, seen = await act(shop, *replies, '{"long": false}', "Action: Finish[ok]", filter_observations=True)
    assert seen[-3::2] == ['Observation: {"items": [{"sku": "mug"}]}', 'Observation: {"long": false}']


async def test_a_native_call_can_state_what_it_wants(shop):
    model = ScriptedModel([[ToolUse("get_order", '{"order_id": 5120, "want": ["coupon"]}')], "ok"])
    await Agent(model, shop.tools, strategy=ReAct(filter_observations=True)).run("task")
    assert "want" in model.requests[0].tools[0]["parameters"]["properties"]
    assert json.loads(model.requests[1].messages[-1]["content"]) == {"coupon": 0.25}


async def test_examples_are_in_the_prompt(shop):
    assert (
        "Action: Finish[4]" in (await act(shop, "Action: Finish[ok]", examples=["Action: Finish[4]"]))[1][0]
    )


async def replayed(recorded):
    model = ScriptedModel([turn["model"] for turn in recorded["turns"]])

    async def page(query: str) -> str:
        turn = recorded["turns"][len(model.requests) - 1]
        assert turn["model"].endswith(f"[{query}]")
        return turn["observation"]

    tools = [tool(page, name="Search"), tool(page, name="Lookup")]
    try:
        result = await Agent(model, tools, strategy=ReAct(native=False, max_turns=7)).run(recorded["claim"])
        ending = "answer"
    except LimitExceeded as error:
        result, ending = error.result, "loop" if "loop" in str(error) else "limit"
    assert (result.output or "") == recorded["answer"]
    assert {node.state for node in result.nodes.values()} == {"done"}
    return ending


async def test_recorded_runs_replay_to_their_answers(public_data):
    endings = [await replayed(recorded) for recorded in public_data("react_recorded.jsonl")]
    assert Counter(endings) == {"answer": 245, "loop": 3, "limit": 2}


async def test_a_looping_write_is_stopped_before_its_third_call(shop):
    with pytest.raises(LimitExceeded, match="in a loop"):
        await act(shop, *["Action: refund(1, 5)"] * 3)
    assert len(shop.writes) == 2


async def test_answers_that_look_a_little_like_actions(shop):
    assert (await act(shop, "Action: restart it, then wait.", native=True))[
        0
    ].output == "Action: restart it, then wait."
    assert (await act(shop, "Action: Finish[it is (0, 1] or so]"))[0].output == "it is (0, 1] or so"


@pytest.mark.parametrize("native", [False, None])
async def test_a_fence_round_a_whole_turn_goes_and_one_inside_an_input_or_an_answer_stays(shop, native):
    code = "So:\n```sh\nls\n```\nOK </think>"
    turns = f"Thought: look.\nAction: search\nAction Input: {code}", f"Final Answer: {code}"
    for replies in (turns, [f"```\n{turn}\n```" for turn in turns]):
        result, _ = await act(shop, *replies, native=native)
        assert (result.nodes["search#1"].args, result.output) == ({"query": code}, code)


@pytest.mark.parametrize(
    "action", ['search\nAction Input: {"query": "@"}', 'search[{"query": "@"}]', 'search("@")']
)
@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"D:\docs\notes", None),
        (r"C:\Users\me", None),
        (r"D:\\docs\\notes", r"D:\docs\notes"),
        (r"D:\docs", r"D:\docs"),
    ],
)
async def test_a_path_arrives_as_it_was_meant_or_is_refused(shop, action, written, meant):
    result, seen = await act(shop, f"Action: {action.replace('@', written)}", "Action: Finish[ok]")
    assert [node.args["query"] for node in result.nodes.values() if node.kind == "tool"] == [meant] * bool(
        meant
    )
    assert seen[-1].startswith("Observation: Error") == (meant is None)


async def test_a_json_object_in_brackets_is_the_arguments_unless_the_tool_takes_an_object(shop):
    def save(data: dict) -> dict:
        return data

    model = ScriptedModel(
        ['Action: add({"a": 1, "b": 2})\nAction: save({"data": true})', "Action: Finish[ok]"]
    )
    nodes = (await Agent(model, [shop.add, save], strategy="react").run("task")).nodes
    assert (nodes["add#1"].value, nodes["save#1"].value) == (3, {"data": True})
