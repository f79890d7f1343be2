"""Ordinary values reach the prompt, the journal, a chat's state, the trace, the sandbox and the next tool."""

import dataclasses
import datetime
import enum
import json
import uuid
from typing import Any

import httpx2
import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, Field

from planstream import Agent, Tool, run_plan, tool
from planstream.compiler.text import as_json
from planstream.resume.encoding import decode, digest, encode
from planstream.scheduler.secrets import Redactor
from planstream.scheduler.stores.store import Store
from planstream.testing import ScriptedModel

NAME = "caf\udce9.txt"
PNG = b"\x89PNG\xff\x00"


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Row:
    shipped: Any


class Upload(BaseModel):
    data: Any
    password: str = Field("hunter2", exclude=True)


# Each value, and how a model is shown it.
VALUES = [
    (np.int64(3), "3"),
    (np.uint64(2**64 - 1), str(2**64 - 1)),
    (np.float64(1.5), "1.5"),
    (np.float32(0.5), "0.5"),
    (np.longdouble(0.5), "0.5"),
    (np.bool_(True), "true"),
    (np.str_("a"), '"a"'),
    (np.datetime64("2024-01-02T03:04:05", "ns"), '"2024-01-02T03:04:05"'),
    (np.timedelta64(2, "D"), '"P2D"'),
    (np.datetime64("NaT", "ns"), '"NaT"'),
    (pd.NaT, '"NaT"'),
    (pd.NA, '"<NA>"'),
    (pd.Timestamp("2024-01-02 03:04"), '"2024-01-02T03:04:00"'),
    (pd.Timestamp("2024-01-02", tz="Europe/Oslo"), '"2024-01-02T00:00:00+01:00"'),
    (pd.Timedelta(days=2), '"P2D"'),
    (pd.Period("2024-01", "M"), '"2024-01"'),
    (Row(pd.NaT), '{"shipped": "NaT"}'),
    (Upload(data=pd.NaT), '{"data": "NaT"}'),
    ({np.int64(1): 2}, '{"1": 2}'),
    ({frozenset([1]): 2}, '{"[1]": 2}'),
    (NAME, r'"caf\udce9.txt"'),
    ({NAME: 1}, r'{"caf\udce9.txt": 1}'),
    (PNG, '"iVBOR_8A"'),
    (bytearray(b"ab"), '"ab"'),
    (Colour.RED, '"red"'),
    (uuid.UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
]


def passing(value):
    """A read that gives the value inside a row, a write that takes it, and what each has been called with."""
    reads, written = [], []

    @tool(effect="read")
    async def get() -> dict[str, Any]:
        reads.append(1)
        return {"v": value}

    @tool(effect="write", approval=True)
    async def put(x: Any) -> str:
        written.append(x)
        return "ok"

    return [get, put], reads, written


@pytest.mark.parametrize(("value", "shown"), VALUES, ids=[ascii(value) for value, _ in VALUES])
async def test_a_value_is_shown_stored_traced_and_passed_on_as_it_was(value, shown, tmp_path):
    tools, reads, written = passing(value)
    plans = ["row = get()\np = put(row.v)\njoin(row)", "Done.", "p = put([row.v])\nanswer(p)"]
    model = ScriptedModel(plans)
    chat = Agent(model, tools).chat()
    await chat.run("Copy it")
    chat = Agent(model, tools, approve=None).chat(state=json.loads(json.dumps(chat.state)))
    result = await chat.resume(decisions={"p": True})
    assert f'row -> {{"v": {shown}}}' in model.requests[1].messages[-1]["content"]
    for suffix in ("json", "html"):
        result.save(tmp_path / f"trace.{suffix}")
    chat = Agent(model, tools, approve=lambda request: True).chat(state=json.loads(json.dumps(chat.state)))
    await chat.run("And in a list")
    assert (len(reads), repr(written)) == (1, repr([value, [value]]))
    assert digest(decode(json.loads(json.dumps(encode(value))))) == digest(value)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.filterwarnings("ignore:the journal cannot keep")
@pytest.mark.parametrize(
    "make", [lambda: 10**5000, *(lambda n=n: nested(n) for n in (200, 300, 400, 900, 5000))]
)
async def test_a_huge_or_deep_value_gives_an_answer_or_an_error_before_any_write(make, tmp_path):
    tools, _, written = passing(make())
    model = ScriptedModel(["row = get()\nput(row.v)\njoin()", *["Done."] * 3])
    agent = Agent(model, tools, store=tmp_path / "runs.db", approve=lambda request: True)
    for _ in range(2):
        result = await agent.run("Copy it", run_id="r")
        result.save(tmp_path / "trace.html")
        assert result.output == "Done."
    assert len(written) <= 1


def test_a_value_that_holds_itself_is_shown_once():
    value = [1]
    value.append(value)
    assert as_json(value) == '[1, "..."]'


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        (np.int64(3), int, 3),
        (np.bool_(True), bool, True),
        (np.float32(0.5), float, 0.5),
        (np.datetime64("2024-01-02", "ns"), datetime.datetime, datetime.datetime(2024, 1, 2)),
        (pd.NaT, float | None, None),
        (np.timedelta64(2000, "ns"), datetime.timedelta, datetime.timedelta(microseconds=2)),
        (pd.NA, int | None, None),
        ([pd.NA, np.int64(1)], list[int | None], [None, 1]),
        (NAME, str, NAME),
    ],
    ids=ascii,
)
async def test_typed_contracts_take_such_a_value(value, hint, expected):
    def give():
        return value

    def take(x):
        return [x]

    take.__annotations__ = {"x": hint}
    assert (await run_plan("answer(take(v))", [take], inputs={"v": value})).output == [expected]
    give.__annotations__ = {"return": hint}
    assert (await run_plan("answer(give())", [give])).output == expected


