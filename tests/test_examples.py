"""Each runs as a user would run it. All but the demo have their scripted model."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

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


def test_the_stockroom_pages_through_a_rate_limited_service_and_orders_what_is_low():
    said, operations, orders = output_of("stockroom.py").splitlines()
    low = [number for number in range(1, 201) if number * 37 % 101 < 3]
    assert said == f"{len(low)} of 200 products are low, and are now on order."
    assert re.fullmatch(r"The service has 60 operations, and answered 429 to [1-9]\d* requests\.", operations)
    assert orders == f"Orders in its database: {[(number, 20 - number * 37 % 101) for number in low]}"


def test_the_analyst_queries_sqlite_and_draws_a_chart():
    said, saved = output_of("analyst.py").splitlines()
    (chart,) = Path().glob("file_*.png")
    first, last = (sum(160 + 3 * n // 4 + n * 160 % 61 for n in range(d, d + 31)) for d in (0, 334))
    assert said == f"Asia grew most, from {first:,} to {last:,} a month. See {chart.name}."
    assert (saved, chart.read_bytes()[:4]) == (f"Saved {chart.name}", b"\x89PNG")


def test_the_coder_edits_until_the_real_tests_pass():
    out = output_of("coder.py")
    assert re.findall(r"^Tests: (.*)", out, re.MULTILINE) == [
        "FAILED (failures=2)",
        "FAILED (failures=1)",
        "OK",
    ]
    assert "+    ordered = sorted(values)" in out


def test_the_service_serves_the_official_ag_ui_client_and_keeps_its_tenants_apart():
    client = Path(__file__).parent / "ag_ui_client"
    if not (shutil.which("node") and (client / "node_modules").is_dir()):
        pytest.skip("the AG-UI client is not installed: run `npm ci` in tests/ag_ui_client")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def call(method, path, user):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(method, path, headers={"Authorization": f"Bearer {user}"})
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else response.status

    command = [sys.executable, EXAMPLES / "service.py", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Uvicorn running" in line for line in server.stderr)
            url = f"http://127.0.0.1:{port}/agent"
            seen = json.loads(subprocess.check_output(["node", client / "chat.mjs", url], timeout=120))
            listed = [call("GET", "/chats", user) for user in ("root", "bo", "ann", "nobody")]
            assert listed == [["acme/ann/t"], [], 403, 401]
            assert (call("POST", "/threads/t/cancel", "ann"), call("DELETE", "/chats", "bo")) == (None, [])
            assert (len(call("DELETE", "/chats", "root")), call("GET", "/chats", "root")) == (6, [])
        finally:
            server.terminate()
    messages = seen["messages"]
    said = [m["content"] for m in messages if m["role"] == "assistant" and m.get("content")]
    assert said == ["It is held at the depot. Shall I send another?", "Sent.", "Refunded 54 for W7."]
    calls = [call["id"] for message in messages for call in message.get("toolCalls", ())]
    results = [message["toolCallId"] for message in messages if message["role"] == "tool"]
    assert (len(set(calls)), sorted(results)) == (4, sorted(calls))
    [asked] = seen["asked"]
    assert (asked["toolCallId"], asked["metadata"]["args"]["amount"]) == (calls[3], 54)
    assert (seen["state"]["planstream"]["agent"], seen["deltas"] > len(said)) == ("billing", True)
    assert {m["id"] for m in seen["first"]} & {m["id"] for m in messages} == {messages[0]["id"]}
    assert [m["content"]["text"] for m in messages if m.get("activityType") == "progress"] == [
        "Asking the carrier"
    ]
    assert seen["reloaded"] == [m for m in messages if m.get("activityType") != "progress"]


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
