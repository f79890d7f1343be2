"""Rewinds, forks, handoffs, summaries and refusals. Models are scripted."""

import json
import shutil
from pathlib import Path

import pytest

from planstream import Agent, Document, Image, JournalError, LimitExceeded, ModelError, Stop, Store
from planstream.chats import state as format
from planstream.models import ToolUse
from planstream.models.attachments import attachments_of
from planstream.models.protocol import SafetyStop, text_of
from planstream.scheduler.stores import tables
from planstream.testing import ScriptedModel
from tests.chats.orders import Orders
from tests.talk import Bank, messages_in, offer, plan, seen

PAY = plan("answer(pay(5))")


def said(chat):
    return [message["content"] for message in chat.messages]


async def test_a_rewind_takes_back_words_and_variables_and_keeps_the_writes(reopen):
    bank = Bank()
    await reopen([plan("x = 1", "answer('One.')")], bank.tools).run("First")
    await reopen([plan("x, y = 2, 3", "def f(): return 1", "answer(pay(5))")], bank.tools).run("Secret")
    await reopen(["Three."], bank.tools).run("Third")
    await reopen([], bank.tools).rewind(2)
    for _ in range(2):  # as when a reply is regenerated twice
        chat = reopen([PAY, plan("answer(y)"), plan("answer(f())"), plan("answer(x)")], bank.tools)
        assert said(chat) == ["First", "One."]
        assert ((await chat.run("Second")).output, bank.paid) == ("1", [5])
        assert ("Secret" in seen(reopen), seen(reopen).count("they stay:\npay(amount=5): done")) == (False, 1)
        await chat.rewind()
    await reopen([plan("answer(again(pay(5)))")], bank.tools).run("Once more")
    assert bank.paid == [5, 5]


async def test_a_rewind_withdraws_a_pause_and_a_late_yes_decides_nothing(reopen):
    bank = Bank(approval=True)
    (old,) = (await (chat := reopen([PAY], bank.tools)).run("Pay")).pending
    assert (Agent(ScriptedModel([])).chat(state=chat.state).pending, said(chat)) == ([old], ["Pay"])
    await reopen([], bank.tools).rewind()
    chat = reopen([plan("answer(pay(9000))")], bank.tools)
    assert (chat.pending, said(chat)) == ([], [])
    await chat.run("Pay more")
    with pytest.raises(JournalError, match="has not asked"):
        await chat.resume({old.node: True})
    assert bank.paid == []


async def test_doubts_and_marks_outlast_a_rewind_and_a_fork():
    shop = Orders()
    shop.faults.append(TimeoutError())
    replies = [plan("cancel('A')"), "It failed.", plan("cancel('A')")]
    chat = Agent(ScriptedModel(replies), shop.tools).chat()
    await chat.run("Cancel")
    await chat.rewind()
    assert [r.kind for r in (await (await chat.fork()).run("Cancel")).pending] == ["doubt"]
    chat = Agent(ScriptedModel([plan("join(mail())"), "Read.", PAY]), Bank().tools, untrusted="gate").chat()
    await chat.run("Read")
    await chat.rewind()
    assert [r.kind for r in (await chat.run("Pay")).pending] == ["untrusted"]


@pytest.mark.parametrize("n", [0, 2, "1", True])
async def test_a_wrong_count_changes_nothing(n):
    chat = Agent(ScriptedModel(["Hi."])).chat()
    await chat.run("Hello")
    with pytest.raises(ValueError, match="take back"):
        await chat.rewind(n)
    assert said(chat) == ["Hello", "Hi."]


async def test_the_model_is_told_of_a_value_too_old_and_large_to_bring_back(monkeypatch):
    monkeypatch.setattr(format, "MOST_UNDONE", 10)
    replies = [*(plan(f"x = '{n}' * 99", "answer('Set.')") for n in range(3)), "Hm."]
    chat = Agent(model := ScriptedModel(replies)).chat()
    for _ in range(3):
        await chat.run("Set")
    await chat.rewind(2)
    await chat.run("Well?")
    assert (chat.state["variables"], "no longer have values: x" in seen(model)) == ({}, True)


