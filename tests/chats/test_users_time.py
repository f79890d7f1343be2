"""`prepare` and drafts, which work while the user is still speaking. Models are scripted."""

import anyio
import pytest

from planstream import (
    Agent,
    CallStarted,
    JournalError,
    Limits,
    ModelError,
    PlanError,
    RunFailed,
    Store,
    Words,
)
from planstream.testing import ScriptedModel
from tests.talk import Bank, messages_in, offer, plan, seen

PAY = plan("b = balance()", "r = pay(5)", 'answer(f"""Paid {r} of {b}.""")')


async def test_the_model_has_what_was_prepared(reopen):
    bank = Bank()
    result = await reopen([], bank.tools).prepare("b = balance() + extra\nm = mail()", inputs={"extra": 1})
    assert (result.usage.model_calls, result.usage.tool_calls) == (0, 2)
    chat = reopen([plan("pay(b + extra)", "answer('Paid.')")], bank.tools)
    assert chat.messages == []
    await chat.run("Pay it")
    assert (bank.paid, bank.reads, "-> 100" in seen(reopen), "Mallory" in seen(reopen)) == (
        [102],
        1,
        True,
        False,
    )
    (request,) = (await reopen([plan("pay(len(m))")], bank.tools).run("And that")).pending
    assert request.kind == "untrusted"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("b = balance()\nif not b:\n    pay(5)", PlanError),
        ("def f():\n    pay(5)\nb = balance()\nf()", PlanError),
        ("b = balance()\nextract('x', n=int)", PlanError),
        ("b = 1\nc = 1 / (balance() - 100)", RunFailed),
    ],
)
async def test_prepare_runs_only_reads_and_a_failure_leaves_nothing(text, error):
    chat = Agent(ScriptedModel([]), (bank := Bank()).tools).chat()
    before = chat.state
    with pytest.raises(error):
        await chat.prepare(text)
    assert (chat.state, bank.paid, bank.reads) == (before, [], error is RunFailed)


async def test_prepare_opens_the_connection():
    model, opened = ScriptedModel([]), []

    async def connect():
        opened.append(True)

    model.connect = connect
    assert ((await Agent(model, Bank().tools).chat().prepare("answer(balance())")).output, opened) == (
        100,
        [True],
    )


@pytest.mark.parametrize(("ahead", "silence"), [(0, 3.2), (0.5, 2.7), (60, 1)])
def test_a_draft_has_the_model_and_the_reads_start_and_no_write(virtually, ahead, silence):
    async def main():
        bank = Bank()
        bank.seconds = 1
        model = ScriptedModel([PAY], first_token=1.2)
        chat = Agent(model, bank.tools, limits=Limits(seconds=60.5)).chat()
        async with chat.draft("Pay") as draft:
            await anyio.sleep(ahead)
            assert (bank.paid, chat.messages, chat.unfinished) == ([], [], False)
            sent = anyio.current_time()
            async with draft.stream("Pay") as run:
                events = [(event, anyio.current_time() - sent) async for event in run]
        assert next(at for event, at in events if isinstance(event, Words)) == pytest.approx(silence)
        assert [e.node for e, _ in events if isinstance(e, CallStarted)] == ["planner#1", "b", "r"]
        assert (run.result.output, bank.paid, len(model.requests), len(chat.messages)) == (
            "Paid 5 of 100.",
            [5],
            1,
            2,
        )

    virtually(main)


async def until(condition):
    while not condition():
        await anyio.sleep(0.001)
    await anyio.wait_all_tasks_blocked()


async def test_a_draft_that_is_left_stores_nothing_and_asks_nobody(store):
    asked, bank = [], Bank(approval=True)
    agent = Agent(ScriptedModel([PAY]), bank.tools, store=store, approve=asked.append)
    await agent.chat("other").prepare("x = 1")
    async with agent.chat("c").draft("Pay") as draft:
        await until(lambda: bank.reads)
    assert (asked, bank.paid, Store(store).runs(), Store(store).chats()) == ([], [], [], ["other"])
    assert (draft.usage.model_calls, draft.usage.tool_calls) == (1, 1)
    with pytest.raises(RuntimeError, match="sent once"):
        await draft.send("Pay")


