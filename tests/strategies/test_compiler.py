import re
import uuid

import pytest
from pydantic import BaseModel, Field

from planstream import Agent, AnswerText, LimitExceeded, Limits, ModelError, PlanError, RunFailed, tool
from planstream.models import Finish
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, starts
from tests.talk import plan


async def run(replies, tools, **options):
    model = ScriptedModel(replies)
    result = await Agent(model, tools, **options).run("the task")
    return result, [request.messages[-1]["content"] for request in model.requests]


async def test_a_plan_that_ends_in_answer_costs_one_model_call(shop):
    result, _ = await run(["p = get_price('mug')\nanswer({'price': p})"], shop.tools)
    assert (result.output, result.usage.model_calls, result.usage.tool_calls) == ('{"price": 40.0}', 1, 1)


@pytest.mark.parametrize(
    "reply", ["Paris.", "It's Paris (France):\n\n1. Big\n- if you like, old\n\n```sql\nSELECT count(1)\n```"]
)
async def test_a_question_that_needs_no_tool_costs_one_model_call(reply, shop):
    result, _ = await run([f"<think>\nadd(1)\n</think>\n{reply}\n"], shop.tools)
    assert (result.output, result.usage.model_calls) == (reply, 1)


async def test_search_then_fetch_each_then_act_on_the_matches_costs_one_model_call(shop):
    steps = """\
empty = []
for item in get_order(7781).items:
    if get_stock(item.sku) < 5:
        set_stock(item.sku, 5)
        empty.append(item.sku)
answer(", ".join(empty))
"""
    result, _ = await run([steps], shop.tools)
    assert (result.output, result.usage.model_calls) == ("pen, mug", 1)
    assert shop.writes == [["set_stock", "pen", 5], ["set_stock", "mug", 5]]


@pytest.mark.parametrize("concurrency", [1, 64])
def test_tools_run_while_the_planner_writes(virtually, concurrency):
    model = ScriptedModel(["<plan>\na = wait(1)\nb = wait(1)\njoin(b)\n", "ok"], tokens_per_second=1)
    result = virtually(lambda: Agent(model, TOOLS, limits=Limits(concurrency=concurrency)).run("task"))
    assert starts(result) == {"planner#1": 0, "a": 4, "b": 7, "joiner#1": 9}
    assert list(result.graph.edges) == [("b", "joiner#1")]


def test_prose_after_the_last_step_does_not_delay_the_answer(virtually):
    model = ScriptedModel([plan("answer(1)") + "As you can see. " * 500], tokens_per_second=1)
    assert virtually(lambda: Agent(model).run("task")).nodes["planner#1"].ended < 20


async def test_the_joiner_sees_only_what_join_names(shop):
    result, prompts = await run(
        ["o = get_order(5120)\ns = search('private')\njoin(o.coupon)", "A quarter."], shop.tools
    )
    assert (result.output, prompts[1]) == (
        "A quarter.",
        "Results:\no.coupon -> 0.25\n\nYou have 99 replies left.",
    )


async def test_with_no_ending_the_joiner_sees_every_result_but_only_what_was_kept(shop):
    _, prompts = await run(
        [plan("k = keep(get_order(5120), 'id')", "p = get_price('mug')", "add(1)", "t = p * 2"), "ok"],
        shop.tools,
    )
    assert prompts[1].splitlines()[1:-2] == [
        'p = get_price(sku="mug") -> 40.0',
        "add(a=1) -> 2",
        'k -> {"id": 5120}',
        "t -> 80.0",
    ]


async def test_what_a_model_sees_is_capped_and_tools_get_whole_values(shop):
    steps = "long = search('x' * 9000)\nshort = add(len(long))\njoin(long, short)"
    _, prompts = await run([steps, "ok"], shop.tools, strategy=Compiler(max_shown=1000))
    assert len(prompts[1]) < 1100
    assert re.search(r'long -> "<x+ \[cut: [\d,]+ characters\] x+>"\nshort -> 9003', prompts[1])


async def test_a_replan_uses_earlier_results_by_name_and_repeats_no_finished_call(shop):
    replies = [
        "o = get_order(5120)\njoin(o.id)",
        "REPLAN: the price is missing",
        "again = get_order(order_id=5120)\nanswer(get_price(o.items[0].sku) * again.items[0].qty)",
    ]
    result, prompts = await run(replies, shop.tools, strategy="llmcompiler")
    assert (result.output, result.usage.tool_calls) == ("120.0", 2)
    assert "the price is missing" in prompts[2]


async def test_a_bad_plan_is_repaired_from_its_error(shop):
    replies = ["o = get_order(5120)\nrefund(1, 2)\nx = o.cupon\nanswer(x)", "answer(o.coupon)"]
    result, prompts = await run(replies, shop.tools)
    assert (result.output, result.usage.tool_calls, shop.writes) == ("0.25", 1, [])
    assert "plan line 3: get_order() returns no field 'cupon'. Did you mean 'coupon'?" in prompts[1]


