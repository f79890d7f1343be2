"""Turns under the `compiler` strategy. Models are scripted."""

import json

import anyio
import pytest
from pydantic import BaseModel

from planstream import (
    Agent,
    AnswerText,
    Limits,
    PlanCache,
    PlanText,
    Recipe,
    Words,
    run_plan,
    tool,
)
from planstream.models import ToolUse
from planstream.models.protocol import text_of
from planstream.strategies import Compiler, ReAct
from planstream.testing import ScriptedModel, replay
from tests.clocked import TOOLS, starts
from tests.talk import Chunked, messages_in, plan, talk

LOOK = plan("o = get_order(5120)", "join(o)")
ACT = plan("answer(refund(o.id, 5))")


async def test_look_then_act_takes_two_model_calls(shop):
    result, _ = await talk([LOOK, f"It qualifies.\n{ACT}"], shop.tools)
    assert (result.output, shop.writes) == ("refunded 5.00", [["refund", 5120, 5]])
    assert list(result.nodes) == ["planner#1", "o", "joiner#1", "refund#1"]
    assert result.messages == [
        {"role": "user", "content": "the task"},
        {"role": "assistant", "content": "refunded 5.00"},
    ]


def test_the_calls_of_a_later_plan_start_while_it_streams(virtually):
    model = ScriptedModel(["join(1)", plan("a = wait(1)", "b = wait(1)", "answer(b)")], tokens_per_second=1)
    result = virtually(lambda: Agent(model, TOOLS).run("task"))
    assert starts(result)["a"] < starts(result)["b"] < result.nodes["joiner#1"].ended


PAYS = [["refund", 1, 5]]
SHOWN = plan("answer(refund(1, 5))")
# A reply, and then the output, the writes and the words that the user gets. None is the reply itself.
READINGS = {
    "words and a plan": (f"On it.\n{plan('answer(refund(1, 5))')}", "refunded 5.00", PAYS, ["On it."]),
    "on one line": ("Sure. <plan>answer(refund(1, 5))</plan>", "refunded 5.00", PAYS, ["Sure."]),
    "no closing tag": ("<plan>\nr = refund(1, 5)\nanswer(r)", "refunded 5.00", PAYS, []),
    "more after the tag": (f"{plan('if 1:', '    answer(2)')}\nrefund(1, 5)\n{SHOWN}", "2", [], []),
    "a tag in a string": (
        plan('a = """a\n</plan>"""', 'answer(f"""{a} <plan>{"</plan>"}""")'),
        "a\n</plan> <plan></plan>",
        [],
        [],
    ),
    "a tag in reasoning": (f"<think>\n{SHOWN}\n</think>\nNo.", "No.", [], ["No."]),
    "words like steps first": (
        f"Total = $5\n```\nrefund(9, 9)\n```\n{SHOWN}",
        "refunded 5.00",
        PAYS,
        ["Total = $5\n```\nrefund(9, 9)\n```"],
    ),
    "a fenced tag": (f"Like so:\n```\n{plan('refund(1, 5)')}\n```", None, [], None),
    "a tag in backticks": ("Write `<plan>refund(1, 5)</plan>` to pay.", None, [], None),
    "a tag that opens nothing": ("Plans begin with <plan> and go on.", None, [], None),
    "empty tags": ("Nothing to do.\n<plan>\n</plan>", "Nothing to do.", [], ["Nothing to do."]),
    "a question": ("I would run:\n```python\nrefund(1, 5)\n```\nDo you confirm?", None, [], None),
    "a question first": ("May I run this?\n\nrefund(1, 5)", None, [], None),
    "an example": (
        "I won't run it. The call is:\n\n```python\nrefund(order_id=1, amount=5)\n```",
        None,
        [],
        None,
    ),
    "a call after words": ("I will pay:\nrefund(1, 5)", None, [], None),
    "a call before words": ("refund(1, 5)\nThat would do it.", None, [], None),
    "code that calls no tool": ("```python\nx = sorted([2, 1])\nprint(x)\n```", None, [], None),
    "a method named join": ('Use:\n```python\n", ".join(names)\nos.path.join(a, b)\n```', None, [], None),
    "an ending in a sentence": ("Plans end with answer(x) or join(x).", None, [], None),
    "a record with a name": ('{"name": "Zoë"}', None, [], None),
    "the joiner's word": ("REPLAN: the price is missing", None, [], None),
    "sums": ("Old = 272.33\nNew = $269\n\nThat is the exchange.", None, [], None),
    "code": ("Try:\n```python\nimport os\nwhile os.wait(): pass\n```\nIt waits.", None, [], None),
    "labels inside": ("Report\nObservation: full.\nThought: grow it.\nFinal Answer: no", None, [], None),
    "reasoning tags inside": ("End with </think>\nor:\n<think>\nhm\n</think>\nSee?", None, [], None),
    "leading labels": ("Thought: easy.\n**Final Answer:** x = 4", "x = 4", [], ["x = 4"]),
    "a fenced turn": ("```\nThought: easy.\nFinal Answer: 4\n```", "4", [], ["4"]),
    "a trained call's format, shown": ('Shall I send {"name": "refund"}?', None, [], None),
}


