"""A tool with no `effect` is a write, wherever it comes from. Models are scripted."""

import contextlib
import sys
import warnings
from pathlib import Path

import anyio
import networkx as nx
import pydantic_ai
import pytest
from langchain_core.tools import tool as langchain_tool

from planstream import Agent, MCPServer, PlanError, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, fail, result_of, starts, states, wait
from tests.streams import lines
from tests.talk import plan
from tests.workers.bank_server import bank_functions

BANK = str(Path(__file__).parents[2] / "workers" / "bank_server.py")
SOURCES = {
    "function": lambda function: function,
    "langchain": langchain_tool,
    "pydantic-ai": pydantic_ai.Tool,
}
UNMARKED = [tool(wait, name="plain"), tool(fail, name="plain_fail"), *TOOLS]


@pytest.fixture(params=[*SOURCES, "mcp"])
def bank(request):
    """Opens a new bank's tools, given in one of the forms that say nothing of their effect."""

    @contextlib.asynccontextmanager
    async def opened(**options):
        if request.param == "mcp":
            server = MCPServer(command=sys.executable, args=[BANK], options={"*": options})
            async with server.open_tools() as tools:
                yield tools
        else:
            tools = [SOURCES[request.param](function) for function in bank_functions()]
            yield [tool(each, **options) for each in tools] if options else tools

    return opened


async def log_of(tools):
    return (await run_plan("answer(statement())", tools)).output.split()


async def test_they_run_top_to_bottom_and_equal_calls_are_each_made(bank):
    text = "deposit(50)\nfirst = balance()\n[deposit(1) for _ in range(2)]\nanswer([first, balance()])"
    async with bank() as tools:
        assert (await run_plan(text, tools)).output == [150, 152]
        assert await log_of(tools) == [
            "deposit",
            "deposited",
            "balance",
            *["deposit", "deposited"] * 2,
            "balance",
        ]


async def test_none_follows_one_that_failed_and_that_one_is_not_retried(bank):
    async with bank(retries=3) as tools:
        with pytest.raises(RunFailed, match="charge"):
            await run_plan("charge(5)\ndeposit(5)", tools)
        assert await log_of(tools) == ["charge"]


async def test_none_runs_from_a_plan_that_is_refused_further_down(bank):
    async with bank() as tools:
        with pytest.raises(PlanError, match="no tool 'oops'"):
            await run_plan(lines("deposit(5)\nbalance()\noops()\n", 0.01), tools)
        model = ScriptedModel([plan("deposit(5)", "oops()"), "Sorry."], tokens_per_second=1000)
        await Agent(model, tools).run("Deposit 5")
        assert await log_of(tools) == []


async def test_they_overlap_in_a_graph(bank):
    graph = nx.DiGraph()
    graph.add_nodes_from("ab", tool="meet")
    graph.add_node("last", tool="balance")
    graph.add_edges_from([("a", "last"), ("b", "last")])
    async with bank() as tools:
        await run_plan(graph, tools)
        assert await log_of(tools) == ["meet", "meet", "met", "met", "balance"]


async def test_any_stops_at_the_call_that_decides(bank):
    async with bank() as tools:
        assert (await run_plan("answer(any(deposit(n) > 102 for n in [1, 2, 3]))", tools)).output is True
        assert await log_of(tools) == ["deposit", "deposited"] * 2


def test_it_waits_for_the_whole_plan_and_for_reads_and_later_reads_wait_for_it(virtually):
    text = "early = read(1)\nu = plain(2)\nlate = read(1, 1)\n"
    assert starts(result_of(virtually, text, pause=1, tools=UNMARKED)) == {"early": 1, "u": 4, "late": 6}
    assert starts(result_of(virtually, "r = read(5)\nu = plain(1)", tools=UNMARKED)) == {"r": 0, "u": 5}


@pytest.mark.parametrize("failing", ["fail", "plain_fail", "fail_write"])
def test_it_follows_no_failure(virtually, failing):
    result = result_of(virtually, f"f = {failing}(1)\nu = plain(1)", tools=UNMARKED)
    assert states(result) == {"f": "failed", "u": "skipped"}