@pytest.mark.parametrize("first", ["x = broken()", "x = 0\nfor i in [1, 2]:\n    x += i\n    oops()"])
async def test_a_variable_whose_step_did_not_finish_cannot_be_used_by_a_replan(first, shop):
    _, prompts = await run([plan(first), "answer(x)", "Sorry."], shop.tools)
    assert "'x' has no value" in prompts[2]


async def test_a_replan_never_repeats_a_write_and_is_told_of_it(shop):
    replies = [plan("refund(1, 5.0)", "broken()"), plan("refund(1, 5.0)", "answer(refund(1, 5))")]
    result, prompts = await run(replies, shop.tools)
    assert shop.writes == [["refund", 1, 5.0]] * 2  # the second plan asks for two, and one was made
    assert result.output == "refunded 5.00"
    assert "refund(order_id=1, amount=5.0): done" in prompts[1]


async def test_a_write_that_failed_midway_is_not_tried_again():
    charges = []

    @tool(effect="write")
    async def charge(amount: int) -> int:
        charges.append(amount)
        raise TimeoutError

    _, prompts = await run([plan("charge(5)"), plan("charge(5)"), "I could not confirm it."], [charge])
    assert charges == [5]
    assert "charge(amount=5): may have taken effect (TimeoutError)" in prompts[1]
    assert "it was not called, because this same write was started as charge#1" in prompts[2]


DECREMENT = "n = get_stock('mug')\nset_stock('mug', n - 1)\n"


@pytest.mark.parametrize(
    ("replan", "output", "counts"),
    [
        (DECREMENT + "answer(get_stock('mug'))", "Refused.", [3]),
        ("n = get_stock('mug')\nanswer(n)", "3", [3]),
        ("now = get_stock('mug')\nanswer(set_stock('mug', now + 10))", "13", [3, 13]),
    ],
    ids=["retold", "read again", "another change"],
)
async def test_a_repair_reads_afresh_after_a_write_and_does_not_make_it_with_new_values(
    replan, output, counts, shop
):
    result, _ = await run([plan(DECREMENT + "broken()"), replan, "Refused."], shop.tools)
    assert (result.output, [write[2] for write in shop.writes]) == (output, counts)


@pytest.mark.parametrize(
    ("strategy", "replies", "error"),
    [
        ("compiler", [plan("oops()")] * 2, PlanError),
        ("compiler", [plan("broken()")] * 2, RunFailed),
        ("llmcompiler", ["add(1)", "REPLAN"] * 2, LimitExceeded),
        ("compiler", ["", " \n"], ModelError),
    ],
)
async def test_replans_are_bounded(strategy, replies, error, shop):
    with pytest.raises(error) as caught:
        await run(replies, shop.tools, strategy=strategy, limits=Limits(replans=1))
    assert caught.value.result.usage.model_calls == len(replies)


@pytest.mark.parametrize(("limits", "calls"), [(Limits(model_calls=1), 1), (Limits(tokens=10), 0)])
async def test_model_limits_hold(limits, calls, shop):
    with pytest.raises(LimitExceeded) as caught:
        await run([plan("add(1)"), "Two."], shop.tools, limits=limits)
    assert caught.value.result.usage.model_calls == calls


@pytest.mark.parametrize(
    ("end", "error"), [(Finish(cut_off=True), PlanError), (OSError("reset"), ModelError)]
)
async def test_a_reply_that_breaks_off_runs_no_write_and_no_half_statement(end, error, shop):
    class Breaking:
        async def stream(self, request):
            yield "<plan>\na = add(1)\nrefund(1, 5.0)\nb = add(2)"
            if isinstance(end, Exception):
                raise end
            yield end

    with pytest.raises(error) as caught:
        await Agent(Breaking(), shop.tools, limits=Limits(replans=0)).run("task")
    nodes = caught.value.result.nodes
    assert (shop.writes, nodes["a"].value, "b" in nodes) == ([], 2, False)


JOINED = [
    ("\n Two, as I see it. \n", "Two, as I see it."),
    ("<think>REPLAN?</think>\nREP", "REP"),
    ("REPLANTING is due.", "REPLANTING is due."),
]


@pytest.mark.parametrize(
    ("strategy", "replies", "answer"),
    [
        *((name, [reply], answer) for name in ("compiler", "llmcompiler") for reply, answer in JOINED),
        ("llmcompiler", ["**REPLAN**: more", "answer([2])"], "[2]"),
        ("compiler", ["**REPLAN**: more"], "**REPLAN**: more"),
    ],
)
async def test_the_streamed_answer_is_exactly_the_output(strategy, replies, answer, shop):
    model = ScriptedModel([plan("add(1)"), *replies])
    async with Agent(model, shop.tools, strategy=strategy).stream("task") as events:
        pieces = [event.text async for event in events if isinstance(event, AnswerText)]
    assert "".join(pieces) == events.result.output == answer
    assert len(pieces) > 1 or not answer.startswith("Two")


