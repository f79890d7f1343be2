"""An answer in triple quotes is said while it is written. Models are scripted."""

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planstream import Agent, AnswerText, Limits, PlanCache, Words
from planstream.compiler.read.answers import OPENER, AnswerReader, Field
from planstream.models import Finish
from planstream.models.protocol import BrokenStream
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel
from tests.talk import Bank, Chunked, messages_in, plan, seen

any_chunking = pytest.mark.parametrize("size", [1, 3, 10_000])
LONG = "Thank you. " * 20


async def heard(model, bank, task="task", **options):
    async with Agent(model, bank.tools, **options).stream(task) as run:
        events = [event async for event in run]
    return run.result, events


def test_writes_start_and_words_come_while_the_answer_is_written(virtually):
    async def main():
        bank, began = Bank(), anyio.current_time()
        bank.seconds = 1
        model = ScriptedModel(
            [plan("r = pay(5)", f'answer(f"""Paid {{r}}. {LONG}""")')], tokens_per_second=10
        )
        result, events = await heard(model, bank)
        words = [event for event in events if isinstance(event, Words)]
        assert bank.began[0] - began == pytest.approx(0.7)
        assert (words[0].at, words[-1].at > 6) == (pytest.approx(1.7), True)
        assert messages_in(events) == [result.output] == [f"Paid 5. {LONG}"]
        assert [event.text for event in events if isinstance(event, AnswerText)] == [result.output]

    virtually(main)


AS_PYTHON = [
    'f"""{n} {n:>6.2f} {s!r} {s!r:>{n}} {{a}} }} {s = } {n=:3}"""',
    '"""a {n} "b" ""c"" \\n\\t\\x41\\u00e9\\101\\N{BULLET} \\\\ \\" \\\nend"""',
    "f'''it's {d['k']} {n != 2} {[x for x in range(n)][1:]} { {'a': n}['a'] }'''",
    'f"""\n  two\n\nlines </plan> <on_yes> # no comment\n"""',
    '""""""',
]


@any_chunking
@pytest.mark.parametrize("string", AS_PYTHON)
async def test_the_string_means_what_it_does_in_python(string, size):
    steps = "n, s, d = 5, 'x', {'k': 1}"
    result, events = await heard(Chunked([plan(steps, f"answer({string})")], size), Bank())
    expected = eval(string, {"n": 5, "s": "x", "d": {"k": 1}})
    assert (result.output, "".join(messages_in(events))) == (expected, expected)


@any_chunking
async def test_a_field_may_hold_any_quote_or_backslash_and_the_string_may_begin_a_line_later(size):
    reply = plan('answer(\n    f"""{"\\n".join(f"- {x}" for x in ["a}", "b:"])}""",\n)')
    assert (await heard(Chunked([reply], size), Bank()))[0].output == "- a}\n- b:"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"\\{}\"'nx1!:() \r\n", "{n}", '"""']), max_size=12), st.integers(1, 4))
def test_any_chunking_gives_the_same_parts(pieces, size):
    def read(chunks):
        reader, parts = AnswerReader(OPENER.match('answer(f"""')), []
        try:
            for chunk in chunks:
                for part in () if reader.is_over else reader.feed(chunk):
                    parts.append(f"<{part}|{part.form}>" if isinstance(part, Field) else part)
        except ValueError as error:
            parts.append(str(error))
        return "".join(parts), reader.is_over

    text = "".join(pieces) + '""")'
    assert read([text[i : i + size] for i in range(0, len(text), size)]) == read([text])


@any_chunking
@pytest.mark.parametrize(
    "steps", [["pay(-1)"], ["note('fail')"], ["assert balance() == 0"], ["note('Already paid')"]]
)
async def test_nothing_is_said_after_a_failure_or_of_a_blind_answer(steps, size):
    _, events = await heard(Chunked([plan(*steps, 'answer("""Done.""")'), "It was not."], size), Bank())
    assert messages_in(events) == ["It was not."]


@any_chunking
@pytest.mark.parametrize("string", ["Noted: {r}. More.", "Well: {'fine' if 'paid' in r else 'no'}."])
async def test_an_answer_that_quotes_or_tests_a_result_is_not_blind(string, size):
    reply = plan("r = note('Already paid')", f'answer(f"""{string}""")')
    result, events = await heard(Chunked([reply], size), Bank())
    assert messages_in(events) == [result.output]


@any_chunking
async def test_a_test_in_the_answer_does_not_let_the_plan_go_past_an_error(size):
    reply = plan("r = note('fail')", "pay(5)", 'answer(f"""{1 if r else 2}""")')
    await heard(Chunked([reply, "No."], size), bank := Bank())
    assert bank.paid == []


WRONG = {
    '{missing}""")': "'missing' is not defined",
    '{balance()}""")': "may call no tool",
    '{1 / (r - 5)}""")': "ZeroDivisionError",
    '""" + "x")': "only `)` may follow",
    '}""")': "single }",
    '{}""")': "braces are empty",
    '\\xZZ""")': "is no escape",
}


