import json
import sys

import pytest

from planstream.cli import main
from tests.wire import says

TOOLS = """
from planstream import Case, tool

@tool(effect="write")
def pay() -> int:
    return 42
"""
FACTORY = f"{TOOLS}\ndef make_tools():\n    return [pay]\n"
LINE = '{"task": "Pay", "expected": 42}\n'


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, wire):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    wire.replies = lambda request: says("No idea." if request.get("tools") else "<plan>answer(pay())</plan>")
    (tmp_path / "paying.py").write_text(TOOLS)
    (tmp_path / "fresh.py").write_text(FACTORY)
    (tmp_path / "cases.py").write_text(f"{FACTORY}\nCASES = [Case('Pay', lambda answer: answer == '42')]")

    def cli(words, tasks=LINE):
        (tmp_path / "tasks.jsonl").write_text(tasks)
        return main(["compare", "--model=openai:scripted", *words.split()]), *capsys.readouterr()

    return cli


@pytest.mark.parametrize(
    "words", ["cases.py", "tasks.jsonl --factory fresh.py", "tasks.jsonl --tools paying.py --allow-writes"]
)
def test_it_reports_and_resumes(cli, wire, words):
    status, table, progress = cli(words)
    assert (status, table.splitlines()[2].replace(" ", "")) == (0, "|Rightof1|0|1|")
    assert "[1/2] right" in progress
    status, data, progress = cli(f"{words} --json --quiet")
    assert (json.loads(data)["baseline"], progress, len(wire.requests)) == ("native", "", 2)


def test_a_list_of_messages_is_a_conversation_with_its_silence(cli):
    data = cli("tasks.jsonl --factory fresh.py --json", '{"task": ["Pay", "Pay more"], "expected": 42}')[1]
    for one in json.loads(data)["tries"]:
        assert len(one["traces"]) == 2
        assert 0 < one["silence"] <= one["seconds"]


@pytest.mark.parametrize(
    ("words", "tasks", "problem"),
    [
        ("tasks.jsonl --tools paying.py", LINE, "--allow-writes"),
        ("tasks.jsonl --factory paying.py", LINE, "no function make_tools"),
        ("tasks.jsonl --strategy native", LINE, "two systems or more"),
        ("tasks.jsonl --repeats 0", LINE, "1 or more"),
        ("tasks.jsonl", LINE + '{"task": "Pay"}', "line 2, needs a task"),
        ("tasks.jsonl", '{"task": "Pay", "expected": ""}', "nothing to check"),
        ("tasks.jsonl", LINE * 2, "two tasks are called 'Pay'"),
        ("tasks.jsonl", "task,expected", "line 1, is not JSON"),
        ("tasks.jsonl", "", "no tasks"),
        ("paying.py", "", "has no CASES"),
    ],
)
def test_bad_usage_runs_nothing(cli, wire, words, tasks, problem):
    status, _, said = cli(words, tasks)
    assert (status, wire.requests) == (2, [])
    assert problem in said
