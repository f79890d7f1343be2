"""Offers: the plan that a reply would run on a yes. Models are scripted."""

import anyio
import pytest

from planstream import Agent, JournalError, Words
from planstream.models.protocol import BrokenStream
from planstream.runs.offers import is_agreement
from planstream.testing import ScriptedModel
from tests.talk import Bank, Chunked, messages_in, offer, plan, seen

STEPS = 'r = pay(5)\nanswer(f"Paid {r}.")'
ASK = "Shall I pay 5?" + offer(STEPS)


async def test_a_button_runs_it_once_with_no_model_call(reopen):
    bank = Bank()
    asked = await (chat := reopen([ASK], bank.tools)).run("Pay")
    assert (asked.output, asked.offer, asked.offer.plan, bank.paid) == (
        "Shall I pay 5?",
        chat.offer,
        STEPS,
        [],
    )
    result = await reopen([], bank.tools).accept(asked.offer.id)
    assert (result.output, result.usage.model_calls, bank.paid) == ("Paid 5.", 0, [5])
    with pytest.raises(JournalError, match="has no offer"):
        await (chat := reopen(["Hello."], bank.tools)).accept(asked.offer.id)
    assert [m["content"] for m in chat.messages] == ["Pay", "Shall I pay 5?", "Yes.", "Paid 5."]
    await chat.run("yes")
    assert (bank.paid, chat.offer, "pay(amount=5): done" in seen(reopen), ASK in seen(reopen)) == (
        [5],
        None,
        True,
        True,
    )


@pytest.mark.parametrize("text", ["yes", "Yes, please.", "ok, go ahead", " YES! ", "Sure, thanks"])
def test_a_plain_yes_takes_only_the_writes_own_time(virtually, text):
    async def main():
        bank = Bank()
        bank.seconds = 0.3
        chat = Agent(ScriptedModel([ASK], first_token=2), bank.tools).chat()
        await chat.run("Pay")
        async with chat.stream(text) as run:
            assert [e.at async for e in run if isinstance(e, Words)] == [pytest.approx(0.3)]

    virtually(main)


@pytest.mark.parametrize(
    "text", ["yes?", "yes, but 6", "no", "not ok", "please", "thanks", "", "yes no", "ok 👎"]
)
def test_nothing_else_is_plain_agreement(text):
    assert not is_agreement(text)


@pytest.mark.parametrize(
    ("lines", "output", "paid"),
    [
        (["on_yes()"], "Paid 5.", [5]),
        (["pay(1)", "on_yes()"], "Paid 5.", [1, 5]),
        (["on_yes(); pay(1)", "answer(r + 1)"], "6", [5, 1]),
        (["on_yes()", 'answer(f"""{r} it is.""")'], "5 it is.", [5]),
        (["on_yes()", "pay(1)"], "Read.", [5, 1]),
        (["on_yes()", "on_yes()"], "Read.", []),
        (["for i in range(2):", "    on_yes()"], "Read.", []),
        (["on_yes(6)"], "Read.", []),
    ],
)
async def test_the_model_may_run_it_among_other_steps(lines, output, paid):
    chat = Agent(ScriptedModel([ASK, plan(*lines), "Read."]), (bank := Bank()).tools).chat()
    await chat.run("Pay")
    assert ((await chat.run("Yes, and more")).output, bank.paid) == (output, paid)


async def test_it_runs_in_one_plan_only_even_if_its_write_may_be_repeated():
    replies = [ASK, plan("on_yes()", "nothing()"), plan("on_yes()", "join()"), plan("on_yes()"), "Done."]
    chat = Agent(model := ScriptedModel(replies), (bank := Bank(repeatable=True)).tools).chat()
    await chat.run("Pay")
    await chat.run("Fine by me")
    assert (bank.paid, "no offer stands" in seen(model)) == ([5], True)


