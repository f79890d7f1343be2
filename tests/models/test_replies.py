"""What goes back to a provider, its own tools, its errors and its schemas. The replies are scripted."""

import json

import pytest
from pydantic import BaseModel
from pydantic_ai import WebSearchTool

from planstream import Agent, Image, ModelError, PartialOutput, Reasoning, tool
from planstream.asking import requests
from planstream.asking.output import OutputType
from planstream.models import AnthropicModel, OpenAIModel, OpenAIResponsesModel, PydanticAIModel, Source
from planstream.models.schemas import enforceable
from planstream.testing import ScriptedModel
from tests.models.rules import enforce, reply_to, signature_after
from tests.wire import (
    claude,
    delta,
    fragment,
    function_call,
    message_item,
    reasoning_item,
    responds,
    says,
    text_block,
    use_block,
)

JOIN = "<plan>\nx = add(1)\njoin(x)\n</plan>"
PAY = "<plan>\nanswer(refund(1, 5.0))\n</plan>"
HALF = "<plan>\nrefund(1, 5.0)\n"
PAGE = Source("https://mugs.example", "Mugs", "")


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(requests, "RETRY_DELAYS", (0, 0))


def thought(text, signature="s"):
    deltas = {"type": "thinking_delta", "thinking": text}, {"type": "signature_delta", "signature": signature}
    return {"type": "thinking", "thinking": "", "signature": ""}, *deltas


async def events_of(agent, kind):
    async with agent.stream("task") as run:
        return [event async for event in run if isinstance(event, kind)], run.result


async def test_claudes_blocks_go_back_in_order_in_a_resumed_run_and_a_stored_chat(wire, tmp_path):
    @tool(effect="write", approval=True)
    def pay(n: int) -> int:
        return n

    def reply(request):
        if len(request["messages"]) > 1:
            return claude(text_block("Done."))
        one, two = (thought(text, signature_after(request)) for text in ("One.", "Two."))
        first, second = use_block("x", "pay", '{"n": 1}'), use_block("y", "pay", '{"n": 2}')
        return claude(one, text_block("A."), first, two, text_block("B."), second, stop="tool_use")

    def chat():
        return Agent("anthropic:any", [pay], strategy="native", store=tmp_path / "db").chat("c")

    refusals = enforce(wire, reply)
    result = await chat().run("Pay.")
    while result.pending:
        result = await chat().run("Pay.", decisions={asked.node: True for asked in result.pending})
    await chat().run("Thanks.")
    assert (refusals, len(wire.requests)) == ([], 3)
    for request in wire.requests[1:]:
        blocks = request["messages"][1]["content"]
        told = [block.get("thinking") or block.get("text") or block["id"] for block in blocks]
        assert told == ["One.", "A.", "x", "Two.", "B.", "y"]


@pytest.mark.parametrize("strategy", ["compiler", "react"])
async def test_reasoning_and_phases_go_back_after_steps_and_after_an_answer(wire, shop, strategy):
    step = JOIN if strategy == "compiler" else "Thought: Add.\nAction: add(1)"
    said = [step, "Two.", "Bye."]
    refusals = enforce(
        wire, [responds(reasoning_item(f"r{i}"), message_item(t, "final_answer")) for i, t in enumerate(said)]
    )
    chat = Agent("openai-responses:any", shop.tools, strategy=strategy).chat()
    await chat.run("Add.")
    await chat.run("Thanks.")
    items = [item for item in wire.requests[2]["input"] if item.get("role") not in ("system", "user")]
    told = [item.get("encrypted_content") or item.get("phase") for item in items]
    assert (refusals, told) == ([], ["r0", "final_answer", "r1", "final_answer"])


