"""The official SDK against a real llama.cpp server, and against a loopback server that misbehaves."""

import asyncio
import socket
import traceback

import pytest

from planstream import Agent, Limits, ModelError, PlanError
from planstream.models import OpenAIModel, Request
from tests.conftest import delta, on_trio

QUESTION = "What is the capital of France? Answer in one sentence."


@pytest.fixture
def llama(local_model, monkeypatch):
    server = local_model.load()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", server.key)


async def test_text_streams_and_usage_is_reported(llama):
    model = OpenAIModel("any", temperature=0, max_tokens=4)
    *text, finish = [chunk async for chunk in model.stream(Request([{"role": "user", "content": QUESTION}]))]
    assert (len(text), finish.output_tokens, finish.cut_off) == (4, 4, True)


def test_one_agent_runs_a_real_streamed_plan_on_one_loop_after_another(llama, shop):
    grammar = r'root ::= "x = add(" [1-9] ")\nanswer(x)\n"'
    agent = Agent(OpenAIModel("any", extra_body={"grammar": grammar}), [shop.add])
    for result in (agent.run_sync("Add."), asyncio.run(agent.run("Add.")), asyncio.run(agent.run("Add."))):
        assert result.output == str(result.nodes["x"].args["a"] + 1)
        assert result.nodes["x"].started < result.nodes["planner#1"].ended


async def test_a_wrong_key_is_a_clear_error(llama, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    with pytest.raises(ModelError, match=r"401.*OPENAI_API_KEY"):
        await Agent("openai:any").run(QUESTION)


async def test_a_missing_key_is_a_clear_error(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY"):
        await Agent("openai:any").run(QUESTION)


async def test_a_server_that_is_down_is_a_clear_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"no reply from {url}"):
            await Agent(OpenAIModel("any", base_url=url)).run(QUESTION)


def test_reasoning_and_empty_chunks_are_passed_over_on_trio_too(serve, shop):
    model = serve(
        {"choices": []}, delta(reasoning_content="refund(1, 5.0)\n"), delta("stop", content="answer(1)")
    )
    result = on_trio(lambda: Agent(model, shop.tools).run("task"), virtual=False)
    assert (result.output, result.usage.output_tokens, shop.writes) == ("1", 3, [])


@pytest.mark.parametrize(
    ("ending", "error", "says"),
    [
        ([], ModelError, "ended before the reply did"),
        ([delta("length")], PlanError, "length limit"),
        ([delta("stop", refusal="No.")], ModelError, "refused"),
        ([{"error": {"message": "sk-secret is over quota"}}], ModelError, r"\[key\] is over quota"),
    ],
)
async def test_a_reply_that_does_not_end_well_runs_no_write(serve, shop, ending, error, says):
    agent = Agent(serve(delta(content="refund(1, 5.0)\n"), *ending), shop.tools, limits=Limits(replans=0))
    with pytest.raises(error, match=says) as caught:
        await agent.run("task")
    assert shop.writes == []
    assert "sk-secret" not in "".join(traceback.format_exception(caught.value))