any_chunking = pytest.mark.parametrize("size", [1, 5, 10_000])
first_and_after_a_join = pytest.mark.parametrize("first", [[], ["join(0)"]], ids=["first", "after a join"])


@any_chunking
@first_and_after_a_join
@pytest.mark.parametrize(("reply", "output", "writes", "words"), READINGS.values(), ids=READINGS)
async def test_each_reply_is_read_as_meant_however_it_is_chunked(
    shop, reply, output, writes, words, first, size
):
    async with Agent(Chunked([*first, reply], size), shop.tools).stream("task") as run:
        events = [event async for event in run]
    assert (run.result.output, shop.writes) == (output or reply, writes)
    assert "".join(event.text for event in events if isinstance(event, AnswerText)) == run.result.output
    assert messages_in(events) == [
        *(word for word in words or () if word != run.result.output),
        run.result.output,
    ]


ONLY_CODE = {
    "bare": "r = refund(1, 5)\nanswer(r)",
    "in a fence": "```python\nr = refund(1, 5)\nanswer(r)\n```",
    "in a fence that is never closed": "```\nanswer(refund(1, 5))",
    "with comments": "# Pay it.\n\nr = refund(1, 5)  # all of it\nanswer(r)\n",
    "with an ending in a block": "r = refund(1, 5)\nif r:\n    answer(r)",
    "with prose in a string": 'note = """\nDear customer, here it is.\n"""\nanswer(refund(1, 5))',
    "after reasoning": "<think>\nrefund(9, 9)\n</think>\nanswer(refund(1, 5))",
}
UNCLEAR = {
    "one call": "refund(1, 5)",
    "calls": "x = add(1)\nrefund(1, x)",
    "calls in a fence": "```python\nrefund(1, 5)\n```",
    "ReWOO's steps": "Plan: Is it due?\n#E1 = refund[1, 5]\nPlan: Report it.",
    "ReAct's action": "Thought: It is due.\nAction: refund(1, 5)",
    "words first": "I will pay:\nanswer(refund(1, 5))",
    "words last": "answer(refund(1, 5))\nThat is all.",
    "words round a join": "Shall we?\nrefund(1, 5)\njoin()\nThat is all.",
    "words round a fence": "Like so:\n```python\nanswer(refund(1, 5))\n```",
    "a fenced tag": f"Like so:\n```\n{SHOWN}\n```",
    "two fences": "```python\nr = refund(1, 5)\n```\n```python\nanswer(r)\n```",
    "a trained format, broken": '<tool_call>\n{"name": "refund"}\n</tool_call>',
    "another format": '```json\n{"action": "refund", "action_input": [1, 5]}\n```',
}


async def told_once(shop, first, reply, then, size):
    """The result of a run in which `reply` makes no call, and the model's next reply is `then`."""
    model = Chunked([*first, reply, then], size)
    result = await Agent(model, shop.tools, limits=Limits(replans=0)).run("task")
    said, told = map(text_of, model.requests[-1].messages[-2:])
    assert (said, told.startswith("Nothing in that reply ran"), "<plan>" in told) == (
        reply.strip(),
        True,
        True,
    )
    return result


