"""A process that is asked to stop lets a started write finish, and starts no other."""

import json
import re
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import mcp
import pytest

from planstream import Store
from tests.cli.test_commands import COMMAND, heed_ctrl_c

# The write outlasts the moment that any tool gets to unwind.
TOOLS = """
import pathlib, time
from planstream import tool
from planstream.runs.blocking import SECONDS_TO_UNWIND

def transfer(name: str) -> None:
    pathlib.Path(f"{name}.debit").touch()
    time.sleep(3 * SECONDS_TO_UNWIND)
    pathlib.Path(f"{name}.credit").touch()

here = tool(transfer, name="here", effect="write")
apart = tool(transfer, name="apart", effect="write", worker="process")
"""
RUN_SYNC = """
from planstream import Agent
from planstream.testing import ScriptedModel
from tools import here
Agent(ScriptedModel(["<plan>here('a'); here('b'); answer(1)</plan>"]), [here]).run_sync("Pay.")
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    started = []

    def start(*command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, preexec_fn=heed_ctrl_c, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


async def stop_during_the_write(process, number, folder):
    while not (folder / "a.debit").exists():
        assert process.poll() is None, process.stderr.read()
        await anyio.sleep(0.01)
    process.send_signal(number)
    status = await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
    assert sorted(path.name for path in folder.glob("[ab].*")) == ["a.credit", "a.debit"]
    return status


@pytest.mark.parametrize(("number", "name"), [(signal.SIGINT, "apart"), (signal.SIGTERM, "here")])
async def test_the_command_line_stores_the_outcome(start, tmp_path, number, name):
    (tmp_path / "plan").write_text(f"{name}('a')\n{name}('b')")
    process = start(*COMMAND, "exec", "plan", "--tools", "tools.py", "--store", "db", "--run-id", "r")
    assert await stop_during_the_write(process, number, tmp_path) == 128 + number
    kinds = [entry["type"] for entry in Store(tmp_path / "db").entries("r")]
    assert [kind for kind in kinds if kind in ("intent", "outcome")] == ["intent", "outcome"]


async def test_run_sync_raises_keyboard_interrupt_only_afterwards(start, tmp_path):
    process = start(sys.executable, "-c", RUN_SYNC)
    await stop_during_the_write(process, signal.SIGINT, tmp_path)
    assert "KeyboardInterrupt" in process.stderr.read()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_server_over_http(start, tmp_path, mode):
    process = start(*COMMAND, "serve", "--tools", "tools.py", "--port", "0")
    url = re.search(r"http://\S+", next(line for line in process.stderr if "running on" in line))[0]

    async def call():
        with suppress(Exception):  # the server goes away
            async with mcp.Client(f"{url}/mcp", mode=mode) as client:
                await client.call_tool("run_plan", {"plan": "here('a'); here('b')"})

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(call)
        await stop_during_the_write(process, signal.SIGTERM, tmp_path)
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("number", [signal.SIGTERM, 0], ids=["signal", "end of input"])
async def test_the_server_on_standard_input(start, tmp_path, number):
    process = start(*COMMAND, "serve", "--tools", "tools.py")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    call = {"name": "run_plan", "arguments": {"plan": "here('a'); here('b')"}}
    for message in (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": call},
    ):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
    if not number:
        process.send_signal = lambda number: process.stdin.close()
    await stop_during_the_write(process, number, tmp_path)
