"""Each provider's rules, through its real SDK. `rules.py` enforces them, and gives their sources."""

import json
import re
import warnings
from contextlib import nullcontext
from pathlib import Path

import pytest
from pydantic import BaseModel

from benchmarks.player import Player
from planstream import Agent, Limits, ModelError, PlanError, Tool, tool
from planstream.asking import requests
from planstream.models import AnthropicModel, OpenAIResponsesModel, ToolUse
from planstream.models.anthropic_settings import completed
from planstream.testing import ScriptedModel
from tests.models.rules import STALE, as_request, enforce, reply_to, signature_after
from tests.strategies.conformance import ALL, REFUND, WITH_TOOLS, Desk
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

README = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
(NAMED,) = set(re.findall(r"(?:openai|anthropic)[\w-]*:[\w.-]*\w", README))
EVERY_API = ["openai:any", "openai-responses:any", "anthropic:any", "pydantic-ai:openai-chat:any"]
PAY = "<plan>\nrefund(1, 5.0)\n"
END = delta("tool_calls")


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(requests, "RETRY_DELAYS", (0, 0))


def in_turn(*replies):
    left = list(replies)
    return lambda request: reply_to(request, left.pop(0))


@pytest.mark.parametrize("strategy", ALL)
async def test_the_model_that_the_readme_names_works_under_every_strategy(wire, strategy):
    desk, player = Desk(), Player(REFUND)
    refusals = enforce(wire, lambda request: reply_to(request, player(as_request(request))))
    result = await Agent(NAMED, desk.tools, strategy=strategy).run(REFUND.task)
    assert (result.output, refusals) == (REFUND.answer, [])
    assert desk.refunds == [(5120, 54)] * (strategy in WITH_TOOLS)
    assert result.usage.cost > 0


async def test_tools_that_chat_completions_refuses_are_an_error_that_names_the_other_api(wire, shop):
    enforce(wire, [])
    with pytest.raises(ModelError, match="Name the model as openai-responses:NAME"):
        await Agent("openai:gpt-6.1-terra", shop.tools, strategy="native").run("task")


async def test_encrypted_reasoning_and_the_phase_go_back_to_their_own_model_alone(wire, shop):
    first = responds(
        reasoning_item("secret"),
        message_item("Looking.", "commentary"),
        function_call("x", "add", '{"a": 1}'),
    )
    enforce(wire, [first, responds(message_item("Two.")), responds(message_item("Ok.")), says("Ok.")])
    model = OpenAIResponsesModel("any", reasoning_effort="low")
    result = await Agent(model, shop.tools, strategy="native").run("task")
    assert wire.requests[1]["input"][-4:] == [
        {"type": "reasoning", "summary": [], "encrypted_content": "secret"},
        {"role": "assistant", "content": "Looking.", "phase": "commentary"},
        {"type": "function_call", "call_id": "x", "name": "add", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "x", "output": "2"},
    ]
    assert (wire.requests[1]["store"], wire.requests[1]["reasoning"]) == (False, {"effort": "low"})
    for other in ("openai-responses:other", "openai:any"):
        await Agent(other, shop.tools, strategy="native").run("more", history=result.messages)
        assert "secret" not in json.dumps(wire.requests[-1])


async def test_items_that_come_only_whole_are_read(wire, shop):
    replies = [
        responds(function_call("x", "add", '{"a": 1}')),
        responds(message_item("A."), message_item("B.")),
    ]
    wire.replies = [[e for e in reply if not e["type"].endswith(("delta", "added"))] for reply in replies]
    result = await Agent("openai-responses:any", shop.tools, strategy="native").run("task")
    assert (result.output, result.messages[2]["content"]) == ("A.\n\nB.", "2")


# The reasons are from openai's types/responses/response.py and anthropic's types/stop_reason.py. vLLM sends
# "abort", and DeepSeek "insufficient_system_resource".
ENDINGS = [
    ("openai", [delta(content=PAY), delta("abort")], "abort"),
    ("openai", [delta("abort", content=PAY), delta("stop")], "abort"),
    ("openai", [delta(content=PAY), delta("insufficient_system_resource")], "insufficient"),
    ("openai", [delta(content=PAY), delta("model_length")], "length limit"),
    ("openai", [delta(content=PAY), delta("stop", content=[{"type": "image_url"}])], "not text"),
    ("anthropic", claude(text_block(PAY), stop="pause_turn"), "pause_turn"),
    ("anthropic", claude(text_block(PAY), stop="schema_enforcement_failed"), "schema_enforcement"),
    ("openai-responses", responds(message_item(PAY), incomplete="max_output_tokens"), "length limit"),
    ("openai-responses", responds(message_item(PAY), incomplete="content_filter"), "refused"),
    ("openai-responses", responds(message_item(PAY), incomplete="reasoning_deadline_exceeded"), "deadline"),
    ("openai-responses", responds(message_item(PAY), error="sk-secret is void"), r"\[key\] is void"),
    ("openai-responses", responds(message_item(PAY))[:-1], "ended before"),
    ("pydantic-ai:openai-chat", [delta(content=PAY), delta("abort")], "abort"),
    ("pydantic-ai:openai-responses", responds(message_item(PAY))[:-1], "incomplete"),
    ("pydantic-ai:openai-responses", responds(message_item(PAY), incomplete="max_messages"), "max_messages"),
    ("pydantic-ai:anthropic", claude(text_block(PAY), stop="pause_turn"), "ended before"),
    ("pydantic-ai:anthropic", claude(text_block(PAY))[:-2], "incomplete"),
]


