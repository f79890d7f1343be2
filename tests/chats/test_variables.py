"""What becomes of a plan's variables between messages. Every model here is scripted."""

import datetime
import json
import math
import threading

import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel

from planstream import Agent, RunFailed, run_plan, tool
from planstream.compiler.text import TOO_LARGE, jsonable
from planstream.resume.encoding import Unstorable, decode, encode
from planstream.resume.outcomes import UnstorableWarning
from planstream.testing import ScriptedModel

DOUBLING = "a = [1]\nfor i in range(40):\n    a = [a, a]\n"


class Cart(BaseModel):
    items: list[dict]


@tool(effect="read")
async def cart() -> Cart:
    return Cart(items=[{"qty": 1}])


def scripted(*plans):
    return ScriptedModel([f"<plan>\n{plan}\n</plan>" for plan in plans])


@pytest.fixture(params=["memory", "state", "store"])
def reopen(request, tmp_path):
    """Gives a function that gives the chat for the next message, as another process would have it."""

    def chats(model, tools=(cart,)):
        store = tmp_path / "chats.db" if request.param == "store" else None
        chat = Agent(model, tools, store=store).chat("c" if store else None)
        while True:
            yield chat
            if request.param == "state":  # a jsonb column does not keep the order of keys
                state = json.loads(json.dumps(chat.state, allow_nan=False, sort_keys=True))
                chat = Agent(model, tools).chat(state=state)
            elif store:
                chat = Agent(model, tools, store=store).chat("c")

    return lambda *given: chats(*given).__next__


@pytest.mark.parametrize(
    ("plans", "expected"),
    [
        (["c = cart()\nx = c.items[0]", "x['qty'] = 3", "r = c.items[0]['qty']"], 3),
        (["c = cart()", "x = c.items", "x.append({})\nr = len(c.items)"], 2),
        (["x = []\nd = {'z': (x, 1), 'a': {5: x}}", "d['z'][0].append(1)\nr = [x, d['a'][5]]"], [[1], [1]]),
        (["g = [[0]] * 2", "g[0][0] = 1\nr = g"], [[1], [1]]),
        (["x = [1]\ny = [1]", "x.append(2)\nr = y"], [1]),
        (["x = []\ny = x\nz = x", "x = [7]", "y.append(1)\nr = [x, z]"], [[7], [1]]),
        (["g = collections.defaultdict(list)\nx = g['a']", "x.append(1)\nr = [g['a'], g['b']]"], [[1], []]),
    ],
)
async def test_variables_share_what_they_would_in_python(reopen, plans, expected):
    chat = reopen(scripted(*(f"{plan}\nanswer('ok')" for plan in plans[:-1]), f"{plans[-1]}\nanswer(str(r))"))
    for _ in plans:
        result = await chat().run("Go")
    assert result.output == str(expected)


async def test_a_rewind_brings_back_what_was_shared(reopen):
    plans = [
        "x = []\ny = [x]\nanswer('a')",
        "x.append(1)\nx = [9]\nanswer('b')",
        "x.append(2)\nanswer(str(y))",
    ]
    chat = reopen(scripted(*plans))
    await chat().run("One")
    await chat().run("Two")
    await chat().rewind()
    assert (await chat().run("Three")).output == "[[2]]"


COLUMNS = {"n": [1, 2], "x": [0.5, math.nan], "s": ["a", None], "at": [datetime.datetime(2024, 1, 2)] * 2}
FRAMES = [pd.DataFrame(COLUMNS, index=["p", "q"]).astype({"s": "category"}), pl.DataFrame(COLUMNS)]


@pytest.mark.parametrize("frame", FRAMES, ids=["pandas", "polars"])
async def test_a_data_frame_lasts(reopen, frame):
    load = tool(lambda: frame, name="load", effect="read")
    same = tool(lambda df: type(df) is type(frame) and df.equals(frame), name="same", effect="read")
    chat = reopen(scripted("df = load()\nanswer('ok')", "answer(str(same(df)))"), [load, same])
    await chat().run("Load")
    assert (await chat().run("Check")).output == "True"


def test_a_frame_is_kept_only_if_it_comes_back_the_same():
    texts = pd.DataFrame({"s": ["a", "b"]}, dtype=object)
    assert decode(encode(texts)).equals(texts)
    for odd in (pd.DataFrame({"o": [object()]}), pd.DataFrame({"o": [[1]]}), pl.DataFrame({"o": [object()]})):
        with pytest.raises(Unstorable):
            encode(odd)


async def test_nan_and_infinity_come_back(reopen):
    odd = tool(lambda: {"x": [math.nan, -math.inf], "$": "float", "value": "nan"}, name="odd", effect="read")
    chat = reopen(scripted("v = odd()\nanswer('ok')", "answer(str([v['x'], v['value']]))"), [odd])
    await chat().run("One")
    assert (await chat().run("Two")).output == "[[nan, -inf], 'nan']"


async def test_a_paused_chat_with_nan_is_strict_json():
    save = tool(lambda x: str(x), name="save", effect="write", approval=True)
    agent = Agent(scripted("answer(save(float('inf')))"), [save])
    await (chat := agent.chat()).run("Save")
    chat = agent.chat(state=json.loads(json.dumps(chat.state, allow_nan=False)))
    assert (await chat.resume({chat.pending[0].node: True})).output == "inf"


@pytest.mark.filterwarnings("ignore", category=UnstorableWarning)
async def test_the_model_is_told_of_those_that_did_not_last(reopen):
    model = scripted(f"{DOUBLING}h = handle()\nb = 2\nanswer('ok')", "answer(b)")
    chat = reopen(model, [tool(lambda: threading.Lock(), name="handle", effect="read")])
    await chat().run("One")
    assert (await chat().run("Two")).output == "2"
    told = str(model.requests[1].messages)
    assert "a, which holds more than 300 MB" in told
    assert "h, which holds a value of type lock" in told


@pytest.mark.parametrize(
    "step", ["echo(a)", "echo(**{'x'.lower(): a})", "answer(a)", "raise ValueError(a)", "echo([a, 1 / 0])"]
)
async def test_a_value_that_doubles_is_refused_and_its_run_can_be_traced(step, tmp_path):
    echo = tool(lambda x: 1, name="echo", effect="write")
    with pytest.raises(RunFailed) as raised:
        await run_plan(DOUBLING + step, [echo], store=tmp_path / "runs.db")
    assert len(json.dumps(raised.value.result._trace())) < 10_000


@pytest.mark.filterwarnings("ignore", category=UnstorableWarning)
async def test_nor_does_one_from_a_tool_freeze_anything():
    value = [1]
    for _ in range(40):
        value = [value, value]
    assert jsonable({"x": value, "y": 1}) == {"x": TOO_LARGE, "y": 1}  # which a redactor is given
    model = ScriptedModel(["<plan>a = grow()\njoin()</plan>", "Too much."])
    result = await Agent(model, [tool(lambda: value, name="grow", effect="write")]).chat().run("Go")
    assert result.output == "Too much."
    assert TOO_LARGE in str(model.requests[1].messages)
    assert len(json.dumps(result._trace())) < 50_000


async def test_a_stored_chat_reads_only_a_few_of_its_old_values(tmp_path):
    model = ScriptedModel(lambda request: "<plan>text = 'x' * 10**6\nanswer('ok')</plan>")
    chat = Agent(model, store=tmp_path / "chats.db").chat("c")
    for _ in range(8):
        await chat.run("Again")
    assert len(json.dumps(chat.state)) < 4 * 10**6
