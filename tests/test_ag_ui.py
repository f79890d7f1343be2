"""The AG-UI adapter's events. test_examples.py has the official client. Models are scripted."""

import json
from contextlib import aclosing

import anyio
import pytest

from planstream import Agent, Stop, ag_ui, tool
from planstream.testing import ScriptedModel
from tests.talk import plan


def user(text, name="m1"):
    return {"id": name, "role": "user", "content": text}


async def post(chat, *messages, until=None, **more):
    events = []
    async with aclosing(
        ag_ui.stream(chat, {"threadId": "t", "runId": "r", "messages": messages, **more})
    ) as body:
        async for text in body:
            events.append(json.loads(text.removeprefix("data: ")))
            if until and until(events[-1]):
                break
    return events


def words(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def answer(interrupt, **payload):
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    async def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return tool(pay, effect="write")


@pytest.mark.parametrize(
    ("payload", "made"),
    [
        ({"approved": True}, [5]),
        ({"approved": True, "editedArgs": {"amount": 2}}, [2]),
        ({"approved": False}, []),
    ],
)
async def test_an_interrupt_is_answered_once_however_often_it_is_sent(pay, paid, payload, made):
    chat = Agent(
        ScriptedModel([plan("answer(pay(5))"), "Not as asked."]), [pay.with_options(approval=True)]
    ).chat()
    [interrupt] = (await post(chat, user("Pay")))[-1]["outcome"]["interrupts"]
    assert (await post(chat, resume=answer(interrupt, approved="yes")))[-1]["type"] == "RUN_ERROR"
    assert (await post(chat))[-1]["outcome"]["interrupts"] == [interrupt]
    for _ in range(2):
        events = await post(chat, user("Pay"), resume=answer(interrupt, **payload))
        assert (words(events), paid) == ("paid 5" if made == [5] else "Not as asked.", made)


async def test_an_old_answer_approves_nothing_of_a_later_message(pay, paid):
    chat = Agent(ScriptedModel(lambda _: plan("answer(pay(5))")), [pay.with_options(approval=True)]).chat()
    [first] = (await post(chat, user("Pay")))[-1]["outcome"]["interrupts"]
    await post(chat, resume=answer(first, approved=True))
    await post(chat, user("Again", "m2"))
    assert "earlier message" in (await post(chat, resume=answer(first, approved=True)))[-1]["message"]
    assert paid == [5]


async def test_a_disconnect_cancels_the_run_and_the_same_request_goes_on_with_it(pay, paid, tmp_path):
    tries = []

    @tool(effect="read")
    async def receipt() -> str:
        tries.append(1)
        return "Done." if len(tries) > 1 else await anyio.sleep_forever()

    reply = "Paying now. " + plan("assert pay(5)", "answer(receipt())")
    agent = Agent(ScriptedModel([reply]), [pay, receipt], store=tmp_path / "db")
    first = await post(
        agent.chat("c"), user("Pay"), until=lambda event: event.get("toolCallName") == "receipt"
    )
    [said] = {event["messageId"] for event in first if event["type"] == "TEXT_MESSAGE_START"}
    had = {"id": said, "role": "assistant", "content": "Paying"}
    second = await post(agent.chat("c"), user("Pay"), had)
    assert (words(second), paid) == (" now.Done.", [5])
    calls = [
        [e["toolCallId"] for e in events if e["type"] == "TOOL_CALL_START"] for events in (first, second)
    ]
    assert calls[0] == calls[1]


@pytest.mark.parametrize(
    ("error", "told"), [(Stop("Over budget."), "Over budget."), (OSError("/etc/x"), "could not")]
)
async def test_only_an_error_that_is_meant_for_the_user_reaches_the_client(error, told):
    def fail(request):
        raise error

    last = (await post(Agent(ScriptedModel(fail)).chat(), user("Hi")))[-1]
    assert (last["type"], told in last["message"], "/etc" in last["message"]) == ("RUN_ERROR", True, False)


async def test_an_image_reaches_the_model_and_a_url_is_refused():
    model = ScriptedModel(["A dot."])
    chat, data = Agent(model).chat(), {"type": "data", "value": "AAAA", "mimeType": "image/png"}
    await post(chat, user([{"type": "text", "text": "What?"}, {"type": "image", "source": data}]))
    assert "data:image/png;base64,AAAA" in str(model.requests[0].messages)
    linked = [{"type": "image", "source": {"type": "url", "value": "http://127.0.0.1/a.png"}}]
    assert "sent as data" in (await post(chat, user(linked, "m2")))[-1]["message"]


async def test_a_request_that_comes_again_after_a_later_message_repeats_nothing(pay, paid):
    chat = Agent(ScriptedModel([plan("answer(pay(5))"), "Hello.", plan("answer(pay(5))")]), [pay]).chat()
    await post(chat, user("Pay"))
    await post(chat, user("Hi", "m2"))
    assert "new id" in (await post(chat, user("Pay")))[-1]["message"]
    assert (paid, chat.unfinished) == ([5], False)


async def test_a_new_message_that_comes_with_the_answer_to_an_interrupt_is_answered_too(pay, paid):
    replies = [plan("answer(pay(5))"), "Not paid.", plan("answer(pay(5))")]
    chat = Agent(ScriptedModel(replies), [pay.with_options(approval=True)]).chat()
    [first] = (await post(chat, user("Pay")))[-1]["outcome"]["interrupts"]
    messages = user("Pay"), user("Or rather, do", "m2")
    events = await post(chat, *messages, resume=answer(first, approved=False))
    assert (words(events), [e["type"] for e in events].count("RUN_FINISHED")) == ("Not paid.", 1)
    again = await post(chat, *messages, resume=answer(first, approved=True))
    assert (again[-1]["outcome"], paid) == (events[-1]["outcome"], [])