@pytest.mark.parametrize("name", ["anthropic:any", "pydantic-ai:anthropic:any"])
async def test_text_that_a_hook_has_redacted_does_not_come_back_with_the_thinking(wire, shop, name):
    class Redact:
        async def wrap_model(self, request, call_next):
            for message in request.messages:
                message["content"] = message["content"].replace("Secret.", "")
            return await call_next(request)

    wire.replies = [claude(thought("Hm."), text_block(f"Secret.\n{JOIN}")), claude(text_block("Two."))]
    await Agent(name, shop.tools, hooks=[Redact()]).run("task")
    thinking, text = wire.requests[1]["messages"][1]["content"]
    assert (thinking["thinking"], text["text"].strip()) == ("Hm.", JOIN)


async def test_the_forms_that_stored_chats_have_still_go_back(wire):
    thinking, sealed = {"type": "thinking", "thinking": "Hm.", "signature": "s"}, reasoning_item("r")[0]
    old = {
        "thinking_blocks": [thinking],
        "openai_responses": {"model": "any", "reasoning": [sealed], "phase": "commentary"},
    }
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello.", **old}]
    wire.replies = lambda request: reply_to(request, "Ok.")
    for name in ("anthropic:any", "openai-responses:any"):
        await Agent(name).run("task", history=history)
    assert wire.requests[0]["messages"][1]["content"] == [thinking, {"type": "text", "text": "Hello."}]
    assert wire.requests[1]["input"][-3:-1] == [
        sealed,
        {"role": "assistant", "content": "Hello.", "phase": "commentary"},
    ]


@pytest.mark.parametrize("api", ["openai-responses", "pydantic-ai:openai-responses"])
@pytest.mark.parametrize(
    ("items", "output"),
    [
        ([("From memory.", "commentary"), ("Paris.", "final_answer")], "Paris."),
        ([("Paris.", "commentary")], "Paris."),
        ([("<plan>\nanswer(add(1))\n</plan>", "commentary"), ("I will add.", "final_answer")], "2"),
    ],
)
async def test_commentary_is_no_part_of_an_answer_but_may_hold_the_plan(wire, shop, api, items, output):
    wire.replies = [responds(*(message_item(*item) for item in items))]
    assert (await Agent(f"{api}:any", shop.tools).run("task")).output == output


@pytest.mark.parametrize("second", ["llama-3.3-70b", "deepseek-v4-flash", "gemini-3-pro"])
@pytest.mark.parametrize("is_signed", [True, False])
async def test_a_fallback_gets_the_history_that_it_accepts(wire, shop, second, is_signed):
    signed = {"extra_content": {"google": {"thought_signature": "theirs"}}} if is_signed else {}
    call = [fragment("add", '{"a": 1}', index=0, id="x", **signed), delta("tool_calls")]
    refusals = enforce(
        wire, [[delta(reasoning_content="theirs")] * is_signed + call, (403, "No."), says("Two.")]
    )
    result = await Agent(["openai:first", f"openai:{second}"], shop.tools, strategy="native").run("task")
    assert (result.output, refusals) == ("Two.", [])
    assert [str(request).count("theirs") for request in wire.requests] == [0, 2 * is_signed, 0]


SEARCH = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}}
SEARCHING = SEARCH, {"type": "input_json_delta", "partial_json": '{"query": "mugs"}'}
FOUND = ({"type": "web_search_tool_result", "tool_use_id": "srv", "content": []},)
CITED = {
    "type": "web_search_result_location",
    "url": PAGE.url,
    "title": "Mugs",
    "cited_text": "",
    "encrypted_index": "e",
}


