"""The live view runs on a real pseudo-terminal, and an emulator reads the screen."""

import fcntl
import io
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pyte
import pytest

from planstream import watch
from planstream.cli import main
from tests.traces import runs

TOOLS = f"""
import anyio
from planstream import tool

@tool(effect="read")
async def echo(text: object, seconds: float = 0) -> object:
    await anyio.sleep(seconds)
    return text

@tool(effect="read")
def note() -> str:
    return {runs.HOSTILE!r}

@tool(effect="read")
def row() -> int:
    return "7"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "tools.py").write_text(TOOLS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def on_terminal(folder, plan, **environment):
    (folder / "p.plan").write_text(plan)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
    command = [sys.executable, "-m", "planstream", "exec", "p.plan", "--tools", "tools.py"]
    inherited = {k: v for k, v in os.environ.items() if k not in ("NO_COLOR", "COLUMNS", "LINES")}
    environment = inherited | {"TERM": "xterm", "PYTHONUTF8": "1", **environment}
    raw, screen = b"", pyte.Screen(80, 24)
    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment),
        open(ours, "rb", 0) as reader,
    ):
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := reader.read(65_536):
                raw += data
    pyte.ByteStream(screen).feed(raw)
    return raw.decode(), [row.rstrip() for row in screen.display if row.strip()]


def test_a_thousand_nodes_fit_the_screen_with_failures_first(folder):
    raw, rows = on_terminal(
        folder, "bad = attempt(echo(1, str(row()) + 'x'), 0)\nanswer(len([echo(i) for i in range(998)]))"
    )
    assert any(re.match(r"bad echo\(1, \"7x\"\) +failed", row) for row in rows), rows
    assert (rows[-3], rows[-1]) == ("and 982 more", "998")
    assert "999 done, 1 failed" in rows[-2]
    assert re.search(r"\x1b\[(1;)?3\dm", raw)


def test_no_colour_holds_and_a_result_stays_text(folder):
    raw, rows = on_terminal(folder, "x = echo(note()[-30:])\nanswer(x)", NO_COLOR="1")
    assert not re.search(r"\x1b\[[\d;]*3\dm|\x1b\[2J|\u202e", raw)
    assert ("[red]x[/red]" in rows[1], "[red]x[/red] \\x1b[2J" in rows[-1]) == (True, True), rows


@pytest.mark.parametrize("is_terminal", [True, False])
def test_watch_shows_the_plan_the_calls_and_the_result(virtually, monkeypatch, is_terminal):
    monkeypatch.setenv("TERM", "xterm")
    out = io.StringIO()
    out.isatty = lambda: is_terminal

    async def watched():
        async with runs.agent().stream("Go") as run:
            return await watch(run, out)

    assert virtually(watched).output == "Zoë has 5.0"
    text = out.getvalue()
    assert ("save(sum(sums))" in text, "checked/a" in text, "\x1b" in text) == (True, True, is_terminal)


def test_a_trace_is_saved_shown_and_converted(folder, capsys):
    (folder / "p.plan").write_text("x = echo(text=row())\nanswer(x)")
    assert main(["exec", "p.plan", "--tools", "tools.py", "--trace", "run.html", "--raw", "--quiet"]) == 0
    assert main(["show", "run.html", "--trace", "run.json", "--redact", "text"]) == 0
    assert re.search(r'^\* x echo\("\[redacted\]"\) +\|', capsys.readouterr().out, re.MULTILINE)
    nodes = json.loads((folder / "run.json").read_text())["nodes"]
    assert (nodes["row#1"]["raw"], nodes["row#1"]["value"]) == ("7", 7)


def test_a_stored_run_is_shown_by_its_id_even_if_it_failed(folder, capsys):
    (folder / "p.plan").write_text("x = echo(row(), 0.05)\nanswer(x / 0)")
    assert main(["exec", "p.plan", "--tools", "tools.py", "--store", "db", "--run-id", "r"]) == 1
    assert main(["show", "r", "--store", "db", "--json", "--trace", "run.json"]) == 0
    trace = json.loads(capsys.readouterr().out)
    x = trace["nodes"]["x"]
    assert (x["value"], x["parents"], x["args"]["text"], x["ended"] > x["started"]) == (7, ["row#1"], 7, True)
    assert ("ZeroDivisionError" in trace["error"], main(["show", "run.json"])) == (True, 0)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["exec", "p.plan", "--trace", "run.txt"], ".html or .json"),
        (["exec", "p.plan", "--trace", "no/run.html"], "a folder that exists"),
        (["exec", "p.plan", "--raw"], "Add --trace"),
        (["show", "missing.json"], "No such file"),
        (["show", "tools.py"], "not a whole trace"),
        (["show", "some-id"], "name the store"),
    ],
)
def test_bad_usage_is_named_before_anything_runs(folder, capsys, arguments, says):
    (folder / "p.plan").write_text("answer(1)")
    assert main(arguments) == 2
    out, error = capsys.readouterr()
    assert (out, says in error) == ("", True), error
