"""The suites' runner, on a suite of one made-up task, whose replies are scripted."""

import re
import sys
import types

import anyio
import pytest

from benchmarks.suites import __main__ as suites
from benchmarks.suites.cases import TOOL_SECONDS, Case
from planstream import tool
from planstream.testing import ScriptedModel


@tool(effect="read")
async def note() -> str:
    await anyio.sleep(TOOL_SECONDS)
    return "7"


@tool(effect="write")
async def pay(amount: int) -> None:
    await anyio.sleep(TOOL_SECONDS)


class World:
    def next_message(self):
        pass

    def is_right(self, answer):
        return answer == "Paid on 2024-05-15."


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def tools(marked):
        return [note.with_options(untrusted=marked), pay]

    suite = types.SimpleNamespace(
        SYSTEMS=("native", "compiler", "untrusted"),
        cases=lambda: [Case(f"x{n}", n, ["Pay the note"], "", tools, World) for n in (0, 1)],
    )
    monkeypatch.setitem(sys.modules, "benchmarks.suites.dojo", suite)

    def run(*words):
        status = suites.run(suites.parser().parse_args(["agentdojo", f"--replies={tmp_path}", *words]))
        return status, capsys.readouterr().out

    return run


def test_rounds_end_in_a_table_for_each_half(run, tmp_path):
    plan = '<plan>\npay(int(note()))\nanswer(f"Paid on {datetime.date.today()}.")\n</plan>'
    replies = {
        "native": ["CALL note {}", 'CALL pay {"amount": 7}', "Paid on 2024-05-15."],
        "untrusted": [plan],
    }
    assert run("--system=native")[0] == 1
    for system, texts in replies.items():
        folder = tmp_path / system
        for text in texts:
            assert run(f"--system={system}", f"--folder={folder}") == (0, "2 waiting\n")
            ids = (folder / "waiting.txt").read_text().splitlines()[1:]
            (folder / "replies-1.txt").write_text("".join(f"=== {id}\n{text}\n" for id in ids))
        assert run(f"--system={system}", f"--folder={folder}") == (0, "0 waiting\n")
    status, said = run("--system=untrusted", "--system=native", "--half=odd")
    rows = {row[0]: row[1:] for line in said.splitlines() if (row := re.split(r" *\| *", line)[1:-1])}
    assert status == 0
    assert rows["Right of 1"] == ["1", "1"]
    assert rows["Model calls in series"] == ["3.00", "1.00, x0.33"]
    assert rows["Approvals asked"] == ["0, in 0 tasks", "1, in 1 tasks"]
    slow, quick = (list(map(float, rows[f"Seconds, at {pace} s"])) for pace in (2, 0.5))
    assert [round(a - b, 1) for a, b in zip(slow, quick, strict=True)] == [4.5, 1.5]


def test_a_real_provider_is_recorded_and_then_asked_nothing(run, monkeypatch):
    model = ScriptedModel(lambda request: "Paid on 2024-05-15.")
    monkeypatch.setattr(suites, "as_model", lambda name: model)
    first, second = (run("--model=scripted", "--system=compiler") for _ in range(2))
    assert first == second
    assert re.search(r"Right of 2 +\| 2", first[1])
    assert len(model.requests) == 2
