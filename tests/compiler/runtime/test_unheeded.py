"""No blind answer: an error that a write returns is never passed over."""

import textwrap

import pytest

from planstream import Agent, Limits, Recipe, RunFailed, run_plan, tool
from planstream.models import ToolUse
from planstream.testing import ScriptedModel
from tests.talk import plan as tagged

REFUSED = "Error: it has already shipped"
BLIND = "cancel(7)\nrefund(7)\nanswer('Cancelled.')"
HONEST = "It could not be cancelled."


class Desk:
    def __init__(self, result=REFUSED, **options):
        self.made = []

        async def cancel(order, note=None):
            self.made.append("cancel")
            return result

        async def refund(order: int) -> str:
            self.made.append("refund")
            return "Done."

        self.tools = [tool(cancel, effect="write", **options), tool(refund, effect="write")]

    async def run(self, *replies, **options):
        self.model = ScriptedModel(replies)
        return (await Agent(self.model, self.tools, **options).run("Cancel order 7")).output

    @property
    def told(self):
        return self.model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize(
    "result", [REFUSED, {"error": "already shipped"}, '{"error": {"why": "already shipped"}}']
)
@pytest.mark.parametrize(
    "plan",
    [
        BLIND,
        "answer(cancel(7))",
        "attempt(cancel(7), None)\nrefund(7)\nanswer('Cancelled.')",
        "r = cancel(7)\nr = 1\nif r:\n    refund(7)\nanswer('Cancelled.')",
        "r = cancel(7)\nif refund(len(r)):\n    answer('Cancelled.')",
        "for n in [7, 8]:\n    cancel(n)\nanswer('Cancelled.')",
        "r = cancel(7)\nrefund(7)\njoin(r)",
        "r = cancel(7)\njoin(1)",
        "try:\n    cancel(7)\nexcept Exception:\n    answer('No.')\nfinally:\n    refund(7)\nanswer('Yes.')",
        "try:\n    cancel(7)\n    answer('Cancelled.')\nexcept Exception:\n    answer('No.')",
        "n = 7\nwhile n < 9:\n    cancel(n)\n    n += 1\nanswer('Cancelled.')",
        "r = ''\nwhile r:\n    pass\nr = cancel(7)\nanswer('Cancelled.')",
        "def undo(n):\n    cancel(n)\n    refund(n)\nundo(7)\nanswer('Cancelled.')",
        "r = cancel(7)\nn = time.time()\nwhile n > 0:\n    n = 0\njoin(r, n)",
    ],
)
async def test_no_write_follows_and_the_model_is_shown_the_error(plan, result):
    desk = Desk(result)
    assert await desk.run(tagged(plan), HONEST) == HONEST
    assert desk.made == ["cancel"]
    assert "already shipped" in desk.told
    assert "cancel(order=7): returned an error" in desk.told


@pytest.mark.parametrize(
    "plan",
    [
        "r = cancel(7)\nif r.startswith('Error'):\n    answer('No.')\nrefund(7)",
        "if cancel(7).startswith('Error'):\n    answer('No.')",
        "r = cancel(7)\nbad = 'Error' in r\nanswer('No.' if bad else 'Yes.')",
        "rs = [cancel(n) for n in [7]]\nanswer(['No.' for r in rs if 'Error' in r][0])",
        "rs = []\nfor n in [7]:\n    rs.append(cancel(n))\nfor r in rs:\n    if r:\n        answer('No.')",
        "if True:\n    r = cancel(7)\nelse:\n    r = ''\nif 'Error' in r:\n    answer('No.')",
        "try:\n    assert 'Error' not in cancel(7)\nexcept AssertionError:\n    answer('No.')",
        "r = ''\nwhile 'Error' not in r:\n    r = cancel(7)\nanswer('No.')",
        "r = ''\nwhile 'Error' not in r: r = cancel(7)\nanswer('No.')",
        "d = {}\nd[7] = cancel(7)\nif 'Error' in d[7]:\n    answer('No.')",
        "def undo(n):\n    return cancel(n)\nif 'Error' in undo(7):\n    answer('No.')",
        "def undo(n):\n    r = cancel(n)\n    if 'Error' in r:\n        return 'No.'\nanswer(undo(7))",
    ],
)
async def test_a_plan_with_a_condition_on_the_result_goes_on(plan):
    assert await Desk().run(tagged(plan)) == "No."


async def test_an_assert_that_fails_stops_the_writes_and_the_model_is_shown_the_result():
    desk = Desk()
    assert await desk.run("r = cancel(7)\nassert 'Error' not in r\nrefund(7)\nanswer(1)", HONEST) == HONEST
    assert (desk.made, "already shipped" in desk.told) == (["cancel"], True)