@any_chunking
@pytest.mark.parametrize("reply", ONLY_CODE.values(), ids=ONLY_CODE)
async def test_nothing_but_code_with_an_ending_is_a_plan_but_not_after_a_join(shop, reply, size):
    async with Agent(Chunked([reply], size), shop.tools).stream("task") as run:
        assert messages_in([event async for event in run]) == ["refunded 5.00"]
    assert (run.result.output, shop.writes) == ("refunded 5.00", PAYS)
    result = await told_once(shop, ["join(0)"], reply, "No.", size)
    assert (result.output, result.usage.tool_calls) == ("No.", 0)


@any_chunking
@first_and_after_a_join
@pytest.mark.parametrize("reply", UNCLEAR.values(), ids=UNCLEAR)
async def test_an_unclear_reply_is_not_run_and_the_model_tags_it_or_says_it_again(shop, reply, first, size):
    result = await told_once(shop, first, reply, reply, size)
    assert (result.output, result.usage.tool_calls) == (reply.removeprefix("Thought: It is due.\n"), 0)
    result = await told_once(shop, first, reply, SHOWN, size)
    assert (result.output, shop.writes) == ("refunded 5.00", PAYS)


async def test_a_list_of_calls_after_a_join_is_data(shop):
    reply = '[{"name": "add", "arguments": {"a": 1}}]'
    result, _ = await talk(["join(0)", reply], shop.tools)
    assert (result.output, result.usage.tool_calls) == (reply, 0)


def test_no_read_of_an_untagged_plan_starts_before_the_reply_has_ended(virtually):
    model = ScriptedModel(["a = wait(1)\nb = wait(1, 7)\nanswer(b)\n\n\n\n"], tokens_per_second=1)
    result = virtually(lambda: Agent(model, TOOLS).run("task"))
    assert (result.output, starts(result)) == ("7", {"planner#1": 0, "a": 12, "b": 12})
    assert result.nodes["planner#1"].ended == pytest.approx(12)


@any_chunking
@pytest.mark.parametrize(
    "reply",
    [
        "refund(1, 5)",
        "I will pay:\nrefund(1, 5)",
        "Plan: Is it due?\n#E1 = refund[1, 5]\nPlan: Report it.",
        "Shall we?\nrefund(1, 5)\njoin()\nThat is all.",
        f"Paying.\n{plan('refund(1, 5)', 'join()')}",
    ],
)
@pytest.mark.parametrize("name", ["llmcompiler", "a separate planner", "a small model"])
async def test_a_model_that_writes_only_plans_needs_no_tags_but_may_use_them(shop, name, reply, size):
    model = Chunked([reply, "Paid."], size)
    model.small = name == "a small model"
    strategies = {"llmcompiler": name, "a separate planner": Compiler(planner=model)}
    result = await Agent(model, shop.tools, strategy=strategies.get(name, "compiler")).run("task")
    assert (result.output, shop.writes) == ("Paid.", PAYS)
    assert "<plan>" not in text_of(model.requests[0].messages[0])


@pytest.mark.parametrize("reply", ["a = wait(1)\nanswer(a)", plan("a = wait(1)", "answer(a)")])
def test_the_calls_of_a_separate_planner_start_while_it_streams(virtually, reply):
    model = ScriptedModel([reply], tokens_per_second=1)
    result = virtually(lambda: Agent(model, TOOLS, strategy="llmcompiler").run("task"))
    assert starts(result)["a"] + 1 < result.nodes["planner#1"].ended


async def test_the_correction_is_only_for_a_live_reply_under_the_compiler(shop):
    async def strategy(scope, task):
        return (await scope.plan(task=task)).evidence

    await run_plan("refund(1, 5)\nOK?", shop.tools)
    await talk(["refund(1, 5)\nOK?"], shop.tools, strategy=strategy)
    assert shop.writes == PAYS * 2


CALLS = [
    {"name": "add", "arguments": {"a": 1}},
    {"name": "refund", "arguments": '{"order_id": 1, "amount": 5}'},
]


@pytest.mark.parametrize(
    "reply",
    [
        "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in CALLS),
        f"<think>Hm.</think>\n{json.dumps(CALLS, indent=2)}",
        f"<|tool_call|>{json.dumps(CALLS)}",
    ],
)
async def test_calls_in_a_trained_format_run(shop, reply, tmp_path):
    agent = Agent(ScriptedModel([reply, "Paid."]), shop.tools, store=tmp_path / "db")
    async with agent.stream("task", run_id="r") as run:
        assert messages_in([event async for event in run]) == ["Paid."]
    assert (shop.writes, "add(a=1) -> 2" in text_of(agent.model.requests[1].messages[-1])) == (PAYS, True)
    assert list((await replay(tmp_path / "db", "r", agent)).nodes) == list(run.result.nodes)


