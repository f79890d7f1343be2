import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.wire import delta

TOOLS = """
import os, pathlib
from planstream import tool

@tool(effect="write", approval=True)
def pay(amount: int, memo: str = "") -> int:
    with open(pathlib.Path(__file__).with_name("ledger"), "a") as ledger:
        print(amount, file=ledger)
    if memo == "crash":
        os._exit(9)
    return amount
"""
COMMAND = [sys.executable, "-m", "planstream"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLANSTREAM_STORE", str(tmp_path / "runs.db"))
    (tmp_path / "tools.py").write_text(TOOLS)
    (tmp_path / "ledger").touch()
    return tmp_path


def cli(*arguments, **options):
    options = options or {"input": ""}
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


def at_terminal(*arguments, typed):
    """Types a line at each question, and a yes before any, which must not count."""
    (ours, theirs), lines, shown = pty.openpty(), typed.encode().splitlines(keepends=True), b""
    os.write(ours, b"y\n")
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*COMMAND, *arguments], text=True, env=os.environ | {"TERM": "xterm"}, **streams
    ) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 65_536):
                shown += data
                if shown.endswith((b"not to: ", b"leave it: ")):
                    os.write(ours, lines.pop(0))
        out = process.stdout.read()
    os.close(ours)
    return subprocess.CompletedProcess(arguments, process.returncode, out), shown.decode()


def test_with_no_terminal_it_pauses_and_resume_needs_only_the_id(folder):
    plan = "a = pay(n)\nb = attempt(pay(2), 0)\nanswer(a + b)"
    paused = cli("exec", "-", "--tools", "tools.py", "--input", "n=5", "--json", input=plan)
    summary = json.loads(paused.stdout)
    assert (paused.returncode, [request["args"]["amount"] for request in summary["pending"]]) == (3, [5, 2])
    assert f"planstream resume {summary['run_id']}" in paused.stderr
    assert cli("runs").stdout.split()[:2] == [summary["run_id"], "paused"]
    done = cli("resume", summary["run_id"], "--approve", "a", "--deny", "b=no need", input="", cwd="/")
    assert (done.returncode, done.stdout, (folder / "ledger").read_text()) == (0, "5\n", "5\n")
    assert (cli("runs", "--prune", "0").stdout, cli("runs", "--json").stdout) == (
        f"deleted {summary['run_id']}\n",
        "[]\n",
    )
    assert cli("resume", summary["run_id"]).returncode == 2


def test_at_a_terminal_it_asks_and_settles_a_doubt(folder):
    (folder / "plan").write_text("answer(attempt(pay(1, '\\x1b[2J\\u202e'), 0) + pay(2, 'crash'))")
    crashed, shown = at_terminal(
        "exec", "plan", "--tools", "tools.py", "--run-id", "r", typed="not today\ny\n"
    )
    assert (crashed.returncode, "pay(memo=" in shown, "\x1b[2J" in shown, "\u202e" in shown) == (
        9,
        True,
        False,
        False,
    )
    done, shown = at_terminal("resume", "r", typed="done 2\n")
    assert (done.stdout, "in doubt" in shown, (folder / "ledger").read_text()) == ("2\n", True, "2\n")


def test_an_agents_run_is_resumed_without_asking_its_model_again(folder, wire):
    wire.replies = [[delta("stop", role="assistant", content="answer(pay(7))")]]
    assert cli("run", "Pay.", "--tools", "tools.py", "--model", "openai:any", "--run-id", "r").returncode == 3
    assert [cli("resume", "r", "--approve", "pay#1").stdout for _ in range(2)] == ["7\n", "7\n"]
    assert (len(wire.requests), (folder / "ledger").read_text()) == (1, "7\n")
    assert b"sk-secret" not in b"".join(path.read_bytes() for path in folder.glob("runs.db*"))


def test_a_recipe_is_a_tool_and_a_paused_call_is_shown_as_pending(folder):
    (folder / "twice.plan").write_text("# planstream recipe 1\ndef twice(n: int):\n    answer(pay(2 * n))")
    tools = "--tools", "twice.plan", "--tools", "tools.py"
    paused = cli("exec", "-", *tools, "--run-id", "r", input="x = twice(4)\nanswer(x)")
    shown = cli("show", "r").stdout
    assert ("cancelled" in paused.stderr + shown, "Paused at: x/pay#1" in shown) == (False, True)
    assert cli(*shlex.split(re.search("To go on: planstream (.*)", paused.stderr)[1])).stdout == "8\n"
    assert "Give it as --tools" in cli("exec", "twice.plan").stderr
    assert "with --tools FILE.py" in cli("exec", "-", input="x = pay(1)").stderr
