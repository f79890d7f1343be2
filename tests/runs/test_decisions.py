"""A decision covers what the person saw, and nothing else. Models are scripted."""

import json

import pytest

from planstream import Agent, Done, Edited, JournalError, ModelError, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from tests.talk import plan, talk


class Bank:
    def __init__(self):
        self.paid, self.mails, self.asked = [], [], []
        self.tools = [tool(self.pay, effect="write", approval=True), tool(self.mail, effect="write")]

    def pay(self, amount: int) -> int:
        self.paid.append(amount)
        if amount == 13:
            raise TimeoutError
        return amount

    def mail(self, text: str) -> None:
        self.mails.append(text)

    def saying(self, *verdicts):
        def approve(request):
            self.asked.append(request.args["amount"])
            return verdicts[min(len(self.asked), len(verdicts)) - 1]

        return approve


def paying(*amounts):
    return ScriptedModel([plan(f"answer(pay({amount}))") for amount in amounts])


@pytest.mark.parametrize("late", [True, False, "No.", Edited({"amount": 1}), Done(5)])
@pytest.mark.parametrize("second", [9000, 5])
@pytest.mark.parametrize("kept", ["store", "state"])
async def test_a_decision_on_one_message_decides_nothing_in_the_next(tmp_path, kept, second, late):
    bank = Bank()
    agent = Agent(paying(5, second), bank.tools, store=tmp_path / "s.db" if kept == "store" else None)
    chat = agent.chat("c" if kept == "store" else None)

    def reopened():
        return agent.chat("c") if kept == "store" else agent.chat(state=json.loads(json.dumps(chat.state)))

    [first] = (await chat.run("Pay")).pending
    await (chat := reopened()).resume({first.node: True})
    [asked] = (await (chat := reopened()).run("Pay more")).pending
    with pytest.raises(JournalError, match=f"has not asked about 'pay#1'. It has asked about: {asked.node}"):
        await (chat := reopened()).resume({first.node: late})
    assert bank.paid == [5]
    await reopened().resume({asked.node: True})
    assert bank.paid == [5, second]


async def test_an_old_yes_does_not_repeat_a_later_message_s_write_in_doubt():
    bank = Bank()
    model = ScriptedModel([plan("answer(pay(5))"), plan("answer(pay(13))")])
    chat = Agent(model, bank.tools).chat()
    yes = {(await chat.run("Pay")).pending[0].node: True}
    await chat.resume(yes)
    [asked] = (await chat.run("Pay more")).pending
    with pytest.raises(ModelError):
        await chat.resume({asked.node: True})
    with pytest.raises(JournalError, match="has not asked"):
        await chat.resume(yes)
    assert bank.paid == [5, 13]


@pytest.mark.parametrize("in_chat", [True, False])
async def test_a_run_with_its_own_tools_goes_on_only_with_them(tmp_path, in_chat):
    bank = Bank()
    agent = Agent(paying(5), bank.tools, store=tmp_path / "s.db")

    def run(decisions=None, **settings):
        if not in_chat:
            return agent.run("Pay", run_id="r", decisions=decisions, **settings)
        return (
            agent.chat("c").resume(decisions, **settings)
            if decisions
            else agent.chat("c").run("Pay", **settings)
        )

    yes = {(await run(tools=bank.tools[:1])).pending[0].node: True}
    with pytest.raises(JournalError, match="Give the same `tools` again"):
        await run(yes)
    assert bank.paid == []
    assert (await run(yes, tools=bank.tools[:1])).output == "5"


RETRYING = (
    "for _ in range(50):\n    try:\n        pay({})\n        break\n    except Exception:\n        pass"
)


@pytest.mark.parametrize(
    "plans",
    [
        [RETRYING.format(5)],
        ["[attempt(pay(5), 0) for _ in range(9)]"],
        ["pay(5)", "pay(amount=2 + 3)"],
        ["pay(5)", "again(pay(5))"],
    ],
)
async def test_a_denial_covers_equal_calls(plans):
    bank = Bank()
    await talk([*map(plan, plans), "It was denied."], bank.tools, approve=bank.saying(False, True))
    assert (bank.asked, bank.paid) == ([5], [])