def searcher(api, text):
    """A model that can search, and its scripted replies, in which it does and then says `text`."""
    note = {"url": PAGE.url, "title": "Mugs", "start_index": 0, "end_index": 1}
    if api == "chat":
        cited = delta(annotations=[{"type": "url_citation", "url_citation": note}])
        return OpenAIModel("any", web_search_options={}), [[cited, *says(text)]]
    if api == "responses":
        search = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}, {}, "", []
        message = message_item(text)
        message[0]["content"][0]["annotations"] = [{"type": "url_citation", **note}]
        return OpenAIResponsesModel("any", tools=[{"type": "web_search"}]), [responds(search, message)]
    start, words = text_block(text)
    cited = start, {"type": "citations_delta", "citation": CITED}, words
    replies = [claude(SEARCHING, stop="pause_turn"), claude(FOUND, cited)]
    if api == "bridge":
        return PydanticAIModel("anthropic:any", native_tools=[WebSearchTool()]), replies
    return AnthropicModel("any", tools=[{"type": "web_search_20250305", "name": "web_search"}]), replies


SEARCHERS = pytest.mark.parametrize("api", ["chat", "responses", "anthropic", "bridge"])


@SEARCHERS
async def test_a_providers_tool_is_offered_beside_the_agents_and_its_sources_are_kept(wire, shop, api):
    model, replies = searcher(api, "Forty.")
    refusals = enforce(wire, replies)
    result = await Agent(model, shop.tools, strategy="native").run("task")
    assert (result.output, result.sources, refusals) == ("Forty.", [PAGE], [])
    assert all(name in json.dumps(wire.requests[0]) for name in ("web_search", "get_order"))
    if wire.requests[1:]:  # it paused
        assert wire.requests[1]["messages"][-1]["content"][0]["input"] == {"query": "mugs"}
        assert (result.usage.input_tokens, result.usage.output_tokens) == (200, 60)


@SEARCHERS
async def test_a_write_after_a_providers_search_needs_approval_even_when_resumed(wire, shop, tmp_path, api):
    model, wire.replies = searcher(api, PAY)
    agent = Agent(model, shop.tools, store=tmp_path / "db")
    for _ in range(2):
        result = await agent.run("task", run_id="r")
        assert ([asked.kind for asked in result.pending], shop.writes) == (["untrusted"], [])
    for _ in range(2):
        done = await agent.run("task", run_id="r", decisions={result.pending[0].node: True})
        assert (done.sources, shop.writes) == ([PAGE], [["refund", 1, 5.0]])


@pytest.mark.parametrize("api", ["responses", "anthropic"])
async def test_a_search_goes_back_with_the_plan_that_followed_it(wire, shop, api):
    model, replies = searcher(api, JOIN)
    refusals = enforce(wire, lambda request: replies.pop(0) if replies else reply_to(request, "Two."))
    assert ((await Agent(model, shop.tools).run("task")).output, refusals) == ("Two.", [])
    history = json.dumps(wire.requests[-1].get("input") or wire.requests[-1]["messages"])
    assert 0 < history.index("web_search") < history.index("join(x)")


async def test_a_search_that_is_not_used_holds_no_write_and_endless_pauses_end(wire, shop):
    model, _ = searcher("anthropic", "")
    wire.replies = [claude(text_block(PAY))]
    await Agent(model, shop.tools).run("task")
    assert shop.writes == [["refund", 1, 5.0]]
    wire.replies = lambda request: claude(SEARCHING, stop="pause_turn")
    with pytest.raises(ModelError, match="pause_turn"):
        await Agent(model).run("task")


async def test_a_reminder_of_the_time_holds_no_write_and_a_calls_namespace_goes_back(wire, shop):
    call = function_call("x", "refund", '{"order_id": 1, "amount": 5}')
    call[0]["namespace"] = "shop"
    wire.replies = [
        responds(({"type": "current_time_reminder"}, {}, "", []), call),
        responds(message_item("Ok.")),
    ]
    await Agent("openai-responses:any", shop.tools, strategy="native").run("task")
    assert (shop.writes, wire.requests[1]["input"][-2]["namespace"]) == ([["refund", 1, 5.0]], "shop")


BLOCKED = {"code": "misalignment_policy_violation", "message": "Blocked."}
STOPS = {
    "failed": [{"type": "response.failed", "response": {"status": "failed", "error": BLOCKED, "output": []}}],
    "nested": [{"type": "error", "error": BLOCKED}],
    "flat": [{"type": "error", **BLOCKED}],
}


