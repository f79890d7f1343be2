"""The files that tools return, on their way to a model and to the caller. The models are scripted."""

import base64
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pydantic_ai
import pytest
from langchain_core.tools import StructuredTool
from matplotlib.figure import Figure
from pydantic import BaseModel

from benchmarks.player import Player, Script
from planstream import Agent, Document, Image, MCPServer, Tool, run_plan, tool
from planstream.cli import main
from planstream.models import OpenAIModel, ToolUse
from planstream.models.attachments import as_part, attachments_of, from_part
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel
from tests.models.rules import enforce, reply_to
from tests.models.test_attachments import MODELS
from tests.models.test_replies import SEARCHERS, searcher
from tests.strategies.conformance import WITH_TOOLS
from tests.wire import says
from tests.workers.test_mcp import SCRIPT

CHART, INVOICE = Image(b"\x89PNG\r\n\x1a\n chart"), Document(b"%PDF-1.4 \xff invoice")
JOIN = "<plan>x = get(); join(x)</plan>"


def giving(value, **options):
    return tool(lambda: value, name="get", effect="read", **options)


def encoded(file):
    return base64.b64encode(file.data).decode()


def files_in(request):
    return [from_part(part) for message in request.messages for part in attachments_of(message)]


def words_in(request):
    return "\n".join(map(text_of, request.messages))


class Record(BaseModel):
    scan: bytes


@dataclass(slots=True)
class Slotted:
    scan: Document


def binary() -> pydantic_ai.BinaryContent:
    return pydantic_ai.BinaryContent(INVOICE.data, media_type="application/pdf")


def beside() -> pydantic_ai.ToolReturn:
    return pydantic_ai.ToolReturn("Here.", content=["It is:", binary()])


def blocks(block):
    return StructuredTool.from_function(
        lambda: [{"type": "text", "text": "Here."}, block], name="get", description="Gets."
    )


FORMS = {
    "document": giving(INVOICE),
    "bytes": giving(INVOICE.data),
    "deep": giving({"pages": [(1, bytearray(INVOICE.data))]}),
    "model": giving(Record(scan=INVOICE.data)),
    "dataclass": giving(Slotted(INVOICE)),
    "binary content": tool(binary, name="get"),
    "pydantic-ai": pydantic_ai.Tool(binary, name="get"),
    "tool return": pydantic_ai.Tool(beside, name="get"),
    "langchain": blocks({"type": "file", "base64": encoded(INVOICE), "mime_type": "application/pdf"}),
    "langchain as openai": blocks(as_part(INVOICE)),
}


@pytest.mark.parametrize("form", FORMS)
async def test_each_form_of_a_file_reaches_the_model_and_the_caller(form):
    model = ScriptedModel([JOIN, "Read."])
    result = await Agent(model, [FORMS[form]]).run("task")
    assert files_in(model.requests[1]) == result.files == [INVOICE]
    assert encoded(INVOICE)[:12] not in words_in(model.requests[1]) + json.dumps(result._trace())


async def test_a_figure_becomes_a_picture_and_an_answer_names_it():
    result = await Agent(ScriptedModel(['<plan>answer(f"See {get()}")</plan>']), [giving(Figure())]).run(
        "task"
    )
    (file,) = result.files
    assert (result.output, file.data[:4], file.name[-4:]) == (f"See {file.name}", b"\x89PNG", ".png")


@pytest.mark.parametrize("file", [CHART, INVOICE.data], ids=["image", "bytes"])
@pytest.mark.parametrize("strategy", WITH_TOOLS)
async def test_under_each_strategy_a_model_that_reads_the_result_has_the_file(strategy, file):
    wanted = CHART if file is CHART else INVOICE
    plan = "x = get()\nprint(x)" if strategy == "codeact" else "x = get()"
    player = Player(Script("Look.", [[("get", {})]], wanted.name, plan))
    model = player.model()
    result = await Agent(model, [giving(file)], strategy=strategy).run("Look.")
    assert result.files == [wanted]
    assert any(files_in(request) == [wanted] for request in model.requests)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("strategy", ["compiler", "native"])
async def test_each_provider_gets_what_it_takes_and_is_told_of_the_rest(wire, model, strategy):
    others = [
        Document(b"a,b", "text/csv"),
        Image(b"<svg/>", "image/svg+xml"),
        Document(b"\xff", "text/plain"),
    ]
    replies = [JOIN if strategy == "compiler" else [ToolUse("get", "{}", "a")], "Read."]
    refusals = enforce(wire, lambda request: reply_to(request, replies.pop(0)))
    get = giving([CHART, INVOICE, *others, b"\xff" * 999])
    result = await Agent(model, [get], strategy=strategy).run("task")
    sent = json.dumps(wire.requests[1])
    assert (refusals, len(result.files), sent.count("cannot be shown")) == ([], 6, 3)
    assert [sent.count(text) for text in (encoded(CHART), encoded(INVOICE), "a,b", "////")] == [1, 1, 1, 0]


