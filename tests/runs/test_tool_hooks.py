"""`wrap_tool` hooks, `Stop`, and approval by predicate and with edits. Models are scripted."""

import dataclasses

import anyio
import pytest

from benchmarks.player import Player
from planstream import Agent, Edited, JournalError, Limits, Recipe, Rejected, Stop, Store, run_plan, tool
from planstream.testing import ScriptedModel
from tests.strategies.conformance import REFUND, WITH_TOOLS, Desk
from tests.talk import plan, talk


class Bank:
    def __init__(self, **options):
        self.paid, self.reads = [], 0

        async def pay(to: str, amount: int, note: str = "") -> str:
            self.paid.append((to, amount))
            return f"paid {amount}"

        async def look(account: str) -> str:
            self.reads += 1
            return f"{account} has the card 4111"

        self.tools = [tool(pay, effect="write", **options), tool(look, effect="read")]


def hook(wrap_tool):
    return type("Hook", (), {"wrap_tool": staticmethod(wrap_tool)})()


class Seen:
    def __init__(self):
        self.calls = []

    async def wrap_tool(self, call, call_next):
        self.calls.append((call.node, call.tool, dict(call.args)))
        return await call_next(call)


@hook
async def halve(call, call_next):
    if call.tool == "pay":
        call = dataclasses.replace(call, args=call.args | {"amount": call.args["amount"] // 2})
    return await call_next(call)


@hook
async def redact(call, call_next):
    return (await call_next(call)).replace("4111", "****")


@hook
async def guard(call, call_next):
    if call.args.get("amount", 0) > 100:
        raise Stop("too much")
    return await call_next(call)


def everything_sent(model):
    return str([request.messages for request in model.requests])


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"


@pytest.mark.parametrize("strategy", WITH_TOOLS)
async def test_a_hook_sees_the_calls_of_every_strategy(strategy):
    desk, seen = Desk(), Seen()
    agent = Agent(Player(REFUND).model(), desk.tools, strategy=strategy, hooks=[seen])
    result = await agent.run(REFUND.task)
    assert (result.output, desk.refunds) == (REFUND.answer, [(5120, 54)])
    assert {node for node, *_ in seen.calls} == {
        name for name, node in result.nodes.items() if node.kind == "tool" and node.attempts
    }


@pytest.mark.parametrize("strategy", WITH_TOOLS)
@pytest.mark.parametrize("stored", [False, True])
async def test_stop_ends_every_strategy_and_no_model_reads_it(strategy, stored, db):
    @hook
    async def stopper(call, call_next):
        if call.effect == "write":
            raise Stop("a secret reason")
        return await call_next(call)

    desk, model = Desk(), Player(REFUND).model()
    agent = Agent(model, desk.tools, strategy=strategy, hooks=[stopper], store=db if stored else None)
    with pytest.raises(Stop, match="a secret reason") as stop:
        await agent.run(REFUND.task)
    assert stop.value.result.usage.model_calls
    assert not desk.refunds
    assert "secret reason" not in everything_sent(model)


@pytest.mark.parametrize(
    "steps",
    [
        ["attempt(halt(), 0)", "pay('a', 1)"],
        ["try:", "    halt()", "except Exception:", "    pay('a', 1)", "finally:", "    pay('b', 1)"],
    ],
)
async def test_nothing_catches_or_retries_a_tools_stop(steps):
    tries = []

    @tool(retries=3, idempotent=True)
    async def halt() -> None:
        tries.append(1)
        raise Stop("enough")

    bank = Bank()
    with pytest.raises(Stop):
        await run_plan("\n".join([*steps, "answer(1)"]), [halt, *bank.tools])
    assert (tries, bank.paid) == ([1], [])


@pytest.mark.parametrize(("strategy", "reply"), [("compiler", plan("halt()")), ("react", "Action: halt()")])
async def test_a_chat_keeps_a_stopped_write_but_not_the_reason(strategy, reply):
    @tool(effect="write")
    async def halt() -> None:
        raise Stop("a secret reason")

    model = ScriptedModel([reply, "Hello."])
    chat = Agent(model, [halt], strategy=strategy).chat()
    with pytest.raises(Stop):
        await chat.run("Halt")
    await chat.run("Hi")
    assert "halt()" in str(model.requests[-1].messages[1:])
    assert "secret" not in everything_sent(model)


async def test_hooks_change_arguments_before_approval_and_the_model_is_told():
    bank, asked = Bank(approval=True), []

    def approve(request):
        asked.append(request.args["amount"])
        return True

    replies = [plan("pay('a', '100')", "join()"), "Done."]
    _, sent = await talk(replies, bank.tools, hooks=[halve, halve], approve=approve)
    assert (asked, bank.paid) == ([25], [("a", 25)])
    assert 'pay(to="a", amount=25): done' in sent[1]


@pytest.mark.parametrize(
    ("by", "amount", "output"),
    [
        ("hook", 100, "paid 50"),
        ("hook", 50, "Refused."),
        ("person", 100, "paid 50"),
        ("person", 50, "paid 50"),
    ],
)
async def test_a_changed_write_is_known_by_both_its_arguments_also_after_a_resume(by, amount, output, db):
    bank = Bank(approval=by == "person")
    confirm = tool(lambda: None, name="confirm", effect="write", approval=True)
    repair = plan(f"p = pay('a', {amount})", "x = confirm()", "answer(p)")
    model = ScriptedModel([plan("pay('a', 100)", "x = confirm()", "answer(x + 1)"), repair, "Refused."])
    agent = Agent(model, [*bank.tools, confirm], store=db, hooks=[halve] * (by == "hook"))
    result = await agent.run("Pay", run_id="r")
    while result.pending:
        request = result.pending[0]
        decision = Edited({"amount": 50}) if request.tool == "pay" else True
        result = await agent.run("Pay", run_id="r", decisions={request.node: decision})
    assert (result.output, bank.paid) == (output, [("a", 50)])
    assert ("this same write was already made" in everything_sent(model)) == (output == "Refused.")


async def test_a_substitute_is_journalled_and_no_hook_sees_a_replay(db):
    bank, seen = Bank(approval=True, fails_if=False), Seen()
    inner = Agent(ScriptedModel([plan("answer(look('b') + ' 411' + '1')")]), bank.tools[1:])
    tools = [*bank.tools, inner.as_tool("ask", effect="read")]
    model = ScriptedModel([plan("x = look('a')", "y = ask('b')", "pay(x + y, 1)", "answer(x + ', ' + y)")])
    agent = Agent(model, tools, store=db, hooks=[seen, redact])
    paused = await agent.run("Go", run_id="r")
    assert sorted(name for _, name, _ in seen.calls) == ["ask", "look", "look", "pay"]
    seen.calls.clear()
    result = await agent.run("Go", run_id="r", decisions={paused.pending[0].node: True})
    assert result.output == "a has the card ****, b has the card **** ****"
    assert ([name for _, name, _ in seen.calls], bank.reads) == (["pay"], 2)
    assert "card 4111" not in str(Store(db).entries("r"))


async def test_a_guard_holds_in_a_recipe_of_a_nested_agent_and_after_a_resume(db):
    bank = Bank()
    recipe = Recipe("def settle(n: int):\n    answer(pay('a', n * 100))").as_tool(bank.tools)
    clerk = Agent(ScriptedModel([plan("answer(settle(5))")]), [recipe]).as_tool("clerk")
    agent = Agent(ScriptedModel([plan("answer(clerk('go'))")]), [clerk], store=db, hooks=[guard])
    for _ in range(2):
        with pytest.raises(Stop):
            await agent.run("Go", run_id="r")
    assert not bank.paid
    assert (await Agent(ScriptedModel([]), [clerk], store=db).run("Go", run_id="r")).output == "paid 500"


async def test_a_write_that_a_hook_refused_is_not_in_doubt_after_a_resume(db):
    bank, refusals = Bank(), [ValueError("not yet")]

    @hook
    async def refuse_once(call, call_next):
        if refusals:
            raise refusals.pop()
        return await call_next(call)

    confirm = tool(lambda: None, name="confirm", effect="write", approval=True)
    model = ScriptedModel([plan("pay('a', 1)"), plan("confirm()", "answer(pay('a', 1))")])
    agent = Agent(model, [*bank.tools, confirm], store=db, hooks=[refuse_once])
    paused = await agent.run("Pay", run_id="r")
    result = await agent.run("Pay", run_id="r", decisions={paused.pending[0].node: True})
    assert (result.output, bank.paid) == ("paid 1", [("a", 1)])


@pytest.mark.parametrize("error", [Rejected("no"), ValueError("no")])
async def test_a_write_whose_result_a_hook_refused_is_not_made_again(error):
    @hook
    async def late(call, call_next):
        await call_next(call)
        raise error

    bank = Bank()
    await talk([plan("pay('a', 1)"), plan("pay('a', 1)"), "Sorry."], bank.tools, hooks=[late])
    assert bank.paid == [("a", 1)]


@pytest.mark.parametrize(("idempotent", "times"), [(False, 1), (True, 2)])
async def test_a_second_call_next_on_a_write_raises_unless_it_is_idempotent(idempotent, times):
    errors = []

    @hook
    async def twice(call, call_next):
        result = await call_next(call)
        try:
            return await call_next(call)
        except RuntimeError as error:
            errors.append(error)
            return result

    bank = Bank(idempotent=idempotent)
    await talk([plan("answer(pay('a', 1))")], bank.tools, hooks=[twice])
    assert (len(bank.paid), len(errors)) == (times, 2 - times)


@pytest.mark.parametrize(
    ("args", "result", "problem"),
    [
        ({"amount": "many"}, None, "bad argument amount"),
        ({"amont": 1}, None, "has no argument 'amont'"),
        ({"to": "b"}, None, "cannot touch 'account:b'"),
        ({}, 5, "a hook gave pay() a result that breaks its contract"),
    ],
)
async def test_what_a_hook_changes_is_validated(args, result, problem):
    @hook
    async def wrong(call, call_next):
        call.args.update(args)
        return result or await call_next(call)

    bank = Bank(resource="account:{to}")
    _, sent = await talk([plan("pay('a', 1)"), "Sorry."], bank.tools, hooks=[wrong])
    assert problem in sent[1]
    assert not bank.paid


async def test_the_untrusted_mark_follows_a_substitute():
    @hook
    async def cached(call, call_next):
        return "an outsider" if call.tool == "inbox" else await call_next(call)

    bank, asked = Bank(), []
    inbox = tool(lambda: "", name="inbox", effect="read", untrusted=True)
    replies = [plan("answer(pay(inbox(), 1))")]
    await talk(replies, [*bank.tools, inbox], hooks=[cached], approve=lambda r: not asked.append(r.kind))
    assert asked == ["untrusted"]


async def test_hooked_calls_overlap_within_the_pools_bound_and_are_cancelled():
    running, unwound, full = set(), [], anyio.Event()

    @tool(effect="read")
    async def slow(n: int) -> None:
        running.add(n)
        if len(running) == 3:
            full.set()
        await anyio.sleep_forever()

    @hook
    async def tidy(call, call_next):
        try:
            return await call_next(call)
        finally:
            unwound.append(call.node)

    model = ScriptedModel([plan("answer([slow(n) for n in range(5)])")])
    async with Agent(model, [slow], hooks=[tidy], limits=Limits(concurrency=3)).stream("Go"):
        await full.wait()
        for _ in range(50):
            await anyio.lowlevel.checkpoint()
    assert (len(running), len(unwound)) == (3, 5)


@pytest.mark.parametrize("approval", [lambda amount: amount > 10, lambda **call: call["amount"] > 10])
async def test_approval_may_be_a_function_of_the_arguments(approval, db):
    bank = Bank(approval=approval)
    result = await run_plan("pay('a', 5)\npay('a', '50')\npay('a', 6)", bank.tools, store=db)
    assert ([request.args["amount"] for request in result.pending], bank.paid) == ([50], [("a", 5)])


async def test_a_denial_holds_though_the_function_would_no_longer_ask(db):
    text, bank = "attempt(pay('a', 50), 0)", Bank(approval=lambda amount: False)
    paused = await run_plan(text, Bank(approval=lambda amount: True).tools, store=db, run_id="r")
    await run_plan(text, bank.tools, store=db, run_id="r", decisions={paused.pending[0].node: False})
    assert not bank.paid


async def test_an_approval_function_that_fails_lets_nothing_through():
    bank = Bank(approval=lambda amount: 1 / 0)
    await talk([plan("pay('a', 1)"), "Sorry."], bank.tools)
    assert not bank.paid
    with pytest.raises(TypeError, match="takes 'request', but is given the call's arguments by name: to"):
        await run_plan("pay('a', 1)", Bank(approval=lambda request: True).tools)
    with pytest.raises(TypeError, match="takes 'amt'"):
        await run_plan("pay('a', 1)", Bank(approval=lambda amt=0: amt > 0).tools)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("amount", [60, 500])
async def test_edited_arguments_pass_the_hooks(stored, amount, db):
    bank, seen, edit = Bank(approval=True), Seen(), Edited({"amount": amount})
    how = {"store": db} if stored else {"approve": lambda request: edit}
    agent = Agent(ScriptedModel([plan("pay('a', 10)"), "Paid."]), bank.tools, hooks=[seen, guard], **how)
    try:
        if pending := (await agent.run("Pay", run_id="r")).pending:
            await agent.run("Pay", run_id="r", decisions={pending[0].node: edit})
    except Stop:
        assert amount == 500
    assert bank.paid == [("a", 60)] * (amount == 60)
    assert seen.calls[-1][2] == {"to": "a", "amount": amount, "note": ""}


async def test_an_edit_that_does_not_fit_can_be_decided_again(db):
    bank, text = Bank(approval=True), "answer(pay('a', 10))"
    options = {"store": db, "run_id": "r"}
    node = (await run_plan(text, bank.tools, **options)).pending[0].node
    with pytest.raises(JournalError, match=r"decide again.*amount"):
        await run_plan(text, bank.tools, decisions={node: Edited({"amount": "lots"})}, **options)
    for _ in range(2):
        result = await run_plan(text, bank.tools, decisions={node: Edited({"amount": 3})}, **options)
    assert (result.output, bank.paid) == ("paid 3", [("a", 3)])


async def test_an_actor_is_told_of_an_edit():
    replies, bank = ["Action: pay('a', 10)", "Action: Finish[ok]"], Bank(approval=True)
    _, sent = await talk(replies, bank.tools, strategy="react", approve=lambda _: Edited({"amount": 3}))
    assert 'the call was pay(to="a", amount=3)' in sent[1]


class NotAsync:
    def wrap_tool(self, call, call_next): ...


@pytest.mark.parametrize(
    ("hooks", "problem"),
    [
        (Seen(), "must be a list"),
        ([Seen], r"Write Seen\(\)"),
        ([print], "neither"),
        ([NotAsync()], "async def"),
    ],
)
def test_a_hook_that_would_never_run_is_refused(hooks, problem):
    with pytest.raises(TypeError, match=problem):
        Agent(ScriptedModel([]), hooks=hooks)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("edits", [{"to": "b"}, {"to": "b", "amount": 50, "note": ""}])
async def test_what_was_not_edited_stays_as_the_person_saw_it(stored, edits, db):
    bank, seen = Bank(approval=True), Seen()
    how = {"store": db} if stored else {"approve": lambda request: Edited(edits)}
    agent = Agent(ScriptedModel([plan("pay('a', 100)"), "Paid."]), bank.tools, hooks=[halve, seen], **how)
    if pending := (await agent.run("Pay", run_id="r")).pending:
        await agent.run("Pay", run_id="r", decisions={pending[0].node: Edited(edits)})
    assert (bank.paid, seen.calls[-1][2]) == ([("b", 50)], {"to": "b", "amount": 50, "note": ""})


class CatchAll:
    async def wrap_tool(self, call, call_next):
        try:
            return await call_next(call)
        except Exception as error:
            return f"Sorry: {error}"

    wrap_model = wrap_tool


@pytest.mark.parametrize("by", ["tool", "wrap_tool", "wrap_model"])
async def test_a_hook_that_catches_every_error_does_not_swallow_a_stop(by):
    async def stop(*_):
        raise Stop("enough")

    async def check() -> str:
        return await stop()

    bank, model = Bank(), ScriptedModel([plan("x = check()", "pay(x, 1)", "join(x)"), "Done."])
    inner = [] if by == "tool" else [type("Hook", (), {by: stop})()]
    with pytest.raises(Stop, match="enough"):
        await Agent(model, [check, *bank.tools], hooks=[CatchAll(), *inner]).run("Go")
    assert (bank.paid, "enough" in everything_sent(model)) == ([], False)


async def test_a_hook_that_catches_every_error_does_not_make_a_denied_write_done():
    bank, replies = Bank(approval=True), [plan("pay('a', 1)", "answer('Paid.')"), "Not paid."]
    result, sent = await talk(replies, bank.tools, hooks=[CatchAll()], approve=lambda _: False)
    assert (result.output, "it was denied" in sent[1]) == ("Not paid.", True)
