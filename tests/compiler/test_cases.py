"""plans.jsonl: where a plan is plain Python its result is CPython's; the rest are model-labelled."""

import json
from pathlib import Path

import pytest

import planstream
from planstream.compiler.text import jsonable
from tests.streams import characters

CASES = [json.loads(line) for line in Path(__file__).with_name("plans.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("feed", [str, characters], ids=["whole", "by character"])
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
async def test_a_plan_gives_its_stated_result(case, feed, shop):
    run = planstream.run_plan(feed(case["plan"]), shop.tools)
    if "error" in case:
        with pytest.raises(getattr(planstream, case["error"])) as caught:
            await run
        assert case.get("says", "") in str(caught.value)
        assert "line" not in case or caught.value.line == case["line"]
    else:
        result = await run
        assert jsonable(result.output) == case.get("output")
        assert {name: result.nodes[name].value for name in case.get("nodes", ())} == case.get("nodes", {})
    assert shop.writes == case["writes"]
