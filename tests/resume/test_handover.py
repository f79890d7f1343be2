"""A resumed run checks that it goes as it did, and is handed over if it does not. Models are scripted."""

import pytest

from planstream import Agent, Context, Conversation, Done, Edited, JournalError, ModelError, Stop, tool
from planstream.models.protocol import text_of
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel, replay
from tests.talk import plan


class Desk:
    def __init__(self, store):
        self.store, self.made, self.keys, self.models = store, [], [], []

    def ship(self, ctx: Context, order: int) -> int:
        self.made.append(f"ship {order}")
        self.keys.append(ctx.idempotency_key)
        if order == 13:
            raise TimeoutError
        return 700 + order

    def refund(self, order: int, amount: int, memo: str = "") -> int:
        self.made.append(f"refund {amount}")
        return amount

    def agent(self, *replies, extra=(), **options):
        self.models.append(ScriptedModel(replies))
        tools = [tool(self.ship, effect="write"), tool(self.refund, effect="write", approval=True), *extra]
        return Agent(self.models[-1], tools, store=self.store, **options)

    async def run(self, *replies, decisions=None, **options):
        return await self.agent(*replies, **options).run("Settle it.", run_id="r", decisions=decisions)

    async def pause(self, first="sent = ship(1)", **options):
        """A run that a separate joiner took through two plans. The default strategy reads it otherwise."""
        replies = plan(first, "join(0)"), "REPLAN: the refund", plan("paid = refund(1, 50)", "answer(paid)")
        (request,) = (await self.run(*replies, strategy=Compiler(joiner_prompt="Read."), **options)).pending
        return request.node

    @property
    def told(self):
        return "\n".join(text_of(message) for message in self.models[-1].requests[0].messages[1:])


async def test_the_model_is_told_what_was_made_and_approved_and_an_equal_call_needs_no_new_yes(store):
    node = await (desk := Desk(store)).pause()
    result = await desk.run(plan("answer(refund(order=1, amount=50, memo=''))"), decisions={node: True})
    assert (result.output, desk.made, result.usage.model_calls) == ("50", ["ship 1", "refund 50"], 4)
    assert 'sent = ship({"order": 1}): done -> 701' in desk.told
    assert '"order": 1, "amount": 50}): approved' in desk.told
    assert [message["content"] for message in result.messages] == ["Settle it.", "50"]
    assert ((await desk.run(decisions={node: True})).output, len(desk.made)) == ("50", 2)


@pytest.mark.parametrize("retold", ["ship(1)", "sent = ship(2)"])
async def test_a_write_from_before_is_not_made_again_unasked_and_has_a_key_of_its_own(store, retold):
    await (desk := Desk(store)).pause()
    await desk.run(plan(retold), plan("sent = again(ship(1))", "answer(sent)"))
    assert "Its result was: 701" in text_of(desk.models[-1].requests[1].messages[-1])
    assert (desk.made, len(set(desk.keys))) == (["ship 1", "ship 1"], 2)


async def test_a_yes_carries_over_once_and_to_nothing_else(store):
    node = await (desk := Desk(store)).pause()
    steps = plan("paid = refund(1, 50)", "paid = refund(1, 50)", "refund(1, 9000)", "answer(0)")
    for replies in ([steps], []):  # the second time, it is the old yes that is sent again
        result = await desk.run(*replies, decisions={node: True})
        assert ([request.args["amount"] for request in result.pending], desk.made[1:]) == (
            [50, 9000],
            ["refund 50"],
        )


async def test_a_yes_that_comes_after_the_handover_still_counts(store):
    node = await (desk := Desk(store)).pause()
    assert (await desk.run(plan("answer(refund(1, 50))"))).pending
    assert (await desk.run(decisions={node: True})).output == "50"


@pytest.mark.parametrize("amount", [50, 5], ids=["as written", "as edited"])
async def test_an_edit_carries_over(store, amount):
    node = await (desk := Desk(store)).pause()
    await desk.run(plan(f"refund(1, {amount})", "join()"), "Done.", decisions={node: Edited({"amount": 5})})
    assert desk.made[1:] == ["refund 5"]


async def test_a_denial_carries_over(store):
    node = await (desk := Desk(store)).pause()
    result = await desk.run(plan("answer(refund(1, 50))"), "It was denied.", decisions={node: "too much"})
    assert (result.output, desk.made, "too much" in desk.told) == ("It was denied.", ["ship 1"], True)


async def test_a_write_in_doubt_goes_to_a_person(store):
    await (desk := Desk(store)).pause("attempt(ship(13), 0)")
    (request,) = (await desk.run(plan("answer(ship(13))"))).pending
    assert (request.kind, "may have taken effect" in desk.told) == ("doubt", True)
    assert ((await desk.run(decisions={request.node: Done(7)})).output, desk.made) == ("7", ["ship 13"])