async def test_a_denial_covers_a_nested_agent_s_equal_call_but_no_other_and_ends_with_the_message():
    bank = Bank()
    clerk = Agent(ScriptedModel([plan("pay(5)"), "Denied."]), bank.tools).as_tool("clerk")
    replies = [plan("pay(5)"), plan("clerk('pay')", "pay(6)"), "Paid six.", plan("answer(pay(5))")]
    chat = Agent(ScriptedModel(replies), [*bank.tools, clerk], approve=bank.saying(False, True)).chat()
    await chat.run("Pay")
    assert bank.paid == [6]
    await chat.run("I have changed my mind")
    assert (bank.asked, bank.paid) == ([5, 6, 5], [6, 5])


STALE = ["n = 500", "pay(n)", "mail(f'Paid {n}')", "answer(f'Paid {n}')"]
CAUGHT = ["try:", "    pay(500)", "except Exception:", "    pass", "mail('Paid 500')", "answer('Paid 500')"]


@pytest.mark.parametrize("lines", [STALE, CAUGHT, ["attempt(pay(500), 0)", "answer('Paid 500')"]])
@pytest.mark.parametrize("stored", [True, False])
async def test_after_an_edit_the_plan_stops_and_the_model_is_shown_it(tmp_path, lines, stored):
    bank, edited = Bank(), Edited({"amount": 50})
    model = ScriptedModel([plan(*lines), plan("mail('Paid 50')", "answer('Paid 50')")])
    agent = Agent(model, bank.tools, store=tmp_path / "s.db", approve=None if stored else bank.saying(edited))
    result = await agent.run("Pay", run_id="r")
    if stored:
        result = await agent.run("Pay", run_id="r", decisions={result.pending[0].node: edited})
    assert (result.output, bank.paid, bank.mails) == ("Paid 50", [50], ["Paid 50"])
    assert "amount=50)" in model.requests[1].messages[-1]["content"]


async def test_a_repair_may_restate_the_call_as_it_was_edited():
    bank, replies = (
        Bank(),
        [plan("pay(500)", "mail('500')"), plan("pay(50)", "mail('50')", "answer('Paid.')")],
    )
    await talk(replies, bank.tools, approve=bank.saying(Edited({"amount": 50})))
    assert (bank.asked, bank.paid, bank.mails) == ([500], [50], ["50"])


async def test_an_edit_inside_a_nested_agent_stops_its_caller_s_plan_too():
    bank = Bank()
    clerk = Agent(ScriptedModel([plan("pay(500)"), "ok"]), bank.tools).as_tool("clerk")
    replies = [plan("clerk('Pay 500')", "mail('Paid 500')"), "Paid 50."]
    _, told = await talk(replies, [*bank.tools, clerk], approve=bank.saying(Edited({"amount": 50})))
    assert (bank.paid, bank.mails) == ([50], [])
    assert "pay(amount=50): done, with the arguments as a person edited them" in told[1]


async def test_an_edit_stops_a_plan_that_has_no_model():
    bank = Bank()
    with pytest.raises(RunFailed, match="a person changed the arguments"):
        await run_plan("\n".join(STALE), bank.tools, approve=bank.saying(Edited({"amount": 50})))
    assert (bank.paid, bank.mails) == ([50], [])


class InCents:
    async def wrap_tool(self, call, call_next):
        if call.tool == "pay":
            call.args["amount"] *= 100
        return await call_next(call)


@pytest.mark.parametrize(
    ("verdict", "paid"), [(True, 500), (Edited({"amount": 300}), 300), (Edited({"amount": 500}), 500)]
)
@pytest.mark.parametrize("stored", [True, False])
async def test_no_hook_changes_what_a_person_has_approved(tmp_path, verdict, paid, stored):
    bank = Bank()
    approve = None if stored else bank.saying(verdict)
    model = ScriptedModel([plan("pay(5)"), "Paid."])
    agent = Agent(model, bank.tools, hooks=[InCents()], store=tmp_path / "s.db", approve=approve)
    result = await agent.run("Pay", run_id="r")
    if stored:
        assert result.pending[0].args == {"amount": 500}
        result = await agent.run("Pay", run_id="r", decisions={result.pending[0].node: verdict})
    assert (result.output, bank.paid, bank.asked) == ("Paid.", [paid], [] if stored else [500])


async def test_an_edit_that_changes_nothing_is_a_yes():
    bank = Bank()
    result, _ = await talk([plan(*STALE)], bank.tools, approve=bank.saying(Edited({"amount": 500})))
    assert (result.output, bank.paid, bank.mails) == ("Paid 500", [500], ["Paid 500"])
