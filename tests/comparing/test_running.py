import html
import json
import shutil
from pathlib import Path

import anyio
import pytest

import planstream.workers.contracts.json_schema  # noqa: F401 (or `extract` imports it on a thread)
from planstream import Agent, Case, Limits, ModelError, compare, tool
from planstream.comparing.fingerprint import fingerprint
from planstream.comparing.folder import Folder
from planstream.comparing.tries import calls_in_series
from planstream.models import ToolUse
from planstream.strategies import Compiler
from planstream.strategies.names import STRATEGIES
from planstream.testing import ScriptedModel


class Till:
    def __init__(self):
        self.total = 0
        self.tools = [tool(self.add, effect="write", approval=True)]

    async def add(self, n: int) -> int:
        await anyio.sleep(1)
        self.total += n
        return self.total


def reply(request):
    """Adds the number that ends the message. The plan is wrong for 13."""
    last = request.messages[-1]
    n = last["content"].split()[-1]
    if request.tools:
        return f"It is {n}." if last["role"] == "tool" else [ToolUse("add", f'{{"n": {n}}}')]
    return f"<plan>answer(add({0 if n == '13' else n}))</plan>"


async def yes(request):
    return True


def cases(*numbers):
    return [Case(f"Add {n}", lambda answer, till, n=n: till.total == n) for n in numbers]


def options(model=None, **more):
    return {"model": model or ScriptedModel(reply), "tools": Till, "approve": yes, "progress": False, **more}


@pytest.mark.parametrize("concurrency", [1, 3])
def test_each_try_gets_fresh_tools_and_is_measured(virtually, concurrency):
    model = ScriptedModel(reply, first_token=2)
    model.price = {"input": 1e6, "output": 0}
    given = options(model, repeats=2, concurrency=concurrency)
    native, compiler = virtually(lambda: compare(cases(1, 2, 3, 4, 13), **given)).summaries.values()
    assert (native.right, compiler.right, compiler.accuracy_gain.value) == (5, 4, -0.2)
    assert (native.means["calls_in_series"], compiler.means["calls_in_series"]) == (2, 1)
    assert (compiler.speed.low, compiler.speed.high) == pytest.approx((5 / 3, 5 / 3))
    assert compiler.means["cost"] == compiler.means["input_tokens"]
    assert (compiler.approvals, compiler.approval_tasks, compiler.slower) == (10, 5, [])


def test_a_chat_is_one_try(virtually):
    comparison = virtually(lambda: compare([Case(["Add 1", "Add 2"], 3)], **options()))
    assert [(one.right, one.calls_in_series) for one in comparison.tries] == [(True, 4), (True, 2)]


def test_writes_that_are_not_fresh_are_refused_unless_allowed(virtually):
    model, till = ScriptedModel(reply), Till()
    nested = Agent(model, [Agent(model, till.tools).as_tool()], name="boss")
    for systems, tools in [(["native", "compiler"], till.tools), (["native", nested], None)]:
        with pytest.raises(ValueError, match="can write"):
            virtually(lambda s=systems, t=tools: compare([Case("Add 1", 1)], s, **options(model, tools=t)))
    assert model.requests == []
    virtually(lambda: compare([Case("Add 1", 1)], **options(tools=till.tools, allow_writes=True)))
    assert till.total == 2


def test_nothing_is_approved_unasked_and_errors_are_wrong_tries(virtually):
    given = [*cases(1), Case("Add 2", lambda answer: int("x"))]
    refused = virtually(lambda: compare(given[:1], **options(approve=None)))
    assert not any(one.right for one in refused.tries)
    broken = virtually(lambda: compare(given[1:], **options()))
    assert {(one.right, one.error[:27]) for one in broken.tries} == {(False, "the check raised ValueError")}


def test_it_resumes_after_a_cancellation_and_repeats_only_what_changed(virtually, tmp_path, capsys):
    model = ScriptedModel(reply)

    async def interrupted():
        with anyio.move_on_after(2.5):
            await compare(cases(1, 2), **options(model, out=tmp_path))

    virtually(interrupted)
    model.requests.clear()
    whole = virtually(lambda: compare(cases(1, 2), **options(model, out=tmp_path, progress=True)))
    assert "Resuming: 2 of 4" in capsys.readouterr().err
    assert len(model.requests) == 3
    assert all((tmp_path / one.traces[0]).is_file() for one in whole.tries)
    assert json.loads((tmp_path / "comparison.json").read_text())["summaries"]["compiler"]["right"] == 2
    virtually(lambda: compare([*cases(1), Case("Add 2", 2)], **options(model, out=tmp_path)))
    assert len(model.requests) == 6


