"""Native tool calls, through the real SDKs, from a scripted loopback server."""

import json
import threading

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from planstream import Agent, CallStarted, Image, LimitExceeded, Limits, ModelError, tool
from planstream.models.assembly import Assembler
from planstream.strategies import Native
from tests.wire import DROP, assert_acceptable, claude, delta, fragment, says, text_block, use_block

END = delta("tool_calls")
A, B = '{"query": "a"}', '{"query": "b}\\""}'
QUIRKS = {
    "as documented": [
        fragment("search", "", index=0, id="x"),
        fragment(None, A[:5], index=0),
        fragment(None, A[5:], index=0),
        fragment("search", B, index=1, id="y"),
    ],
    "no index": [fragment("search", A[:5], id="x"), fragment(None, A[5:]), fragment("search", B, id="y")],
    "one index, different ids": [
        fragment("search", A, index=0, id="x"),
        fragment("search", B, index=0, id="y"),
    ],
    "blank ids": [fragment("search", A, index=0, id=""), fragment("search", B, index=0, id="")],
    "repeated ids": [fragment("search", A, index=0, id="x"), fragment("search", B, index=1, id="x")],
    "no label at all": [fragment("search", A), fragment("search", B[:3]), fragment("", B[3:])],
    "arguments as an object": [
        fragment("search", json.loads(A), index=0),
        fragment("search", json.loads(B), index=1),
    ],
    "empty choices and empty text": [
        {"choices": []},
        delta(content=""),
        fragment("search", A, index=0, id="x"),
        {"choices": [{"index": 0}]},
        fragment("search", B, index=1, id="y"),
    ],
    "interleaved": [
        fragment("search", A[:5], index=0, id="x"),
        fragment("search", B[:14], index=1, id="y"),
        fragment(None, A[5:], index=0),
        fragment(None, B[14:], index=1),
    ],
    "interleaved by id alone": [
        fragment("search", A[:5], id="x"),
        fragment("search", B[:5], id="y"),
        fragment(None, A[5:], id="x"),
        fragment(None, B[5:], id="y"),
    ],
    "a call sent twice": [
        *[fragment("search", A, index=0, id="x")] * 2,
        fragment("search", B, index=1, id="y"),
    ],
    "the label on every fragment": [
        *(fragment("search", part, index=0, id="x") for part in (A[:5], A[5:], "")),
        *(fragment("search", part, index=1, id="y") for part in (B[:5], B[5:], "")),
    ],
}


@pytest.mark.parametrize("chunks", QUIRKS.values(), ids=QUIRKS)
async def test_each_quirk_gives_the_same_two_calls(chunks, wire, shop):
    wire.replies = [[*chunks, END], says("Done.")]
    result = await Agent("openai:any", shop.tools, strategy="native").run("task")
    assert [m["content"] for m in wire.requests[1]["messages"] if m["role"] == "tool"] == ["<a>", '<b}">']
    assert (result.output, result.usage.tool_calls) == ("Done.", 2)
    assert result.usage.output_tokens > 0  # estimated: the server sent no usage
    assert_acceptable(result.messages)


@given(st.dictionaries(st.text('{}"\\a', max_size=4), st.text('{}"\\a', max_size=6)), st.data())
def test_a_call_is_complete_at_its_last_character_whatever_the_fragments(arguments, data):
    calls, text = Assembler(), json.dumps({"outer": arguments})
    assert calls.add(0, "x", "f", "") == []
    rest = text
    while len(rest) > 1:
        size = data.draw(st.integers(1, len(rest) - 1))
        assert calls.add(0, None, None, "") == []
        assert calls.add(0, None, None, rest[:size]) == []
        rest = rest[size:]
    assert [use.arguments for use in calls.add(0, None, None, rest)] == [text]


@pytest.mark.parametrize("model", ["openai:any", "anthropic:any", "pydantic-ai:openai-chat:any"])
async def test_the_first_tool_starts_before_the_second_calls_arguments_are_sent(model, wire):
    started = threading.Event()

    @tool(name="web.search", effect="read")
    def search(query: str) -> str:
        started.set()
        return query

    def reply(request):
        name = request["tools"][0].get("function", request["tools"][0])["name"]
        assert "." not in name
        if len(wire.requests) > 1:
            return claude(text_block("Done.")) if "anthropic" in model else says("Done.")
        if "anthropic" in model:
            return claude(
                use_block("x", name, A[:4], A[4:]), started, use_block("y", name, B), stop="tool_use"
            )
        return [fragment(name, A, index=0, id="x"), started, fragment(name, B, index=1, id="y"), END]

    wire.replies = reply
    result = await Agent(model, [search], strategy="native").run("task")
    assert (result.output, result.usage.tool_calls, result.usage.model_calls) == ("Done.", 2, 2)
    assert 'b}\\"' in json.dumps(wire.requests[1]["messages"][-1])