@pytest.mark.parametrize(("rest", "problem"), WRONG.items())
def test_a_later_error_is_a_failed_step_and_what_was_said_stands(virtually, rest, problem):
    async def main():
        first = plan("r = pay(5)", 'answer(f"""I have paid, and ' + rest)
        model = ScriptedModel([first, plan("r = pay(5)", "answer('that is all.')")], tokens_per_second=10)
        result, events = await heard(model, bank := Bank())
        said = messages_in(events)
        assert (bank.paid, bank.reads, result.output) == ([5], 0, "that is all.")
        assert (said[0].strip(), said[1:]) == ("I have paid, and", ["that is all."])
        assert (problem in seen(model), "already been shown this start of the answer" in seen(model)) == (
            True,
            True,
        )

    virtually(main)


def test_untrusted_text_that_was_said_is_not_shown_to_the_planner(virtually):
    async def main():
        first = plan("m = mail()", 'answer(f"""It says {m} and then {missing}""")')
        _, events = await heard(
            model := ScriptedModel([first, "Sorry.", "Sorry."], tokens_per_second=10), Bank()
        )
        assert ("Mallory" in messages_in(events)[0], "Mallory" in str(model.requests[1].messages)) == (
            True,
            False,
        )

    virtually(main)


def test_an_early_ending_is_not_kept_waiting_and_teaches_the_cache_nothing(virtually):
    async def main():
        reply = plan("if balance() > 50:", "    answer('Rich.')", f'answer("""{LONG}""")')
        model, strategy = ScriptedModel([reply] * 3, tokens_per_second=10), Compiler(cache=PlanCache())
        for _ in range(3):
            result, events = await heard(model, Bank(), strategy=strategy)
            assert (messages_in(events), events[-1].at < 2, result.usage.model_calls) == (["Rich."], True, 1)

    virtually(main)


@pytest.mark.parametrize(
    "lines",
    [
        ["if True:", '    answer("""a""" + "b")'],
        ["x = '''", 'answer("""', "'''", "answer('ab')"],
        ["1. balance()", 'answer("""a""" + "b")'],
    ],
)
async def test_any_other_answer_is_read_whole(lines):
    assert (await heard(Chunked([plan(*lines)], 1), Bank()))[0].output == "ab"


class CutShort:
    def __init__(self, ending):
        self.ending, self.requests = ending, []

    async def stream(self, request):
        self.requests.append(request)
        if len(self.requests) > 1:
            yield plan("pay(5)", "answer('Paid.')")
            return
        yield '<plan>\npay(5)\nanswer("""I have'
        if isinstance(self.ending, Exception):
            raise self.ending
        yield self.ending


@pytest.mark.parametrize("ending", [BrokenStream("gone"), Finish(cut_off=True), Finish()])
async def test_a_reply_that_is_cut_in_its_answer_costs_no_repair_and_resumes_as_it_went(tmp_path, ending):
    bank, model = Bank(approval=True), CutShort(ending)
    agent = Agent(model, bank.tools, store=tmp_path / "db", limits=Limits(replans=0))
    (request,) = (await agent.run("Pay", run_id="r")).pending
    result = await agent.run("Pay", run_id="r", decisions={request.node: True})
    assert (result.output, bank.paid, len(model.requests)) == ("Paid.", [5], 2)
    assert ("cut short" in seen(model), "begun earlier" in seen(model)) == (True, False)


async def test_a_paused_run_says_nothing_until_it_is_approved(tmp_path):
    bank = Bank(approval=True)
    agent = Agent(
        ScriptedModel([plan("r = pay(5)", 'answer(f"""Paid {r}.""")')]), bank.tools, store=tmp_path / "db"
    )
    said = []
    for decisions in (None, {"r": True}):
        async with agent.stream("Pay", run_id="r", decisions=decisions) as run:
            said.append(messages_in([event async for event in run]))
    assert said == [[], ["Paid 5."]]


async def test_a_nested_agent_and_a_typed_answer_say_nothing():
    bank = Bank()
    inner = Agent(ScriptedModel([plan("r = pay(5)", 'answer(f"""{r}""")')]), bank.tools, output_type=int)
    outer = ScriptedModel([plan("answer(agent('Pay') + 1)")])
    async with Agent(outer, [inner.as_tool()], output_type=int).stream("task") as run:
        assert messages_in([event async for event in run]) == []
    assert (run.result.output, bank.paid) == (6, [5])


@any_chunking
async def test_a_model_is_shown_all_of_a_plan_that_was_wrong(size):
    wrong = plan("pay(5)", "x = nothing()", "y = 2", 'answer("""Done.""")')
    _, events = await heard(model := Chunked([wrong + " More words.", "No."], size), bank := Bank())
    assert (model.requests[1].messages[-2]["content"], bank.paid, messages_in(events)) == (wrong, [], ["No."])
