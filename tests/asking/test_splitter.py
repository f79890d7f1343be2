"""The splitter alone, with no event loop and no model."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planstream import PlanError
from planstream.asking.splitter import Splitter, State

TOOLS = ("add", "refund")


def split(*chunks, only_plans=False, close=False):
    """The state that it comes to, the words that stand, and the text of the plan."""
    splitter, words, plan = Splitter(TOOLS, only_plans=only_plans), "", ""
    for kind, text in itertools.chain(*map(splitter.feed, chunks), splitter.close() if close else ()):
        if kind == "words":
            words += text
        elif kind == "line":
            plan += text
        elif kind != "end":
            words = text
    return splitter.state, words, plan


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n\n",
        "x",
        "x = add(",
        "x = add(1)\nanswer(x)\n",
        "x = add(\n    1,\nSo it goes on\n",
        "```python\n# First.\nfor n in [1]:\n    add(n)\n```\n",
        "Thought: I must add.\nAction: add(1)\n",
        "<think>\nA long thought.\n",
        "<pla",
    ],
)
def test_what_may_be_only_code_is_held_and_none_of_it_is_a_plan(text):
    assert split(text) == split(*text, close=True) == (State.CODE, "", "")


@pytest.mark.parametrize("text", ["H", "Hello", "it is", "4 mugs", "x = add(1)\nThat is", "```\nSome text"])
def test_prose_passes_at_once_with_all_that_was_held_before_it(text):
    assert split(text) == split(*text) == (State.WORDS, text, "")


def test_code_after_prose_is_words_and_is_not_held():
    text = "Like so:\nx = add(1)\nanswer(x"
    assert split(text, close=True) == (State.WORDS, text, "")


@pytest.mark.parametrize("before", ["", "\n", "On it. ", "On it.\n", "x = add(1)\n", "```\nadd(1)\n```\n"])
def test_a_tag_opens_a_plan_and_all_before_it_is_words(before):
    assert split(f"{before}<plan>") == (State.PLAN, before, "")


@pytest.mark.parametrize(
    "before", ["```\n", "So:\n~~~\n```\n", "Write `", 'It is "', "x = add('", "# ", 'x = """\n', "<think>"]
)
def test_a_tag_that_is_shown_quoted_or_thought_opens_nothing(before):
    state, _, plan = split(f"{before}<plan>\nadd(1)\n", close=True)
    assert (state in (State.CODE, State.WORDS), plan) == (True, "")


def test_a_line_of_a_plan_passes_when_it_ends_and_the_last_when_the_reply_does():
    text = "<plan>\n\na = add(1)\n\nb = add(2)"
    assert split(text) == (State.PLAN, "", "a = add(1)\n\n")
    assert split(text, close=True) == (State.PLAN, "", "a = add(1)\n\nb = add(2)")


def test_the_closing_tag_ends_the_plan_and_all_after_it_is_dropped():
    pieces = Splitter(TOOLS).feed("Now.<plan>add(1)</plan>\nMore.<plan>add(2)</plan>")
    assert list(pieces) == [("words", "Now."), ("open", "Now."), ("line", "add(1)"), ("end", "")]
    assert split("<plan></plan>", "add(1)\n", close=True) == (State.OVER, "", "")


@pytest.mark.parametrize("step", ['add("</plan>")\n', 'add("""\n</plan>\n""")\n', "add('<plan>')\n"])
def test_a_tag_in_a_string_is_a_part_of_the_plan(step):
    assert split(f"<plan>{step}") == (State.PLAN, "", step)


def test_words_that_turn_out_to_be_reasoning_are_taken_back():
    assert split("Let me see.\n") == (State.WORDS, "Let me see.\n", "")
    assert split("Let me see.\n", "</think>") == (State.CODE, "", "")
    assert split("Let me see.\n</think>Yes.") == (State.WORDS, "Yes.", "")


@pytest.mark.parametrize("before", ["", "I will add.\n", "```python\n"])
def test_the_first_step_opens_the_plan_of_a_model_that_writes_only_plans(before):
    assert split(f"{before}x = add(", only_plans=True)[0] is State.CODE
    assert split(f"{before}x = add(1)\n", only_plans=True) == (State.PLAN, "", f"{before}x = add(1)\n")


def test_such_a_model_may_still_use_tags_or_words():
    assert split("Now.\n<plan>add(1)</plan>", only_plans=True) == (State.OVER, "Now.\n", "add(1)")
    assert split("It is 2", only_plans=True) == (State.WORDS, "It is 2", "")


def test_it_may_not_open_a_tag_once_its_steps_have_begun():
    with pytest.raises(PlanError, match="steps outside the tags"):
        split("add(1)\n<plan>", only_plans=True)


PARTS = [
    *("<plan>", "</plan>", "<plan>\n", "</plan>\n", "<think>", "</think>", "<", ">", "\n", "\n", " ", "    "),
    *("```\n", "```python\n", "`", '"', "'", '"""', "# ", "(", ")", "- ", "1. ", "Thought: ", "Action: "),
    *("x = add(1)", "x = add(1)\n", "refund(1, 5)\n", "answer(x)\n", "if x > 1:\n", "Hello.", "Sure: ", "é"),
]


def outcome(chunks, only_plans):
    try:
        state, words, plan = split(*chunks, only_plans=only_plans, close=True)
    except PlanError as error:
        return str(error)
    return (state, words, plan) if state in (State.PLAN, State.OVER) else "no plan"


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PARTS), max_size=14).map("".join), st.booleans(), st.data())
def test_any_chunking_gives_the_same_plan(text, only_plans, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=6)))
    chunks = [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]
    assert outcome(chunks, only_plans) == outcome(text, only_plans) == outcome([text], only_plans)