@pytest.mark.parametrize("api", ["openai-responses", "pydantic-ai:openai-responses"])
@pytest.mark.parametrize("strategy", ["compiler", "native", "reflexion"])
@pytest.mark.parametrize("stop", [*STOPS, "status"])
async def test_a_safety_stop_ends_the_run_with_no_retry_no_fallback_and_no_write(
    wire, shop, api, strategy, stop
):
    item = (
        function_call("x", "refund", '{"order_id": 1, "amount": 5}')
        if strategy == "native"
        else message_item(HALF)
    )
    wire.replies = [responds(item)[:-1] + STOPS[stop] if stop in STOPS else (403, "", {"error": BLOCKED})]
    with pytest.raises(ModelError, match="Blocked") as caught:
        await Agent([f"{api}:any", "openai:other"], shop.tools, strategy=strategy).run("task")
    assert (len(wire.requests), shop.writes, caught.value.transient) == (1, [], False)


@pytest.mark.parametrize("name", ["openai-chat:any", "ollama:any", "an object"])
async def test_half_a_plan_through_the_bridge_runs_no_write(wire, shop, monkeypatch, name):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    monkeypatch.setenv("OLLAMA_BASE_URL", wire.url)
    own = OpenAIChatModel("any", provider=OpenAIProvider(base_url=wire.url))
    wire.replies = [[delta(content=HALF)], says("Nothing was paid.")]
    result = await Agent(own if name == "an object" else f"pydantic-ai:{name}", shop.tools).run("task")
    assert (result.output, shop.writes) == ("Nothing was paid.", [])


@pytest.mark.parametrize(
    "name", ["openai:any", "anthropic:any", "pydantic-ai:openai-chat:any", ["openai:a", "openai:b"]], ids=str
)
@pytest.mark.parametrize(
    ("status", "code", "transient"),
    [
        (429, "rate_limit_exceeded", True),
        (503, "", True),
        (429, "insufficient_quota", False),
        (401, "", False),
    ],
)
async def test_an_error_says_whether_to_try_later_and_the_run_then_goes_on(
    wire, tmp_path, name, status, code, transient
):
    wire.replies = lambda request: (status, "", {"error": {"message": "No.", "code": code}})
    agent = Agent(name, store=tmp_path / "db")
    with pytest.raises(ModelError) as caught:
        await agent.run("task", run_id="r")
    wire.replies = lambda request: reply_to(request, "Hi.")
    assert (caught.value.transient, (await agent.run("task", run_id="r")).output) == (transient, "Hi.")


@pytest.mark.parametrize("name", ["openai:any", "pydantic-ai:openai-chat:any"])
@pytest.mark.parametrize(
    ("status", "error"),
    [
        (413, {"message": "Request exceeds the maximum size"}),
        (400, {"code": "context_length_exceeded", "message": "Please reduce the length of the messages."}),
        (400, {"message": "This model's maximum prompt length is 8000"}),
        (400, {"message": "Your request exceeded model token limit: 8000"}),
        (400, {"code": "1261", "message": "Prompt exceeds max length"}),
        (400, {"message": "Range of input length should be [1, 8000]"}),
    ],
)
async def test_a_refusal_for_length_is_met_with_a_shorter_request(wire, name, status, error):
    wire.replies = lambda request: (
        (status, "", {"error": error}) if "old " * 99 in str(request) else says("Hi.")
    )
    history = [{"role": "user", "content": "old " * 3000}, {"role": "assistant", "content": "Noted."}]
    assert (await Agent(name).run("task", history=history)).output == "Hi."


async def test_deepseeks_cache_hits_are_counted(wire):
    usage = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_cache_hit_tokens": 90}
    wire.replies = [[*says("Hi."), {"choices": [], "usage": usage}]]
    assert (await Agent("openai:any").run("task")).usage.cached_tokens == 90


