import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import sys
import threading
import typing
import uuid
import zoneinfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, Field, SecretStr, field_validator

from planstream.resume.encoding import Unstorable, decode, decode_error, digest, encode, encode_error
from planstream.scheduler.errors import describe


class Colour(enum.StrEnum):
    RED = "red"


class Point(typing.NamedTuple):
    x: int
    y: decimal.Decimal


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    corner: Point
    colour: Colour


class Price(BaseModel):
    cents: int = Field(alias="euros")
    box: Box

    @field_validator("cents")
    @classmethod
    def in_cents(cls, euros):
        return euros * 100


def stored(value, hint=None):
    return decode(json.loads(json.dumps(encode(value))), hint)


leaves = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(st.characters(codec=None)), st.binary(),
    st.dates(), st.datetimes(), st.times(), st.timedeltas(datetime.timedelta(-999), datetime.timedelta(999)),
    st.uuids(), st.decimals(allow_nan=False, allow_infinity=False), st.just("$"),
)  # fmt: skip
keys = st.text() | st.integers() | st.just("$")


@given(st.recursive(leaves, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(keys, v), max_leaves=8))
def test_data_comes_back_with_its_types(value):
    assert repr(stored(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        Price(euros=2, box=Box(Point(1, decimal.Decimal("1.50")), Colour.RED)),
        {frozenset({1}), "a"},
        collections.OrderedDict(b=1, a=collections.deque([2])),
        datetime.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")),
        [pathlib.Path("a/b"), uuid.uuid4(), AnyUrl("https://example.com/"), 10**5000],
    ],
    ids=lambda value: type(value).__name__,
)
def test_records_come_back_equal(value):
    assert (stored(value), type(stored(value)), digest(stored(value))) == (value, type(value), digest(value))


def test_a_local_class_is_found_by_the_declared_type():
    class Local(BaseModel):
        n: int

    assert stored([Local(n=1)], list[Local] | None) == [Local(n=1)]


@pytest.mark.parametrize("value", [threading.Lock(), print, SecretStr("key"), [{"in": object()}]], ids=type)
def test_what_is_not_data_is_refused(value):
    with pytest.raises(Unstorable):
        encode(value)


@pytest.mark.parametrize("tag", ["record", "enum", "text"])
@pytest.mark.parametrize("name", [("subprocess", "Popen"), ("os", "system"), ("this", "s")])
def test_reading_imports_and_runs_nothing(tag, name, tmp_path):
    with pytest.raises(Unstorable):
        decode({"$": tag, "module": name[0], "class": name[1], "value": f"touch {tmp_path}/x"})
    assert ("this" in sys.modules, list(tmp_path.iterdir())) == (False, [])


@pytest.mark.parametrize("error", [KeyError("k"), OSError(2, "gone"), json.JSONDecodeError("bad", "", 0)])
def test_an_error_reads_the_same(error):
    again = decode_error(encode_error(error))
    assert (describe(again), isinstance(again, type(error))) == (describe(error), True)


def test_a_record_keeps_what_was_unset_or_added_but_never_private_state():
    class Patch(BaseModel):
        name: str | None = None
        email: str | None = None
        _key: str = ""

    @dataclasses.dataclass
    class Line:
        price: int

        def __post_init__(self):
            self.total = self.price * 2

    patch = Patch(name="a")
    assert stored(patch, Patch).model_dump(exclude_unset=True) == {"name": "a"}
    assert stored(Line(3), Line).total == 6
    patch._key = "secret"
    with pytest.raises(Unstorable):
        encode(patch)