@pytest.mark.parametrize("model", [*MODELS, MODELS[:1], None], ids=str)
async def test_a_model_that_refuses_a_file_is_told_and_goes_on(wire, model):
    replies = [JOIN, "<plan>join(1)</plan>", "Done."]
    wire.replies = lambda r: (400, "no images") if encoded(CHART) in str(r) else reply_to(r, replies.pop(0))
    agent = Agent(model or OpenAIModel("any", vision=False), [giving(CHART)])
    result = await agent.run(["Look.", Document(b"a,b", "text/csv")])
    assert (result.output, result.files, len(wire.requests)) == ("Done.", [CHART], 3 + bool(model))
    assert "image/png cannot be shown" in str(wire.requests[-1])


async def test_files_beyond_the_room_are_cut_or_counted():
    model = ScriptedModel([JOIN, "Read."])
    files = [Document(b"row\n" * 10**5, "text/csv"), *(Image(bytes([n])) for n in range(22))]
    assert (await Agent(model, [giving(files)]).run("task")).files == files
    table, *images = files_in(model.requests[1])
    assert (images, b"[cut: " in table.data, len(table.data) < 40_000) == (files[1:20], True, True)
    assert "3 more cannot be shown" in words_in(model.requests[1])


@pytest.mark.parametrize("strategy", WITH_TOOLS)
async def test_an_untrusted_file_reaches_no_model_that_acts_even_if_its_name_does(strategy):
    task = f"Look at {CHART}."
    plan = "x = get()\nprint(x)" if strategy == "codeact" else "x = get()"
    model = Player(Script(task, [[("get", {})]], "Seen.", plan)).model()
    result = await Agent(model, [giving(CHART, untrusted=True)], strategy=strategy).run(task)
    assert result.files == [CHART]
    acting = [r for r in model.requests if r.tools or re.search(r"\bget\(\)", text_of(r.messages[0]))]
    assert acting
    assert not any(map(files_in, acting))
    assert files_in(model.requests[-1]) == [CHART]


@pytest.mark.parametrize("untrusted", ["withhold", "gate"])
async def test_an_untrusted_file_from_mcp_is_read_by_the_joiner_or_gates_the_writes(untrusted, tmp_path):
    pay = tool(lambda: None, name="pay", effect="write")
    server = MCPServer(
        command=sys.executable, args=[SCRIPT], options={"*": {"untrusted": True, "effect": "read"}}
    )
    model = ScriptedModel(
        ["<plan>x = files_photo(); join(x)</plan>", "<plan>pay()</plan>" if untrusted == "gate" else "A cat."]
    )
    options = {"untrusted": "gate"} if untrusted == "gate" else {}
    result = await Agent(model, [server, pay], store=tmp_path / "db", **options).run("task")
    assert files_in(model.requests[1]) == result.files == [Image(b"png")]
    assert ("pay(" in words_in(model.requests[1])) is bool(result.pending) is (untrusted == "gate")


@pytest.mark.parametrize(
    ("plan", "seen"), [('x = keep(get(), "id"); join()', []), ("x = get(); n = save(x.scan); join(n)", [])]
)
async def test_a_file_that_the_plan_does_not_show_is_not_sent(plan, seen):
    model, save = (
        ScriptedModel([f"<plan>{plan}</plan>", "Ok."]),
        tool(lambda file: 1, name="save", effect="write"),
    )
    result = await Agent(model, [giving({"id": 1, "scan": INVOICE}), save]).run("task")
    assert (files_in(model.requests[1]), result.files) == (seen, [INVOICE])


async def test_extract_reads_an_untrusted_file():
    model = ScriptedModel(["<plan>answer(extract(get(), total=int).total)</plan>", '{"total": 4}'])
    assert (await Agent(model, [giving(INVOICE, untrusted=True)]).run("task")).output == "4"
    assert files_in(model.requests[1]) == [INVOICE]


async def test_a_file_passes_into_a_nested_agent_and_out_of_it():
    inner = ScriptedModel(['<plan>answer(f"Drawn as {get()}")</plan>'])
    artist = Agent(inner, [giving(CHART)], name="artist").as_tool(description="Draws.", effect="read")
    model = ScriptedModel(['<plan>x = get(); join(artist(f"Draw {x}"))</plan>', "Ok."])
    result = await Agent(model, [artist, giving(INVOICE)]).run("task")
    assert (files_in(inner.requests[0]), files_in(model.requests[1])) == ([INVOICE], [CHART])
    assert result.files == [INVOICE, CHART]


async def test_a_file_outlasts_a_pause_and_a_finished_run_still_has_it(tmp_path, capsys):
    pay = tool(lambda: None, name="pay", effect="write", approval=True)
    model = ScriptedModel(["<plan>x = get(); p = pay(); join(x)</plan>", "Paid."])
    agent = Agent(model, [giving(CHART), pay], store=tmp_path / "db")
    for decisions in ({}, {"p": True}, {}):
        assert (await agent.run("task", run_id="r", decisions=decisions)).files == [CHART]
    assert files_in(model.requests[1]) == [CHART]