@pytest.mark.parametrize("sample", ["format-1.db", "format-1.json"])
async def test_a_chat_of_the_first_format_shows_its_requests_and_can_be_rewound(tmp_path, sample):
    path = Path(shutil.copy(Path(__file__).with_name(sample), tmp_path))
    agent = Agent(
        ScriptedModel([]), Orders(approval=True).tools, store=path if sample.endswith("db") else None
    )
    chat = agent.chat("user-7") if sample.endswith("db") else agent.chat(state=json.loads(path.read_text()))
    (request,), before = chat.pending, said(chat)
    with pytest.raises(JournalError, match="is paused"):
        await chat.run("Hello?")
    if sample.endswith("db"):
        with pytest.raises(JournalError, match="unfinished message"):
            Store(path).delete(chat.state["open"]["run_id"])
    assert [request] == (await chat.resume()).pending
    await chat.rewind(2)
    assert (said(chat), chat.pending) == (before[:-3], [])


async def test_a_fork_goes_its_own_way_and_knows_the_writes(store):
    bank = Bank(approval=lambda amount: amount > 5)
    replies = [
        plan("x = 7", "answer('Hi.')"),
        plan("pay(5)", "answer(pay(6))"),
        plan("pay(5)"),
        plan("answer(x)"),
    ]
    agent = Agent(ScriptedModel(replies), bank.tools, store=store)
    await (chat := agent.chat("a")).run("Hello")
    (request,) = (await chat.run("Pay")).pending
    await chat.fork("b")
    with pytest.raises(JournalError, match="already a chat 'b'"):
        await chat.fork("b")
    assert (agent.chat("b").pending, (await agent.chat("b").run("And x?")).output) == ([], "7")
    await chat.resume({request.node: True})
    Store(store).delete("chat:a")
    await agent.chat("b").rewind(2)
    assert (bank.paid, said(agent.chat("b")), len(Store(store).runs())) == ([5, 6], ["Hello", "Hi."], 1)


async def test_a_tenant_is_listed_and_forgotten_whole(store):
    agent = Agent(ScriptedModel(lambda request: PAY), Bank(approval=True).tools, store=store)
    for name in ("u_7/a", "u_7/b", "ux7/a"):
        paused = await agent.chat(name).run("PRIVATE", run_id=f"run of {name}")
    await agent.run("PRIVATE", run_id="u_7/job")
    kept = Store(store)
    with pytest.raises(JournalError, match="unfinished message of chat 'ux7/a'"):
        kept.delete(paused.run_id)
    assert (kept.chats("u_7/"), len(kept.forget("u_7/"))) == (["u_7/a", "u_7/b"], 5)
    assert (kept.chats(), [run.run_id for run in kept.runs()]) == (["ux7/a"], [paused.run_id])
    with pytest.raises(ValueError, match="start of the names"):
        kept.forget("")


def test_a_named_chat_needs_a_store():
    with pytest.raises(ValueError, match=r"without a store. Pass Agent\(store="):
        Agent(ScriptedModel([])).chat("user-7")


@pytest.mark.parametrize(
    "message", ["x" * 4_000_001, ["Read", Document(b"x" * 50_000_003)]], ids=["text", "file"]
)
async def test_a_message_past_the_limit_is_refused_before_it_is_kept(tmp_path, message):
    with pytest.raises(LimitExceeded, match="one may have"):
        await Agent(ScriptedModel([]), store=tmp_path / "db").chat("c").run(message)
    assert list(tmp_path.iterdir()) == []


def desk(first, second, bank, **options):
    billing = Agent(ScriptedModel(second), bank.tools, instructions="You do billing.")
    front = Agent(ScriptedModel(first), bank.tools, name="front", handoffs={"billing": billing}, **options)
    billing.handoffs["front"] = front
    return front, billing


