"""`planstream chat`, against a scripted loopback server."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from planstream.cli import main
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


def at_terminal(*typed, chat=CHAT):
    """Types a line at each prompt or question, and then ends the input."""
    (ours, theirs), lines, shown = pty.openpty(), [f"{line}\n".encode() for line in typed], b""
    with subprocess.Popen([*COMMAND, *chat], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 65_536):
                shown += data
                if (b"\n" + shown).endswith((b"\n> ", b"not to: ", b"leave it: ")):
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


AGENT = """
from planstream import Agent, Context, tool
from planstream.testing import ScriptedModel

@tool(effect="write")
async def ship(ctx: Context, size: str) -> None:
    await ctx.progress(f"Packing {size}")

@tool(effect="read", external=True)
def ask_user(question: str) -> str: ...

offer = "Shall I ship it?<on_yes>ship(size); answer('Shipped.')</on_yes>"
replies = ["<plan>size = ask_user('Size?'); join(size)</plan>", offer]  # and none for the yes
shop = Agent(ScriptedModel(replies), [ship, ask_user])
"""


def test_a_terminal_asks_for_an_external_result_and_shows_an_offer_and_progress(ledger):
    ledger.with_name("shop.py").write_text(AGENT)
    status, shown = at_terminal("A cap", "M", "yes", chat=["chat", "--agent", "shop.py"])
    expected = [
        'ask_user(question="Size?")',
        "Shall I",
        "A yes would run:",
        "ship(size)",
        "Packing M",
        "Shipped.\r",
    ]
    places = [shown.index(text) for text in expected]
    assert (status, places) == (0, sorted(places))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["--agent", "tools.py"], "no Agent named 'agent'"),
        (["--agent", "shop.py:ship"], "It has: shop"),
        (["--agent", "shop.py", "--tools", "tools.py"], "its own tools"),
        (["--agent", "shop.py", "--port", "1"], "Add --web"),
        (["--agent", "shop.py", "--web", "--port", "99999"], "cannot listen"),
    ],
)
def test_wrong_options_name_the_fix(ledger, capsys, monkeypatch, options, told):
    monkeypatch.setattr(sys, "path", [*sys.path])
    ledger.with_name("shop.py").write_text(AGENT)
    assert (main(["chat", *options]), told in capsys.readouterr().err) == (2, True)
    for name in ("shop", "tools"):
        sys.modules.pop(name, None)