@SEARCHERS
async def test_a_file_follows_a_providers_search_and_an_approval_in_a_chat(wire, tmp_path, api):
    model, replies = searcher(api, "<plan>x = get(); p = pay(); join(x)</plan>")
    refusals = enforce(wire, lambda request: replies.pop(0) if replies else reply_to(request, "Paid."))
    agent = Agent(
        model, [giving(INVOICE), tool(lambda: None, name="pay", effect="write")], store=tmp_path / "db"
    )
    assert (await agent.chat("c").run("Pay it.")).pending
    result = await agent.chat("c").resume({"p": True})
    assert (result.output, result.files, len(result.sources)) == ("Paid.", [INVOICE], 1)
    await agent.chat("c").run("Thanks.")
    assert (refusals, [str(sent).count(encoded(INVOICE)) for sent in wire.requests[-2:]]) == ([], [1, 1])


async def test_a_chat_keeps_a_file_through_a_handoff_and_loses_it_at_a_rewind(tmp_path):
    other = ScriptedModel(["<plan>join(x)</plan>", "A chart.", "Yes.", "<plan>join(x)</plan>", "Again."])
    first = ScriptedModel(['<plan>x = get(); handoff("other")</plan>'])
    agent = Agent(first, [giving(CHART)], handoffs={"other": Agent(other)}, store=tmp_path / "db")
    assert (await agent.chat("c").run("Draw.")).files == [CHART]
    assert (await agent.chat("c").run(["Is this it?", INVOICE])).files == []
    await agent.chat("c").rewind()
    await agent.chat("c").run("Look again.")
    assert set(files_in(other.requests[1])) == {CHART}
    assert set(files_in(other.requests[2])) == {CHART, INVOICE}
    assert set(files_in(other.requests[4])) == {CHART}


@pytest.mark.parametrize("annotation", [Document, bytes])
@pytest.mark.parametrize("strategy", WITH_TOOLS)
async def test_a_tasks_file_can_be_passed_to_a_tool(strategy, annotation):
    got, name = [], INVOICE.name.partition(".")[0]

    def save(file: annotation) -> int:
        got.append(file)
        return 1

    class Variable(str):
        __repr__ = lambda self: name  # noqa: E731

    model = Player(Script("Save.", [[("save", {"file": Variable(f"${name}")})]], "Saved.")).model()
    await Agent(model, [tool(save, effect="read")], strategy=strategy).run(["Save.", INVOICE])
    assert set(got) == {INVOICE if annotation is Document else INVOICE.data}
    assert any("To pass one of the task's files" in words_in(request) for request in model.requests)


async def test_a_native_call_passes_a_file_by_its_name_but_text_stays_text():
    got = []

    def send(file: bytes, subject: str) -> None:
        got.append((file, subject))

    call = ToolUse("send", json.dumps({"file": CHART.name, "subject": CHART.name}))
    await Agent(
        ScriptedModel([[ToolUse("get", "{}")], [call], "Sent."]),
        [giving(CHART), tool(send, effect="write")],
        strategy="native",
    ).run("task")
    assert got == [(CHART.data, CHART.name)]


async def test_a_tool_with_a_schema_gets_text_or_base64_as_it_asks():
    properties = {"text": {"type": "string"}, "blob": {"type": "string", "contentEncoding": "base64"}}
    echo = Tool.from_schema("echo", "", {"properties": properties}, lambda **given: given, effect="read")
    inputs = {"table": Document(b"a,b", "text/csv"), "scan": INVOICE}
    result = await run_plan("answer(echo(table, scan))", [echo], inputs=inputs)
    assert result.output == {"text": "a,b", "blob": encoded(INVOICE)}
    with pytest.raises(Exception, match="cannot be written as JSON"):
        await run_plan("answer(echo(scan))", [echo], inputs=inputs)


@pytest.mark.parametrize("command", [["run", "Draw."], ["chat"]])
def test_a_command_says_where_the_chart_is(wire, tmp_path, command):
    (tmp_path / "drawing.py").write_text(f"def draw():\n    return {CHART.data!r}\n")
    wire.replies = [says("<plan>answer(draw())</plan>")]
    command = [sys.executable, "-m", "planstream", *command, "--tools", "drawing.py", "--model", "openai:any"]
    done = subprocess.run(command, cwd=tmp_path, input="Draw.\n", text=True, capture_output=True)
    saved = Path("planstream-files", CHART.name)
    assert (done.stdout, done.stderr.splitlines()[-1]) == (f"{CHART.name}\n", f"Saved {saved}")
    assert (tmp_path / saved).read_bytes() == CHART.data


def test_the_command_line_saves_a_file_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("drawing.py").write_text(f"def draw():\n    return {CHART.data!r}\n")
    Path("a.plan").write_text("answer(draw())")
    saved = Path("planstream-files", CHART.name)
    for path in (saved, saved.with_stem(f"{saved.stem}-2"), saved.with_stem(f"{saved.stem}-2")):
        main(["exec", "a.plan", "--tools", "drawing.py", "--quiet", "--store", "db", "--run-id", "r"])
        assert capsys.readouterr() == (f"{CHART.name}\n", f"Saved {path}\n")
        assert path.read_bytes() == CHART.data
        saved.write_text("edited")
    main(["show", "r", "--store", "db"])
    assert CHART.name in capsys.readouterr().out