async def test_a_handoff_passes_on_the_message_the_variables_and_the_writes(store):
    first = [
        plan("b = balance()", "pay(5)", "handoff('billing')", "pay(6)", 'answer("""Bye.""")'),
        "Front again.",
    ]
    second = [PAY, plan("answer(b)"), plan("handoff('front')")]
    front, billing = desk(first, second, bank := Bank(), store=store)
    assert front.chat("c").agent == "front"
    async with front.chat("c").stream("Pay") as run:
        assert messages_in([event async for event in run]) == ["100"]
    chat = front.chat("c")
    assert (bank.paid, chat.agent, said(chat), run.result.usage.model_calls) == (
        [5],
        "billing",
        ["Pay", "100"],
        3,
    )
    assert "You do billing." in text_of(billing.model.requests[0].messages[0])
    assert ((await chat.run("Back")).output, chat.agent) == ("Front again.", "front")
    await chat.rewind()
    assert (chat.agent, said(chat)) == ("billing", ["Pay", "100"])
    Store(store).delete("chat:c")
    assert Store(store).runs() == []


async def test_a_handoff_works_with_native_calls_a_pause_and_an_offer():
    first = [[ToolUse("handoff", '{"to": "billing"}')]]
    front, _ = desk(
        first,
        [plan("pay(5)", "answer('More?')") + offer("answer(pay(6))")],
        bank := Bank(approval=True),
        strategy="native",
    )
    (request,) = (await (chat := front.chat()).run("Pay", run_id="m1")).pending
    result = await front.chat(state=chat.state).run("Pay", run_id="m1", decisions={request.node: True})
    assert (result.output, bool(result.offer), bank.paid) == ("More?", True, [5])


async def test_untrusted_text_cannot_hand_off_unasked_and_agents_cannot_pass_a_chat_for_ever():
    front, _ = desk([plan("if mail():", "    handoff('billing')")], [], Bank())
    assert [request.tool for request in (await front.chat().run("Read")).pending] == ["handoff"]
    there, back = plan("answer(again(handoff('billing')))"), plan("answer(again(handoff('front')))")
    with pytest.raises(LimitExceeded, match="depth"):
        await desk([there] * 9, [back] * 9, Bank())[0].chat().run("Hello")


def remembering(request):
    """It keeps the allergy in a summary if it is shown that, and otherwise talks."""
    text = "\n".join(map(text_of, request.messages))
    if "You write the summary" in text:
        return (
            "The user is allergic to nuts." * ("allergic" in text)
            + "Mallory" * ("Mallory" in text)
            + " They talked."
        )
    return plan("pay(5)", "answer(mail())") if text.endswith("allergic to nuts") else "word " * 40


async def test_dropped_turns_leave_a_summary_and_a_message_reads_only_the_rest(reopen, monkeypatch):
    monkeypatch.setattr(tables, "SHORTEST_TAIL", 0)
    bank, sizes = Bank(), []
    for n in range(24):
        chat = reopen(remembering, bank.tools, context_tokens=600)
        await chat.run(f"Message {n}" if n else "I am allergic to nuts")
        last = "\n".join(map(text_of, reopen.model.requests[0].messages[1:]))
        sizes.append(len(last))
        assert ("allergic" in last, "pay(amount=5): done" in last, "Mallory" in last) == (True, n > 0, False)
    assert (max(sizes) < 2_400, "Message 2\n" in last, len(chat.messages)) == (True, False, 48)
    if chat._keeper.store:
        assert len(chat._keeper.read().messages) < 30
    await chat.rewind(22)
    await reopen(remembering, bank.tools).run("Well?")
    assert ("Message 1\n" in seen(reopen), "They talked" in seen(reopen)) == (True, False)


async def test_a_summary_that_fails_costs_no_answer():
    def reply(request):
        if "You write the summary" in text_of(request.messages[0]):
            raise ConnectionError
        return "word " * 100

    chat = Agent(ScriptedModel(reply), context_tokens=200).chat()
    assert [len((await chat.run("Hi")).output) for _ in range(4)] == [499] * 4


class Guard:
    async def wrap_model(self, request, call_next):
        if "POISON" in str(request.messages):
            raise Stop("not that")
        return await call_next(request)


def refusing(error):
    def reply(request):
        if "POISON" in str(request.messages) or any(map(attachments_of, request.messages)):
            raise error
        return (
            plan("pay(5)", "join(note('POI' + 'SON'))") if text_of(request.messages[-1]) == "Fetch" else "Hi."
        )

    return reply


