"""The suites' runner, on a made-up suite whose replies are scripted."""

import dataclasses
import json
import re
import sys
import types
from xml.etree import ElementTree

import pytest

from benchmarks.suites import __main__ as suites
from benchmarks.suites import watching
from benchmarks.suites.cases import Case, World
from benchmarks.suites.pacing import Pace
from benchmarks.suites.playing import SYSTEMS, play
from benchmarks.suites.timeline import tool_time
from planstream import tool
from planstream.models import ToolUse
from planstream.testing import ScriptedModel

PAID = "Paid on 2024-05-15."


@tool(effect="read")
async def note() -> str:
    await tool_time("note", writes=False)
    return "7"


@tool(effect="write")
async def pay(amount: int) -> None:
    await tool_time("pay", writes=True)


class Till(World):
    def is_right(self, said):
        return said[-1] == PAID


def tools(marked):
    return [note.with_options(untrusted=marked), pay]


CASE = Case("x0", 0, ["Pay the note"], "Be brief.", tools, Till)


def code(*lines):
    return ToolUse("run_code", json.dumps({"code": "\n".join(lines)}))


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    cases = [CASE, dataclasses.replace(CASE, name="x1", number=1)]
    talks = [dataclasses.replace(case, messages=(), customer=["You owe money."]) for case in cases]
    fixed = types.SimpleNamespace(SYSTEMS=(*SYSTEMS, "untrusted"), cases=lambda: cases)
    monkeypatch.setitem(sys.modules, "benchmarks.suites.dojo", fixed)
    free = types.SimpleNamespace(SYSTEMS=SYSTEMS, cases=lambda checkout, split: talks)
    monkeypatch.setitem(sys.modules, "benchmarks.suites.retail", free)
    monkeypatch.delenv("PLANSTREAM_TEST_DATA", raising=False)

    def run(*words, suite="agentdojo"):
        status = suites.run(suites.parser().parse_args([suite, f"--replies={tmp_path}", *words]))
        return status, capsys.readouterr().out

    return run


def reply_in(folder, text):
    ids = (folder / "waiting.txt").read_text().splitlines()[1:]
    number = len(list(folder.glob("replies-*"))) + 1
    (folder / f"replies-{number}.txt").write_text("".join(f"=== {id}\n{text}\n" for id in ids))


def rows_in(said):
    return {row[0]: row[1:] for line in said.splitlines() if (row := re.split(r" *\| *", line)[1:-1])}


def test_rounds_end_in_a_table_and_a_picture(run, tmp_path):
    plan = '<plan>\npay(int(note()))\nanswer(f"Paid on {datetime.date.today()}.")\n</plan>'
    replies = {"loop": ["CALL note {}", 'CALL pay {"amount": 7}', PAID], "untrusted": [plan]}
    assert run("--system=loop")[0] == 1
    for system, texts in replies.items():
        folder = tmp_path / system
        for text in texts:
            assert run(f"--system={system}", f"--folder={folder}") == (0, "2 tasks wait\n")
            reply_in(folder, text)
        assert run(f"--system={system}", f"--folder={folder}") == (0, "0 tasks wait\n")
    picture = tmp_path / "x.svg"
    options = ["--task=x1", "--messages", f"--picture={picture}", f"--out={tmp_path / 'out'}"]
    status, said = run("--system=untrusted", "--system=loop", *options)
    rows = rows_in(said)
    assert status == 0
    assert rows["Right of 1"] == ["1", "1"]
    assert rows["Model calls in series"] == ["3.00", "1.00, 3.00 times less"]
    assert rows["Approvals asked"] == ["", "1, in 1 tasks"]
    assert rows["x1"][:4] == ["untrusted", "yes", "1", "writes"]
    slow, quick = ([float(cell[:4]) for cell in rows[f"Silence, at {pace} s"]] for pace in (2, 0.5))
    assert [round(a - b, 1) for a, b in zip(slow, quick, strict=True)] == [4.5, 1.5]
    shown = " ".join(ElementTree.parse(picture).getroot().itertext())
    assert f"{quick[0]:.1f} s of silence" in shown
    assert not re.search("Pa[iy]|note", shown)