async def test_bad_calls_get_errors_and_hold_back_the_turns_writes(wire, shop):
    calls = [
        ("add", '{"a": 1}'),
        ("ser ch", A),
        ("add", '{"a": "x"}'),
        ("refund", '{"order_id": 1, "amount": 2}'),
    ]
    calls += [("add", "[1]"), ("add", '{"a": ')]
    wire.replies = [
        [*(fragment(*call, index=i, id=str(i)) for i, call in enumerate(calls)), END],
        says("Sorry."),
    ]
    result = await Agent("openai:any", shop.tools, strategy="native").run("task")
    results = [message["content"] for message in result.messages if message["role"] == "tool"]
    expected = [
        "2",
        "Did you mean 'search'",
        "valid integer",
        "Not run",
        "not a JSON object",
        "not a JSON object",
    ]
    assert all(part in text for part, text in zip(expected, results, strict=True)), results
    assert shop.writes == []
    assert_acceptable(result.messages)


async def test_a_later_turn_makes_its_calls_afresh_under_ids_of_their_own(wire, shop):
    turn = [fragment("broken", "", index=0, id="a"), END]
    pay = [fragment("refund", '{"order_id": 1, "amount": 2}', index=0, id="b"), END]
    poll = [fragment("get_stock", '{"sku": "mug"}', index=0, id="c"), END]
    wire.replies = [turn, poll, poll, pay, pay, says("Done.")]
    result = await Agent("openai:any", shop.tools, strategy="native").run("task")
    assert (result.usage.tool_calls, shop.writes) == (5, [["refund", 1, 2.0]] * 2)
    assert result.messages[2]["content"] == "Error: ConnectionError: service is down"
    assert len({message["tool_call_id"] for message in result.messages if message["role"] == "tool"}) == 5


async def test_a_later_turn_does_not_repeat_a_write_that_failed(wire):
    charges = []

    @tool(effect="write")
    def charge():
        charges.append(1)
        raise TimeoutError

    wire.replies = [[fragment("charge", "{}", index=0, id="a"), END]] * 3 + [says("Sorry.")]
    result = await Agent("openai:any", [charge], strategy="native").run("task")
    assert charges == [1]
    assert (
        "it was not called, because this same write was started as charge#1" in result.messages[-2]["content"]
    )


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_write_with_no_arguments_keeps_its_place(wire, provider):
    cart = ["old"]
    tools = [
        tool(lambda: cart.clear(), name="clear", effect="write"),
        tool(lambda query: cart.append(query), name="add", effect="write"),
    ]
    wire.replies = {
        "openai": [
            [fragment("clear", "", index=0, id="x"), fragment("add", A, index=1, id="y"), END],
            says("Ok."),
        ],
        "anthropic": [
            claude(use_block("x", "clear", ""), use_block("y", "add", A)),
            claude(text_block("Ok.")),
        ],
    }[provider]
    await Agent(f"{provider}:any", tools, strategy="native").run("task")
    assert cart == ["a"]


async def test_signed_thinking_survives_a_stream_that_breaks(wire, shop):
    thinking = ({"type": "thinking", "thinking": "Hm.", "signature": "sig"},)
    wire.replies = [[*claude(thinking, use_block("x", "search", A))[:-2], DROP], claude(text_block("Ok."))]
    await Agent("anthropic:any", shop.tools, strategy="native").run("task")
    assert wire.requests[1]["messages"][1]["content"][0] == thinking[0]


async def test_a_broken_stream_keeps_finished_calls_and_runs_no_write_or_half_call(wire, shop):
    pay = fragment("refund", '{"order_id": 1, "amount": 2}', index=1, id="y")
    wire.replies = [
        [fragment("search", A, index=0, id="x"), pay, fragment("search", B[:5], index=2, id="z"), DROP],
        [pay, END],
        says("Done."),
    ]
    result = await Agent("openai:any", shop.tools, strategy="native").run("task")
    assert (result.output, result.usage.tool_calls, shop.writes) == ("Done.", 2, [["refund", 1, 2.0]])
    assert_acceptable(result.messages)


