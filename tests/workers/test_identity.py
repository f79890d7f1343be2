"""Which arguments count as the same."""

import copy
import datetime as dt
import enum
import threading
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, SecretStr, field_validator

from planstream import Tool, run_plan, tool
from planstream.workers.identity import Identities

NIGHT = dt.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Oslo"))


class Size(enum.Enum):
    BIG = "big"


class Money:
    def __init__(self, cents):
        self._cents = cents

    def __repr__(self):
        return "Money(...)"


def middle(value):
    return [1.0] * 2000 + [value] + [1.0] * 2000


ALIKE = {
    "nan": (float("nan"), float("nan")),
    "array": (np.array(middle(np.nan)), np.array(middle(np.nan))),
    "frame": (
        pd.DataFrame({"a": [1, None], "b": ["x", None]}),
        pd.DataFrame({"a": [1, None], "b": ["x", None]}),
    ),
    "no time": (pd.NaT, pd.NaT),
    "path": (Path("a/b"), Path("a") / "b"),
    "set": ({1, 9}, {9, 1}),
    "surrogate": ("\ud800" * 2000, "".join(["\ud800"] * 2000)),
}
EQUAL = {
    "key order": ({"date": 1, "name": 1}, {"name": 1, "date": 1}),
    "exponent": (Decimal("1.0"), Decimal("1.00")),
    "float": (5, 5.0),
    "numpy": (5, np.int64(5)),
    "tuple": ([1], (1,)),
    "enum": (Size.BIG, "big"),
    "uuid": (uuid.UUID(int=1), str(uuid.UUID(int=1))),
    "object": (Money(1), Money(1)),
}
DIFFERENT = {
    "fold": (NIGHT, NIGHT.replace(fold=1)),
    "naive fold": (NIGHT.replace(tzinfo=None), NIGHT.replace(tzinfo=None, fold=1)),
    "bool": (1, True),
    "text": (1, "1"),
    "digits": (Decimal("1." + "0" * 40 + "1"), Decimal(1)),
    "array": (np.array(middle(2)), np.array(middle(3))),
    "frame": (pd.DataFrame({"a": middle(2)}), pd.DataFrame({"a": middle(3)})),
    "labels": (pd.Series([1], index=["a"]), pd.Series([1], index=["b"])),
    "large integers": tuple(pd.DataFrame({"id": [2**60 + n], "x": [0.5]}) for n in (0, 1)),
    "private state": (Money(1), Money(2)),
    "fraction": (Fraction(1, 3), Fraction(1, 4)),
    "nesting": ([[1], 2], [[1, 2]]),
}


@pytest.mark.parametrize(
    ("pair", "same"),
    [
        pytest.param(pair, same, id=name)
        for pairs, same in [(ALIKE, [True] * 3), (EQUAL, [False, True, True]), (DIFFERENT, [False] * 3)]
        for name, pair in pairs.items()
    ],
)
def test_each_likeness_tells_apart_what_it_should(pair, same):
    digest = Identities().digest
    assert [digest([pair[0]], how) == digest([pair[1]], how) for how in ("exact", "equal", "stored")] == same


def test_a_handle_is_itself_alone_and_a_secret_does_not_count_in_a_journal():
    digest, lock = Identities().digest, threading.Lock()
    assert digest(lock, "equal") == digest(lock, "equal") != digest(threading.Lock(), "equal")
    assert digest(SecretStr("a"), "equal") != digest(SecretStr("b"), "equal")
    assert digest(SecretStr("a")) == digest(SecretStr("b"))


def test_a_value_that_repeats_its_parts_or_holds_itself_has_a_digest():
    doubled, loop = [1], []
    for _ in range(100):
        doubled = [doubled, doubled]
    loop.append(loop)
    assert (
        Identities().digest(doubled)
        == Identities().digest(copy.deepcopy(doubled))
        != Identities().digest(loop)
    )


@pytest.mark.parametrize("pair", [EQUAL["key order"], EQUAL["exponent"], DIFFERENT["fold"]])
@pytest.mark.parametrize("options", [{}, {"cache": 60}])
async def test_reads_that_a_tool_could_tell_apart_are_not_merged(pair, options):
    show = tool(lambda value: repr(value), name="show", effect="read", **options)
    result = await run_plan("answer([show(a), show(b)])", [show], inputs=dict(zip("ab", pair, strict=True)))
    assert result.output == list(map(repr, pair))


@pytest.mark.parametrize("stored", [False, True])
async def test_a_table_given_to_many_calls_is_validated_and_digested_once(tmp_path, monkeypatch, stored):
    validated, walked, form = [], [], Identities._form
    monkeypatch.setattr(Identities, "_form", lambda *args: walked.append(1) or form(*args))

    class Row(BaseModel):
        id: int
        _count = field_validator("id")(lambda value: validated.append(value) or value)

    def rank(table: list[Row], id: int) -> int:
        return table.pop().id + id

    result = await run_plan(
        "answer([rank(table, i) for i in range(50)])",
        [tool(rank, effect="read", cache=60)],
        inputs={"table": [{"id": n} for n in range(100)]},
        store=tmp_path / "db" if stored else None,
    )
    assert (result.output, len(validated), len(walked) < 2000) == (list(range(99, 149)), 100, True)


async def test_a_large_argument_is_still_held_to_its_schema():
    async def call(**arguments):
        return len(arguments["ids"])

    ids = {"type": "array", "items": {"$ref": "#/$defs/id"}}
    schema = {"properties": {"ids": ids, "n": {"type": "integer"}}, "$defs": {"id": {"type": "integer"}}}
    count = Tool.from_schema("count", "", schema | {"required": ["ids"]}, call)
    plan = "answer([attempt(count(ids, n), None) for ids in [good, good + ['x']] for n in [1, 'x']])"
    assert (await run_plan(plan, [count], inputs={"good": list(range(100))})).output == [
        100,
        None,
        None,
        None,
    ]