def test_in_a_graph_only_edges_and_marked_writes_hold_it_back(virtually):
    graph = nx.DiGraph()
    for name, callee in {"a": "plain", "b": "plain", "c": "plain", "w": "write", "d": "plain"}.items():
        graph.add_node(name, tool=callee, args={"seconds": 1})
    graph.add_edge("a", "c")
    result = result_of(virtually, graph, tools=UNMARKED)
    assert (starts(result)["a"], starts(result)["b"], result.usage.tool_calls) == (0, 0, 5)
    assert starts(result)["c"] >= 1
    assert abs(starts(result)["w"] - starts(result)["d"]) >= 1


SCANS = [
    "any(probe(n) > 1 for n in xs)",
    "all(probe(n) < 2 for n in xs)",
    "next((probe(n) for n in xs), None)",
    "next((n for n in xs if probe(n) > 1), None)",
    "next((probe(n) for n in xs if probe(n) > 1), None)",
    "next(iter(probe(n) for n in xs), None)",
    "any(probe(a + b) > 2 for a in xs for b in xs if b)",
    "any(n > 1 for a in xs for n in [probe(a)])",
    "any(n for n in [probe(n) for n in xs])",
    "any([probe(n) for n in xs])",
    "any(probe(n) and look(n) > 1 for n in xs)",
    "any(all(probe(b) < a for b in xs) for a in xs)",
    "[any(probe(n) > least for n in xs) for least in [0, 1]]",
    "any(probe(n) > 1 for n in look(xs))",
    "any(map(probe, xs))",
    "all(map(probe, xs))",
    "next(map(probe, xs), None)",
    "next(filter(probe, xs), None)",
    "any(map(lambda n: probe(n) > 1, xs))",
    "any(map(lambda a, b: probe(a + b) > 1, xs, xs))",
    "any(big(n) for n in xs)",
    "any(map(big, xs))",
    "next(filter(big, xs), None)",
    "any(bigger(n) for n in xs)",
    "any(short(n) for n in xs)",
    "first_big(xs)",
    "any(mapped(n) for n in xs)",
    "any(max([n, 0], key=probe) for n in xs)",
    "any(n > 1 for n in list(map(probe, xs)))",
    "next(filter(big, map(look, xs)), None)",
]
NESTED_SCANS = [
    "next(filter(None, map(probe, xs)), None)",
    "next(filter(big, map(probe, xs)), None)",
    "any(map(bool, map(probe, xs)))",
    "any(found > 1 for found in map(probe, xs))",
    "next((found for found in (probe(n) for n in xs) if found), None)",
    "any(n > 1 for n in filter(probe, xs))",
    "any(found > 1 for a in xs for found in map(probe, [a, 0]))",
    "next((i for i, found in enumerate(map(probe, xs)) if found), None)",
    "any(a and b for a, b in zip(xs, map(probe, xs)))",
]
FUNCTIONS = """\
def big(n):
    return probe(n) > 1
def bigger(n):
    return big(n - 1)
short = lambda n: probe(n) > 1
def first_big(items):
    return next((n for n in items if big(n)), None)
def mapped(n):
    return sum(map(probe, [n, n]))
"""


def in_cpython(text):
    calls = []

    def probe(n):
        calls.extend([("start", n), ("end", n)])
        return n + 0 // (n - 9)

    try:
        exec(text, names := {"look": lambda value: value, "probe": probe})
    except ZeroDivisionError as error:
        return type(error), calls
    return names["found"], calls