@pytest.mark.parametrize("how", ["cancel", "limit", "server"])
async def test_messages_are_an_acceptable_history_however_the_run_ends(how, wire):
    @tool(effect="read")
    async def search(query: str) -> str:
        if how == "cancel":
            await anyio.sleep_forever()
        return query

    wire.replies = [
        [fragment("search", A, index=0, id="x"), fragment("search", B, index=1, id="y"), END],
        (400, "No."),
    ]
    agent = Agent(
        "openai:any", [search], strategy="native", limits=Limits(tool_calls=1 if how == "limit" else 9)
    )
    try:
        async with agent.stream("task") as run:
            async for event in run:
                if how == "cancel" and isinstance(event, CallStarted) and event.node == "search#2":
                    break
        messages = run.result.messages
    except (LimitExceeded, ModelError) as error:
        messages = error.result.messages
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "tool"]
    assert_acceptable(messages)


async def test_signatures_go_back_to_openai_style_servers(wire, shop):
    signed = {"google": {"thought_signature": "sig"}}
    thought = {"type": "reasoning.text", "index": 0}
    wire.replies = [
        [
            delta(reasoning_details=[{**thought, "text": "Let "}]),
            delta(reasoning_details=[{**thought, "text": "me.", "signature": "s"}]),
            fragment("search", A, index=0, id="x"),
            fragment(index=0, extra_content=signed),
            delta("stop"),
        ],
        says("Done."),
    ]
    await Agent("openai:any", shop.tools, strategy="native").run("task")
    sent = wire.requests[1]["messages"][1]
    assert sent["tool_calls"][0]["extra_content"] == signed
    assert sent["reasoning_details"] == [{**thought, "text": "Let me.", "signature": "s"}]


async def test_thinking_goes_back_to_anthropic_and_a_turns_results_are_one_message(wire):
    def photo() -> dict:
        return {"picture": Image(b"png")}

    thinking = (
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Hm."},
        {"type": "signature_delta", "signature": "sig"},
    )
    wire.replies = [
        claude(
            thinking, text_block(""), use_block("x", "photo", ""), use_block("y", "photo"), stop="tool_use"
        ),
        claude(text_block("A cat.")),
    ]
    await Agent("anthropic:any", [photo], strategy="native").run("task")
    _, calls, results = wire.requests[1]["messages"]
    assert calls["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    assert [block["type"] for block in calls["content"]] == ["thinking", "tool_use", "tool_use"]
    assert [block["type"] for block in results["content"]] == ["tool_result"] * 2 + ["text", "text", "image"]
    assert results["content"][-1]["source"] == {"type": "base64", "media_type": "image/png", "data": "cG5n"}


async def test_a_typed_answer_is_repaired(wire):
    class Total(BaseModel):
        euros: int

    wire.replies = [says("Five."), says('{"euros": 5}')]
    assert (await Agent("openai:any", strategy="native", output_type=Total).run("task")).output == Total(
        euros=5
    )


async def test_a_native_history_can_go_on_under_the_compiler_which_takes_native_calls_too(wire, shop):
    call = [fragment("search", A, index=0, id="x"), END]
    wire.replies = [call, says("First."), call, says("Second.")]
    first = await Agent("openai:any", shop.tools, strategy="native").run("one")
    second = await Agent("openai:any", shop.tools).run("two", history=first.messages)
    assert (second.output, second.nodes["search#1"].value) == ("Second.", "<a>")
    assert {message["role"] for message in wire.requests[2]["messages"]} == {"system", "user", "assistant"}


async def test_with_many_tools_it_can_ask_for_more(wire, shop):
    wire.replies = [
        [fragment("find_more_tools", '{"query": "pay money back"}', index=0, id="x"), END],
        says("Ok."),
    ]
    await Agent("openai:any", shop.tools, strategy=Native(max_tools=2)).run("price of an item")
    first, second = ([spec["function"]["name"] for spec in request["tools"]] for request in wire.requests)
    assert (first[0], len(first), second[2:]) == ("get_price", 3, ["refund", "find_more_tools"])