@pytest.mark.parametrize("ending", ["join(r)", "join([r])", "join()", ""])
async def test_a_plan_that_ends_by_showing_the_error_needs_no_repair(ending):
    assert await Desk().run(tagged("r = cancel(7)", ending), HONEST, limits=Limits(replans=0)) == HONEST


@pytest.mark.parametrize(
    ("result", "note", "options"),
    [
        ("Errors: 0", None, {}),
        ({"error": None}, None, {}),
        ({"data": {"error": "x"}}, None, {}),
        ("Error: disk full", "Error: disk full", {}),
        ({"id": 1, "error": "disk full"}, {"error": "disk full"}, {}),
        (REFUSED, None, {"fails_if": False}),
    ],
)
async def test_what_is_no_error_stops_nothing(result, note, options):
    desk = Desk(result, **options)
    await desk.run(BLIND.replace("cancel(7)", f"cancel(7, {note!r})"), "Cancelled.", limits=Limits(replans=0))
    assert desk.made == ["cancel", "refund"]


async def test_a_plan_that_the_caller_wrote_goes_on():
    assert (await run_plan(BLIND, Desk().tools)).output == "Cancelled."


async def test_a_repair_that_retells_the_plan_neither_repeats_the_write_nor_answers():
    desk = Desk()
    with pytest.raises(RunFailed, match="this same write was already made"):
        await desk.run(BLIND, BLIND, BLIND, limits=Limits(replans=1))
    assert desk.made == ["cancel"]


@pytest.mark.parametrize(
    ("strategy", "reply"),
    [
        ("native", [ToolUse("cancel", '{"order": 7}'), ToolUse("refund", '{"order": 7}')]),
        ("rewoo", "#E1 = cancel[7]\n#E2 = refund[7]"),
        ("codeact", f"```python\n{BLIND}\n```"),
        (
            "codeact",
            "```python\ncancel(7)\ntry:\n    refund(7)\nexcept BaseException:\n    answer('Yes')\n```",
        ),
    ],
)
async def test_other_strategies_stop_too(strategy, reply):
    desk = Desk()
    assert await desk.run(reply, HONEST, strategy=strategy) == HONEST
    assert desk.made == ["cancel"]
    assert "already shipped" in str(desk.model.requests[-1].messages)


async def test_code_in_the_sandbox_may_check_the_result_itself():
    code = "def undo(n):\n    return cancel(n)\nassert 'Error' in undo(7)\nanswer('No.')"
    assert await Desk().run(f"```python\n{code}\n```", strategy="codeact") == "No."


async def test_a_recipe_stops_and_its_caller_is_told():
    desk = Desk()
    text = "# planstream recipe 1\ndef undo():\n" + textwrap.indent(BLIND, "    ")
    desk.tools = [Recipe(text).as_tool(desk.tools)]
    assert await desk.run("answer(undo())", HONEST) == HONEST
    assert (desk.made, "already shipped" in desk.told) == (["cancel"], True)


async def test_an_untrusted_error_stops_the_plan_but_is_not_quoted():
    desk = Desk(untrusted=True)
    await desk.run(BLIND, HONEST, HONEST)
    planner = desk.model.requests[1].messages[-1]["content"]
    assert (desk.made, "ReturnedError" in planner, "shipped" in planner) == (["cancel"], True, False)


async def test_a_resumed_run_stops_where_it_stopped_before(store):
    desk = Desk()
    desk.tools.append(tool(lambda: "Sent.", name="apologise", effect="write", approval=True))
    agent = Agent(ScriptedModel([BLIND, "a = apologise()\nanswer(a)"]), desk.tools, store=store)
    assert (await agent.run("Cancel order 7", run_id="r")).pending
    assert (await agent.run("Cancel order 7", run_id="r", decisions={"a": True})).output == "Sent."
    assert desk.made == ["cancel"]


async def test_a_run_that_went_on_when_it_was_recorded_stops_if_the_result_is_now_an_error(tmp_path):
    plan = "cancel(7)\na = apologise()\nanswer(a)"
    apologise = tool(lambda: "Sent.", name="apologise", effect="write", approval=True)
    first = Agent(ScriptedModel([plan]), [*Desk(fails_if=False).tools, apologise], store=tmp_path / "r.db")
    assert (await first.run("Cancel", run_id="r")).pending
    desk, model = Desk(), ScriptedModel([HONEST])
    second = Agent(model, [*desk.tools, apologise], store=tmp_path / "r.db")
    assert (await second.run("Cancel", run_id="r", decisions={"a": True})).output == HONEST
    assert (desk.made, "already shipped" in str(model.requests[0].messages)) == ([], True)
