"""That the benchmarks work and are fair, and not what they measure."""

import asyncio
import http.server
import json
import threading

import pytest

from benchmarks.latency import tools
from benchmarks.latency.race import race
from benchmarks.latency.scripts import floor
from benchmarks.latency.server import Pace
from benchmarks.latency.systems import SYSTEMS
from benchmarks.latency.workloads import WORKLOADS
from benchmarks.quizzes import DEVELOPMENT, HELD_OUT, Question
from planstream.compiler.prompts.language import LANGUAGE
from planstream.strategies.compiler_prompts import SMALL_EXAMPLES
from planstream.strategies.react_transcript import SMALL_EXAMPLE
from tests.wire import delta


def test_every_system_gives_the_answer_with_just_its_scripted_calls():
    rows = race(list(SYSTEMS), ["Large results"], 1, Pace(0, 10**9, 10**6))
    calls = {row["system"]: row["model_calls"] for row in rows}
    assert (calls["compiler, plan reused"], calls["compiler"], calls["LangGraph"], calls["Serial ReAct"]) == (
        0,
        1,
        2,
        3,
    )


def test_a_real_models_answers_are_scored(wire):
    wire.replies = lambda request: [delta("stop", content=WORKLOADS["Chain"].task(2).answer)]
    rows = race(["compiler"], ["Chain", "Fan-out"], 1, "some-model")
    assert {row["workload"]: row["right"] for row in rows} == {"Chain": True, "Fan-out": False}


def test_the_floor_of_a_chain_is_its_first_line_and_its_calls():
    task = WORKLOADS["Chain"].task(0)
    calls = sum(tools.seconds(step.tool, *step.arguments.values()) for step in task.steps)
    assert floor(task, Pace(1, 100, 10), {task.text: [200]}, reused=False) == pytest.approx(1 + 2 + 1 + calls)


def test_search_can_ask_a_wiki(monkeypatch):
    class Wiki(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"query": {"pages": {"1": {"extract": self.path}}}}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Wiki) as server:
        threading.Thread(target=server.handle_request).start()
        monkeypatch.setenv(tools.WIKIPEDIA, f"http://127.0.0.1:{server.server_port}")
        assert "gsrsearch=Ed+Wood" in asyncio.run(tools.search("Ed Wood"))


def test_the_held_out_questions_share_no_tool_with_a_prompt_or_the_development_set():
    seen = str([LANGUAGE, SMALL_EXAMPLES, SMALL_EXAMPLE, [f"{tool.name}(" for tool in DEVELOPMENT[0]]])
    assert (
        [tool.name for tool in HELD_OUT[0] if f"{tool.name}(" in seen],
        len({q.text for q in HELD_OUT[1]}),
    ) == ([], 40)


@pytest.mark.parametrize(
    ("said", "right"),
    [
        ("The Petrel.", True),
        ("Petrel has more than Osprey", True),
        ("Petrel 3, Osprey 2", False),
        ("Osprey has more than Petrel", False),
    ],
)
def test_listing_both_names_is_no_answer_to_a_comparison(said, right):
    assert Question("comparison", "", "Petrel", "Osprey").is_answered_by(said) is right
