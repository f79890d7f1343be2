"""The examples of the README and of docs/ run, and print what they say that they print."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

from planstream import run_plan
from planstream.testing import ScriptedModel
from tests.conftest import SMALLEST_MODEL
from tests.shop import Shop
from tests.wire import delta

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def scripted_reply(request):
    """What stands in for the hosted model of the examples."""
    results = [float(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    if "Refund" in request["messages"][-1]["content"]:
        message = {"content": blocks(ROOT / "README.md", "python plan")[0]}
    elif results:
        message = {"content": f"Together, {sum(results):g}."}
    elif request.get("tools"):
        calls = [{"name": "get_price", "arguments": f'{{"item": "{item}"}}'} for item in ("mug", "cap")]
        message = {
            "tool_calls": [
                {"index": i, "id": f"c{i}", "type": "function", "function": c} for i, c in enumerate(calls)
            ]
        }
    else:
        message = {"content": """answer(f"Together, {get_price('mug') + get_price('cap'):g}.")"""}
    chunk = delta("tool_calls" if "tool_calls" in message else "stop", role="assistant", **message)
    if not request.get("stream"):
        chunk["choices"][0]["message"], chunk["object"] = chunk["choices"][0].pop("delta"), "chat.completion"
    return [chunk]


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")  # the server is scripted
def test_the_python_of_a_page_runs(page, wire, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def run():
        names = {"__name__": "__main__"}
        for block in blocks(page, "python"):
            running = eval(compile(block, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(running):
                await running
            printed = capsys.readouterr().out
            for stated in re.findall(r"print\(.*\)  # (.*)", block):
                assert stated in printed.splitlines()

    wire.replies = scripted_reply
    asyncio.run(run())


@pytest.mark.parametrize("plan", blocks(ROOT / "docs" / "language.md", "(?:python|text) plan"))
async def test_a_plan_of_the_language_reference_runs(plan):
    model = ScriptedModel(lambda request: '{"damaged": true}')
    result = await run_plan(plan, Shop().tools, model=model)
    assert result.usage.tool_calls > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_demo_takes_a_question_and_draws_a_timeline(local_model, monkeypatch):
    monkeypatch.setenv("PLANSTREAM_MODEL", f"local:{SMALLEST_MODEL}")
    monkeypatch.setenv("SIMULATED_DELAY", "0")
    question = "What is the population of Lima and of Quito?"
    out = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py", question], text=True)
    assert question in out
    assert "is simulated" in out
    assert re.search(r"^planner#1 +\|\.+=+", out, re.MULTILINE), out


def test_the_demos_tools_give_real_figures(monkeypatch):
    monkeypatch.setenv("SIMULATED_DELAY", "0")
    plan = 'answer([distance("Paris", "Berlin") // 10, population("Zurich") > 3e5, currency("Prague"),'
    plan += 'len(sunset("Lima")), exchange(1, "EUR", "EUR")])'
    command = [sys.executable, "-m", "planstream", "exec", "-", "--tools", ROOT / "examples" / "world.py"]
    assert subprocess.check_output(command, input=plan, text=True) == '[87, true, "CZK", 5, 1.0]\n'