async def test_a_draft_that_is_sent_is_stored_and_resumes_elsewhere(reopen):
    bank = Bank(approval=True)
    async with reopen([PAY], bank.tools).draft("Pay") as draft:
        await until(lambda: bank.reads)
        (request,) = (await draft.send("Pay")).pending
    result = await reopen([], bank.tools).resume({request.node: True})
    assert (result.output, bank.paid, bank.reads) == ("Paid 5 of 100.", [5], 1)


@pytest.mark.parametrize("change", ["text", "message", "prepare", "failure"])
async def test_it_starts_afresh_if_anything_has_changed(reopen, change):
    bank = Bank()
    first = ModelError("down") if change == "failure" else plan("balance()", "pay(9000)", "answer('Wrong.')")
    chat = reopen([first, *["Hm."] * (change == "message"), PAY], bank.tools)
    async with chat.draft("Pay") as draft:
        await until(lambda: reopen.model.requests)
        if change in ("message", "prepare"):
            await (chat.run("Wait") if change == "message" else chat.prepare("x = 1"))
        result = await draft.send("Pay 5" if change == "text" else "Pay")
    assert (result.output, bank.paid) == ("Paid 5 of 100.", [5])


async def test_a_draft_after_an_interrupted_message_knows_its_writes(reopen):
    bank = Bank()
    with pytest.raises(ModelError):
        await reopen([plan("pay(5)", "join()"), ModelError("down")], bank.tools).run("Pay")
    async with reopen([plan("balance()", "pay(5)"), "It was paid."], bank.tools).draft("Well?") as draft:
        await until(lambda: bank.reads)
        assert ((await draft.send("Well?")).output, bank.paid, bank.reads) == ("It was paid.", [5], 1)


async def test_a_drafted_yes_runs_the_offer_only_when_it_is_sent():
    chat = Agent(
        ScriptedModel(["Shall I?" + offer("pay(5)", "answer('Paid.')")]), (bank := Bank()).tools
    ).chat()
    await chat.run("Pay")
    async with chat.draft("yes"):
        await anyio.wait_all_tasks_blocked()
    assert (bank.paid, bool(chat.offer)) == ([], True)
    async with chat.draft("yes") as draft:
        await anyio.wait_all_tasks_blocked()
        async with draft.stream("yes") as run:
            assert (messages_in([event async for event in run]), bank.paid) == (["Paid."], [5])


async def test_a_nested_agents_write_waits_too():
    bank = Bank()
    inner = Agent(ScriptedModel([PAY]), bank.tools)
    chat = Agent(ScriptedModel([plan("answer(agent('Pay'))")]), [inner.as_tool()]).chat()
    async with chat.draft("Pay") as draft:
        await anyio.wait_all_tasks_blocked()
        assert bank.paid == []
        assert ((await draft.send("Pay")).output, bank.paid) == ("Paid 5 of 100.", [5])


def test_a_cancelled_send_lets_its_write_finish_and_the_chat_knows_it(virtually):
    async def main():
        bank = Bank()
        bank.seconds = 1
        chat = Agent(model := ScriptedModel([PAY, "Yes."]), bank.tools).chat()
        async with chat.draft("Pay") as draft:
            await anyio.sleep(5)
            with anyio.move_on_after(0.5):
                await draft.send("Pay")
        await chat.run("Did it go?")
        assert (bank.paid, "pay(amount=5): done" in seen(model)) == ([5], True)

    virtually(main)


async def test_a_draft_is_refused_as_a_message_would_be():
    chat = Agent(ScriptedModel([PAY, PAY]), Bank(approval=True).tools).chat()
    await chat.run("Pay")
    async with chat.draft("More") as draft:
        with pytest.raises(JournalError, match="is paused"):
            await draft.send("More")
    assert len(chat.pending) == 1