@pytest.mark.parametrize("then", ["message", "rewind", "fork", "prepare"])
async def test_it_lapses(then):
    replies = [plan("n = 5", "answer('Shall I?')") + offer("pay(n)"), "Hm.", "Hm."]
    chat = Agent(ScriptedModel(replies), (bank := Bank()).tools).chat()
    id = (await chat.run("Pay")).offer.id
    await chat.prepare("other = balance()")
    assert chat.offer.id == id
    if then == "fork":
        original, chat = chat, await chat.fork()
        assert original.offer.id == id
    else:
        await {
            "message": lambda: chat.run("Wait"),
            "rewind": chat.rewind,
            "prepare": lambda: chat.prepare("n = 9"),
        }[then]()
    with pytest.raises(JournalError, match="has no offer"):
        await chat.accept(id)
    assert ((await chat.run("yes")).output, bank.paid) == ("Hm.", [])


@pytest.mark.parametrize("size", [1, 4, 10_000])
@pytest.mark.parametrize(
    "reply",
    [
        "Shall I pay 5?" + offer("pay(5)"),
        "Shall I pay 5? <on_yes>pay(5)</on_yes>",
        offer("```python", "pay(5)", "```") + "\nShall I pay 5?",
        "Shall I pay 5?" + offer(plan("pay(5)")),
        "Shall I pay 5?" + offer("x = '</on_yes>'", "pay(5)"),
        plan("n = balance() // 20", 'answer(f"""Shall I pay {n}?""")') + offer("pay(n)"),
        "<plan>\nanswer('Shall I pay 5?')" + offer("pay(5)") + "\n</plan>",
    ],
)
async def test_it_is_taken_out_of_the_reply_however_that_is_chunked(reply, size):
    chat = Agent(Chunked([reply, "Paid."], size), (bank := Bank()).tools).chat()
    async with chat.stream("Pay") as run:
        assert messages_in([event async for event in run]) == ["Shall I pay 5?"]
    assert bank.paid == []
    async with chat.stream(accept=run.result.offer.id) as run:
        assert messages_in([event async for event in run]) == ["Paid."]
    assert bank.paid == [5]


@pytest.mark.parametrize(
    "reply",
    [
        "Write `<on_yes>pay(5)</on_yes>` for that.",
        "So:\n```\n<on_yes>\npay(5)\n</on_yes>\n```",
        "<think>\n<on_yes>pay(5)</on_yes>\n</think>Hello.",
        plan("answer('Shall I? <on_yes>pay(5)</on_yes>')"),
        plan('answer("""Shall I?', '<on_yes>pay(5)</on_yes>""")'),
        plan("answer(mail())"),
    ],
)
async def test_a_tag_that_is_shown_quoted_or_an_outsiders_offers_nothing(reply):
    assert (await Agent(Chunked([reply], 2), Bank().tools).chat().run("Hi")).offer is None


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("Shall I?" + offer("pay(5, 6)"), "pay()"),
        ("Shall I?" + offer("on_yes()"), "on_yes"),
        ("Shall I?" + offer("pay(5)") + offer("pay(6)"), "several"),
        ("Shall I?\n<on_yes>\npay(5)\npay(", "never closed"),
        ("Shall I?" + offer(""), "no step"),
        (
            plan("if balance() < 5:", "    answer('No.')", "answer('Shall I?')") + offer("pay(5)"),
            "several answers",
        ),
    ],
)
async def test_one_that_fails_its_check_is_dropped_and_the_model_is_told(reply, why):
    chat = Agent(model := ScriptedModel([reply, "Hm."]), (bank := Bank()).tools).chat()
    result = await chat.run("Pay")
    await chat.run("yes")
    assert (result.output, result.offer, bank.paid) == ("Shall I?", None, [])
    assert why in seen(model).partition("offer was dropped")[2]


async def test_a_stream_that_breaks_in_the_offer_leaves_the_words():
    class Breaks:
        async def stream(self, request):
            yield "Shall I?\n<on_yes>\npay(5)\n"
            raise BrokenStream("gone")

    result = await Agent(Breaks(), Bank().tools).chat().run("Pay")
    assert (result.output, result.offer) == ("Shall I?", None)


class Screen:
    async def wrap_model(self, request, call_next):
        return await call_next(request)


