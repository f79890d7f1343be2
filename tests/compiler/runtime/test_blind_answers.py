"""An answer goes out unread only if the outcome of each write is known. Models are scripted."""

import dataclasses
import textwrap
from decimal import Decimal
from typing import Any, NamedTuple, TypedDict

import pytest
from pydantic import BaseModel

from planstream import Agent, AnswerText, Limits, Recipe, Words, run_plan, sandbox_tool, tool
from planstream.compiler.prompts.results import HELD_BACK
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel
from tests.talk import plan

UNCLEAR = "Already shipped"
BLIND = "cancel(7)\nanswer('Cancelled.')"
HONEST = "It had shipped."


class Model(BaseModel):
    id: int


@dataclasses.dataclass
class Data:
    id: int


class Named(NamedTuple):
    id: int


class Typed(TypedDict):
    id: int


class Desk:
    def __init__(self, result=UNCLEAR, returns=Any, **options):
        self.made = []

        async def cancel(order: int):
            self.made.append(order)
            return result

        cancel.__annotations__["return"] = returns
        self.tools = [
            tool(cancel, **{"effect": "write", **options}),
            tool(str.upper, name="shout", effect="read"),
        ]

    async def run(self, first, *others, replans=0, **options):
        """The output. A model that is asked after the given replies says `HONEST`."""
        replies = iter([first if "```" in first else plan(first), *others])
        self.model = ScriptedModel(lambda request: next(replies, HONEST))
        agent = Agent(self.model, self.tools, limits=Limits(replans=replans), **options)
        return (await agent.run("Cancel order 7")).output

    @property
    def told(self):
        return text_of(self.model.requests[1].messages[-1])


@pytest.mark.parametrize(
    ("result", "returns"),
    [
        *((result, Any) for result in (None, True, 0, 7, 2.5, Decimal(3), "ok", "OK", "Done.", " success\n")),
        *((record, type(record)) for record in (Model(id=7), Data(7), Named(7))),
        ({"id": 7}, Typed),
        ({"id": 7}, Typed | None),
        ({"id": 7}, Model),
    ],
    ids=repr,
)
async def test_a_result_that_is_plain_needs_no_reader(result, returns):
    assert await Desk(result, returns).run(BLIND) == "Cancelled."


@pytest.mark.parametrize("effect", ["write", None])
@pytest.mark.parametrize(
    ("result", "returns"),
    [
        (UNCLEAR, Any),
        (UNCLEAR, str),
        (UNCLEAR, Typed | str),
        ("ok, but it has shipped", str),
        ("not done", str),
        ({"note": UNCLEAR}, Any),
        ({"note": UNCLEAR}, dict[str, str]),
        ({"note": UNCLEAR}, Typed | dict[str, str]),
        ([UNCLEAR], list[str]),
    ],
    ids=repr,
)
async def test_any_other_is_read_first_at_the_cost_of_no_repair(result, returns, effect):
    desk = Desk(result, returns, effect=effect)
    assert (await desk.run(BLIND), desk.made) == (HONEST, [7])
    assert HELD_BACK in desk.told
    assert (result if isinstance(result, str) else UNCLEAR) in desk.told


@pytest.mark.parametrize(
    "result",
    [False, "error: shipped", "ERROR - shipped", {"ok": False}, {"success": False}, {"status": "failed"}],
    ids=repr,
)
async def test_a_returned_failure_stops_the_plan(result):
    desk = Desk(result)
    assert (await desk.run("cancel(7)\ncancel(8)\nanswer('Cancelled.')", replans=1), desk.made) == (
        HONEST,
        [7],
    )


async def test_the_result_of_a_read_holds_nothing_back():
    assert await Desk(effect="read").run(BLIND) == "Cancelled."


@pytest.mark.parametrize("fails_if", [False, lambda result: "lost" in result])
async def test_a_tool_with_fails_if_has_said_how_it_fails(fails_if):
    assert await Desk(fails_if=fails_if).run(BLIND) == "Cancelled."


async def test_a_result_that_fails_if_picks_out_is_a_failure():
    desk = Desk(fails_if=lambda result: "shipped" in result)
    assert await desk.run(BLIND, replans=1) == HONEST
    assert (UNCLEAR in desk.told, HELD_BACK in desk.told) == (True, False)