@pytest.mark.parametrize(("provider", "reply", "message"), ENDINGS, ids=[f"{e[0]} {e[2]}" for e in ENDINGS])
async def test_a_reason_that_is_not_known_to_mean_whole_runs_no_write(wire, shop, provider, reply, message):
    wire.replies = [reply]
    with pytest.raises((ModelError, PlanError), match=message):
        await Agent(f"{provider}:any", shop.tools, limits=Limits(replans=0)).run("task")
    assert shop.writes == []


@pytest.mark.parametrize(
    "ending", [delta("eos"), delta("STOP"), {"choices": [], "usage": {"total_tokens": 9}}]
)
async def test_other_words_for_a_whole_reply_are_taken_as_is_a_last_count(wire, shop, ending):
    wire.replies = [[delta(content=PAY), ending], says("Done.")]
    await Agent("openai:any", shop.tools).run("task")
    assert shop.writes == [["refund", 1, 5.0]]


async def test_text_in_a_list_of_parts_is_read_and_thinking_there_is_not(wire):
    """pydantic-ai, models/openai: split_content_parts."""
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}
    wire.replies = [[delta(content=[thinking, {"type": "text", "text": "Not "}]), *says("safe.")]]
    result = await Agent("openai:any", strategy="native").run("task")
    assert (result.output, result.usage.reasoning_tokens) == ("Not safe.", 1)


A, B = '{"folder": "a"}', '{"folder": "b"}'
FRAGMENTS = {
    "a placeholder": (["{}", A], ["a"]),
    "a placeholder in the same fragment": (["{}" + A[:4], A[4:]], ["a"]),
    "null, then arguments": (["null", A], ["a"]),
    "null": (["null"], ["ALL"]),
    "empty": (["{", " }"], ["ALL"]),
    "a second call": ([A, B], ["a", "b"]),
    "a second call in the same fragment": ([A + B], ["a", "b"]),
    "the same again": ([A, A, "{}", "\n"], ["a"]),
    "more arguments": ([A, '{"dry": true}'], []),
    "a tail": ([A, ', "dry": true}'], []),
}


@pytest.mark.parametrize("model", ["openai:any", "openai-responses:any", "anthropic:any"])
@pytest.mark.parametrize(("parts", "expected"), FRAGMENTS.values(), ids=FRAGMENTS)
async def test_no_fragment_of_a_call_is_dropped(wire, model, parts, expected):
    purged = []

    @tool(effect="write")
    async def purge(folder: str = "ALL", dry: bool = False) -> None:
        purged.append(folder)

    first = {
        "openai:any": [fragment("purge", index=0, id="x"), *(fragment(None, p, index=0) for p in parts), END],
        "openai-responses:any": responds(function_call("x", "purge", *parts)),
        "anthropic:any": claude(use_block("x", "purge", *parts), stop="tool_use"),
    }[model]
    enforce(wire, lambda request: reply_to(request, "Done.") if wire.requests[1:] else first)
    result = await Agent(model, [purge], strategy="native").run("task")
    assert purged == expected
    assert expected or "not a JSON object" in result.messages[-2]["content"]


async def test_a_call_in_the_old_form_runs_and_one_with_no_name_is_an_error(wire, shop):
    old = [delta(function_call={"name": "add", "arguments": '{"a": 1}'}), delta("function_call")]
    wire.replies = [old, [delta(content="Next."), fragment(None, A, index=0), END], says("Done.")]
    result = await Agent("openai:any", shop.tools, strategy="native").run("task")
    assert (result.messages[2]["content"], result.output) == ("2", "Done.")
    assert "not the name of its tool" in result.messages[-2]["content"]


async def test_an_object_sent_as_a_string_is_parsed_only_where_no_string_fits():
    class Slot(BaseModel):
        day: int

    def book(slot: Slot | None, seats: list[int], note: str | dict) -> list:
        return [slot.day, seats, note]

    arguments = json.dumps({"slot": '{"day": 3}', "seats": "[1]", "note": "{}"})
    result = await Agent(ScriptedModel([[ToolUse("book", arguments)], "Ok."]), [book], strategy="native").run(
        "task"
    )
    assert json.loads(result.messages[2]["content"]) == [3, [1], "{}"]


