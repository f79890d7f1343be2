"""What a request is counted as, in tokens and in dollars. The prices are genai-prices' own."""

import threading

import genai_prices
import pytest

from planstream import Agent, LimitExceeded, Limits, ModelError, tool
from planstream.models import Finish, OpenAIModel
from planstream.testing import ScriptedModel
from tests.wire import claude, delta, message_item, reasoning_item, responds, says, text_block

PLAN = "<plan>\nanswer(1)\n</plan>"
TAIL = " And some words that nobody needs." * 3


class Priced:
    """A scripted model whose every reply costs three cents."""

    name = "priced"

    def __init__(self, *replies):
        self.replies, self.price = list(replies), {"input": 10, "output": 100}

    async def stream(self, request):
        yield self.replies.pop(0)
        yield Finish(2000, 100)


def counted(**usage):
    return {"choices": [], "usage": usage}


CHAT = counted(
    prompt_tokens=100,
    completion_tokens=30,
    prompt_tokens_details={"cached_tokens": 90, "cache_write_tokens": 5},
)


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai:gpt-6.1-terra", [*says("Hi."), CHAT]),
        ("openai-responses:gpt-6.1-terra", responds(message_item("Hi."))),
        ("anthropic:claude-sonnet-5-5", claude(text_block("Hi."))),
        ("pydantic-ai:anthropic:claude-sonnet-5-5", claude(text_block("Hi."))),
    ],
)
async def test_the_cost_is_the_list_price_with_cache_writes_apart(wire, model, reply):
    wire.replies = [reply]
    result = await Agent(model).run("task")
    tokens = genai_prices.Usage(
        input_tokens=100, output_tokens=30, cache_read_tokens=90, cache_write_tokens=5
    )
    listed = genai_prices.calc_price(tokens, model.rpartition(":")[2]).total_price
    assert (result.usage.cost, result.usage.cache_write_tokens) == (float(listed), 5)
    assert result.nodes["planner#1"].usage == result.usage


async def test_an_unknown_price_is_none_and_under_a_limit_an_error_before_any_request(wire):
    wire.replies = [says("Hi."), [*says("Hi."), CHAT]]
    assert (await Agent("openai:mine").run("task")).usage.cost is None
    for model in ("openai:mine", ["openai:gpt-6.1-terra", "openai:mine"]):
        with pytest.raises(ModelError, match=r"price of openai:mine.*price="):
            await Agent(model, limits=Limits(cost=1)).run("task")
    model = OpenAIModel("mine", price={"input": 2, "output": 10, "cache_read": 1})
    assert (await Agent(model, limits=Limits(cost=1)).run("task")).usage.cost == 410 / 1e6
    with pytest.raises(ValueError, match="dollars for a million"):
        OpenAIModel("mine", price={"in": 1})


async def test_a_limit_holds_in_a_nested_agent():
    inner = Agent(Priced("Never asked."), name="inner").as_tool()
    agent = Agent(Priced("<plan>answer(inner('Go.'))</plan>"), [inner], limits=Limits(cost=0.031))
    with pytest.raises(LimitExceeded, match=r"cost=0\.031") as caught:
        await agent.run("task")
    assert (caught.value.limit, caught.value.result.usage.cost) == ("cost", 0.03)


async def test_a_limit_stops_a_reply_as_it_streams():
    model = ScriptedModel(["word " * 2000])
    model.price = {"input": 0, "output": 100}
    with pytest.raises(LimitExceeded) as caught:
        await Agent(model, limits=Limits(cost=0.01)).run("task")
    assert 0.009 < caught.value.result.usage.cost <= 0.012


async def test_the_cost_and_the_model_are_the_same_after_a_resume_whatever_the_price_by_then(tmp_path):
    pay = tool(lambda: 1, name="pay", effect="write", approval=True)
    model = Priced("<plan>p = pay(); join(p)</plan>", "Paid.")
    agent = Agent(model, [pay], store=tmp_path / "runs.db")
    assert (await agent.run("task", run_id="r")).usage.cost == 0.03
    assert (await agent.run("task", run_id="r", decisions={"p": True})).usage.cost == 0.06
    model.price = {"input": 0, "output": 0}
    again = await agent.run("task", run_id="r")
    assert (again.usage.cost, again.nodes["joiner#1"].model) == (0.06, "priced")


@pytest.mark.parametrize(
    ("usage", "reasoning"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 630}, 500),
        ({"prompt_tokens": 100, "total_tokens": 630}, 529),
    ],
)
async def test_reasoning_that_is_only_in_the_total_is_counted(wire, usage, reasoning):
    """pydantic-ai, profiles/openai.py: openai_chat_completion_tokens_omit_reasoning."""
    wire.replies = [[*says("Hi."), counted(**usage)]]
    spent = (await Agent("openai:any").run("task")).usage
    assert (spent.input_tokens, spent.output_tokens, spent.reasoning_tokens) == (100, 530, reasoning)


async def test_a_total_alone_is_shared_out(wire):
    wire.replies = [[*says("Hi."), counted(total_tokens=9000)]]
    spent = (await Agent("openai:any").run("task")).usage
    assert spent.input_tokens + spent.output_tokens == 9000
    assert spent.reasoning_tokens == spent.output_tokens - 1


async def test_hidden_reasoning_is_counted_though_the_reply_runs_on_after_its_plan(wire, monkeypatch):
    monkeypatch.setattr("planstream.asking.model_stream.SECONDS_FOR_THE_COUNT", 60)
    wire.replies = [responds(reasoning_item("secret"), message_item(PLAN), message_item(TAIL))]
    result = await Agent("openai-responses:any").run("task")
    assert (result.output, result.usage.output_tokens, result.usage.reasoning_tokens) == ("1", 30, 20)


@pytest.mark.parametrize("model", ["openai:any", "anthropic:any", "pydantic-ai:anthropic:any"])
async def test_reasoning_is_estimated_when_the_count_never_comes(wire, model, monkeypatch):
    monkeypatch.setattr("planstream.asking.model_stream.SECONDS_FOR_THE_COUNT", 0)
    stall, thought = threading.Event(), "hmm " * 500
    thinking = (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": thought},
    )
    wire.replies = [
        claude(thinking, text_block(PLAN), text_block(TAIL), stall)
        if "anthropic" in model
        else [delta(reasoning_content=thought), delta(content=PLAN), delta(content=TAIL), stall]
    ]
    try:
        spent = (await Agent(model).run("task")).usage
    finally:
        stall.set()
    assert spent.output_tokens > spent.reasoning_tokens == 500
    assert spent.cached_tokens == (90 if "anthropic" in model else 0)