def test_the_first_format_is_read_and_its_tries_of_unknown_code_are_made_again(virtually, tmp_path):
    shutil.copy(Path(__file__).with_name("tries-1.jsonl"), tmp_path / "tries.jsonl")
    assert [one.output for one in Folder(tmp_path).earlier_tries().values()] == ["It is 1.", "1"]
    model = ScriptedModel(reply)
    virtually(lambda: compare([Case("Add 1", 1)], **options(model, out=tmp_path)))
    assert len(model.requests) == 3


SHOP = """
import functools
from pydantic import BaseModel
PRICES = {"mug": 1}
@functools.cache
def rate(): return 2
def price(item: str, extra: int = 3) -> int: return PRICES[item] * rate() + extra + 4
class Shop:
    def __init__(self): self.tools = [tool(price, effect="read", retries=5)]
    @property
    def size(self): return 6
class Reply(BaseModel):
    text: str
limit = 7
agent = Agent(model, [Agent(model, Shop().tools, instructions="8").as_tool()], strategy=Compiler(max_tools=9))
check = lambda answer: Reply(answer) < limit
"""


@pytest.mark.parametrize("digit", "123456789")
def test_a_change_of_code_data_or_options_is_another_thing_to_measure(digit):
    def of(source):
        names = {"__name__": "shop", "tool": tool, "Agent": Agent, "Compiler": Compiler}
        exec(source, names := names | {"model": ScriptedModel([])})
        return fingerprint(names["Shop"], names["agent"], names["check"])

    assert of(SHOP) == of(f"# moved down\n{SHOP}") != of(SHOP.replace(digit, "10"))


def test_a_changed_tool_is_measured_again_and_an_unmarked_one_is_not_shared(virtually, tmp_path):
    async def before() -> int:
        return 1

    async def after() -> int:
        return 2

    def scores(get):
        systems = {name: Agent(ScriptedModel(["<plan>answer(get())</plan>"]), [get]) for name in "ab"}
        comparison = virtually(lambda: compare([Case("Get it", 1)], systems, out=tmp_path, progress=False))
        return [one.right for one in comparison.tries]

    assert scores(tool(before, name="get", effect="read")) == [True, True]
    assert scores(tool(after, name="get", effect="read")) == [False, False]
    with pytest.raises(ValueError, match="can write"):
        scores(tool(after, name="get"))


def test_silence_is_summed_over_a_conversation_and_filler_does_not_end_it(virtually):
    add = ["Let me see.", ToolUse("add", '{"n": 1}')]
    replies = {
        "native": [add, "The sum " * 5, "Any time" * 5],
        "compiler": ["So.<plan>join(add(1))</plan>", *["So it is" * 5] * 2],
    }
    systems = {
        name: Agent(ScriptedModel(said, first_token=2, tokens_per_second=1), strategy=name, approve=yes)
        for name, said in replies.items()
    }
    comparison = virtually(lambda: compare([Case(["Add", "Thanks"], 1)], systems, tools=Till, progress=False))
    assert [one.seconds - one.silence for one in comparison.tries] == pytest.approx([18, 18])
    assert "Seconds of silence" in repr(comparison)


def test_a_wrong_try_says_why_and_its_trace_names_its_system(virtually, tmp_path):
    systems = {name: Agent(ScriptedModel(lambda request: "JPY")) for name in ("<a>", "b")}
    given = [Case("Which?", ["JPY", "CHF"]), Case("Empty?", lambda answer: answer == "")]
    comparison = virtually(lambda: compare(given, systems, out=tmp_path, progress=False))
    page = html.unescape((tmp_path / "comparison.html").read_text())
    for shown in ('Expected: ["JPY", "CHF"]', 'does not give "CHF".', 'answer == ""', "returned False"):
        assert shown in page
    trace = (tmp_path / comparison.tries[0].traces[0]).read_text()
    assert 'href="../comparison.html">All tries</a> &middot; <b>&lt;a&gt;</b>' in trace


