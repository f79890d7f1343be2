"""`planstream serve`, driven by the official MCP client."""

import contextlib
import json
import subprocess
import sys

import mcp
import pytest

from tests.cli.test_commands import COMMAND, TOOLS
from tests.servers import serving


@pytest.fixture
def options(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    time = {"command": sys.executable, "args": ["-m", "mcp_server_time"]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"time": time}}))
    return ["--tools", str(tmp_path / "tools.py"), "--mcp", str(tmp_path / "mcp.json")]


TOKYO = "convert_time('UTC', f'{add(9)}:00', 'Asia/Tokyo')"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_one_tool_runs_plans_over_own_tools_and_other_servers(transport, options):
    command = [*COMMAND, "serve", *options]
    stdio = mcp.StdioServerParameters(command=command[0], args=command[1:])
    with serving(*command, "--port") if transport == "http" else contextlib.nullcontext(stdio) as server:
        async with mcp.Client(server) as client:
            (tool,) = (await client.list_tools()).tools
            assert (tool.name, tool.annotations.read_only_hint) == ("run_plan", False)
            assert "add(a: int, b: int = 1) -> int" in tool.description

            async def run(plan):
                result = await client.call_tool("run_plan", {"plan": plan})
                return result.is_error, result.content[0].text

            assert await run(f"answer(keep({TOKYO}, 'time_difference'))") == (
                False,
                '{"time_difference": "+9.0h"}',
            )
            assert await run("x = add(1)") == (False, "x = add(a=1) -> 2")
            failed, text = await run("shout('no')")
            assert failed
            assert 'shout(text="no"): may have taken effect' in text
            assert "Did you mean 'add'" in (await run("ad(1)"))[1]


def test_exec_takes_mcp_servers_too(options):
    plan = f"answer({TOKYO}.target.datetime[11:16])"
    assert subprocess.check_output([*COMMAND, "exec", "-", *options], input=plan, text=True) == "19:00\n"


async def test_every_tool_can_be_found_in_a_host_that_cuts_descriptions(tmp_path):
    about = "Look up one record in the ledger of a region, by the number that is printed on its invoice."
    tools = [f"def find_{n}(number: int) -> int:\n    {about!r}\n    return number + {n}" for n in range(30)]
    (tmp_path / "tools.py").write_text("\n".join([*tools, "def weigh_parcel(label: str) -> float: ..."]))
    command = [*COMMAND, "serve", "--tools", str(tmp_path / "tools.py")]
    async with mcp.Client(mcp.StdioServerParameters(command=command[0], args=command[1:])) as client:
        (tool,) = (await client.list_tools()).tools
        assert all(f"find_{n}," in tool.description[:2048] for n in range(30))
        assert "`help`" in tool.description[:2048]

        async def call(**arguments):
            return (await client.call_tool("run_plan", arguments)).content[0].text

        assert f"find_29(number: int) -> int\n    # {about}" in await call(help="find_29")
        assert "weigh_parcel(label: str)" in await call(help="how heavy is a parcel")
        assert await call(plan="answer(find_29(1))") == "30"
