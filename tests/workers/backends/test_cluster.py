"""A real Dask scheduler and two worker processes, on loopback."""

import os
import signal

import pytest
from distributed import Client, LocalCluster

from planstream import Agent, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel

pytestmark = pytest.mark.filterwarnings("default::DeprecationWarning:distributed", "default::ResourceWarning")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def tools(client):
    @tool(effect="read", worker=client)
    def load(n: int) -> list[int]:
        return [str(i) for i in range(n)]  # the contract makes them numbers

    @tool(effect="read", worker=client)
    def total(parts: list[list[int]]) -> int:
        return sum(map(sum, parts))

    def here(numbers: list[int]) -> int:
        return len(numbers)

    return [load, total, here]


async def test_a_result_that_only_cluster_calls_need_stays_there(tools):
    plan = "parts = [load(n) for n in load(4)]\nmore = []\nfor p in parts:\n    more.append(p)\n"
    result = await run_plan(plan + "a = load(5)\nb = load(6)\nanswer([total(more), here(a), b[-1]])", tools)
    assert result.output == [4, 5, 5]
    assert repr(result.nodes["parts[3]"].value) == "<a value on the cluster>"
    assert result.nodes["parts[3]"].value.result() == [0, 1, 2]
    assert result.nodes["a"].value == [0, 1, 2, 3, 4]


async def test_the_input_contract_holds_there_too(tools):
    with pytest.raises(RunFailed, match=r"total\(\) got a bad argument parts\[0\]"):
        await run_plan("total(load(2))", tools)


async def test_a_joiner_is_shown_values_and_not_handles(tools):
    model = ScriptedModel(["<plan>a = load(2)</plan>", "ok"])
    await Agent(model, tools).run("task")
    assert "a = load(n=2) -> [0, 1]" in model.requests[1].messages[-1]["content"].splitlines()


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_when_a_worker_is_killed_a_read_runs_again_and_a_write_does_not(
    client, tools, tmp_path, effect
):
    ledger = tmp_path / "ledger"

    @tool(effect=effect, worker=client)
    def risky(numbers: list[int]) -> int:
        with ledger.open("a") as file:
            file.write("x")
        if ledger.read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        return sum(numbers)

    plan = "a = load(4)\nr = attempt(risky(a), 'in doubt')\nanswer([r, total([a])])"
    result = await run_plan(plan, [*tools, risky])
    if effect == "read":
        assert (result.output, ledger.read_text()) == ([6, 6], "xx")
    else:
        assert (result.output, ledger.read_text()) == (["in doubt", 6], "x")
        assert "not run again" in str(result.nodes["r"].error)


async def test_a_write_runs_once_and_its_result_comes_here(client):
    save = tool(lambda n: n + 1, name="save", effect="write", worker=client)
    assert (await run_plan("x = save(1)", [save])).nodes["x"].value == 2
