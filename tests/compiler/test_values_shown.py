"""How results are written for a model."""

import pytest

from planstream import tool
from planstream.compiler.prompts.values import NULLS, ValueWriter
from tests.talk import plan, talk

ROWS = [{"id": n, "size": {"w": n, "h": 2}, "gone": None} for n in range(3)]


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (ROWS, "[each {id, size: {w, h}}: (0, (0, 2)), (1, (1, 2)), (2, (2, 2))]"),
        ({k: {"a b": 1} for k in "xyz"}, '{each {"a b"}: "x": (1), "y": (1), "z": (1)}'),
        ([{"a": 1}, {"a": 2}], '[{"a": 1}, {"a": 2}]'),
        ([{"a": 1}, {"a": 2}, {"b": 3}], '[{"a": 1}, {"a": 2}, {"b": 3}]'),
        ({"a": 1, "b": None}, '{"a": 1, "b": null}'),
        ({"a": 1, "b": None, "c": None}, '{"a": 1}'),
        ({"b": None, "c": None}, '{"b": null, "c": null}'),
        ('say "hi"\n\tnow', '"""say "hi"\n\tnow"""'),
        ('a\n"""b', '"a\\n\\"\\"\\"b"'),
        ("5", '"5"'),
        ({}, "{}"),
    ],
)
def test_it_is_json_but_for_rows_nulls_and_lines(data, text):
    assert ValueWriter().whole(data) == text


@pytest.mark.parametrize("room", range(200, 1_500, 130))
def test_no_record_is_cut_in_the_middle(room):
    rows = [{"id": n, "name": f"item number {n}"} for n in range(100)]
    text = ValueWriter().within({"total": 100, "rows": rows, "next": "page-2"}, room)
    shown = text.count("item number")
    assert text.endswith(f'"item number {shown - 1}"), [cut: {100 - shown} more]], "next": "page-2"}}')
    assert len(text) < room + 30


def test_a_record_that_is_too_long_alone_keeps_its_short_fields():
    text = ValueWriter().within([{"id": 7, "body": "x" * 9_000, "state": "open"}] * 3, 300)
    assert (text[:10], text.endswith('"state": "open"}, [cut: 2 more]]'), len(text) < 400) == (
        '[{"id": 7,',
        True,
        True,
    )


async def test_a_value_is_shown_once_and_the_model_is_told_of_nulls():
    @tool(effect="read")
    def row(n: int) -> dict:
        return {"text": "long " * 40, "a": None, "b": None}

    _, asked = await talk([plan("x = row(1)", "y = row(2)", "join()"), "Ok."], [row])
    assert (asked[1].count("long " * 40), "y = row(n=2) -> the same as x" in asked[1]) == (1, True)
    assert NULLS in asked[1]
