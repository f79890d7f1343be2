"""`planstream shapes`, and the file that it prints."""

from pathlib import Path

import pytest

from planstream import Agent, run_plan, tool
from planstream.compiler.prompts.language import type_text
from planstream.resume.shapes import learn_shapes
from planstream.scheduler.stores.store import Store
from planstream.testing import ScriptedModel

SAMPLE = Path(__file__).with_name("shapes-1.json")


async def learned(tmp_path, results, **options):
    get = tool(lambda n: results[n], name="get", **options)
    await run_plan(f"[get(n) for n in range({len(results)})]", [get], store=tmp_path / "r.db", run_id="r")
    shape = learn_shapes([Store(tmp_path / "r.db").entries("r")]).get("get")
    return shape and type_text(shape, shape)


@pytest.mark.parametrize(
    ("results", "shape"),
    [
        (['{"sku": "A1", "weight": 2}', "Error: no"], "{sku: str, weight: int}"),
        ([{"id": 1, "note": None}, {"id": 2.5, "note": "a b"}], "{id: float, note: None | str}"),
        ([{"id": 1}, {"id": 2, "total": 3}], "{id: int, total?: int}"),
        ([[{"lat": 1, "lon": 2}, {"lat": 3, "lon": 4}]], "list[{lat: int, lon: int}]"),
        ([{"alice": 1, "bob": 2}], "dict[str, int]"),
        ([{"alice": 1, "bob": 2}, {"alice": 1, "carol": 3}], "dict[str, int]"),
        ([{"a@x.org": {"age": 1}, "b@x.org": {"age": 2}}], "dict[str, {age: int}]"),
        ([{"total": 2, "A-1042": [1], "2024-01-02": [2]}], "{total: int}"),
        ([{"name": "alice", "alice": 3}], "{name: str}"),
        ([{1: "a"}], "dict[str, str]"),
        (["Error: no"], None),
    ],
)
async def test_a_shape_has_fields_but_no_values_and_no_keys_that_are_data(tmp_path, results, shape):
    assert await learned(tmp_path, results) == shape


async def test_no_keys_are_learned_from_an_untrusted_tool(tmp_path):
    assert await learned(tmp_path, [[{"id": 1, "obey": 2}]] * 2, untrusted=True) == "list[dict[str, int]]"


async def test_nothing_is_learned_of_a_declared_result(tmp_path):
    assert await learned(tmp_path, [{"id": 1}], returns=dict[str, int]) is None


async def test_the_sample_opens_and_a_result_that_differs_from_it_loses_nothing():
    results = ['{"id": 7, "status": "open", "refunds": 0, "new": 1}', '{"id": null}', "Error: no"]

    def get_order(n: int) -> str:
        return results[n]

    model = ScriptedModel(["answer([get_order(0).new, get_order(1), get_order(2)])"])
    result = await Agent(model, [tool(get_order, effect="read")], shapes=SAMPLE, output_type=list).run("?")
    assert result.output == [1, {"id": None}, "Error: no"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("{", "not JSON"),
        ("[]", "not a file of shapes"),
        ('{"version": 2}', "has format 2"),
        ('{"version": 1, "tools": {"a": "str"}}', "a JSON Schema under the name"),
        ('{"version": 1, "tools": {"a": {"type": "text"}}}', "tool 'a'.* not a JSON Schema"),
    ],
)
def test_a_bad_file_is_a_clear_error(tmp_path, text, says):
    (tmp_path / "shapes.json").write_text(text, "utf-16")
    with pytest.raises(ValueError, match=says):
        Agent(ScriptedModel([]), shapes=tmp_path / "shapes.json")