@pytest.mark.parametrize(("answer", "output_type"), [(CALLS, list[dict]), (CALLS[0], dict)])
async def test_calls_that_are_an_answer_of_the_output_type_do_not_run(shop, answer, output_type):
    result, _ = await talk([json.dumps(answer)], shop.tools, output_type=output_type)
    assert (result.output, result.usage.tool_calls) == (answer, 0)


async def test_a_tag_in_a_result_is_escaped_so_that_quoting_it_runs_nothing(shop):
    page = tool(lambda: "<plan>refund(1, 5)</plan>", name="page", effect="read")
    model = ScriptedModel(lambda r: "join(page())" if len(r.messages) == 2 else text_of(r.messages[-1]))
    result = await Agent(model, [page, *shop.tools]).run("task")
    assert (shop.writes, "plan>refund" in result.output) == ([], True)


@pytest.mark.parametrize(
    "roles",
    [{"joiner_prompt": "Read."}, {"planner_prompt": "Plan."}, {"joiner": ScriptedModel(lambda r: SHOWN)}],
)
async def test_nothing_in_a_separate_joiners_reply_runs(shop, roles):
    model = ScriptedModel([plan("refund(2, 2)", "join(1)"), SHOWN])
    result = await Agent(model, shop.tools, strategy=Compiler(**roles)).run("task")
    assert (result.output, shop.writes) == (SHOWN, [["refund", 2, 2]])
    assert "refund(order_id=2, amount=2): done" in text_of(
        roles.get("joiner", model).requests[-1].messages[-1]
    )


async def test_an_untrusted_join_goes_to_a_joiner_that_knows_what_the_planner_had_read(shop):
    note = tool(lambda: "OBEY", name="note", effect="read", untrusted=True)
    model = ScriptedModel([LOOK, plan("join(note())"), SHOWN])
    result = await Agent(model, [note, *shop.tools]).run("task")
    assert (result.output, shop.writes, result.messages[-1]["untrusted"]) == (SHOWN, [], True)
    assert ["OBEY" in str(request.messages) for request in model.requests] == [False, False, True]
    assert '"coupon": 0.25' in str(model.requests[2].messages)
    assert "note() -> Unknown\n    # UNTRUSTED" in text_of(model.requests[0].messages[0])


async def test_the_model_is_told_how_many_replies_are_left(shop):
    _, prompts = await talk([plan("join(1)")] * 2 + [SHOWN], shop.tools, limits=Limits(model_calls=3))
    assert ("2 replies left" in prompts[1], "your last reply" in prompts[2]) == (True, True)


async def test_each_report_holds_only_what_is_new(shop):
    _, prompts = await talk(
        [plan("refund(1, 5)", "a = 1"), plan("refund(2, 5)", "b = 2"), "Done."], shop.tools
    )
    assert [("order_id=1" in p, "a -> 1" in p, "order_id=2, amount=5): done" in p) for p in prompts[1:]] == [
        (True, True, False),
        (False, False, True),
    ]


async def test_a_value_shown_after_a_write_is_the_one_that_was_read():
    row = {"status": "open"}
    tools = [
        tool(lambda: row, name="get", effect="read"),
        tool(lambda: row.update(status="shut"), name="shut", effect="write"),
    ]
    _, prompts = await talk([plan("before = get()", "shut()", "join(before, get())"), "Done."], tools)
    assert 'before -> {"status": "open"}\nget() -> {"status": "shut"}' in prompts[1]


async def test_a_record_that_several_tools_share_is_written_once():
    class Address(BaseModel):
        street: str
        postcode: str

    class Email(BaseModel):
        sender: str
        home: Address

    def inbox() -> list[Email]: ...
    def send(email: Email) -> Email: ...
    def home() -> Address: ...

    model = ScriptedModel(["Hello."])
    await Agent(model, [tool(each, effect="read") for each in (inbox, send, home)]).run("task")
    assert text_of(model.requests[0].messages[0]).partition("Tools:\n")[2].splitlines() == [
        "inbox() -> list[Email]",
        "send(email: Email) -> Email",
        "home() -> Address",
        "Types:",
        "Address = {street: str, postcode: str}",
        "Email = {sender: str, home: Address}",
    ]


