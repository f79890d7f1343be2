"""That the benchmarks work and are fair, and not what they measure."""

import asyncio
import http.server
import json
import re
import threading

import pytest

from benchmarks import local
from benchmarks.latency import report, tools
from benchmarks.latency.race import race
from benchmarks.latency.scripts import floor, script_of
from benchmarks.latency.server import Pace
from benchmarks.latency.systems import OURS, PEERS, REUSED, SYSTEMS
from benchmarks.latency.workloads import WORKLOADS
from benchmarks.quizzes import DEVELOPMENT, HELD_OUT, Question
from planstream import Agent
from planstream.compiler.prompts.language import language
from planstream.models.protocol import ToolUse
from planstream.strategies.compiler_prompts import EXAMPLE, SMALL_EXAMPLES
from planstream.strategies.react_prompts import SMALL_EXAMPLE
from planstream.testing import ScriptedModel
from tests.wire import delta


@pytest.fixture
def questions(tmp_path, monkeypatch):
    """Made-up questions in the form of each public set."""
    for name, question in {
        "hotpotqa": "Were Scott Derrickson and Ed Wood of the same nationality?",
        "movies": "Find a movie similar to Alien, Heat\nOptions:\nJaws\nUp",
        "parallelqa": "If Denali and Etna were 20% higher, how high would they be together?",
    }.items():
        row = json.dumps({"question": question, "answer": "the set's answer", "branch": 2})
        (tmp_path / f"{name}.jsonl").write_text(f"{row}\n" * 57)
    monkeypatch.setenv("PLANSTREAM_TEST_DATA", str(tmp_path))


@pytest.fixture
def change_the_results(monkeypatch):
    def change():
        figure = tools.figure
        monkeypatch.setattr(tools, "figure", lambda kind, *rest: figure(f"another {kind}", *rest))
        monkeypatch.setattr(tools, "invoices_of", tools.invoices_of.__wrapped__)

    return change


def test_every_system_gives_the_answer_with_just_its_scripted_calls():
    rows = race(list(SYSTEMS), ["Large results"], 1, Pace(0, 10**9, 10**6))
    calls = {row["system"]: row["model_calls"] for row in rows}
    assert (calls["compiler, plan reused"], calls["compiler"], calls["LangGraph"], calls["Serial ReAct"]) == (
        0,
        1,
        2,
        3,
    )


def test_code_mode_needs_no_turn_to_word_an_answer_that_its_code_built(questions):
    """The race itself checks each answer. In ParallelQA, the second call is to read the prose."""
    rows = race(
        ["compiler", "Code mode"],
        ["Chain", "Fan-out", "Large results", "ParallelQA"],
        1,
        Pace(0, 10**9, 10**6),
    )
    calls = {row["workload"]: row["model_calls"] for row in rows if row["system"] == "Code mode"}
    assert calls == {"Chain": 1, "Fan-out": 1, "Large results": 1, "ParallelQA": 2}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_code_mode_answers_from_its_code_wherever_the_plan_does(workload, questions):
    task = WORKLOADS[workload].task(0)
    last = script_of(task, "code")[task.text][-1]
    assert ("final_result(" in str(last)) is ("answer(" in task.plan)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_no_first_reply_knows_what_the_tools_will_return(workload, questions, change_the_results):
    def first_replies():
        task = WORKLOADS[workload].task(0)
        forms = ("plan", "code", "parallel", "serial")
        return [script_of(one, form)[one.text][0] for one in (task, *task.helpers) for form in forms]

    before = first_replies()
    change_the_results()
    assert first_replies() == before


@pytest.mark.parametrize("workload", WORKLOADS)
def test_an_answer_that_a_plan_builds_depends_on_the_results(workload, questions, change_the_results):
    def answers():
        return [WORKLOADS[workload].task(number).answer for number in range(5)]  # one may agree by chance

    before = answers()
    change_the_results()
    assert WORKLOADS[workload].task(0).joins or answers() != before


def test_every_figure_in_parallelqas_arithmetic_is_in_a_search_result(questions):
    steps = WORKLOADS["ParallelQA"].task(0).steps
    found = [
        re.search(r"height is (\d+)", tools.article(s.arguments["query"]))[1]
        for s in steps
        if s.tool == "search"
    ]
    extracted = [str(json.loads(s.arguments["reply"])["height"]) for s in steps if s.tool == "extract"]
    assert found == extracted == re.findall(r"(\d+)\*", steps[-1].arguments["expression"])


def test_the_headline_leads_with_the_best_peer_and_counts_the_workloads_of_each_row(capsys):
    seconds = dict.fromkeys(PEERS, 4) | {"Code mode": 2, OURS: 1}
    row = {system: {"seconds": value} for system, value in seconds.items()}
    report.headline({"once": row, "again": row | {REUSED: {"seconds": 0.5}}})
    lines = capsys.readouterr().out.splitlines()
    assert (lines[-5], lines[-2]) == (
        "| Best peer | All 2 workloads | 2.00x | 2.00x to 2.00x |",
        "| Best peer | The 1 that recur, plan reused | 4.00x | 4.00x to 4.00x |",
    )


def test_a_real_models_answers_are_scored(wire):
    wire.replies = lambda request: [delta("stop", content=WORKLOADS["Chain"].task(2).answer)]
    rows = race(["compiler"], ["Chain", "Fan-out"], 1, "some-model")
    assert {row["workload"]: row["right"] for row in rows} == {"Chain": True, "Fan-out": False}


def test_the_floor_of_a_chain_is_its_first_line_and_its_calls():
    task = WORKLOADS["Chain"].task(0)
    calls = sum(tools.seconds(step.tool, *step.arguments.values()) for step in task.steps)
    waiting, reading, writing = 1, 2, 1.2  # the opening tag is two tokens, and the first line ten
    found = floor(task, Pace(1, 100, 10), {task.text: [200]}, reused=False)
    assert found == pytest.approx(waiting + reading + writing + calls)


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


def test_the_local_benchmark_resumes_from_its_log(tmp_path):
    quiz_tools, questions = DEVELOPMENT
    agent = Agent(model := ScriptedModel(["answer(str(teachers('Ashby')))", "None.", "None."]), quiz_tools)
    local.answers(agent, {"system": "a"}, questions[:1], log := tmp_path / "log")
    records = local.answers(agent, {"system": "a"}, questions[:2], log)
    records += local.answers(agent, {"system": "b"}, questions[:1], log)
    assert ([record["right"] for record in records], len(model.requests)) == ([True, False, False], 3)


def test_the_local_baseline_keeps_an_answer_that_is_followed_by_a_repeated_call(monkeypatch):
    call = ToolUse("teachers", '{"school": "Ashby"}')
    replies = iter([[call, call], ["\n", call], ["Ashby has 31.", call]])

    async def stream(self, request):
        for chunk in next(replies):
            yield chunk

    monkeypatch.setattr(local.LocalModel, "stream", stream)
    quiz_tools, questions = DEVELOPMENT
    record = local.ask(local.agent_for("native", "any-3B", None, quiz_tools), questions[0])
    assert (record["right"], record["said"], record["model_calls"]) == (True, "Ashby has 31.", 3)


def test_the_held_out_questions_share_no_tool_with_a_prompt_or_the_development_set():
    rules = language(tagged=True, replies=1, example=True, untrusted=True)
    seen = str([rules, EXAMPLE, SMALL_EXAMPLES, SMALL_EXAMPLE, [f"{tool.name}(" for tool in DEVELOPMENT[0]]])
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