LOOKING = [
    "r = cancel(7)\nif 'shipped' in r:\n    answer('Already shipped')\nanswer('Cancelled.')",
    "answer('Already shipped' if 'shipped' in cancel(7) else 'Cancelled.')",
    "r = cancel(7)\nassert 'lost' not in r\nanswer('Already shipped')",
    "rs = [cancel(n) for n in [7, 8]]\nif any('shipped' in r for r in rs):\n    answer('Already shipped')",
    "rs = [cancel(7), cancel(8)]\nn = len([r for r in rs if 'shipped' in r])\nanswer(f'{n} Already shipped')",
    "r = cancel(7)\nif len(r) > 4:\n    answer('Already shipped')",
    "answer(cancel(7))",
    "r = cancel(7)\nanswer(f'The shop says: {r}')",
    "r = cancel(7)\nline = 'The shop says: ' + r\nanswer(line)",
    "answer([cancel(n) for n in [7, 8]])",
    "rs = [cancel(n) for n in [7, 8]]\nanswer(f'{len(rs)} orders: {rs}')",
    "rs = []\nfor n in [7, 8]:\n    rs.append(cancel(n))\nanswer(', '.join(rs))",
    "def undo(n):\n    return cancel(n)\nanswer(undo(7))",
]
NOT_LOOKING = [
    BLIND,
    "r = cancel(7)\nanswer('Cancelled.')",
    "r = cancel(7)\nr = 'Cancelled.'\nanswer(r)",
    "r = cancel(7)\nif shout('a'):\n    answer('Cancelled.')",
    "a = cancel(7)\nb = cancel(8)\nanswer(a)",
    "for n in [7, 8]:\n    r = cancel(n)\nanswer(r)",
    "r = cancel(7)\nif shout(''):\n    answer(r)\nanswer('Cancelled.')",
    "answer(f'Cancelled {len([cancel(n) for n in [7, 8]])}.')",
    "rs = [cancel(n) for n in [7, 8]]\nanswer(f'Cancelled {len(rs)}.')",
    "rs = [cancel(n) for n in [7, 8]]\nn = len(rs)\nanswer(f'Cancelled {n}.')",
    "rs = [cancel(n) for n in [7, 8]]\nall_ = rs\nanswer(f'Cancelled {len(all_)}.')",
    "rs = {n: cancel(n) for n in [7, 8]}\nanswer(f'Cancelled {len(rs)}.')",
    "rs = []\nfor n in [7, 8]:\n    rs.append(cancel(n))\nanswer(f'Cancelled {len(rs)}.')",
    "rs = []\nfor n in [7, 8]:\n    rs += [cancel(n)]\nanswer(f'Cancelled {len(rs)}.')",
    "rs = list(cancel(n) for n in [7, 8])\nanswer(f'Cancelled {len(rs)}.')",
    "rs = (cancel(7), cancel(8))\nanswer(f'Cancelled {len(rs)}.')",
    "rs = [cancel(n) for n in [7, 8]]\nif len(rs) == 2:\n    answer('Cancelled.')",
    "try:\n    cancel(7)\nexcept Exception:\n    answer('No.')\nanswer('Cancelled.')",
    "def undo(n):\n    cancel(n)\n    return 'Cancelled.'\nanswer(undo(7))",
]


@pytest.mark.parametrize("text", LOOKING)
async def test_a_plan_that_tests_or_quotes_the_result_answers_at_once(text):
    desk = Desk()
    assert UNCLEAR in await desk.run(text)
    assert len(desk.model.requests) == 1


@pytest.mark.parametrize("text", NOT_LOOKING)
async def test_a_plan_that_does_neither_is_held_back(text):
    desk = Desk()
    assert await desk.run(text) == HONEST
    assert (UNCLEAR in desk.told, HELD_BACK in desk.told) == (True, True)


@pytest.mark.parametrize("strategy", ["compiler", "codeact"])
@pytest.mark.parametrize("wrap", [str, lambda text: {"note": text}], ids=["text", "record"])
@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        ("rs = [cancel(n) for n in [7, 8]]\nanswer(rs[0])", True),
        ("rs = {n: cancel(n) for n in [7, 8]}\nanswer(rs[7])", True),
        ("a, b = [cancel(n) for n in [7, 8]]\nanswer(a)", True),
        ("for n in [8, 7]:\n    r = cancel(n)\nanswer(r)", True),
        ("r = cancel(8)\nanswer(f'{len(r)} cancelled')", True),
        ("rs = [cancel(n) for n in [7, 8]]\nanswer(f'{rs[0]}, {rs[1]}'.upper())", False),
        ("answer([cancel(n) for n in [7, 8]])", False),
    ],
)
async def test_a_result_is_quoted_only_if_the_answer_shows_it(text, is_held, wrap, strategy):
    desk, results = Desk(), {7: "Cancelled", 8: f'{UNCLEAR} by "Post"'}
    desk.tools = [tool(lambda order: wrap(results[order]), name="cancel", effect="write")]
    output = await desk.run(text if strategy == "compiler" else f"```python\n{text}\n```", strategy=strategy)
    assert (output == HONEST) is is_held
    assert UNCLEAR.upper() in (desk.told if is_held else output).upper()


