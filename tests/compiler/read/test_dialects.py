import pytest

from planstream import PlanError, run_plan
from planstream.testing import ScriptedModel
from tests.streams import characters

PLANS = {
    '1. search("a")\n2. search("$1 under $15, $1.50 or $1,000")': {"2": "<<a> under $15, $1.50 or $1,000>"},
    '1. add(1)\n2. add("$1", b=${1})\n3. search("$2")\n4. search("${1}0")': {"2": 4, "3": "<4>", "4": "<20>"},
    "1. get_order(5120)\n2. get_price($1.items[0].sku)\n3. join()<END_OF_PLAN>\n4. broken()": {"2": 40.0},
    '$1 = search("a")\n$2 = search(query=$1)': {"2": "<<a>>"},
    '1. a = search("a")\n2. search("under $1")': {"2": "<under $1>"},
    "#E1 = Search[it's [sic] #1]\nPlan: go on. #E2 = search[#E1 #E1]": {
        "E2": "<<it's [sic] #1> <it's [sic] #1>>"
    },
    "#E1 = Add[1, 2]\n#E2 = add[#E1]\n#E3 = add(#E2, b=#E1)\n#E4 = search[#E3]": {
        "E2": 4,
        "E3": 7,
        "E4": "<7>",
    },
    '#E1 = search["a, b"]\n#E2 = search[a, b]\n#E3 = search[two\nlines]': {"E1": "<a, b>", "E2": "<a, b>"},
    '1. get_order(1)\n2. y = search("$1.id, ${1.coupon}")\n3. search("$2.txt")': {"3": "<<1, 0.25>.txt>"},
    "Step 1: go. **#E1** = search[a]\n#E2: search[#E1]": {"E2": "<<a>>"},
    'Action: search\nAction Input:\n```json\n{"query": "a"}\n```': {"search#1": "<a>"},
    "Action: search\nAction Input: Dear Bo,\nhello.\nObservation: x": {"search#1": "<Dear Bo,\nhello.>"},
    "Thought: hm.\nAction 1: Search[Zoë's $1]": {"search#1": "<Zoë's $1>"},
    'Action: search(query="x")': {"search#1": "<x>"},
    'Action: add\nAction Input: {"a": 1,\n "b": 5}': {"add#1": 6},
    "Action: search\nAction Input: it's (odd": {"search#1": "<it's (odd>"},
    "Action: get_order[5120]\nObservation: made up\nAction: refund[5120, 9]": {},
}


@pytest.mark.parametrize("feed", [str, characters])
@pytest.mark.parametrize(("plan", "values"), PLANS.items())
async def test_each_dialect_is_detected_and_runs(plan, values, feed, shop):
    result = await run_plan(feed(plan), shop.tools)
    assert {name: result.nodes[name].value for name in values} == values
    assert (result.output, shop.writes) == (None, [])


@pytest.mark.parametrize("plan", ["Action: Finish[it's 3]", "Thought: I know.\nFinal Answer: it's 3\n"])
async def test_react_text_can_answer(plan):
    assert (await run_plan(plan)).output == "it's 3"


async def test_a_reference_that_is_a_whole_argument_keeps_its_type(shop):
    def kind(value):
        return type(value).__name__

    assert (await run_plan('1. lookup("k")\n2. kind("$1")', [*shop.tools, kind])).nodes["2"].value == "dict"
    assert (await run_plan("#E1 = lookup[k]\n#E2 = kind[#E1]", [*shop.tools, kind])).nodes[
        "E2"
    ].value == "dict"


async def test_the_llm_step_asks_the_model(shop):
    model = ScriptedModel(["Acme"])
    result = await run_plan("#E1 = search[mug]\n#E2 = LLM[Who makes #E1?]", shop.tools, model=model)
    assert (result.nodes["E2"].value, result.usage.model_calls, result.usage.tool_calls) == ("Acme", 1, 1)
    assert model.requests[0].messages[-1]["content"] == "Who makes <mug>?"


async def test_a_named_dialect_turns_the_others_off(shop):
    result = await run_plan('#E1 = search[a]\n1. search("a")\n2. search("$1")', shop.tools, dialect="python")
    assert [node.value for node in result.nodes.values()] == ["<a>", "<$1>"]


@pytest.mark.parametrize(
    ("plan", "says"),
    [
        ("1. add($2)", "not defined"),
        ('1. search("${2}")', "does not come before"),
        ("#E1 = search[#E2]", "does not come before"),
        ("#E1 = Serch[a]", "Did you mean 'search'"),
        ("#E1 = LLM[a]", "has none"),
        ("#E1 = search[a] and search[b", "middle of this step"),
        ("Action: search[a] then stop", "after the closing bracket"),
        ('Action: search\nAction Input: {"text": "a"}', "no argument 'text'"),
        ("Action: search", "no input"),
    ],
)
async def test_a_bad_step_of_a_dialect_is_an_error(plan, says, shop):
    with pytest.raises(PlanError, match=says):
        await run_plan(plan, shop.tools)
