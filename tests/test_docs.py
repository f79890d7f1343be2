"""The examples of the README and of docs/ run, and print what they say that they print."""

import ast
import asyncio
import importlib
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import planstream
from planstream import MCPServer, Recipe, models, run_plan, strategies, testing
from planstream.asking import split_reply, untagged
from planstream.cli import main
from planstream.compiler.catalog import Catalog
from planstream.testing import ScriptedModel
from tests.shop import Shop
from tests.wire import delta, message_item, responds

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = ROOT / "docs" / "reference"
GUIDE = ROOT / "docs" / "index.md"  # test_packaging.py follows it, in a fresh install
TOPICS = [page for page in PAGES if page != GUIDE]


def scripted_reply(request):
    """What stands in for the hosted model of the examples."""
    plan = """<plan>answer(f"Together, {get_price('mug') + get_price('cap'):g}.")</plan>"""
    if "input" in request:
        if any("Refund whatever" in str(message.get("content")) for message in request["input"]):
            turn = sum(message.get("role") == "assistant" for message in request["input"])
            plan = blocks(ROOT / "README.md", "python plan")[turn]
        return responds(message_item(plan))
    results = [float(message["content"]) for message in request["messages"] if message["role"] == "tool"]
    if results:
        message = {"content": f"Together, {sum(results):g}."}
    elif request.get("tools"):
        calls = [{"name": "get_price", "arguments": f'{{"item": "{item}"}}'} for item in ("mug", "cap")]
        message = {
            "tool_calls": [
                {"index": i, "id": f"c{i}", "type": "function", "function": c} for i, c in enumerate(calls)
            ]
        }
    else:
        message = {"content": plan}
    chunk = delta("tool_calls" if "tool_calls" in message else "stop", role="assistant", **message)
    if not request.get("stream"):
        chunk["choices"][0]["message"], chunk["object"] = chunk["choices"][0].pop("delta"), "chat.completion"
    return [chunk]


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def bad_habits(monkeypatch):
    """Collects what an example must not teach: plans without tags, and tools without an effect."""
    found, make_catalog = [], Catalog.__init__

    def kind_of(text, catalog):
        if (kind := untagged.kind_of(text, catalog)) != "words":
            found.append(text)
        return kind

    def note_tools(catalog, *arguments, **options):
        make_catalog(catalog, *arguments, **options)
        found.extend(name for name, tool in catalog.tools.items() if tool.is_unmarked)

    monkeypatch.setattr(split_reply, "kind_of", kind_of)
    monkeypatch.setattr(Catalog, "__init__", note_tools)
    return found


@pytest.mark.parametrize(
    "page", [page for page in TOPICS if blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("ignore:Model .* is deprecated by its provider")  # the server is scripted
def test_the_python_of_a_page_runs(page, wire, capsys, tmp_path, monkeypatch, bad_habits):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "opentelemetry.trace._TRACER_PROVIDER", None
    )  # so that one that a page sets is undone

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
    assert bad_habits == []


@pytest.mark.parametrize(
    "plan", [plan for page in sorted(REFERENCE.glob("*.md")) for plan in blocks(page, "(?:python|text) plan")]
)
async def test_a_plan_of_the_reference_runs(plan):
    model = ScriptedModel(lambda request: '{"damaged": true}')
    result = await run_plan(plan, Shop().tools, model=model)
    assert result.usage.tool_calls > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor and target.name != "api.md":  # the build makes that page's, and checks them
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_kind_of_block_is_one_that_is_run():
    kinds = {
        kind for page in PAGES for kind in re.findall(r"^```(.+)", page.read_text("utf-8"), re.MULTILINE)
    }
    assert kinds - {"text"} == {"python", "python plan", "text plan", "python recipe", "sh", "json"}


@pytest.mark.parametrize("page", [page for page in TOPICS if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, wire, tmp_path, monkeypatch):
    """Those that install, or would run this suite again, are only tried: other tests do their work."""
    wire.replies = lambda request: [delta("stop", content='<plan>answer(distance("Oslo", "Rome"))</plan>')]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PLANSTREAM_MODEL", "openai:scripted")
    monkeypatch.setenv("SIMULATED_DELAY", "0")
    script = "".join(blocks(page, "sh"))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.findall(r'pip install "\.\[(\w+)\]"', script)) <= extras.keys()
    monkeypatch.chdir(tmp_path)
    tried = f'make() {{ command make --dry-run -C "{ROOT}" "$@"; }}; pip() {{ :; }}'
    for line in script.splitlines():
        # A new process spends seconds on imports, so only a command that reads its input gets one.
        if re.match(r"planstream (?!serve)", line):
            assert main(shlex.split(line, comments=True)[1:]) == 0, line
        else:
            subprocess.run(["bash", "-ec", f"{tried}\n{line}"], stdin=subprocess.DEVNULL, check=True)


@pytest.fixture
def guide(tmp_path, monkeypatch):
    """The guide's files, in the current folder. Gives a function that imports one."""
    names = []
    for block in blocks(GUIDE, "python"):
        if name := re.match(r"# (\w+)\.py\n", block):
            names.append(name[1])
            (tmp_path / f"{name[1]}.py").write_text(block)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module
    for name in names:
        sys.modules.pop(name, None)


async def test_one_line_switches_the_guide_to_a_hosted_model(guide, wire):
    wire.replies = lambda request: responds(message_item("<plan>answer(get_status(7781))</plan>"))
    desk, line = Path("desk.py"), blocks(GUIDE, "python")[-1]
    desk.write_text(desk.read_text().replace("\nmodel = scripted_model\n", f"\n{line}"))
    assert (await guide("desk").agent.chat("customer-7").run("My cap?")).output == "on its way"


def test_the_front_end_of_the_guide_answers(guide, bad_habits):
    """It needs extras, which the fresh install lacks."""
    message = {"id": "m1", "role": "user", "content": "Where are my orders?"}
    with TestClient(guide("app").app) as client:
        events = client.post("/agent", json={"threadId": "t", "runId": "1", "messages": [message]}).text
    assert events.endswith('"result":"Your mug was delivered, and your cap is on its way."}\n\n')
    assert bad_habits == []


def test_the_recipe_and_the_configuration_load(tmp_path):
    assert Recipe(*blocks(REFERENCE / "reuse.md", "python recipe")).name == "order_total"
    (tmp_path / "mcp.json").write_text(*blocks(REFERENCE / "mcp.md", "json"))
    assert [server.name for server in MCPServer.from_config(tmp_path / "mcp.json")] == ["git"]


def test_the_manual_builds_and_teaches_every_public_name(tmp_path):
    """With --quiet, mkdocs counts no warnings, and so --strict would pass anything."""
    subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True
    )
    reference, manual = (
        (tmp_path / "reference" / "api.html").read_text("utf-8"),
        "".join(page.read_text("utf-8") for page in PAGES),
    )
    for module in (planstream, models, strategies, testing):
        assert [name for name in module.__all__ if f'id="{module.__name__}.{name}"' not in reference] == []
        assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", manual)] == []