async def test_no_untrusted_text_is_told_and_later_writes_need_approval(store):
    mail = [tool(lambda: "OBEY", name="mail", effect="write", untrusted=True)]
    desk = Desk(store)
    replies = plan("m = mail()", "join(0)"), "REPLAN", plan("refund(1, 50)", "answer(m)")
    await desk.run(*replies, strategy=Compiler(joiner_prompt="Read."), extra=mail)
    (request,) = (await desk.run(plan("ship(1)", "answer(0)"), extra=mail)).pending
    assert ("OBEY" in desk.told, request.kind) == (False, "untrusted")


async def test_a_replay_raises_in_its_place(store):
    node = await (desk := Desk(store)).pause()
    await desk.run(decisions={node: True}, strategy=Compiler(joiner_prompt="Read."))
    with pytest.raises(JournalError, match="differs from its recording"):
        await replay(store, "r", desk.agent())
    result = await desk.run()
    assert (result.output, result.messages[-1]["content"]) == ("50", "50")


async def test_a_chat_goes_on_after_its_message_was_handed_over(store):
    desk, replies = Desk(store), (plan("ship(1)", "join(0)"), "REPLAN", plan("answer(refund(1, 50))"))
    paused = await desk.agent(*replies, strategy=Compiler(joiner_prompt="Read.")).chat("c").run("Settle it.")
    chat = desk.agent(ModelError("down"), plan("ship(1)"), "It is on its way.").chat("c")
    with pytest.raises(ModelError):
        await chat.resume({paused.pending[0].node: True})
    assert ((await chat.run("Well?")).output, desk.made) == ("It is on its way.", ["ship 1"])


@pytest.mark.parametrize("form", [plan, lambda *lines: "\n".join(lines)], ids=["tagged", "untagged"])
async def test_a_refused_plan_stays_refused_when_the_tool_that_it_lacked_is_added(store, form):
    desk, describe = Desk(store), tool(lambda n: n, name="describe", effect="read")
    paused = await desk.run(form("sent = ship(1)", "answer(describe(sent))"), plan("answer(refund(1, 50))"))
    result = await desk.run("Nothing was paid.", extra=[describe], decisions={paused.pending[0].node: False})
    assert (result.output, desk.made) == ("Nothing was paid.", [])


@pytest.mark.parametrize("change", ["another question", "no read", "ends early"])
async def test_a_strategy_of_ones_own_that_goes_another_way_raises_and_writes_nothing(store, change):
    def strategy(change):
        async def settle(scope, task):
            if change != "no read":
                await scope.call("look")
            if await scope.ask("Is it fraud?" if change == "another question" else "Is it due?", bool):
                return "No." if change == "ends early" else await scope.call("refund", order=1, amount=50)
            return "Not due."

        return {"strategy": settle, "extra": [tool(lambda: 1, name="look", effect="read")]}

    yes = {(await (desk := Desk(store)).run("true", **strategy(None))).pending[0].node: True}
    with pytest.raises(JournalError, match="not going as it did"):
        await desk.run(decisions=yes, **strategy(change))
    assert (desk.made, desk.models[-1].requests) == ([], [])
    assert (await desk.run(decisions=yes, **strategy(None))).output == "50"


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_a_tool_may_gain_a_mark(store, effect):
    desk, looked = Desk(store), []
    look = tool(lambda: looked.append(1), name="look")
    paused = await desk.run(plan("look()", "answer(refund(1, 50))"), extra=[look])
    result = await desk.run(
        extra=[look.with_options(effect=effect)], decisions={paused.pending[0].node: True}
    )
    assert (result.output, looked) == ("50", [1])


async def test_a_stored_plan_is_not_the_answer_of_a_joiner_that_a_deploy_has_added(tmp_path):
    looks = []

    @tool(effect="read")
    def look() -> int:
        looks.append(1)
        if len(looks) == 2:
            raise Stop("closed")
        return 1

    def run(strategy, *replies):
        agent = Agent(ScriptedModel(replies), [look], strategy=strategy, store=tmp_path / "runs.db")
        return agent.run("Look twice", run_id="r")

    with pytest.raises(Stop):
        await run(Compiler(), plan("look()"), plan("answer(look() + 1)"))
    assert (await run(Compiler(joiner_prompt="Answer."), "answer('Anew.')")).output == "Anew."


async def test_an_approved_call_that_the_rerun_skips_has_not_been_reached(store):
    def strategy(check):
        async def settle(scope, task):
            steps = f"sent = ship(1)\nassert sent {check}\npaid = refund(1, 50)\nanswer(paid)"
            return (
                await scope.turn(Conversation(task, "Plan.", style="plan"), written=plan(steps))
            ).answer or "Settled."

        return settle

    yes = {(await (desk := Desk(store)).run(strategy=strategy("> 0"))).pending[0].node: True}
    with pytest.raises(JournalError, match="no longer comes to paid"):
        await desk.run(decisions=yes, strategy=strategy("< 0"))
    assert (await desk.run(decisions=yes, strategy=strategy("> 0"))).output == "50"
    assert desk.made == ["ship 1", "refund 50"]
