"""What shortens the wait for a hosted model: kept connections, caches and tiers. The replies are scripted."""

import json
import time

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.models import infer_model

from planstream import Agent, Document, ModelError
from planstream.models import AnthropicModel, OpenAIModel, OpenAIResponsesModel, as_model
from planstream.models.protocol import connect
from planstream.testing import ScriptedModel
from tests.models.rules import enforce, reply_to
from tests.postgres import free_port
from tests.wire import claude, message_item, responds, says, text_block

HOSTED = ["openai:any", "openai-responses:any", "anthropic:any"]
BRIDGED = ["pydantic-ai:openai-chat:any", "pydantic-ai:anthropic:any"]


def greet(request):
    return reply_to(request, "Hi.")


@pytest.mark.parametrize("name", [*HOSTED, *BRIDGED])
async def test_one_connection_is_opened_ahead_and_outlasts_a_pause(wire, monkeypatch, name):
    wire.keeps_alive, wire.replies, now = True, greet, time.monotonic
    agent = Agent([name, ScriptedModel([])])
    await connect(agent.model)
    assert (len(wire.ports), wire.requests) == (1, [])
    chat = agent.chat()
    await chat.run("Hello.")
    monkeypatch.setattr(time, "monotonic", lambda: now() + 90)
    await chat.run("Hello again.")
    assert wire.ports == wire.ports[:1] * 3


async def test_a_pydantic_ai_object_stays_connected_while_its_agent_is_entered(wire):
    wire.keeps_alive, wire.replies = True, greet
    async with Agent(infer_model("openai-chat:any")) as agent:
        for _ in range(2):
            await agent.run("Hello.")
    assert wire.ports == wire.ports[:1] * 2


async def test_connecting_never_raises_and_a_dead_host_is_given_five_seconds():
    dead = f"http://127.0.0.1:{free_port()}"
    await connect(ScriptedModel([]))
    for kind in (OpenAIModel, OpenAIResponsesModel, AnthropicModel):
        await connect(model := kind("any", base_url=dead, api_key="k"))
        for timeout, read in (
            (model._settings["timeout"], 300),
            (kind("any", timeout=30)._settings["timeout"], 30),
        ):
            assert (timeout.connect, timeout.read) == (5, read)


@pytest.mark.parametrize("api", ["openai", "openai-responses", "pydantic-ai:openai-responses"])
@pytest.mark.parametrize(("name", "marks"), [("gpt-5.5", 0), ("gpt-5.6-sol", 1), ("gpt-6.1-terra", 1)])
async def test_newer_openai_models_are_told_where_the_shared_prompt_ends(wire, shop, api, name, marks):
    refusals = enforce(wire, greet)
    await Agent(f"{api}:{name}", shop.tools).run("task")
    prompt, *_ = wire.requests[0].get("input") or wire.requests[0]["messages"]
    assert (refusals, json.dumps(prompt).count("prompt_cache_breakpoint")) == ([], marks)


async def test_a_server_that_refuses_the_breakpoint_is_not_sent_it_again(wire, shop):
    wire.replies = [(400, "prompt_cache_breakpoint is not supported on this model"), says("A."), says("B.")]
    agent = Agent("openai:gpt-6.1-terra", shop.tools)
    assert [(await agent.run("task")).output for _ in range(2)] == ["A.", "B."]
    assert "breakpoint" not in json.dumps(wire.requests[1:])


@pytest.mark.parametrize("marker", [{"type": "ephemeral", "ttl": "1h"}, None])
async def test_claude_caches_the_first_task_and_its_files_for_as_long_as_asked(wire, shop, marker):
    refusals = enforce(wire, greet)
    await Agent(AnthropicModel("any", cache_control=marker), shop.tools).run(["Read.", Document(b"%PDF")])
    marked = wire.requests[0]["system"][-1], wire.requests[0]["messages"][0]["content"][-1]
    assert (refusals, [block.get("cache_control") for block in marked]) == ([], [marker] * 2)


def _served(name, fast):
    if "claude" in name:
        events = claude(text_block("Hi."))
        events[0]["message"]["usage"]["speed"] = "fast" if fast else "standard"
        return events
    tier = {"service_tier": "priority" if fast else "default"}
    if "responses" in name:
        events = responds(message_item("Hi."))
        return [
            event | {"response": event["response"] | tier} if "response" in event else event
            for event in events
        ]
    return [chunk | tier for chunk in says("Hi.")]


@pytest.mark.parametrize(
    "name",
    [
        "openai:gpt-6.2-sol",
        "openai-responses:gpt-6.2-sol",
        "anthropic:claude-opus-5-5",
        "pydantic-ai:anthropic:claude-opus-5-5",
    ],
)
async def test_the_tier_that_served_a_reply_sets_its_price(wire, name):
    wire.replies = [_served(name, False), _served(name, True)]
    usual, fast = [(await Agent(name).run("task")).usage.cost for _ in range(2)]
    assert fast == pytest.approx(2 * usual)


def test_a_window_is_looked_up_and_a_list_has_the_smallest(wire):
    names = ["openai:gpt-4o", "anthropic:claude-haiku-4-5", "pydantic-ai:openai-chat:gpt-4o", "openai:any"]
    assert [as_model(name).window for name in names] == [128_000, 200_000, 128_000, None]
    assert as_model(names[::-1]).window == 128_000


@pytest.mark.parametrize("name", ["anthropic:any", "pydantic-ai:anthropic:any"])
async def test_a_trace_counts_the_tokens_of_a_request_once(wire, monkeypatch, name):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    wire.replies = greet
    await Agent(name).run("task")
    assert sum(s.attributes.get("gen_ai.usage.input_tokens", 0) for s in spans.get_finished_spans()) == 100


async def test_anthropics_token_is_used_where_there_is_no_key_and_is_never_quoted(wire, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "made-up")
    wire.replies = [(401, "made-up is void")]
    with pytest.raises(ModelError, match=r"\[key\] is void"):
        await Agent("anthropic:any").run("task")
    assert wire.headers["authorization"] == "Bearer made-up"