async def test_a_tool_with_a_schema_gets_json():
    async def echo(**arguments):
        return arguments

    tools = [Tool.from_schema("echo", "", {"properties": {"x": {}}}, echo)]
    row = {"n": np.int64(3), "at": pd.NaT, "colour": Colour.RED}
    result = await run_plan("answer(echo(row))", tools, inputs={"row": row})
    assert json.dumps(result.output) == '{"x": {"n": 3, "at": null, "colour": "red"}}'


async def test_the_sandbox_passes_on_bytes_and_file_names_unchanged():
    row = {"data": [PNG, b"text"], NAME: NAME, "n": np.int64(3), "at": pd.NaT, "upload": Upload(data=PNG)}
    tools, _, written = passing(row)
    code = "v = get()['v']\nput(v)\nprint(list(v)[1])\nv['n'] + 1"
    model = ScriptedModel([f"```python\n{code}\n```", "Done."])
    await Agent(model, tools, strategy="codeact", approve=lambda request: True).run("Copy it")
    assert written == [{"data": [PNG, b"text"], NAME: NAME, "n": 3, "at": None, "upload": {"data": PNG}}]
    assert model.requests[1].messages[-1]["content"].startswith("Output:\ncaf\\udce9.txt\n\n4\n")


KEY = "made/up+0123456789abcdefghij"


class Opaque(Exception):
    def __str__(self):
        return f"refused {KEY}"


def http_error():
    request = httpx2.Request("GET", "http://127.0.0.1/w", params={"appid": KEY})
    httpx2.Response(500, request=request).raise_for_status()


def opaque_error():
    raise Opaque


def returned_error():
    return {"error": f"refused {KEY}"}


@pytest.mark.parametrize("fail", [http_error, opaque_error, returned_error, lambda: f"Error: bad key {KEY}"])
@pytest.mark.parametrize(
    ("strategy", "reply"), [("compiler", "<plan>weather()</plan>"), ("codeact", "```python\nweather()\n```")]
)
async def test_a_key_that_an_error_quotes_reaches_neither_journal_nor_model(
    fail, strategy, reply, tmp_path, monkeypatch
):
    monkeypatch.setenv("WEATHER_TOKEN", KEY)
    model = ScriptedModel([reply, "It is down."])
    await Agent(model, [tool(fail, name="weather")], strategy=strategy, store=tmp_path / "r.db").run(
        "?", run_id="r"
    )
    for text in (str(Store(tmp_path / "r.db").entries("r")), str(model.requests[-1].messages)):
        assert "[redacted]" in text
        assert "0123456789" not in text


def test_the_longest_secret_is_hidden_and_so_is_the_start_of_a_long_one():
    (redactor := Redactor()).learn({"secrets": ["abcd", "abcdef", "x", "^]-\\z", KEY]})
    text = f"aabcdefg abcde x ^]-\\z '{KEY[:15]}...' abc"
    assert redactor.hide(text) == "a[redacted]g [redacted]e x [redacted] '[redacted]' abc"