class Quote(BaseModel):
    total: float


@pytest.mark.parametrize(
    "replies",
    [
        ["answer({'total': get_price('mug')})"],
        ["answer('forty')", "answer({'total': 40})"],
        [plan("get_price('mug')"), 'Here:\n```json\n{"total": 40}\n```'],
    ],
)
async def test_the_answer_is_validated_as_the_output_type(replies, shop):
    result, _ = await run(replies, shop.tools, output_type=Quote)
    assert (result.output, result.usage.model_calls) == (Quote(total=40), len(replies))


async def test_the_prompt_is_a_stable_prefix_and_its_example_is_a_valid_plan(shop):
    model = ScriptedModel(["One.", "Two."])
    agent = Agent(model, shop.tools, instructions="Be brief.")
    first = await agent.run("first")
    await agent.run("second", history=first.messages)
    earlier, later = (request.messages for request in model.requests)
    assert later == [
        *earlier,
        {"role": "assistant", "content": "One."},
        {"role": "user", "content": "second"},
    ]
    system = earlier[0]["content"]
    assert "get_order(order_id: int) -> {id: int, items: list[{sku: str, qty: int}], coupon: float}" in system
    assert system.endswith("Be brief.")

    def find_flights(origin, to):
        return [{"code": "A", "seats": 1}, {"code": "B", "seats": 0}]

    example = system.partition("do not have:\n")[2].partition("\n\n")[0]
    tools = [tool(find_flights, effect="read"), tool(lambda code: 80, name="get_fare", effect="read")]
    result, _ = await run([example], tools)
    assert result.output == "The cheapest flight is A, at 80.00 euros."


@pytest.mark.parametrize(
    "steps",
    [
        DECREMENT * 2,
        "set_stock('mug', get_stock('mug') - 1)\n" * 2,
        "for i in range(2):\n    get_stock('mug')\n    n = get_stock('mug')\n    set_stock('mug', n - 1)\n",
    ],
)
async def test_retelling_a_whole_plan_twice_makes_no_new_write(steps, shop):
    result, prompts = await run([plan(steps + "broken()")] * 3 + ["answer(get_stock('mug'))"], shop.tools)
    assert ["may be the same write" in prompt for prompt in prompts[1:]] == [False, True, True]
    assert (result.output, [write[2] for write in shop.writes]) == ("2", [3, 2])


async def test_a_write_is_recognised_despite_a_random_default_or_another_spelling():
    sent = []

    @tool(effect="write")
    def pay(amount, key: str = Field(default_factory=lambda: uuid.uuid4().hex)):
        sent.append(amount)

    await run([plan("pay(54)", "x = 1 / 0"), plan("pay(amount=54.0)", "answer(1)")], [pay])
    assert sent == [54]


@pytest.mark.parametrize(
    "call",
    ['<tool_call>\n{"name": "add"}\n</tool_call>', '```json\n{"action": "add", "action_input": 1}\n```'],
)
async def test_a_call_in_another_format_is_repaired_and_not_taken_for_the_answer(call, shop):
    result, prompts = await run([call, "answer(add(1))"], shop.tools, strategy="llmcompiler")
    assert result.output == "2"
    assert "Write the call as Python" in prompts[1]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Thought: easy.\nIt is 42.", "It is 42."),
        ("Final Answer: 42", "42"),
        ("Item(s) shipped: 3", "Item(s) shipped: 3"),
        ("Notes\nAction: Alice", "Notes\nAction: Alice"),
        ("Usage:\n```js\nrefund(1, 5);\n```", "Usage:\n```js\nrefund(1, 5);\n```"),
    ],
)
async def test_a_direct_answer_is_not_taken_for_a_plan(reply, answer, shop):
    assert ((await run([reply], shop.tools))[0].output, shop.writes) == (answer, [])


async def test_a_joiners_reasoning_without_an_opening_tag_does_not_hide_a_replan(shop):
    result, _ = await run(
        ["add(1)", "Hm.\n</think>\nREPLAN: more", "answer(5)"], shop.tools, strategy="llmcompiler"
    )
    assert result.output == "5"


async def test_only_a_local_model_gets_its_example_as_an_exchange_and_that_is_a_valid_plan():
    model = ScriptedModel(["Hello."])
    model.provider = "llama.cpp"
    await Agent(model).run("Hi")
    system, _, example, task = model.requests[0].messages
    assert ("An example" in system["content"], task["content"]) == (False, "Hi")
    tools = [
        tool(lambda code: 80, name="get_fare", effect="read"),
        tool(lambda city: {"rain": True}, name="get_weather", effect="read"),
    ]
    assert (await run([example["content"]], tools))[0].output == "It costs 80 euros. Take your coat."