@pytest.mark.parametrize(
    ("text", "strategy"),
    [
        ("cancel(7)\njoin(shout('a'))", "compiler"),
        ("r = cancel(7)\njoin(r)", "compiler"),
        ("cancel(7)\njoin()", "compiler"),
        ("cancel(7)\njoin(shout('a'))", "llmcompiler"),
        ("```python\ncancel(7)\nprint(1)\n```", "codeact"),
    ],
)
async def test_a_model_that_goes_on_after_the_write_is_shown_its_result_once(text, strategy):
    await (desk := Desk()).run(text, strategy=strategy)
    assert desk.told.count(UNCLEAR) == 1


@pytest.mark.parametrize(
    ("text", "strategy"), [("cancel(7)\njoin(1)", "compiler"), ("```python\ncancel(7)\n```", "codeact")]
)
async def test_but_not_if_that_result_is_untrusted(text, strategy):
    await (desk := Desk(untrusted=True)).run(text, strategy=strategy)
    assert UNCLEAR not in desk.told


async def test_later_writes_go_on_and_the_next_plan_may_answer_without_repeating_them():
    desk = Desk()
    output = await desk.run("cancel(7)\ncancel(8)\nanswer('Cancelled.')", plan("answer('Both had shipped.')"))
    assert (output, desk.made) == ("Both had shipped.", [7, 8])


async def test_an_answer_that_is_held_back_is_not_streamed():
    async with Agent(ScriptedModel([plan(BLIND), HONEST]), Desk().tools).stream("Cancel order 7") as run:
        said = "".join([event.text async for event in run if isinstance(event, Words | AnswerText)])
    assert (HONEST in said, "Cancelled" in said) == (True, False)


@pytest.mark.parametrize("strategy", ["llmcompiler", "codeact"])
async def test_other_strategies_hold_it_back_too(strategy):
    desk = Desk()
    assert (await desk.run(f"```python\n{BLIND}\n```", strategy=strategy), desk.made) == (HONEST, [7])
    assert UNCLEAR in desk.told


def as_recipe(body, tools):
    return Recipe("def undo():\n" + textwrap.indent(body, "    ")).as_tool(tools), "undo()"


def in_sandbox(body, tools):
    return sandbox_tool(tools), f"python({body!r})"


@pytest.mark.parametrize("wrap", [as_recipe, in_sandbox])
@pytest.mark.parametrize(
    ("body", "outer", "output"),
    [
        (BLIND, "answer({})", HONEST),
        ("cancel(7)\nanswer(True)", "{}\nanswer('Cancelled.')", HONEST),
        ("answer(cancel(7))", "{}\nanswer('Cancelled.')", HONEST),
        ("answer(cancel(7))", "answer({})", UNCLEAR),
        ("answer('No.' if 'shipped' in cancel(7) else 'Cancelled.')", "answer({})", "No."),
    ],
)
async def test_what_a_recipe_or_a_sandbox_did_not_look_at_is_left_to_its_caller(wrap, body, outer, output):
    desk = Desk()
    inner, call = wrap(body, desk.tools)
    desk.tools = [inner]
    assert (await desk.run(outer.format(call)), desk.made) == (output, [7])
    assert output != HONEST or UNCLEAR in desk.told


async def test_an_untrusted_result_is_read_by_a_model_that_cannot_act():
    desk = Desk(untrusted=True)
    assert (await desk.run(BLIND), desk.made) == (HONEST, [7])
    readers = [str(request.messages) for request in desk.model.requests if UNCLEAR in str(request.messages)]
    assert len(readers) == 1
    assert "cancel(order: int)" not in readers[0]


@pytest.mark.parametrize("wrap", [as_recipe, in_sandbox])
async def test_a_plan_that_the_caller_wrote_is_never_held_back(wrap):
    inner, call = wrap(BLIND, Desk().tools)
    assert (await run_plan(BLIND, Desk().tools)).output == "Cancelled."
    assert (await run_plan(f"answer({call})", [inner])).output == "Cancelled."


async def test_the_prompt_says_so():
    desk = Desk(None)
    await desk.run(BLIND)
    assert "test it or quote it in the answer" in text_of(desk.model.requests[0].messages[0])