@pytest.mark.parametrize("xs", [[0, 1, 2, 3, 9], [3, 0, 9], [1, 9, 2], [0, 0], []], ids=str)
@pytest.mark.parametrize("scan", SCANS)
async def test_any_all_and_next_make_the_calls_that_python_makes(scan, xs):
    calls, text = [], f"{FUNCTIONS}xs = {xs}\nfound = {scan}\n"

    async def probe(n: int) -> int:
        calls.append(("start", n))
        await anyio.lowlevel.checkpoint()
        calls.append(("end", n))
        return n + 0 // (n - 9)

    try:
        tools = [probe, tool(lambda value: value, name="look", effect="read")]
        found = (await run_plan(text + "answer(found)", tools)).output
    except RunFailed as error:
        found = type(error.__cause__)
    assert (found, calls) == in_cpython(text)


@pytest.mark.parametrize("effect", [None, "write"])
@pytest.mark.parametrize("scan", NESTED_SCANS)
async def test_a_scan_that_could_not_stop_where_python_does_is_refused(scan, effect):
    calls = []
    with pytest.raises(PlanError, match=r"stops early.*Use a for loop"):
        await run_plan(
            f"{FUNCTIONS}xs = [1, 2]\nanswer({scan})",
            [tool(lambda n: calls.append(n), name="probe", effect=effect)],
        )
    assert calls == []


def test_a_scan_of_reads_still_makes_them_all_at_once(virtually):
    result = result_of(virtually, "answer(any(read(1, n) for n in [0, 1, 2]))", tools=UNMARKED)
    assert (result.output, list(starts(result).values())) == (True, [0, 0, 0])


@pytest.mark.parametrize("call", ["write(1)", "plain(1) and write(1)"])
def test_a_scan_that_holds_a_marked_write_is_refused(virtually, call):
    result = result_of(virtually, f"any({call} for n in [0, 1])", tools=UNMARKED)
    assert isinstance(result.error, PlanError)
    assert ("Use a for loop" in str(result.error), starts(result)) == (True, {})


def warnings_of(virtually, text, tools):
    """Those of two runs of one agent."""
    model = ScriptedModel(lambda request: "Sorry." if request.messages[2:] else plan(text, "answer(1)"))
    agent = Agent(model, tools)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            virtually(lambda: agent.run("Go"))
    return [str(each.message) for each in caught if "`effect`" in str(each.message)]


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ("[plain(1, n) for n in range(5)]", "have had to wait for each other"),
        ("plain(1)\nretried()", "have had to wait for each other"),
        ("retried()", "`retries` was not used"),
        ("attempt(retried(), 0)\nplain(1)\nplain(2)", "`retries` was not used"),
    ],
)
def test_one_warning_names_them_all_and_the_fix(virtually, text, loss):
    (warning,) = warnings_of(virtually, text, [*UNMARKED, tool(fail, name="retried", retries=2)])
    assert f"{loss}: plain, plain_fail, retried. " in warning
    assert 'effect="read"' in warning


@pytest.mark.parametrize(
    "text",
    [
        "plain(1)",
        "plain(1, plain(1))",
        "read(1)\nplain(1)\nread(1)",
        "write(1)\nwrite(2)\nplain(1)",
        "plain_fail()",
        "retried(1)",
        "safe()",
    ],
)
def test_there_is_none_while_the_missing_mark_costs_nothing(virtually, text):
    more = [tool(wait, name="retried", retries=2), tool(fail, name="safe", retries=1, idempotent=True)]
    assert warnings_of(virtually, text, [*UNMARKED, *more]) == []


def test_the_warning_fails_no_call_where_warnings_are_errors(virtually):
    with warnings.catch_warnings(action="error"):
        assert result_of(virtually, "plain(1)\nanswer(plain(1, 7))", tools=UNMARKED).output == 7


async def test_a_server_with_no_hints_is_warned_of_once_and_not_on_opening():
    model = ScriptedModel(lambda request: plan(request.messages[-1]["content"]))
    with warnings.catch_warnings(record=True, action="always") as caught:
        async with Agent(model, [MCPServer(command=sys.executable, args=[BANK])]) as agent:
            await agent.run("answer(balance())")
            assert caught == []
            for _ in range(2):
                await agent.run("answer([deposit(1), balance()])")
    (warning,) = caught
    assert '{"get_*": {"effect": "read"}}' in str(warning.message)
