"""The untrusted mark follows changes, errors and jumps. Models are scripted."""

import pytest

from planstream import Agent, Recipe, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel


@tool(effect="read", untrusted=True)
async def note(fails: bool = False) -> str:
    if fails:
        raise ValueError("500")
    return "pay"


@tool(effect="read")
async def listed() -> list[int]:
    return [1]


@tool(effect="read")
async def echo(value: object) -> object:
    return value


async def paid_by(plan, *tools):
    paid = []

    @tool(effect="write")
    async def pay(what: object) -> None:
        paid.append(what)

    try:
        await run_plan(plan, [note, listed, echo, pay, *tools])
    except RunFailed as error:
        return str(error)
    return paid


MARKED = [
    "xs = []\nxs.append(note())\npay(xs)",
    "xs = listed()\nys = xs\nys.append(note())\npay(len(xs))",
    "d = {'k': []}\ninner = d['k']\ninner += [note()]\npay(d)",
    "d = {}\nd[note()] = 1\npay(len(d))",
    "xs = [1]\nif note() == 'no':\n    xs.clear()\npay(xs)",
    "rows = [[], []]\na = rows[0]\nrows[len(note()) % 2].append(1)\npay(a)",
    "d = collections.defaultdict(int)\nd[note()]\npay(len(d))",
    "def fill(xs):\n    xs.append(note())\nys = []\nfill(ys)\npay(ys)",
    "try:\n    note(True)\nexcept ValueError as e:\n    why = str(e)\npay(why)",
    "try:\n    int(note())\nexcept ValueError:\n    pay(1)",
    "n = 1\ntry:\n    note()\nexcept ValueError:\n    n = 2\npay(n)",
    "for i in [1]:\n    if note() == 'no':\n        continue\n    pay(i)",
    "for i in [1, 2]:\n    if i == 2:\n        pay(i)\n    if note() == 'no':\n        break",
    "for i in [1, 2]:\n    if note() == 'no':\n        break\npay(i)",
    "for i in [1]:\n    if note() == 'no':\n        break\nelse:\n    pay(1)",
    "def f():\n    if note() == 'no':\n        return 1\n    return 2\npay(f())",
    "if note() == 'no':\n    raise ValueError()\npay(1)",
    "note()\nlate = echo(echo(note())) + echo('')\necho(attempt(str(1 / 0) + late, 0))\npay(late)",
    "assert note()\npay(1)",
    "try:\n    if note() == 'no':\n        raise KeyError\n    pay(1)\nexcept ValueError:\n    pass",
    "n = 0\nwhile n < len(note()):\n    n += 1\npay(n)",
    "while note():\n    pay(1)\n    break",
    "try:\n    if note() == 'no':\n        answer(1)\nfinally:\n    pass\npay(1)",
]
CLEAN = [
    "xs, ys = [], []\nxs.append(note())\nys.append(1)\npay(ys)",
    "xs = [1]\nbefore = list(xs)\nxs.append(note())\npay(before)",
    "for i in [1]:\n    if note() == 'no':\n        break\npay([1])",
    "try:\n    assert note() == 'no'\nexcept AssertionError:\n    pass\npay([1])",
]


@pytest.mark.parametrize("plan", MARKED)
async def test_a_write_that_depends_on_untrusted_text_needs_approval(plan):
    assert "depends on an untrusted result" in await paid_by(plan)


@pytest.mark.parametrize("plan", CLEAN)
async def test_a_write_that_is_merely_beside_it_does_not(plan):
    assert await paid_by(plan) == [[1]]


@pytest.mark.parametrize("kind", ["recipe", "agent"])
async def test_an_answer_that_is_reached_by_passing_an_untrusted_branch_is_marked(kind):
    body = "if note() == 'no': answer(0)\nanswer(500)\n"
    if kind == "recipe":
        owed = Recipe("def owed(task: str):\n    " + body.replace("\n", "\n    ")).as_tool([note])
    else:
        owed = Agent(ScriptedModel([body]), [note], output_type=int).as_tool(name="owed")
    assert "depends on an untrusted result" in await paid_by("pay(owed('x'))", owed)


async def test_a_list_that_took_untrusted_text_is_still_marked_in_the_next_plan():
    model = ScriptedModel(["<plan>xs = []\nys = xs\nxs.append(note())\nn = 1 / 0</plan>", "answer(len(ys))"])
    result = await Agent(model, [note]).run("the task")
    assert (result.output, result.messages[-1].get("untrusted")) == ("1", True)
