"""What one plan leaves to the next: after a join, in a repair, and in a chat. Models are scripted."""

import json

import anyio
import pytest

from planstream import Agent, Limits, tool
from planstream.testing import ScriptedModel
from tests.talk import plan, talk


@tool(effect="read")
async def get(n: int) -> int:
    await anyio.sleep(0)
    return n


@pytest.mark.parametrize("test", ["True", "get(1)"])
@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("x = 1\nif {}:\n    join(x)\nx = get(2)", "1"),
        ("x = 1\nif {}:\n    x = get(3)\n    join(x)\n    x = 4\nx = 5", "3"),
        ("x = []\nfor i in [1, 2, 3]:\n    x.append(i)\n    if i == 2 and {}:\n        join(i)", "[1, 2]"),
        ("for x in [1, 2]:\n    if {}:\n        if get(x):\n            join(x)", "1"),
        ("x = 1\ntry:\n    if {}:\n        join(x)\nfinally:\n    x += 1\nx = 9", "2"),
        ("x = 1\ndef f():\n    if {}:\n        join(x)\n    return 7\nx = f()", "1"),
        ("def f(): return 1\nif {}:\n    join(1)\ndef f(): return 2", "f()"),
    ],
)
async def test_after_a_join_in_a_branch_names_mean_what_they_did_there(text, wanted, test):
    last, wanted = (wanted, "1") if wanted == "f()" else ("x", wanted)
    result, _ = await talk([plan(text.format(test)), plan(f"answer(str({last}))")], [get])
    assert result.output == wanted


async def test_changes_aliases_functions_and_imports_last():
    first = plan("from math import floor as down", "a = [get(1)]", "b = {'k': a}", "a.append(2)", "join(a)")
    second = plan("def add(n):", "    a.append(down(n))", "add(3.5)", "x = 1 / get(0)")
    result, _ = await talk([first, second, plan("add(4.5)", "answer(str(b))")], [get])
    assert result.output == "{'k': [1, 2, 3, 4]}"


@pytest.mark.parametrize(
    "first", ["xs.append(1 / get(0))", "for i in [1, 2]:\n    xs.append(i)\n    oops(i)"]
)
async def test_a_list_whose_changes_were_not_all_made_is_not_left_half_done(first):
    _, told = await talk([plan("xs = []", first), plan("answer(xs)"), "Sorry."], [get])
    assert "'xs' has no value" in told[-1]


@pytest.mark.parametrize(
    "text",
    [
        "def settle(n):\n    pay(n - 1)\nsettle(balance())",
        "d = {}\nd['n'] = balance()\npay(d['n'] - 1)",
        "xs = []\nxs.append(balance())\npay(*xs)",
        "while True:\n    pay(balance() - 1)\n    break",
        "pay(int(time.time() * 1e6) + balance())",
    ],
)
@pytest.mark.parametrize("ending", ["join(1)", "x = 1 / (balance() * 0)"])
async def test_a_write_that_is_retold_word_for_word_is_made_once(text, ending):
    paid = []
    balance = tool(lambda: 10 - len(paid), name="balance", effect="read")
    pay = tool(lambda amount: paid.append(amount), name="pay", effect="write")
    await talk([plan(text, ending), plan(text, "join(1)"), "Done."], [balance, pay])
    assert len(paid) == 1


async def test_a_function_tells_writes_apart_by_their_arguments():
    paid = []
    pay = tool(lambda amount: paid.append(amount), name="pay", effect="write")
    first = plan("def settle(n):", "    pay(n)", "settle(1)", "join(1)")
    await talk([first, plan("settle(2)", "answer('done')")], [pay])
    assert paid == [1, 2]


async def test_a_stored_chat_keeps_them_too():
    first = plan(
        "import json as j",
        "groups, seen = collections.defaultdict(list), collections.Counter('aa')",
        "def add(k):",
        "    groups[k].append(get(1))",
        "add('a')",
        "answer('ok')",
    )
    chat = Agent(ScriptedModel([first]), [get]).chat()
    await chat.run("first")
    second = plan("add('a')", "add('b')", "answer(j.dumps([groups, seen.most_common()]))")
    chat = Agent(ScriptedModel([second]), [get]).chat(state=json.loads(json.dumps(chat.state)))
    assert json.loads((await chat.run("second")).output) == [{"a": [1, 1], "b": [1]}, [["a", 2]]]


async def test_a_message_that_is_cancelled_leaves_the_changes_that_it_made():
    async def hang() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    replies = [plan("xs = []", "xs.append(1)", "hang()", "answer(1)"), plan("answer(str(xs))")]
    chat = Agent(ScriptedModel(replies), [tool(hang, effect="write")], limits=Limits(grace=0)).chat()
    with anyio.CancelScope() as scope:
        await chat.run("first")
    assert (await chat.run("second")).output == "[1]"
