"""Real MCP server processes, over both transports."""

import json
import sys
from pathlib import Path

import anyio
import psutil
import pytest

from planstream import Agent, LimitExceeded, Limits, MCPServer, PlanError, RunFailed, run_plan
from planstream.testing import ScriptedModel
from tests.servers import serving

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))


def on_stdio(**options):
    return MCPServer(command=sys.executable, args=[SCRIPT], **options)


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        yield on_stdio()
    else:
        with serving(sys.executable, SCRIPT) as url:
            yield MCPServer(url=url)


async def test_tools_of_every_page_have_their_contracts_and_effects(server):
    async with server.open_tools() as found:
        assert [(t.name, t.effect, t.is_unmarked, t.idempotent) for t in found[:3]] == [
            ("shift", "read", False, False),
            ("pid", "write", True, False),
            ("save", "write", False, True),
        ]
        tools = found[:-1]
        result = await run_plan("p = shift({'x': 1}).point\nanswer([shift(p), save(), files_photo()])", tools)
        shifted = {"point": {"x": 3}, "other_content": ["out of stock"]}
        assert (result.output[:2], result.output[2].data) == ([shifted, "out of stock"], b"png")
        for plan, error, says in [
            ("shift({'x': 'a'})", PlanError, r"point\.x: 'a' is not of type"),
            ("x = shift({'x': 1}).point.secret", PlanError, "no field 'secret'"),
            ("lie()", RunFailed, "broke its contract"),
            ("fail()", RunFailed, "ToolError: out of stock"),
        ]:
            with pytest.raises(error, match=says):
                await run_plan(plan, tools)


async def test_a_server_that_dies_fails_only_its_call(server, shop):
    with pytest.raises(RunFailed, match="went away") as caught:
        await run_plan("a = die()\nb = add(1)", [server, *shop.tools])
    assert caught.value.result.nodes["b"].value == 2


async def test_cancellation_reaches_the_server(server, tmp_path):
    marker = tmp_path / "marker"

    async def until(text):
        with anyio.fail_after(60):
            while not marker.exists() or marker.read_text() != text:
                await anyio.sleep(0.01)

    async with Agent(
        ScriptedModel([f"<plan>hang({str(marker)!r})</plan>", "answer(pid())"]), [server]
    ) as agent:
        async with agent.stream("task"):
            await until("started")
        await until("cancelled")
        assert int((await agent.run("task")).output) > 0


async def test_async_with_keeps_one_process_restarts_a_dead_one_and_stops_it():
    agent = Agent(
        ScriptedModel(lambda request: request.messages[-1]["content"]), [on_stdio()], output_type=int
    )
    async with agent:
        plans = ["answer(pid())", "answer(pid())", "answer(attempt(die(), pid()))"]
        first, second, third = [(await agent.run(plan)).output for plan in plans]
        assert first == second != third
    alone = (await agent.run("answer(pid())")).output
    assert [pid for pid in (first, third, alone) if psutil.pid_exists(pid)] == []


async def test_a_config_file_with_equal_names_on_two_servers_and_overrides(tmp_path, monkeypatch):
    monkeypatch.setenv("WHO", "east")
    entry = {"command": sys.executable, "args": [SCRIPT]}
    config = {
        "east": {**entry, "env": {"GREETING": "${WHO}"}},
        "far west": {
            **entry,
            "toolOptions": {"*": {"timeout": 50}, "pid": {"name": "west_pid", "effect": "read"}},
        },
        "off": {"command": "nothing", "disabled": True},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": config}), encoding="utf-8-sig")
    plan = "answer([east.save(), far_west.answer(), pid() == west_pid(), west_pid() > 0])"
    result = await run_plan(plan, MCPServer.from_config(tmp_path / "mcp.json"))
    assert result.output == ["east", "out of stock", False, True]
    assert result.nodes["west_pid#2"].reused


async def test_the_mcp_projects_own_time_server():
    time = MCPServer(command=sys.executable, args=["-m", "mcp_server_time"])
    plan = "t = convert_time(source_timezone='UTC', time='12:00', target_timezone='Asia/Tokyo')\n"
    assert (await run_plan(plan + "answer(t.target.datetime[11:16])", [time])).output == "21:00"


@pytest.mark.parametrize(
    "options",
    [{"command": "no-such-program"}, {"command": sys.executable, "args": ["-c", "pass"]}],
)
async def test_a_server_that_does_not_start_is_a_clear_error(options):
    with pytest.raises(RunFailed, match=r"cannot reach the MCP server 'mine'.*starts by itself"):
        await run_plan("", [MCPServer(name="mine", **options)])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('{"mcpServers": {}', "not JSON"),
        ("[]", "must look like"),
        ('{"mcpServers": {"a": {}}}', "either a `command` or a `url`"),
        ('{"mcpServers": {"a": {"command": "${NO_SUCH_VARIABLE}"}}}', "NO_SUCH_VARIABLE, which is not set"),
    ],
)
def test_a_bad_config_file_is_a_clear_error(tmp_path, text, says):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ValueError, match=says):
        MCPServer.from_config(tmp_path / "mcp.json")


async def test_a_server_that_died_while_idle_is_started_again_before_the_next_call():
    async with on_stdio().open_tools() as tools:
        first = (await run_plan("answer(pid())", tools[:3])).output
        psutil.Process(first).kill()
        with anyio.fail_after(60):
            while psutil.pid_exists(first):
                await anyio.sleep(0.01)
        await anyio.sleep(0.01)  # its pipes are closed by now, and the event loop must look at them once more
        await anyio.wait_all_tasks_blocked()
        assert (await run_plan("answer(save())", tools[:3])).output == "out of stock"


async def test_the_time_limit_covers_connecting():
    silent = MCPServer(command=sys.executable, args=["-c", "import sys; sys.stdin.read()"], startup=600)
    with pytest.raises(LimitExceeded):
        await run_plan("", [silent], limits=Limits(seconds=0.1))
