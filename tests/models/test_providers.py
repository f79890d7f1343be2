"""Each provider's real SDK: against a real llama.cpp server, and a loopback one that misbehaves."""

import asyncio
import socket
import threading
import traceback

import openai
import pytest
from pydantic_ai.models.function import FunctionModel

from planstream import Agent, Image, Limits, ModelError, PlanError, tool
from planstream.asking import requests
from planstream.models import AnthropicModel, OpenAIModel, PydanticAIModel, Request
from tests.conftest import on_trio
from tests.wire import DROP, claude, delta, says, text_block

QUESTION = "What is the capital of France? Answer in one sentence."
BOTH = pytest.mark.parametrize("provider", ["openai", "anthropic"])


@pytest.fixture
def llama(local_model, monkeypatch):
    server = local_model.load()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, server.key)


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(requests, "RETRY_DELAYS", (0, 0))


@pytest.mark.parametrize(
    "make",
    [
        OpenAIModel,
        AnthropicModel,
        lambda name, **settings: PydanticAIModel(f"openai-chat:{name}", **settings),
    ],
)
async def test_real_text_streams_and_usage_is_reported(llama, make):
    model = make("any", max_tokens=4, extra_body={"temperature": 0})
    for _ in range(2):
        *text, finish = [
            chunk async for chunk in model.stream(Request([{"role": "user", "content": QUESTION}]))
        ]
    assert ("".join(text), finish.output_tokens, finish.cut_off) == ("The capital of France", 4, True)
    assert finish.input_tokens > finish.cached_tokens > 10


def test_one_agent_runs_a_real_streamed_plan_on_one_loop_after_another(llama, shop):
    grammar = r'root ::= "<plan>\nx = add(" [1-9] ")\nanswer(x)\n"'
    agent = Agent(OpenAIModel("any", extra_body={"grammar": grammar}), [tool(shop.add, effect="read")])
    for result in (agent.run_sync("Add."), asyncio.run(agent.run("Add.")), asyncio.run(agent.run("Add."))):
        assert result.output == str(result.nodes["x"].args["a"] + 1)
        assert result.nodes["x"].started < result.nodes["planner#1"].ended


@pytest.mark.parametrize("make", [OpenAIModel, AnthropicModel])
async def test_a_real_server_accepts_a_history_of_native_calls(llama, shop, make):
    call = {"id": "x", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    history = [
        {"role": "user", "content": "Add."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "x", "content": "2"},
        {"role": "assistant", "content": "Two."},
    ]
    agent = Agent(make("any", extra_body={"temperature": 0}), [shop.add], strategy="native")
    assert "Paris" in (await agent.run(QUESTION, history=history)).output


@BOTH
async def test_a_wrong_key_and_an_overfull_context_are_clear_errors(llama, monkeypatch, provider):
    with pytest.raises(ModelError, match=r"context size.*less history"):
        await Agent(f"{provider}:any").run("word " * 5000)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "wrong")
    with pytest.raises(ModelError, match=rf"401.*{provider.upper()}_API_KEY"):
        await Agent(f"{provider}:any").run(QUESTION)


@BOTH
async def test_a_missing_key_is_a_clear_error(monkeypatch, provider):
    for name in ("API_KEY", "BASE_URL"):
        monkeypatch.delenv(f"{provider.upper()}_{name}", raising=False)
    with pytest.raises(ModelError, match=f"Set {provider.upper()}_API_KEY"):
        await Agent(f"{provider}:any").run(QUESTION)


async def test_a_server_that_is_down_is_a_clear_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"no reply from {url}"):
            await Agent(OpenAIModel("any", base_url=url)).run(QUESTION)


def reply_of(provider, text):
    return says(text) if provider == "openai" else claude(text_block(text))


@BOTH
async def test_429_5xx_and_a_stream_that_breaks_at_once_are_retried(wire, provider):
    wire.replies = [(429, "Slow down."), (503, "Busy."), [DROP], reply_of(provider, "Paris.")]
    assert (await Agent(f"{provider}:any").run(QUESTION)).output == "Paris."
    wire.replies = lambda request: (429, "Slow down.")
    with pytest.raises(ModelError, match="429: Slow down"):
        await Agent(f"{provider}:any").run(QUESTION)


