import asyncio
import contextvars
import subprocess
import sys

import anyio
import pytest
import structlog
from jupyter_client.manager import start_new_kernel

from planstream import (
    Agent,
    AnswerText,
    CallEnded,
    CallStarted,
    Context,
    Limits,
    PlanText,
    RunFailed,
    Words,
    run_plan,
)
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS


def echoing():
    return ScriptedModel(lambda request: f"answer(echo({request.messages[-1]['content']!r}))")


async def echo(ctx: Context, text: str) -> str:
    await anyio.sleep(0)
    return f"{ctx.deps}:{text}"


async def test_one_agent_serves_many_runs_at_once():
    agent = Agent(echoing(), [echo])
    results = await asyncio.gather(*(agent.run(f"t{i}", deps=i) for i in range(50)))
    assert [result.output for result in results] == [f"{i}:t{i}" for i in range(50)]
    assert len({result.run_id for result in results}) == 50


def test_run_sync_works_many_times_on_one_loop_with_the_callers_context():
    user, loops = contextvars.ContextVar("user"), set()

    async def echo(text: str) -> str:
        loops.add(asyncio.get_running_loop())
        return user.get() + text

    agent = Agent(echoing(), [echo])
    for i in range(20):
        user.set(str(i))
        assert agent.run_sync("x").output == f"{i}x"
    assert len(loops) == 1


@pytest.mark.parametrize("name", ["on_loop", "on_thread"])
def test_run_sync_works_inside_a_tool(name):
    def on_thread() -> str:
        return Agent(echoing(), [echo]).run_sync("inner").output

    async def on_loop() -> str:
        return on_thread()

    assert (
        Agent(ScriptedModel([f"answer({name}())"]), [on_loop, on_thread]).run_sync("outer").output
        == "None:inner"
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_run_sync_works_in_a_real_notebook_kernel():
    cell = """
from planstream import Agent
from planstream.testing import ScriptedModel
def double(n: int) -> int: return n * 2
agent = Agent(ScriptedModel(["answer(double(1))", "answer(double(2))", "answer(double(3))"]), [double])
print(agent.run_sync("a").output, (await agent.run("b")).output, agent.run_sync("c").output)
"""
    manager, client = start_new_kernel()
    messages = []
    try:
        client.execute_interactive(
            cell, timeout=120, output_hook=lambda message: messages.append(message["content"])
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "".join(message.get("text", "") for message in messages) == "2 4 6\n", messages


def test_events_come_as_they_happen(virtually):
    async def main():
        model = ScriptedModel(["<plan>\na = wait(1, 7)\nanswer(a)"], tokens_per_second=1)
        async with Agent(model, TOOLS).stream("task") as run:
            began = anyio.current_time()
            return [(event, anyio.current_time() - began) async for event in run], run.result

    events, result = virtually(main)
    assert all(event.at == pytest.approx(received) for event, received in events)
    assert (
        "".join(e.text for e, _ in events if isinstance(e, PlanText)) == "<plan>\na = wait(1, 7)\nanswer(a)"
    )
    assert [(type(e), getattr(e, "node", None)) for e, _ in events if not isinstance(e, PlanText)] == [
        (CallStarted, "planner#1"),
        (CallStarted, "a"),
        (CallEnded, "a"),
        (CallEnded, "planner#1"),
        (AnswerText, None),
        (Words, None),
    ]
    assert result.output == "7"


@pytest.mark.parametrize("raises", [False, True])
def test_leaving_the_stream_cancels_the_run(virtually, raises):
    async def main():
        before, began = len(anyio.get_running_tasks()), anyio.current_time()
        model = ScriptedModel(["<plan>\n" + "wait(99)\n" * 99], tokens_per_second=1)
        try:
            async with Agent(model, TOOLS).stream("task") as run:
                async for event in run:
                    if isinstance(event, CallStarted) and event.tool == "wait":
                        break
                if raises:
                    raise KeyError
        except KeyError:  # as itself, and not in a group
            pass
        assert (run.result.output, run.result.nodes["wait#1"].state) == (None, "cancelled")
        return len(anyio.get_running_tasks()) - before, anyio.current_time() - began

    assert virtually(main) == (0, 4)


async def test_a_failed_run_raises_from_its_stream():
    with pytest.raises(RunFailed) as caught:
        async with Agent(ScriptedModel(["<plan>x = fail()</plan>"]), TOOLS, limits=Limits(replans=0)).stream(
            "task"
        ) as run:
            _ = [event async for event in run]
    assert isinstance(caught.value.__cause__, ConnectionError)
    assert caught.value.result.nodes["x"].state == "failed"


async def test_logs_are_silent_until_structlog_is_configured_and_hold_no_values(capsys):
    agent = Agent(echoing(), [echo])
    await agent.run("secret")
    assert capsys.readouterr() == ("", "")
    try:
        with structlog.testing.capture_logs() as logs:
            await agent.run("secret", run_id="r")
    finally:
        structlog.reset_defaults()
    assert {
        "event": "call started",
        "run_id": "r",
        "node": "echo#1",
        "tool": "echo",
        "log_level": "debug",
    } in logs
    assert "secret" not in str(logs)


def test_importing_planstream_loads_nothing_heavy():
    script = "import sys, planstream; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "planstream.agent" in loaded
    assert not loaded & {"anthropic", "mcp", "pydantic_ai", "distributed", "cloudpickle"}
    assert not loaded & {
        "openai",
        "networkx",
        "xllamacpp",
        "numpy",
        "huggingface_hub",
        "structlog",
        "jsonschema",
    }


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda: Agent(echoing(), limits={"seconds": 3}), "must be a Limits"),
        (lambda: Agent(echoing(), approve=True), "must be a function"),
        (lambda: Agent(echoing(), [Agent(echoing())]), "as_tool"),
        (lambda: Agent(echoing()).run_sync("x", history=["hi"]), "must be messages"),
        (lambda: Agent(echoing()).run_sync("x", decisions=["paid"]), "must be a dict"),
        (lambda: Agent(echoing(), store="unused.db").run_sync("x", decisions={"paid": True}), "run_id"),
        (lambda: aiter(Agent(echoing()).stream("x")), "async with"),
        (lambda: anyio.run(run_plan, "plans/r.plan"), "not a path"),
    ],
)
def test_a_newcomers_mistake_names_its_fix(mistake, says):
    with pytest.raises((TypeError, ValueError), match=says):
        mistake()
