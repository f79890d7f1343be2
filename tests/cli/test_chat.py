"""`planstream chat`, against a scripted loopback server."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.cli.test_stored import COMMAND, TOOLS, cli
from tests.talk import plan
from tests.wire import says

CHAT = ["chat", "--tools", "tools.py", "--model", "openai:scripted", "--store", "runs.db", "--name", "me"]


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PLANSTREAM_STORE", raising=False)
    (tmp_path / "tools.py").write_text(TOOLS)
    return tmp_path / "ledger"


def at_terminal(*typed):
    """Types a line at each prompt or question, and then ends the input."""
    (ours, theirs), lines, shown = pty.openpty(), [f"{line}\n".encode() for line in typed], b""
    with subprocess.Popen([*COMMAND, *CHAT], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 65_536):
                shown += data
                if shown.endswith((b"\n> ", b"not to: ")):
                    os.write(ours, lines.pop(0) if lines else b"\x04")
    os.close(ours)
    return process.returncode, shown.decode()


def test_a_piped_chat_pauses_for_approval_and_goes_on_at_a_terminal(wire, ledger):
    replies = [plan("n = 7", "answer('Hello.')"), "Paying.\n" + plan("join(pay(n))"), "Paid \x1b[2J7."]
    wire.replies = [*map(says, replies), (400, "No."), says(plan("answer(pay(8))")), says("Not paid.")]
    piped = cli(*CHAT, input="\ufeffHi\r\n\r\nPay it\r\ny\r\n")
    assert (piped.returncode, piped.stdout, ledger.exists()) == (3, "Hello.\nPaying.\n", False)
    assert (wire.requests[0]["messages"][-1]["content"], "--name me" in piped.stderr) == ("Hi", True)

    status, shown = at_terminal("y", "This fails", "Pay 8", "too much")
    assert (status, ledger.read_text(), "\x1b[2J" in shown) == (0, "7\n", False)
    assert [shown.count(text) for text in ("Paying.", "Paid ", "answered 400", "Not paid.")] == [1] * 4
    assert "denied: too much" in wire.requests[-1]["messages"][-1]["content"]


def test_a_name_needs_a_store(ledger):
    done = cli("chat", "--name", "me")
    assert (done.returncode, "--store" in done.stderr) == (2, True)