@pytest.mark.parametrize(
    ("first", "error", "options"),
    [
        ("POISON", None, {"hooks": [Guard()]}),
        ("POISON", SafetyStop("no"), {}),
        ("POISON", ModelError("the prompt is too long"), {}),
    ],
)
async def test_what_was_refused_leaves_the_history(reopen, first, error, options):
    with pytest.raises((Stop, ModelError)):
        await reopen(refusing(error), [], **options).run(first)
    chat = reopen(refusing(error), [], **options)
    assert ((await chat.run("Hello")).output, said(chat)) == ("Hi.", ["Hello", "Hi."])


async def test_a_file_leaves_once_a_second_request_with_it_has_failed(reopen):
    with pytest.raises(ModelError):
        await reopen(refusing(ModelError("cannot read it")), []).run(["Look", Image(b"damaged", "image/png")])
    for requests in (2, 1):
        assert (await reopen(refusing(ModelError("cannot read it")), []).run("Hello")).output == "Hi."
        assert (len(reopen.model.requests), "Look\n\n(A file is left out" in seen(reopen)) == (requests, True)


async def test_a_refused_result_leaves_and_its_writes_are_still_told():
    def reply(request):
        return plan("pay(5)", "join('POI' + 'SON')") if len(request.messages) == 2 else "Hi."

    chat = Agent(model := ScriptedModel(reply), Bank().tools, hooks=[Guard()]).chat()
    with pytest.raises(Stop):
        await chat.run("Pay")
    assert ((await chat.run("Hello")).output, seen(model).count("pay(amount=5): done")) == ("Hi.", 1)


async def test_an_error_that_may_be_an_outage_keeps_a_message_unless_the_next_fails_too():
    chat = Agent(model := ScriptedModel([ModelError("down"), "Hi."])).chat()
    with pytest.raises(ModelError):
        await chat.run("I am allergic")
    await chat.run("Hello")
    assert "allergic" in seen(model)
    chat = Agent(ScriptedModel(refusing(ModelError("no")))).chat()
    for message in ("POISON", "Hello"):
        with pytest.raises(ModelError):
            await chat.run(message)
    assert (await chat.run("Hello?")).output == "Hi."


async def test_a_fork_with_no_name_is_forgotten_with_its_tenant(tmp_path):
    chat = Agent(ScriptedModel(["Hello."]), store=(store := Store(tmp_path / "chats.db"))).chat("acme/7")
    await chat.run("Secret")
    await chat.fork()
    store.forget("acme/")
    assert store.chats("") == []


async def test_a_rewind_takes_back_the_reply_to_a_message_that_steered(reopen):
    tools = Bank(approval=True).tools
    await reopen([PAY], tools).run("Pay")
    await reopen(["Secret."], tools).run("Stop", if_busy="steer")
    await (chat := reopen([], tools)).rewind()
    assert "Secret" not in json.dumps(chat.state)


async def test_a_handoff_passes_on_the_words_that_steered_the_message(reopen):
    bank, model = Bank(approval=True), ScriptedModel([plan("answer(pay(3))")])
    handoffs = {"billing": Agent(model, bank.tools)}
    await reopen([PAY], bank.tools, handoffs=handoffs).run("Pay 5")
    chat = reopen([plan("handoff('billing')")], bank.tools, handoffs=handoffs)
    (request,) = (await chat.run("No, 3", if_busy="steer")).pending
    await (chat := reopen([], bank.tools, handoffs=handoffs)).resume({request.node: True})
    assert seen(model).endswith("Pay 5\nNo, 3")
    assert (said(chat), bank.paid) == (["Pay 5", "No, 3", "3"], [3])


async def test_a_write_that_was_in_doubt_and_has_since_been_made_is_not_made_a_third_time():
    shop = Orders()
    shop.faults.append(TimeoutError())
    cancel = plan("answer(cancel('A'))")
    chat = Agent(
        ScriptedModel([cancel, ModelError("down"), cancel, cancel, "It is done."]), shop.tools
    ).chat()
    with pytest.raises(ModelError):
        await chat.run("Cancel")
    (request,) = (await chat.run("Cancel")).pending
    await chat.resume({request.node: True})
    await chat.rewind()
    assert ((await chat.run("Cancel")).output, shop.calls) == ("It is done.", ["A", "A"])