@pytest.mark.parametrize("model", EVERY_API)
async def test_tuples_and_unions_at_the_top_are_rewritten_and_still_checked(wire, model):
    def pin(at: tuple[int, str], tags: list) -> str:
        return repr(at)

    by = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "email")]
    schema = {"anyOf": by, "properties": {"span": {"type": "array"}}}

    async def call(**given):
        return sorted(given)

    tools = [tool(pin, effect="read"), Tool.from_schema("find", "Finds.", schema, call, effect="read")]
    calls = [("pin", '{"at": [1, "a"], "tags": []}'), ("find", '{"email": "e"}')]
    calls += [("pin", '{"at": ["a", 1], "tags": []}'), ("find", "{}")]
    refusals = enforce(wire, in_turn([ToolUse(*call) for call in calls], "Done."))
    result = await Agent(model, tools, strategy="native").run("task")
    results = [message["content"] for message in result.messages[2:6]]
    assert (refusals, results[:2]) == ([], ["(1, 'a')", '["email"]'])
    assert all(text.startswith("Error:") for text in results[2:]), results
    told = json.dumps(wire.requests[0]["tools"])
    assert "(id) or (email)" in told
    assert "Its items, in order" in told


@pytest.mark.parametrize(
    ("settings", "refused"),
    [({}, 1), ({"thinking": {"type": "adaptive"}}, 1), ({"thinking": {"type": "between_tools"}}, 2)],
)
async def test_thinking_that_is_bound_to_its_prefix_survives_a_changed_prefix(wire, shop, settings, refused):
    def reply(request):
        if len(request["messages"]) > 1:
            return claude(text_block("Ok."))
        thinking = ({"type": "thinking", "thinking": "Hm.", "signature": signature_after(request)},)
        return claude(thinking, use_block("x", "add", '{"a": 1}'), stop="tool_use")

    refusals, model = enforce(wire, reply), AnthropicModel("claude-sonnet-5-5", **settings)
    first = await Agent(model, shop.tools, strategy="native").run("task")
    assert (refusals, wire.requests[1]["messages"][1]["content"][0]["thinking"]) == ([], "Hm.")
    changed = Agent(model, shop.tools, strategy="native", instructions="Be brief.")
    for _ in range(2):
        assert (await changed.run("more", history=first.messages)).output == "Ok."
    assert refusals == [STALE] * refused


@pytest.mark.parametrize(
    ("name", "settings", "sent"),
    [
        ("claude-haiku-4-5", {"temperature": 0.2}, {"max_tokens": 8192, "temperature": 0.2}),
        (
            "claude-haiku-4-5",
            {"thinking": {"type": "enabled", "budget_tokens": 10_000}},
            {"max_tokens": 18_192},
        ),
        ("claude-sonnet-4-6", {"thinking": {"type": "adaptive"}}, {"max_tokens": 32_000}),
        ("us.anthropic.claude-opus-5-5", {}, {"max_tokens": 32_000}),
        ("claude-3-5-haiku-20241022", {"top_k": 5}, {"max_tokens": 8192, "top_k": 5}),
    ],
)
async def test_max_tokens_leaves_room_for_thinking_and_sampling_is_sent(wire, name, settings, sent):
    enforce(wire, [claude(text_block("Hi."))])
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of the old model
        await Agent(AnthropicModel(name, **settings)).run("task")
    assert sent.items() <= wire.requests[0].items()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("claude-haiku-4-5", {"temperature": 0, "top_p": 0.9}, "not both"),
        ("claude-sonnet-4-6", {"temperature": 0, "thinking": {"type": "adaptive"}}, "while it thinks"),
        (
            "claude-haiku-4-5",
            {"max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 2000}},
            "more than",
        ),
    ],
)
def test_settings_that_anthropic_refuses_are_refused_at_once(name, settings, message):
    """pydantic-ai, profiles/anthropic.py: the flags on sampling."""
    with pytest.raises(ValueError, match=message):
        AnthropicModel(name, **settings)


def test_the_models_that_take_no_temperature_or_think_unasked_are_those_that_pydantic_ai_knows_of():
    from pydantic_ai.models import known_model_names
    from pydantic_ai.profiles.anthropic import anthropic_model_profile

    names = [n.removeprefix("anthropic:") for n in known_model_names() if n.startswith("anthropic:")]
    assert len(names) > 5
    for name in names:
        profile = anthropic_model_profile(name)
        assert (completed(name, {}, None)["max_tokens"] > 8192) == profile["thinking_enabled_by_default"], (
            name
        )
        refuses = profile["anthropic_disallows_sampling_settings"]
        with pytest.raises(ValueError, match="takes no temperature") if refuses else nullcontext():
            AnthropicModel(name, temperature=0)


@pytest.mark.parametrize("model", ["anthropic:any", "pydantic-ai:anthropic:any"])
async def test_a_failed_call_goes_to_anthropic_as_an_error(wire, shop, model):
    """anthropic, types/tool_result_block_param.py."""
    calls = [("add", '{"a": 1}'), ("add", "{}"), ("refund", '{"order_id": 1, "amount": 2}')]
    wire.replies = in_turn([ToolUse(*call) for call in calls], "Sorry.")
    await Agent(model, shop.tools, strategy="native").run("task")
    results = wire.requests[1]["messages"][-1]["content"]
    assert [block.get("is_error", False) for block in results] == [False, True, True]
