"""Each runs as a user would run it. All but the demo have their scripted model."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.conftest import SMALLEST_MODEL

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMULATED_DELAY", "0")
    monkeypatch.delenv("PLANSTREAM_MODEL", raising=False)


def output_of(name, *arguments, typed=""):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], input=typed, text=True)


@pytest.mark.parametrize(("typed", "refunds"), [("y", "[(5120, 54.0)]"), ("n", "[]")])
def test_the_support_desk_asks_what_is_missing_and_for_approval_across_restarts(typed, refunds):
    assert "Which order was that?" in output_of("support_desk.py", typed="My mug came broken")
    assert output_of("support_desk.py", typed="The first").endswith("approve? [y/n] \nRefunds: []\n")
    assert output_of("support_desk.py", typed=typed).endswith(f"Refunds: {refunds}\n")


def test_research_nests_agents_and_leaves_a_trace():
    assert re.search(r"Prague has 1,\d{3},\d{3} people, pays in CZK", output_of("research.py"))
    assert "notes[2]/km" in Path("research.html").read_text()


def test_time_zones_come_from_a_real_mcp_server():
    assert (
        output_of("time_zones.py") == "18:00 in Asia/Tokyo, 14:30 in Asia/Kolkata, 12:00 in Africa/Nairobi\n"
    )


def test_the_service_streams_calls_and_then_the_answer():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, EXAMPLES / "service.py", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Uvicorn running" in line for line in server.stderr)
            reply = httpx.post(
                f"http://127.0.0.1:{port}/ask", json={"task": "Both?"}, trust_env=False, timeout=60
            )
        finally:
            server.terminate()
    events = [json.loads(data) for data in re.findall("data: (.*)", reply.text)]
    assert [event.get("state") or event["answer"] for event in events] == [
        *["started"] * 2,
        *["done"] * 2,
        "Together they cost 54.",
    ]


def test_the_demo_takes_a_question_and_leaves_a_trace(local_model):
    question = "What is the population of Lima and of Quito?"
    environment = os.environ | {"PLANSTREAM_MODEL": f"local:{SMALLEST_MODEL}"}
    out = subprocess.check_output(
        [sys.executable, EXAMPLES / "demo.py", question], text=True, env=environment
    )
    assert (question in out, "is simulated" in out, "Answer: " in out) == (True, True, True)
    assert "planner#1" in Path("demo.html").read_text()


def test_the_demos_tools_give_real_figures():
    plan = 'answer([distance("Paris", "Berlin") // 10, population("Zurich") > 3e5, currency("Prague"),'
    plan += 'len(sunset("Lima")), exchange(1, "EUR", "EUR")])'
    command = [sys.executable, "-m", "planstream", "exec", "-", "--tools", EXAMPLES / "world.py"]
    assert subprocess.check_output(command, input=plan, text=True) == '[87, true, "CZK", 5, 1.0]\n'
