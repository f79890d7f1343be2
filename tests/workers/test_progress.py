"""What a tool says of its progress. Every model here is scripted."""

import io
import pickle
import sys

import anyio

from planstream import Agent, Context, MCPServer, Progress, Store, tool
from planstream.report.live import LiveView
from planstream.report.progress import PlainView
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel


@tool(effect="read")
async def scan(ctx: Context) -> int:
    await ctx.progress("half way")
    return 1


@tool(effect="read")
def crunch(ctx: Context) -> int:
    ctx.progress_sync("on a thread")
    pickle.loads(pickle.dumps(ctx)).progress_sync("in another process")
    return 2


def agent_of(plan, tools, **options):
    return Agent(ScriptedModel([f"<plan>\n{plan}\n</plan>"]), tools, **options)


async def progress_of(agent, **options):
    async with agent.stream("Go", **options) as run:
        return sorted([(event.node, event.text) async for event in run if isinstance(event, Progress)])


async def test_it_comes_from_the_loop_a_thread_and_a_nested_agent_and_is_not_stored(tmp_path):
    inner = agent_of("s = scan()\nanswer(s)", [scan]).as_tool(name="inner", description="Scans.")
    agent = agent_of("c = crunch()\ni = inner('x')\nanswer([c, i])", [crunch, inner], store=tmp_path / "r.db")
    assert await progress_of(agent, run_id="r") == [("c", "on a thread"), ("i/s", "half way")]
    assert "half way" not in str(Store(tmp_path / "r.db").entries("r"))


async def test_with_no_listener_it_does_nothing():
    assert (await agent_of("answer(scan() + crunch())", [scan, crunch]).run("Go")).output == "3"


def test_that_of_a_guess_is_not_passed_on(virtually):
    guessed = []

    @tool(effect="read")
    async def slow() -> bool:
        await anyio.sleep(1)
        return False

    @tool(effect="read")
    async def look(ctx: Context) -> None:
        guessed.append(await ctx.progress("looking"))

    agent = agent_of("if slow():\n    look()\nanswer(1)", [slow, look], strategy=Compiler(speculate=True))
    assert (virtually(lambda: progress_of(agent)), guessed) == ([], [None])


def test_the_plain_view_writes_it():
    PlainView(out := io.StringIO())(Progress(1, "s", "half\x1b way"))
    assert "s: half" in out.getvalue()
    assert "\x1b" not in out.getvalue()


SERVER = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("jobs")
@server.tool()
async def work(ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    await ctx.report_progress(2, 2, "done")
    return 1
server.run()
"""


async def test_an_mcp_servers_notifications():
    agent = agent_of("w = work()\nanswer(w)", [MCPServer(command=sys.executable, args=["-c", SERVER])])
    assert await progress_of(agent) == [("w", "1 of 2"), ("w", "done")]


async def test_the_live_view_shows_it_beside_a_running_call():
    view, frames = LiveView(io.StringIO()), []

    @tool(effect="read")
    async def work(ctx: Context) -> None:
        await ctx.progress("half way")
        frames.append(" ".join(map(str, view.frame().renderables)))

    def attach(host):
        view._host = host
        host.driver.listeners.append(view)

    await agent_of("w = work()\nanswer(1)", [work])._run("Go", attach)
    assert "w half way" in frames[0]