@BOTH
@pytest.mark.parametrize("fault", ["dropped", "ended", "stalled", "error"])
async def test_a_plan_that_breaks_off_is_retried_with_no_call_repeated_or_half_run(
    wire, shop, provider, fault
):
    plan, stall = "<plan>\na = add(1)\nassert refund(1, 5.0)\nb = add(2", threading.Event()
    error = {"error": {"message": "Overloaded"}} | ({"type": "error"} if provider == "anthropic" else {})
    ending = {"dropped": [DROP], "ended": [], "stalled": [stall], "error": [error]}[fault]
    begun = reply_of(provider, plan)[: 1 if provider == "openai" else 3]
    wire.replies = [begun + ending, reply_of(provider, plan + "0)\nanswer(a + b)")]
    model = {"openai": OpenAIModel, "anthropic": AnthropicModel}[provider](
        "any", timeout=2 if fault == "stalled" else 60
    )
    try:
        result = await Agent(model, shop.tools).run("task")
    finally:
        stall.set()
    assert (result.output, result.usage.tool_calls, shop.writes) == ("23", 3, [["refund", 1, 5.0]])


PAY = "<plan>\nrefund(1, 5.0)\n"


@pytest.mark.parametrize(
    ("provider", "reply", "error", "message"),
    [
        ("openai", [delta(content=PAY)], ModelError, "ended before the reply did"),
        ("openai", [delta("length", content=PAY)], PlanError, "length limit"),
        ("openai", [delta(content=PAY), delta("stop", refusal="No.")], ModelError, "refused"),
        (
            "openai",
            [delta(content=PAY), {"error": {"message": "sk-secret is void"}}],
            ModelError,
            r"\[key\] is void",
        ),
        ("anthropic", claude(text_block(PAY), stop="max_tokens"), PlanError, "length limit"),
        ("anthropic", claude(text_block(PAY), stop="refusal"), ModelError, "refused"),
    ],
)
async def test_a_reply_that_does_not_end_well_runs_no_write(wire, shop, provider, reply, error, message):
    wire.replies = [reply]
    with pytest.raises(error, match=message) as caught:
        await Agent(f"{provider}:any", shop.tools, limits=Limits(replans=0)).run("task")
    assert shop.writes == []
    assert "sk-secret" not in "".join(traceback.format_exception(caught.value))


@BOTH
def test_reasoning_is_never_a_plan_and_is_counted_as_are_cached_tokens(wire, shop, provider):
    usage = {"prompt_tokens": 100, "completion_tokens": 30}
    usage |= {
        "prompt_tokens_details": {"cached_tokens": 90},
        "completion_tokens_details": {"reasoning_tokens": 20},
    }
    thinking = {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": PAY}
    wire.replies = [
        [delta(reasoning_content=PAY, reasoning=PAY), *says("answer(1)"), {"choices": [], "usage": usage}]
        if provider == "openai"
        else claude(thinking, text_block("answer(1)"))
    ]
    result = on_trio(lambda: Agent(f"{provider}:any", shop.tools).run("task"), virtual=False)
    usage = result.usage
    assert (result.output, shop.writes) == ("1", [])
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens, usage.reasoning_tokens) == (
        100,
        90,
        30,
        20,
    )


async def test_anthropic_is_asked_to_cache_the_system_prompt(wire, shop):
    wire.replies = [claude(text_block("Hi."))]
    await Agent("anthropic:any", shop.tools).run("task")
    (system,) = wire.requests[0]["system"]
    assert system["cache_control"] == {"type": "ephemeral"}
    assert "get_order(" in system["text"]


async def test_a_users_own_azure_client_and_settings_are_used(wire):
    wire.replies = [[{"choices": [], "prompt_filter_results": []}, *says("Hi.")]]
    async with openai.AsyncAzureOpenAI(azure_endpoint=wire.url, api_version="1", api_key="k") as client:
        await Agent(OpenAIModel("mine", client=client, temperature=0.5, stream_options=None)).run("task")
    (request,) = wire.requests
    assert (request["path"].split("/")[3], request["temperature"]) == ("mine", 0.5)
    assert "stream_options" not in request


async def test_a_pydantic_ai_model_is_taken_as_it_is(shop):
    async def write(messages, info):
        assert "get_order(" in messages[0].parts[0].content
        for line in ("x = add(1)\n", "answer(x)"):
            yield line

    assert (await Agent(FunctionModel(stream_function=write), shop.tools).run("task")).output == "2"


@pytest.mark.parametrize("vision", [True, False])
async def test_an_image_reaches_a_joiner_that_can_see(wire, vision):
    def photo() -> Image:
        return Image(b"png")

    wire.replies = [says("p = photo()\njoin(p)"), says("A cat.")]
    await Agent(OpenAIModel("any", vision=vision), [photo]).run("task")
    content = wire.requests[1]["messages"][-1]["content"]
    assert photo().name in str(content)
    assert ("cannot be shown" in str(content)) is not vision
    assert (
        content[-1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
    ) is vision
