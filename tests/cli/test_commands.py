import json
import signal
import subprocess
import sys

import pytest

from planstream.cli import main
from tests.conftest import SMALLEST_MODEL

TOOLS = '''
import sys, threading
from planstream import tool

def helper(): ...

@tool(effect="read")
def add(a: int, b: int = 1) -> int:
    """Add two integers."""
    print("chatter")
    return a + b

@tool(effect="write")
def shout(text: str) -> str:
    raise RuntimeError(text)

@tool(effect="read")
def hang():
    threading.Event().wait()
'''
PLAN = "x = add(1)\nif x > 1:\n\tx = add(x)\nanswer(f'{x} é')"
COMMAND = [sys.executable, "-m", "planstream"]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "tools.py").write_text(TOOLS)

    def run(command, plan, *options):
        (tmp_path / "plan").write_bytes(plan if isinstance(plan, bytes) else plan.encode())
        return main([command, "plan", "--tools", "tools.py", *options]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_plan_runs_however_it_was_saved_and_only_the_answer_is_on_standard_output(cli, encoding, newline):
    status, out, err = cli("exec", PLAN.replace("\n", newline).encode(encoding))
    assert (status, out) == (0, "3 é\n")
    assert "chatter" in err
    assert "start   x: add(1)" in err


def test_json_is_one_object(cli):
    status, out, _ = cli("exec", "x = add(n)\nanswer([x, s])", "--json", "--input", "n=4", "--input", "s=007")
    summary = json.loads(out)
    assert (status, summary["output"], summary["usage"]["tool_calls"]) == (0, [5, "007"], 1)
    assert (
        summary["nodes"]["x"].items()
        >= {"tool": "add", "args": {"a": 4}, "value": 5, "state": "done"}.items()
    )


def test_a_failed_run_exits_with_1_and_its_text_cannot_drive_the_terminal(cli):
    status, out, err = cli("exec", "x = shout('\\x1b[2J')", "--json")
    assert (status, json.loads(out)["nodes"]["x"]["state"]) == (1, "failed")
    assert "RuntimeError: \\x1b[2J" in err
    assert "\x1b" not in err


@pytest.mark.parametrize("command", ["exec", "check"])
@pytest.mark.parametrize(
    ("plan", "options", "says"),
    [
        ("add(1)\nhelper()", [], "plan line 2: there is no tool 'helper'"),
        ("Just words.", [], "holds no step"),
        ("add(1)\nx = 'é'".encode("cp1252"), [], "plan line 2: this is not UTF-8"),
        ("add(1)", ["--input", "n"], "NAME=VALUE"),
        ("add(1)", ["--input", "a b=1"], "cannot name an input"),
        ("add(1)", ["--tools", "missing.py"], "no file missing.py"),
        ("import missing", ["--tools", "plan"], "plan, line 1: ModuleNotFoundError"),
    ],
)
def test_bad_usage_exits_with_2_and_calls_nothing(cli, command, plan, options, says):
    status, out, err = cli(command, plan, *options)
    assert (status, out) == (2, "")
    assert says in err
    assert "chatter" not in err


def test_check_draws_the_plan_and_calls_nothing(cli):
    status, out, err = cli(
        "check", "a = add(1)\nbs = [add(i, a) for i in [1, 2]]\nif sum(bs):\n    shout('x')\nanswer(a)"
    )
    assert (status, err) == (0, "The plan is valid: 3 calls.\n")
    assert [line.strip() for line in out.splitlines()] == [
        "flowchart TD",
        'n1["a = add()"]',
        'n2["bs = add() for each"]',
        "n1 --> n2",
        'n3[["shout()"]]',
        "n2 -.-> n3",
        'n4(["answer"])',
        "n1 --> n4",
    ]


def heed_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and its children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*COMMAND, *arguments, "--tools", "tools.py"], text=True, preexec_fn=heed_ctrl_c, **pipes
    )


def test_a_call_runs_while_standard_input_is_still_open(cli):
    with start("exec", "-") as process:
        print("x = add(1)", file=process.stdin, flush=True)
        assert any("x -> 2" in line for line in process.stderr)
        assert process.communicate("answer(x)")[0] == "2\n"


def test_ctrl_c_exits_with_130_though_a_thread_is_stuck(cli):
    with start("exec", "-") as process:
        print("hang()", file=process.stdin, flush=True)
        assert any("start" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()


def test_run_takes_a_real_model_from_the_environment(cli, local_model, monkeypatch, tmp_path):
    (tmp_path / "tools.py").write_text("def population(city: str) -> int:\n    return 7\n")
    monkeypatch.setenv("PLANSTREAM_MODEL", f"local:{SMALLEST_MODEL}")
    with start("run", "What is the population of Lima and of Quito?") as process:
        out, err = process.communicate()
    assert (process.returncode, out.count("\n")) == (0, 1), err
    assert "Loading" in err
    assert "-> 7" in err


def test_an_unknown_model_is_bad_usage(capsys):
    assert main(["run", "task", "--model", "gpt"]) == 2
    assert "openai:NAME" in capsys.readouterr().err


def test_json_has_no_nan(cli):
    assert json.loads(cli("exec", "answer(float('nan'))", "--json")[1], parse_constant=int)["output"] == "NaN"


def test_a_stream_with_no_step_is_bad_usage(cli):
    with start("exec", "-") as process:
        assert "holds no step" in process.communicate("Just words.")[1]
    assert process.returncode == 2


def test_the_answer_is_utf_8_in_an_ascii_locale(cli, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert subprocess.check_output([*COMMAND, "exec", "-"], input="answer('é')".encode()) == "é\n".encode()