@pytest.mark.parametrize("name", ["anthropic:any", "openai:any", "openai-responses:any"])
async def test_a_tools_image_that_no_provider_takes_is_told_in_words(wire, name):
    def draw() -> list[Image]:
        return [Image(b"<svg/>", "image/svg+xml"), Image(b"png")]

    enforce(
        wire, lambda r: reply_to(r, "Drawn." if wire.requests[1:] else "<plan>\nc = draw()\njoin(c)\n</plan>")
    )
    assert (await Agent(name, [draw]).run("task")).output == "Drawn."
    sent = json.dumps(wire.requests[1])
    assert ("image/svg+xml cannot be shown" in sent, "PHN2Zy8+" in sent, "cG5n" in sent) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize(
    "name", ["openai:any", "openai-responses:any", "anthropic:any", "pydantic-ai:anthropic:any"]
)
async def test_reasoning_is_an_event(wire, name):
    summary = *reasoning_item("r")[:2], "reasoning_summary_text", ["Hm."]
    replies = {
        "openai:any": [delta(reasoning="Hm."), *says("Hi.")],
        "openai-responses:any": responds(summary, message_item("Hi.")),
    }
    wire.replies = [replies.get(name) or claude(thought("Hm."), text_block("Hi."))]
    events, result = await events_of(Agent(name), Reasoning)
    assert ([(event.node in result.nodes, event.text) for event in events], result.output) == (
        [(True, "Hm.")],
        "Hi.",
    )


class Item(BaseModel):
    name: str
    tags: list[str] = []


class Tree(BaseModel):
    children: list["Tree"]


class Counts(BaseModel):
    by_name: dict[str, int]


@pytest.mark.parametrize("strategy", ["compiler", "native"])
async def test_a_typed_answer_is_heard_as_it_grows(wire, shop, strategy):
    pieces = ["```json\n", '{"name": "Mu', 'g", "ta', 'gs": ["a"]}', "\n```"]
    wire.replies = [[*(delta(content=piece) for piece in pieces), delta("stop")]]
    events, result = await events_of(
        Agent("openai:any", shop.tools, output_type=Item, strategy=strategy), PartialOutput
    )
    assert [event.value for event in events] == [{"name": "Mu"}, {"name": "Mug"}, result.output.model_dump()]


async def ask_for_it(scope, task):
    return await scope.ask("Name it.", task.output, task=task)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("openai:any", "response_format"),
        ("openai-responses:any", "text"),
        ("anthropic:claude-sonnet-5-5", "output_config"),
        ("pydantic-ai:openai-chat:gpt-4o", "response_format"),
    ],
)
async def test_a_schema_goes_to_the_provider_and_is_left_out_if_refused(wire, name, key):
    refusals = enforce(wire, lambda request: reply_to(request, '{"name": "Mug"}'))
    agent = Agent(name, output_type=Item, strategy=ask_for_it)
    assert ((await agent.run("task")).output, refusals) == (Item(name="Mug"), [])
    assert '"tags"' in json.dumps(wire.requests[0][key])
    wire.replies = lambda r: (
        (400, "This json_schema is unavailable") if key in r else reply_to(r, '{"name": "Cap"}')
    )
    assert (await agent.run("task")).output == Item(name="Cap")


@pytest.mark.parametrize("kind", [Tree, Counts, list[Item], dict, int])
def test_a_schema_that_a_provider_would_narrow_is_not_sent(kind):
    assert enforceable(OutputType(kind).schema) is None


async def test_a_joiner_that_may_ask_for_a_new_plan_is_held_to_no_schema(shop):
    model = ScriptedModel(["x = add(1)\njoin(x)", '{"name": "Mug"}'])
    await Agent(model, shop.tools, output_type=Item, strategy="llmcompiler").run("task")
    assert ("REPLAN" in str(model.requests[1].messages), model.requests[1].schema) == (True, None)