@pytest.mark.parametrize(
    ("replies", "options"),
    [
        ([ASK], {"hooks": [Screen()]}),
        ([plan("join(mail())"), ASK], {"untrusted": "gate", "approve": lambda request: True}),
        ([plan("answer(mail() + ' Shall I?')") + offer(STEPS)], {}),
    ],
)
async def test_a_typed_yes_goes_to_the_model_under_a_hook_or_after_untrusted_text(replies, options):
    chat = Agent(ScriptedModel([*replies, plan("on_yes()")]), (bank := Bank()).tools, **options).chat()
    await chat.run("Pay")
    assert ((await chat.run("yes")).usage.model_calls, bank.paid) == (1, [5])


async def test_approval_and_marks_apply_and_the_pause_is_resumed(reopen):
    bank = Bank()
    first = plan("n = len(mail())", "answer('Shall I?')") + offer("pay(n)", "answer('Paid.')")
    id = (await reopen([first], bank.tools).run("Pay")).offer.id
    (request,) = (await reopen([], bank.tools).accept(id)).pending
    assert (request.kind, bank.paid, reopen([], bank.tools).offer) == ("untrusted", [], None)
    assert ((await reopen([], bank.tools).resume({request.node: True})).output, len(bank.paid)) == (
        "Paid.",
        1,
    )


async def test_a_failure_goes_to_the_model():
    chat = Agent(
        model := ScriptedModel(["Shall I?" + offer("pay(-1)", "answer('Paid.')"), "No."]), Bank().tools
    ).chat()
    await chat.run("Pay")
    assert ((await chat.run("yes")).output, "no such amount" in seen(model)) == ("No.", True)


async def test_it_keeps_its_messages_tools(tmp_path):
    wide, narrow = Bank(), Bank()
    agent = Agent(ScriptedModel([ASK, ASK, "Hm."]), wide.tools, store=tmp_path / "db")
    id = (await (chat := agent.chat("c")).run("Pay", tools=narrow.tools)).offer.id
    with pytest.raises(JournalError, match="own `tools`"):
        await agent.chat("c").accept(id)
    await chat.run("yes")
    await chat.run("Again", tools=narrow.tools)
    assert ((await agent.chat("c").run("yes")).output, wide.paid, narrow.paid) == ("Hm.", [], [5])


def test_a_yes_that_was_sent_before_the_offer_was_complete_does_not_run_it(virtually):
    async def main():
        model = ScriptedModel([ASK, plan("on_yes()"), "Which?"], tokens_per_second=1)
        chat = Agent(model, (bank := Bank()).tools).chat()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(chat.run, "Pay")
            await anyio.sleep(6)
            assert ((await chat.run("yes", if_busy="queue")).output, bank.paid) == ("Which?", [])

    virtually(main)


async def test_only_a_chat_is_taught_offers():
    agent = Agent(model := ScriptedModel(["Hi.", "Hi."]))
    await agent.run("Hello")
    await agent.chat().run("Hello")
    assert ["on_yes" in request.messages[0]["content"] for request in model.requests] == [False, True]


@pytest.mark.parametrize("change", ["amounts = [900]", "same.append(900)", "def last(): return 900"])
async def test_it_lapses_if_a_prepare_changes_what_its_functions_use(change):
    steps = "same = amounts = [5]", "def last(): return amounts[-1]", "answer('Shall I pay 5?')"
    replies = [plan(*steps) + offer("pay(last())"), "Hm."]
    chat = Agent(ScriptedModel(replies), (bank := Bank()).tools).chat()
    await chat.run("Pay")
    await chat.prepare("other = balance()")
    assert chat.offer
    await chat.prepare(change)
    assert ((await chat.run("yes")).output, bank.paid) == ("Hm.", [])


@pytest.mark.parametrize("strategy", ["rewoo", "llmcompiler"])
async def test_a_planner_that_needs_no_tags_does_not_run_an_offer_that_it_imitates(strategy):
    replies = ["balance()" + offer("pay(5)"), "Shall I pay 5?"]
    chat = Agent(ScriptedModel(replies), (bank := Bank()).tools, strategy=strategy).chat()
    assert ((await chat.run("Pay")).output, bank.paid, chat.offer) == ("Shall I pay 5?", [], None)