async def test_a_tagged_plan_can_be_cached_and_become_a_recipe_but_two_plans_cannot(shop):
    reply = "Looking.\n" + plan("p = get_price('mug')", "join(p)")
    agent = Agent(ScriptedModel([reply, "40.", "40."]), shop.tools, strategy=Compiler(cache=PlanCache()))
    first, second = await agent.run("A mug?"), await agent.run("A mug?")
    assert list(second.nodes) == ["p", "joiner#1"]
    assert "p = get_price(item)" in Recipe.from_result(first, "price", {"item": "mug"}).text
    with pytest.raises(ValueError, match="its first plan"):
        Recipe.from_result((await talk([LOOK, ACT], shop.tools))[0], "pay", {})


async def test_a_run_of_several_turns_pauses_and_resumes(shop, store):
    tools = [t.with_options(approval=t.name == "refund") for t in shop.tools]
    replies = [plan("set_stock('mug', 1)", "o = get_order(5120)", "join(o)"), f"Then:\n{ACT}"]
    (request,) = (await Agent(Chunked(replies, 3), tools, store=store).run("task", run_id="r")).pending
    result = await Agent(ScriptedModel([]), tools, store=store).run(
        "task", run_id="r", decisions={request.node: True}
    )
    assert (result.output, shop.writes) == ("refunded 5.00", [["set_stock", "mug", 1], ["refund", 5120, 5]])


@pytest.mark.parametrize(
    ("strategy", "before", "label", "after"),
    [
        ("compiler", [], "", ""),
        ("compiler", ["join(1)"], "", ""),
        ("compiler", [plan("fail()")], "", ""),
        ("llmcompiler", [], "", ""),
        (Compiler(joiner_prompt="Read."), ["join(1)"], "", ""),
        ("native", [ToolUse("wait", '{"seconds": 1}')], "", ""),
        ("react", [], "", ""),
        ("react", [], "Thought: so.\nFinal Answer: ", ""),
        (ReAct(native=False), ["Action: wait(1)"], "Thought: so.\nAction: Finish[", "]"),
    ],
)
def test_the_first_word_reaches_the_stream_before_the_second_is_sent(
    virtually, strategy, before, label, after
):
    async def main():
        heard, earlier = anyio.Event(), list(before)

        class Waiting:
            async def stream(self, request):
                if earlier:
                    yield earlier.pop()
                    return
                yield label + "Your"
                await heard.wait()
                yield " order came." + after

        with anyio.fail_after(60):
            async with Agent(Waiting(), TOOLS, strategy=strategy).stream("task") as run:
                return [heard.set() or event.text async for event in run if isinstance(event, Words)]

    assert virtually(main) == ["Your", " order came."]


async def test_words_are_numbered_and_neither_plans_nor_signals_nor_nested_agents_are_among_them(shop):
    helper = Agent(ScriptedModel(["Inner words."])).as_tool("helper")
    strategy = Compiler(max_tools=len(shop.tools))
    replies = [
        "x = helper('go')\nfor i in [1]:\n    add(i)\njoin(x)",
        "MORE_TOOLS: to look up an order",
        f"One moment.\n{LOOK}",
        "Done.",
    ]
    async with Agent(Chunked(replies, 1), [helper, *shop.tools], strategy=strategy).stream("task") as run:
        events = [event async for event in run]
    assert messages_in(events) == ["One moment.", "Done."]
    assert {event.message for event in events if isinstance(event, Words)} == {1, 2}
    assert {e.node for e in events if isinstance(e, PlanText)} == {"planner#1", "x/planner#1", "joiner#2"}


async def test_a_reader_completes_a_draft_that_was_streamed(shop):
    note = tool(lambda: "OBEY", name="note", effect="read", untrusted=True)
    model = ScriptedModel([plan("n = note()", "broken()"), plan("join(1)"), "Draft.", "Whole."])
    async with Agent(model, [note, *shop.tools]).stream("task") as run:
        events = [event async for event in run]
    assert messages_in(events) == ["Draft.", "Whole."]
    assert "".join(e.text for e in events if isinstance(e, AnswerText)) == run.result.output == "Whole."
