import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planstream import PlanError, run_plan
from planstream.compiler.read.reader import MAX_PLAN_CHARACTERS, Reader
from tests.streams import characters

STATEMENTS = [
    "a = f(1)",
    "a = f('(', \"]\")  # it's )",
    "a = f(\n  1,  # (\n\n  2)",
    "a = '''\n```\n<think>\n\\''''",
    'a = f("\\"", "\\\\")',
    "a = 1 + \\\n    2",
    'a = ""',
    'a = f("""")""")',
    "f([x for x in {\n1: 2}\n])",
]


@given(st.lists(st.sampled_from(STATEMENTS), max_size=6), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_statements_are_pythons_whatever_the_chunking(statements, newline, data):
    source = "".join(statement + "\n" for statement in statements)
    text, reader, found = source.replace("\n", newline), Reader({"f"}), []
    while text:
        size = data.draw(st.integers(0, 12))
        found += reader.feed(text[:size])
        text = text[size:]
    assert [line.code for line in found] == statements
    assert [line.number for line in found] == [node.lineno for node in ast.parse(source).body]


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_statement_is_handed_over_at_its_own_newline(statement):
    reader = Reader({"f"})
    assert [line for character in statement for line in reader.feed(character)] == []
    assert [line.code for line in reader.feed("\n")] == [statement]


REPLIES = {
    "prose with brackets and quotes": "Here's my plan (in 2 steps:\nx = add(1, 2)\nanswer(x)\nThat's it.",
    "prose that mentions a call": "First, I call refund(1, 5.0) in my head.\n```\nanswer(add(1, 2))\n```",
    "two fences": "```py\nx = add(1, 2)\n```\nThen:\n~~~python\nanswer(x)\n~~~",
    "numbered": "1. x = add(1)\n2) y = add(x)\nStep 3: answer(y)",
    "bullets and backticks": "- `x = add(1, 2)`\n* answer(x)",
    "a numbered append": "1. xs = [1]\n2. xs.append(2)\n3. answer(sum(xs))",
    "a numbered block": "1. if add(1) > 1:\n2.     answer(3)\n3. answer(0)",
    "indented": "    x = add(1, 2)\n    answer(x)",
    "think on one line": "<think>refund(1, 5.0)</think>answer(add(1, 2))",
    "thinking": "<thinking>\nx = (\n</thinking>\nThought: call add(1, 2)\nanswer(add(1, 2))",
    "only a closing think tag": "Let me see.\n</think>\nanswer(3)",
    "print": "x = add(1, 2)\nprint(x)\nprint('x is', x)\nprint(answer(x))",
    "bold, quoted and tagged": "1. **x = add(1)**\n> y = add(x)\n<plan>answer(y)</plan>",
    "rare assignments": "x = 0\n( a, x ) = 1, 1\na, [b, c] = 1, [1, 1]\nd : int = 1\nanswer(x + c + d)",
    "a string on its own": 'x = 3\n"""Old:\nrefund(1, 5.0)\n"""\n#E1 = refund[1, 5]\nanswer(x)',
    "a functions prefix": "answer(functions.add(1, 2))",
    "annotations and semicolons": "x: int = add(1); y = await add(x); answer(y)",
    "a write after the answer": "answer(3)\nrefund(1, 5.0)\nnot even (Python",
    "code in another language": "Not this:\n```sh\nX=1 make\n```\nanswer(3)",
    "an escape that Python warns of": "answer(len('\\d.'))",
}


@pytest.mark.parametrize("feed", [str, characters])
@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
async def test_a_reply_as_models_write_it_runs_as_meant(reply, feed, shop):
    assert (await run_plan(feed(reply), shop.tools)).output == 3
    assert shop.writes == []


@pytest.mark.parametrize(
    "step",
    [
        "[pay(n) for n in [1]]",
        "{n: pay(n) for n in [1]}",
        "(pay(1), 0)",
        "True and pay(1)",
        "[ids.append(n) for n in [1]]\n[refund(n, 5) for n in ids]",
    ],
)
async def test_an_expression_that_calls_no_tool_by_name_is_still_a_step(step, shop):
    await run_plan(f"ids = []\ndef pay(n):\n    refund(n, 5)\n{step}\nTotal (USD)\nanswer(1)", shop.tools)
    assert shop.writes == [["refund", 1, 5]]


DOUBTFUL = {
    "refund(1, 5.0) to finish": "invalid syntax",
    "refund 1 5.0": "invalid syntax",
    "Then: refund(1, 5.0)": "cannot use",
    "Next, call refund(1, 5.0) or add(1).": "is not a step",
    "3. Call `add(1)`": "is not a step",
    "Else:\n    refund(1, 5.0)": "indent",
    "x ^= 3": "not defined|no such operator",
    "if get_stock('pen')\n    refund(1, 5.0)": "expected ':'",
    "    + add(1)": "indent",
    "x = add(1,": "middle of this step",
    "x = '''abc": "middle of this step",
    "refu": "middle of this step",
    "for i in [1]:": "no body",
    "</think>\nanswer(1)": "reasoning",
}


@pytest.mark.parametrize("feed", [str, characters])
@pytest.mark.parametrize(("rest", "says"), DOUBTFUL.items())
async def test_a_doubtful_line_is_an_error_and_never_dropped(rest, says, feed, shop):
    with pytest.raises(PlanError, match=says) as caught:
        await run_plan(feed(f"refund(2, 1.0)\n{rest}"), shop.tools)
    assert (caught.value.line, shop.writes) == (2 + rest.startswith("Else"), [])


@pytest.mark.parametrize(
    "step",
    [
        "[refund(h, 5.0) for h in [1]]  # each",
        "[\n    refund(h, 5.0)\n    for h in [1]\n]",
        "x > 0 and refund(1, 5.0)",
        "not 0 and refund(1, 5.0)  # go",
        "**Step 2:** y = refund(1, 5.0)",
        ">>> refund(1, 5.0)",
        "```python refund(1, 5.0)```",
    ],
)
async def test_an_unusual_step_is_not_taken_for_prose(step, shop):
    await run_plan(f"x = 1\n{step}\nanswer(x)", shop.tools)
    assert shop.writes == [["refund", 1, 5.0]]


@pytest.mark.parametrize(
    "plan",
    [
        "1. `refund(1, 5.0)`\n```python\nrefund(1, 5.0)\n```",
        "1. refund(order_id=1, amount=5.0)\nNow executing:\nrefund(1, 5.0)",
        "```py\nrefund(1, 5.0)\n```\nIn full:\n```py\nadd(1)\nrefund(1, 5.0)\n```",
    ],
)
async def test_a_plan_given_twice_does_not_write_twice(plan, shop):
    with pytest.raises(PlanError, match="once"):
        await run_plan(plan, shop.tools)
    assert shop.writes == []


async def test_a_plan_that_is_too_long_is_refused():
    with pytest.raises(PlanError, match="longer than"):
        await run_plan("x" * (MAX_PLAN_CHARACTERS + 1))
