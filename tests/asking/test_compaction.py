"""Long runs and long chats. Models are scripted."""

import itertools
import json

import pytest

from planstream import Agent, Limits, ModelError, tool
from planstream.models import ToolUse
from planstream.models.protocol import text_of
from planstream.strategies import ReAct
from planstream.testing import ScriptedModel
from tests.talk import plan
from tests.wire import assert_acceptable, claude, says, text_block

STEPS = 40


@tool(effect="read")
def step(n: int) -> str:
    return f"head{n} {'x' * 30_000} tail{n}"


def size(request):
    return sum(len(text_of(message)) for message in request.messages)


def compactions(requests):
    pairs = itertools.pairwise(request.messages for request in requests)
    return sum(later[: len(earlier)] != earlier for earlier, later in pairs)


LONG_RUNS = {
    "compiler": [plan(f"r{n} = step({n})", f"join(r{n})") for n in range(STEPS)]
    + [plan("join(measure(r0))")],
    "native": [[ToolUse("step", json.dumps({"n": n}))] for n in range(STEPS)]
    + [[ToolUse("measure", '{"text": "$result1"}')]],
    "react": [f"Action: step({n})" for n in range(STEPS)] + ["Action: measure(result1)"],
}


@pytest.mark.parametrize("name", LONG_RUNS)
async def test_forty_large_steps_stay_small_and_the_first_value_is_still_usable(name):
    model, measure = (
        ScriptedModel([*LONG_RUNS[name], "Final Answer: ok"]),
        tool(lambda text: len(text), name="measure"),
    )
    strategy = ReAct(native=False, max_turns=None) if name == "react" else name
    result = await Agent(model, [step, measure], strategy=strategy).run("task")
    assert result.nodes["measure#1"].value == len(step(0))
    assert max(map(size, model.requests)) / 4 < 50_000
    assert result.usage.input_tokens < 6_200_000 / 5
    assert compactions(model.requests) <= STEPS / 4
    for n, request in enumerate(model.requests[1 : STEPS + 1]):
        assert step(n) in text_of(request.messages[-1])
        assert_acceptable(request.messages)
    assert ("head0" in str(model.requests[-1].messages), "tail0" in str(model.requests[-1].messages)) == (
        True,
        True,
    )
    assert "planstream" not in json.dumps([result.messages, [request.messages for request in model.requests]])


@pytest.mark.parametrize("strategy", ["compiler", "native", "cot"])
async def test_a_long_chat_of_words_stays_small_and_its_writes_are_still_told(strategy, shop):
    pays = {
        "compiler": ["answer(refund(1, 5))"],
        "native": [[ToolUse("refund", '{"order_id": 1, "amount": 5}')], "Paid."],
    }
    replies = [*pays.get(strategy, ["Answer: no"]), *["Answer: " + "word " * 2_000] * 40]
    model = ScriptedModel(
        lambda r: "They talked." if "You write the summary" in text_of(r.messages[0]) else replies.pop(0)
    )
    chat = Agent(model, shop.tools, strategy=strategy).chat()
    for n in range(41):
        await chat.run(f"Message {n}. " + "more " * 2_000)
    assert max(map(size, model.requests)) / 4 < 50_000
    request = next(
        r for r in reversed(model.requests) if "You write the summary" not in text_of(r.messages[0])
    )
    last = "\n".join(map(text_of, request.messages))
    assert ("Message 0." in last, "Message 39." in last, "Message 40." in last) == (False, True, True)
    assert ("refund(order_id=1, amount=5): done" in last) == (strategy in pays)
    assert_acceptable(model.requests[-1].messages)


async def test_a_long_history_that_the_caller_gives_is_sent_whole():
    history = [{"role": "user", "content": "x" * 400_000}, {"role": "assistant", "content": "Read."}]
    model = ScriptedModel(["Yes."])
    await Agent(model).run("Well?", history=history)
    assert model.requests[0].messages[1:3] == history


@pytest.mark.parametrize("name", ["compiler", "native"])
@pytest.mark.parametrize("most", [70_000, 20_000])
async def test_an_overfull_context_is_compacted_and_tried_again(name, most):
    replies, refused = iter([*LONG_RUNS[name][:8], "Done."]), []

    def reply(request):
        if size(request) > most:
            refused.append(request)
            raise ValueError("This model's maximum context length is exceeded")
        return next(replies)

    model = ScriptedModel(reply)
    result = await Agent(model, [step], strategy=name).run("the task")
    assert (result.output, result.usage.tool_calls, 1 <= len(refused) <= 2) == ("Done.", 8, True)
    assert ("the task" in str(model.requests[-1].messages), "tail7" in str(model.requests[-1].messages)) == (
        True,
        True,
    )
    assert_acceptable(model.requests[-1].messages)


async def test_a_task_that_is_too_long_by_itself_is_an_error_and_does_not_end_the_chat():
    def reply(request):
        if size(request) > 20_000:
            raise ModelError("prompt is too long")
        return "Hello."

    chat = Agent(ScriptedModel(reply)).chat()
    with pytest.raises(ModelError, match="too long"):
        await chat.run("x" * 50_000)
    assert (await chat.run("Hello?")).output == "Hello."


def blocks_of(request):
    """What a provider's cache is keyed on, in order."""
    found = [json.dumps(request.get("system"))]
    for message in request["messages"]:
        parts = message["content"] if isinstance(message["content"], list) else [{"text": message["content"]}]
        found += [(message["role"], part["text"]) for part in parts]
    return found


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_on_the_wire_each_request_begins_with_the_whole_of_the_one_before(
    provider, wire, shop, tmp_path
):
    replies = [plan("o = get_order(5120)", "join(o)"), plan("refund(1, 5)", "broken()"), plan("oops(")]
    replies += [plan("join(1)"), "", plan("join(2)"), plan("answer(o.id)")]
    replies += ["refund(2, 5)", "Shall I?", plan("join(refund(2, 5))"), "Paid."]
    wire.replies = [claude(text_block(text)) if provider == "anthropic" else says(text) for text in replies]
    for message in ("One", "Two", "Three"):
        limits = Limits(replans=9)
        await (
            Agent(f"{provider}:any", shop.tools, store=tmp_path / "db", limits=limits).chat("c").run(message)
        )
    assert (len(wire.requests), blocks_of(wire.requests[0])[-1]) == (len(replies), ("user", "One"))
    for earlier, later in itertools.pairwise(map(blocks_of, wire.requests)):
        assert later[: len(earlier)] == earlier
