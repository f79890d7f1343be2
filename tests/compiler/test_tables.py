"""Data frames as a model is shown them and as a plan reads them. The models are scripted."""

import sys

import pandas as pd
import polars as pl
import pytest

from planstream import Agent, RunFailed, run_plan, tool
from planstream.compiler.text import as_text
from planstream.models import ToolUse
from planstream.testing import ScriptedModel

COLUMNS = {"city": ["Oslo", None, *"abcdef"], **{f"c{n}": [n + 0.5, None, *[1.0] * 6] for n in range(22)}}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
pytestmark = pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def tools(kind):
    def same(frame: kind) -> bool:
        return frame.equals(kind(COLUMNS))

    return [tool(lambda: kind(COLUMNS), name="load", effect="read"), tool(same, effect="read")]


@pytest.mark.parametrize(
    ("strategy", "reply"), [("compiler", "<plan>join(load())</plan>"), ("native", [ToolUse("load", "{}")])]
)
async def test_a_model_sees_the_shape_each_column_and_the_first_rows(kind, strategy, reply):
    model = ScriptedModel([reply, "Seen."])
    await Agent(model, tools(kind), strategy=strategy).run("task")
    shown = model.requests[1].messages[-1]["content"]
    assert all(f'"c{n}": "Float64"' in shown and f"{n}.5" in shown for n in range(22))
    assert ("[8, 23]" in shown, '"c"' in shown, '"d"' in shown) == (True, True, False)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("[x.shape, len(x)]", [(8, 23), 8]),
        ("x.columns.tolist()", list(COLUMNS)),
        ('[x["c3"], x.city]', [COLUMNS["c3"], COLUMNS["city"]]),
        ('[x.records, x.to_dict(orient="records"), x.to_dicts()]', [RECORDS] * 3),
        ('keep(x, "city")', [{"city": city} for city in COLUMNS["city"]]),
        ("same(x)", True),
    ],
)
async def test_a_plan_reads_it_as_plain_values(kind, expression, value):
    assert (await run_plan(f"x = load()\nanswer({expression})", tools(kind))).output == value


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ('x["cty"]', "city"),
        ("x.to_csv", "no column"),
        ("[r for r in x]", "x.records"),
        ("x.to_dict()", "x.records"),
    ],
)
async def test_any_other_read_says_what_there_is(kind, expression, problem):
    with pytest.raises(RunFailed, match=problem):
        await run_plan(f"x = load()\nanswer({expression})", tools(kind))


async def test_too_many_cells_are_refused_before_they_are_read(kind):
    with pytest.raises(RunFailed, match="Do it in a tool"):
        await run_plan(
            "answer(load().records)", [tool(lambda: kind({"a": bytearray(4_000_000)}), name="load")]
        )


async def test_code_reads_it_and_passes_it_on(kind):
    model = ScriptedModel(['```python\nx = load()\nanswer([x["records"][0]["city"], same(x)])\n```'])
    assert (await Agent(model, tools(kind), strategy="codeact").run("task")).output == '["Oslo", true]'


async def test_it_is_read_after_a_resume_and_withheld_if_untrusted(kind, tmp_path):
    frames, pay = [kind(COLUMNS)], tool(lambda: None, name="pay", approval=True)
    load = tool(lambda: frames.pop(), name="load", effect="read", untrusted=True)
    model = ScriptedModel(
        ["<plan>x = load(); p = pay(); y = x.nope</plan>", "<plan>answer(x.city[0])</plan>"]
    )
    agent = Agent(model, [load, pay], store=tmp_path / "db")
    assert (await agent.run("task", run_id="r")).pending
    assert (await agent.run("task", run_id="r", decisions={"p": True})).output == "Oslo"
    assert not any(word in str(model.requests[1].messages[2:]) for word in ("Oslo", "c21"))


async def test_an_index_and_odd_labels_are_columns_and_an_empty_frame_is_shown(kind):
    grouped = pd.DataFrame({"k": ["a", "a"], "v": [1, 3]}).groupby("k").agg({"v": ["sum", "max"]})
    inputs = {"g": grouped, "twice": pd.DataFrame([[1, 2]], columns=[0, 0]), "empty": kind()}
    result = await run_plan("answer([g.records, g.columns, twice.records, empty.records])", [], inputs=inputs)
    assert result.output == [
        [{"k": "a", "v_sum": 4, "v_max": 3}],
        ["v_sum", "v_max"],
        [{"0": 1, "0_": 2}],
        [],
    ]
    assert '"shape": [0, 0]' in as_text(kind())


def test_without_the_extra_a_warning_names_it(kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "narwhals", None)
    with pytest.warns(UserWarning, match=r"planstream\[frames\]"):
        assert "Oslo" in as_text(kind(COLUMNS))