def test_an_outage_stops_it_and_is_not_kept(virtually, tmp_path):
    down = ScriptedModel([ConnectionError("down")] * 20)
    with pytest.raises(ModelError, match=r"gives no reply.*down"):
        virtually(lambda: compare(cases(1, 2, 3, 4, 5), **options(down, out=tmp_path)))
    assert len(down.requests) == 5
    mended = virtually(lambda: compare(cases(1, 2, 3, 4, 5), **options(out=tmp_path)))
    assert all(one.right for one in mended.tries)


def test_text_stays_text_in_the_page(virtually, tmp_path):
    attack = "<img src=x>"
    systems = {attack: Agent(ScriptedModel([f"Look: {attack}"])), "b": Agent(ScriptedModel(["No."]))}
    virtually(
        lambda: compare([Case(attack, "look", name=f"../{attack}")], systems, out=tmp_path, progress=False)
    )
    page = (tmp_path / "comparison.html").read_text()
    assert "<img" not in page
    assert "Look: &lt;img src=x&gt;" in page


@pytest.mark.parametrize(
    ("plan", "series"),
    [
        ("answer([extract(t, n=int).n for t in 'abc'])", 2),
        ("answer(extract(str(extract('a', n=int).n), n=int))", 3),
        ("a = extract('a', n=int)\njoin(1)", 3),
        ("answer([helper('x'), helper('y')])", 3),
        ("answer(extract(helper('x'), n=int))", 4),
    ],
)
def test_calls_in_series_count_parallel_calls_once(virtually, plan, series):
    def answer(request):
        if request.schema:
            return '{"n": 1}'
        is_first = request.messages[-1]["content"] in ("Go", "x", "y")
        own = plan if request.messages[-1]["content"] == "Go" else "join(1)"
        return f"<plan>\n{own}\n</plan>" if is_first else "Done."

    model = ScriptedModel(answer, first_token=1, tokens_per_second=50)
    agent = Agent(model, [Agent(model).as_tool("helper")])
    assert calls_in_series(virtually(lambda: agent.run("Go"))) == series


@pytest.mark.parametrize("strategy", [name for name in STRATEGIES if name != "codeact"])
def test_any_strategy_can_be_measured(virtually, strategy):
    model = ScriptedModel(lambda request: "Final Answer: 1", first_token=1)
    given = options(model, tools=None, limits=Limits(model_calls=12))
    comparison = virtually(lambda: compare([Case("One?", 1)], {"a": "cot", "b": strategy}, **given))
    one = comparison.tries[1]
    assert one.calls_in_series == round(one.seconds) > 0  # each call takes a second


@pytest.mark.parametrize(
    ("answer", "expected", "right"),
    [
        ("It costs $1,250.00.", 1250, True),
        ("It costs 1,250", "1250", True),
        ("It is 142, or 4.2", 42, False),
        ("It is -3", 3, False),
        ("Go to  NEW\nYork.", "new york", True),
        ("Yorkshire", "York", False),
        ("Agent 7", "007", False),
        ("JPY only", ["JPY", "CHF"], False),
        ("No.", False, True),
        ("**Yes**", True, True),
        ("Yes! It is.", True, True),
        ("No one knows", False, False),
        ("一共是42个", 42, True),
        ("合計は42円です", "42", True),
        ("The total is __42__.", 42, True),
        ("See order_42", 42, False),
        ("It is -$5.00.", -5, True),
        ("It is \u2212€5", 5, False),
        ("From $3-$5", 5, True),
        ("Иванов", "Иван", False),
        ("It is Perú.", "Per", False),
        ("It is _Perú_.", "PERÚ", True),
        ("भारतीय", "भारत", False),
        ("JR東京駅です", "東京", True),
        ("서울입니다", "서울", True),
        ("Use v1.5", "v1", False),
        ({"a": (1, 2)}, {"a": [1, 2]}, True),
    ],
)
async def test_an_expected_value_is_matched_whole(answer, expected, right):
    assert await Case("Task", expected).is_right(answer, None) is right