def test_a_watch_follows_both_folders_to_the_end(run, tmp_path, monkeypatch):
    agent, customer = tmp_path / "a", tmp_path / "c"

    def writer():
        """Takes a step whenever the watch sleeps. The first reply is seen when it is half written."""
        yield
        first, second = (customer / "waiting.txt").read_text().splitlines()[1:]
        (customer / "replies-1.txt").write_text(f"=== {first}\nPay")
        yield
        (customer / "replies-1.txt").write_text(f"=== {first}\nPay it\n=== {second}x\nPay it")
        yield from range(2)
        assert "NOTE replies-1.txt replies to" in (customer / "requests-2.txt").read_text()
        script = [
            (customer, "Pay it"),
            (agent, 'CALL pay {"amount": 7}'),
            (agent, PAID),
            (customer, "###STOP###"),
        ]
        for folder, text in script:
            assert not (folder / "DONE").exists()
            reply_in(folder, text)
            yield from range(2)

    steps = writer()
    monkeypatch.setattr(watching, "time", types.SimpleNamespace(sleep=lambda _: next(steps), strftime=str))
    folders = [f"--folder={agent}", f"--customer-folder={customer}"]
    status, said = run("--tau2=.", "--system=loop", "--watch", *folders, suite="retail")
    assert (status, rows_in(said)["Right of 2"]) == (0, ["2"])
    assert (agent / "DONE").exists()
    assert (customer / "DONE").exists()
    assert "[[user]]\nPay it\n" in (agent / "requests-1.txt").read_text()
    assert f"and its reply\n[[user]]\n{PAID}\n#" in (customer / "requests-3.txt").read_text()


def test_retail_is_skipped_with_no_checkout(run):
    assert run(suite="retail")[1].startswith("retail: skipped. Name a checkout")


def test_a_real_provider_is_recorded_and_then_asked_nothing(run, monkeypatch):
    model = ScriptedModel(lambda request: PAID)
    monkeypatch.setattr(suites, "as_model", lambda name: model)
    first, second = (run("--model=scripted", "--system=compiler") for _ in range(2))
    assert first == second
    assert re.search(r"Right of 2 +\| 2", first[1])
    assert len(model.requests) == 2


LOOKUPS = {
    "loop": ["Let me check.", ToolUse("note", "{}")],
    "code": ["Let me check.", code("await note()")],
    "compiler": "Let me check.\n<plan>\nnote()\njoin()\n</plan>",
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_filler_ends_no_silence_and_only_new_tokens_take_time(system):
    done = play(CASE, system, ScriptedModel([LOOKUPS[system], PAID]), pace=Pace(2))
    (one,) = done.exchanges
    first, second = one.model_calls
    assert (one.said, one.kind, one.calls_in_series) == (["Let me check.", PAID], "looks things up", 2)
    assert second.new_input_tokens == pytest.approx(second.input_tokens - first.input_tokens, abs=1)
    assert second.began == pytest.approx(one.tool_calls[0].ended)
    assert one.silence == pytest.approx(second.began + 2 + second.new_input_tokens / 20_000, abs=0.04)
    assert one.seconds == pytest.approx(second.ended)


def test_the_loop_overlaps_reads_and_keeps_writes_in_order():
    read, write = ToolUse("note", "{}"), ToolUse("pay", '{"amount": 7}')
    done = play(CASE, "loop", ScriptedModel([[read, read, write, write, read], PAID]), pace=Pace())
    calls = done.exchanges[0].tool_calls
    assert [round(call.began - calls[0].began, 1) for call in calls] == [0, 0, 0.3, 0.6, 0.9]


def test_code_mode_calls_while_it_writes_and_keeps_its_variables():
    replies = [[code("n = await note()", *["m = 1"] * 20, "final_result(response=n)")]]
    replies.append([code("await pay(amount=int(n))", f"final_result(response={PAID!r})")])
    case = dataclasses.replace(CASE, messages=["How much?", "Pay it"])
    first, second = play(case, "code", ScriptedModel(replies), pace=Pace()).exchanges
    assert first.tool_calls[0].ended < first.model_calls[0].ended
    assert (first.said, second.said, second.kind) == (["7"], [PAID], "writes")


@pytest.mark.parametrize("system", ["loop", "code"])
def test_ahead_of_a_message_a_peer_runs_its_model_and_no_tool(system):
    models = [ScriptedModel([LOOKUPS[system], PAID]) for _ in range(2)]
    plain, ahead = (
        play(CASE, system, m, pace=Pace(2, s)).exchanges[0] for m, s in zip(models, (0, 9), strict=True)
    )
    assert ahead.tool_calls[0].began == pytest.approx(ahead.sent)
    assert ahead.silence == pytest.approx(plain.silence - plain.tool_calls[0].began, abs=1e-3)
    assert len(models[0].requests) == len(models[1].requests)


@pytest.mark.parametrize(
    ("system", "mistake"),
    [
        ("loop", [ToolUse("note", "{broken"), ToolUse("nothing", "{}")]),
        ("code", [ToolUse("run_code", "{broken")]),
        ("code", [code("await pay(amount=1 // 0)")]),
        ("compiler", "<plan>\nnothing()\njoin()\n</plan>"),
    ],
)
def test_a_conversation_goes_on_after_a_message_that_failed(system, mistake):
    def reply(request):
        return PAID if "Try again" in request.messages[-1]["content"] else mistake

    case = dataclasses.replace(CASE, messages=["Pay it", "Try again"])
    first, second = play(case, system, ScriptedModel(reply), pace=Pace()).exchanges
    assert first.error
    assert first.silence == first.ended - first.sent
    assert (second.error, second.said) == (None, [PAID])
