"""`run.send`, and the options that hold for one run. Models are scripted."""

import anyio
import pytest

from planstream import Agent, CallStarted, LimitExceeded, Limits, tool
from planstream.models.protocol import text_of
from planstream.testing import ScriptedModel, replay
from tests.talk import plan

CHANGE = "No, pay b"


class Bank:
    """Its read lasts until the user has spoken."""

    def __init__(self, **options):
        self.paid, self.spoken = [], anyio.Event()

        async def fee() -> int:
            await self.spoken.wait()
            return 5

        async def pay(to: str, amount: int) -> str:
            self.paid.append(to)
            return f"paid {to}"

        self.tools = [tool(fee, effect="read"), tool(pay, effect="write", **options)]

    async def interrupt(self, streamed):
        async with streamed as run:
            async for event in run:
                if isinstance(event, CallStarted) and event.tool == "fee" and not self.spoken.is_set():
                    run.send(CHANGE)
                    self.spoken.set()
        return run


@pytest.mark.parametrize(
    ("strategy", "replies"),
    [
        ("compiler", [plan("answer(pay('a', fee()))"), plan("answer(pay('b', 5))")]),
        ("compiler", [plan("answer(fee())"), plan("answer(pay('b', 5))")]),
        ("compiler", [plan("join(fee())"), plan("answer(pay('b', 5))")]),
        ("react", ["Action: pay('a', fee())", "Action: pay('b', 5)", "Action: Finish[paid b]"]),
    ],
)
async def test_no_write_starts_until_the_model_has_read_what_was_sent(strategy, replies):
    bank, model = Bank(), ScriptedModel(replies)
    run = await bank.interrupt(Agent(model, bank.tools, strategy=strategy).stream("Pay a"))
    assert (run.result.output, bank.paid) == ("paid b", ["b"])
    assert model.requests[1].messages[-1] == {"role": "user", "content": CHANGE}
    assert {"role": "user", "content": CHANGE} in run.result.messages
    with pytest.raises(RuntimeError, match="next message"):
        run.send("Thanks")


async def test_the_write_may_be_asked_for_again_and_one_that_was_made_is_not_repeated():
    bank, steps = Bank(), plan("pay('x', 1)", "answer(pay('a', fee()))")
    agent = Agent(ScriptedModel([steps, steps]), bank.tools, limits=Limits(replans=0))
    await bank.interrupt(agent.stream("Pay"))
    assert bank.paid == ["x", "a"]


async def test_a_resumed_run_hears_them_at_the_same_turn_and_nobody_approves_a_stale_write(tmp_path):
    bank, db = Bank(approval=True), tmp_path / "runs.db"
    model = ScriptedModel([plan("answer(pay('a', fee()))"), plan("pay('b', 5)", "join()"), "Done."])
    agent = Agent(model, bank.tools, store=db)
    [request] = (await bank.interrupt(agent.stream("Pay a", run_id="r"))).result.pending
    result = await agent.run("Pay a", run_id="r", decisions={request.node: True})
    assert (result.output, bank.paid) == ("Done.", ["b"])
    before, after = (request.messages for request in model.requests[1:])
    assert after[: len(before)] == before
    assert (await replay(db, "r", agent)).output == "Done."


async def test_a_nested_agents_writes_are_stopped_too():
    bank = Bank()
    clerk = Agent(ScriptedModel([plan("answer(pay('a', fee()))"), "I could not."]), bank.tools)
    model = ScriptedModel([plan("answer(clerk('Pay a'))"), plan("answer(pay('b', 5))")])
    run = await bank.interrupt(Agent(model, [*bank.tools, clerk.as_tool("clerk")]).stream("Pay a"))
    assert (run.result.output, bank.paid) == ("paid b", ["b"])


async def test_a_strategy_that_takes_no_turn_gets_them_as_its_next_task():
    async def own(scope, task):
        return await scope.call("pay", to=task.text[-1], amount=await scope.call("fee"))

    bank = Bank()
    run = await bank.interrupt(Agent(ScriptedModel([]), bank.tools, strategy=own).stream("Pay a"))
    assert (run.result.output, bank.paid) == ("paid b", ["b"])


async def test_words_sent_at_once_reach_the_first_turn_and_a_chat_keeps_them():
    model = ScriptedModel(["Bonjour.", "Oui."])
    chat = Agent(model).chat()
    async with chat.stream("Greet me") as run:
        run.send("In French.")
        async for _ in run:
            pass
    await chat.run("Sure?")
    said = [text_of(message) for message in model.requests[1].messages[1:]]
    assert said == ["Greet me", "In French.", "Bonjour.", "Sure?"]


async def test_a_runs_options_replace_the_agents_for_that_run_only():
    bank, own, other = Bank(), ScriptedModel(["one"]), ScriptedModel(["two"])
    agent = Agent(own, bank.tools, instructions="Be terse.")
    await agent.run(
        "Hi", model=other, tools=bank.tools[:1], instructions=lambda user: f"Serve {user}.", deps=7
    )
    await agent.run("Hi")
    first, second = (text_of(model.requests[0].messages[0]) for model in (other, own))
    assert [word in first for word in ("Serve 7.", "Be terse.", "pay(to")] == [True, False, False]
    assert [word in second for word in ("Serve 7.", "Be terse.", "pay(to")] == [False, True, True]
    with pytest.raises(LimitExceeded):
        await agent.run("Hi", limits=Limits(model_calls=0))
    with pytest.raises(TypeError, match="no option 'modle'"):
        await agent.chat().run("Hi", modle=other)


async def test_a_chat_resumes_a_message_with_its_own_tools():
    bank = Bank(approval=True)
    chat = Agent(ScriptedModel([plan("answer(pay('a', 1))")])).chat()
    [request] = (await chat.run("Pay", tools=bank.tools)).pending
    assert (await chat.resume({request.node: True})).output == "paid a"
