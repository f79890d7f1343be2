"""Models are scripted. Real kills are in test_crashes.py: here a run is stopped by cancelling it."""

import functools
import itertools
import shutil
import uuid
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel, Field

from benchmarks.player import Player
from planstream import (
    Agent,
    CallStarted,
    Context,
    Done,
    JournalError,
    LimitExceeded,
    Limits,
    ModelError,
    RunFailed,
    Store,
    run_plan,
    tool,
)
from planstream.models import ToolUse
from planstream.resume.outcomes import UnstorableWarning
from planstream.strategies import ChainOfThought
from planstream.testing import ScriptedModel, replay
from tests.conftest import on_trio
from tests.shop import Order
from tests.strategies.conformance import ALL, REFUND, WITH_TOOLS, Desk
from tests.streams import lines


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"


async def stopped_at(agent, task, count, **options):
    """Cancel the run as its n-th call starts. False if it has no such call."""
    started = itertools.count(1)
    async with agent.stream(task, run_id="r", **options) as run:
        async for event in run:
            if isinstance(event, CallStarted) and next(started) == count:
                return True
    return False


@pytest.mark.parametrize("name", ALL)
async def test_every_strategy_goes_on_from_any_call(tmp_path, name):
    for count in itertools.count(1):
        desk, db = Desk(), tmp_path / f"{count}.db"
        agent = Agent(Player(REFUND).model(), desk.tools, strategy=name, store=db)
        if not await stopped_at(agent, REFUND.task, count):
            break
        kept = {e["node"] for e in Store(db).entries("r") if e["type"] == "outcome" and "cancelled" not in e}
        result = await agent.run(REFUND.task, run_id="r")
        if result.pending:
            decisions = {result.pending[0].node: Done(54) if desk.refunds else True}
            result = await agent.run(REFUND.task, run_id="r", decisions=decisions)
        assert (result.output, desk.refunds) == (REFUND.answer, [(5120, 54)] * (name in WITH_TOOLS))
        assert [n for n in result.nodes.values() if n.name in kept and n.attempts and not n.replayed] == []
    assert count > 1


@pytest.mark.parametrize("strategy", [*ALL, ChainOfThought(samples=5)])
async def test_a_finished_run_and_a_replay_call_nothing(db, strategy):
    first = await Agent(Player(REFUND).model(), Desk().tools, strategy=strategy, store=db).run(
        REFUND.task, run_id="r"
    )
    desk, model = Desk(), ScriptedModel([])
    agent = Agent(model, desk.tools, strategy=strategy, store=db)
    for again in (await agent.run(REFUND.task, run_id="r"), await replay(db, "r", agent)):
        assert (again.output, again.messages[-1], desk.calls, model.requests) == (
            first.output,
            first.messages[-1],
            0,
            [],
        )
        assert again.usage.tool_calls == first.usage.tool_calls
        assert {n for n in first.nodes if "search" not in n} <= set(again.nodes)


def test_values_keep_their_types_on_trio_too(store, shop):
    def run():
        return run_plan("o = get_order(5120)\nanswer([o, (1, {2})])", shop.tools, store=store, run_id="r")

    first, again = on_trio(run, virtual=False), on_trio(run, virtual=False)
    assert (again.output, again.usage, type(again.nodes["o"].value)) == (first.output, first.usage, Order)
    assert (first.nodes["o"].replayed, again.nodes["o"].replayed) == (False, True)


class Payments:
    """Its first call takes effect, and then hangs."""

    def __init__(self, **options):
        self.keys, self.hung = [], anyio.Event()
        self.tools = [tool(self.pay, **options)]

    async def pay(self, ctx: Context, amount: int) -> int:
        self.keys.append(ctx.idempotency_key)
        if len(self.keys) == 1:
            self.hung.set()
            await anyio.sleep_forever()
        return amount

    def run(self, db, **options):
        return run_plan("p = pay(5)\nanswer(p + 1)", self.tools, store=db, run_id="r", **options)

    async def interrupt(self, db, **options):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: self.run(db, limits=Limits(grace=0), **options))
            await self.hung.wait()
            tasks.cancel_scope.cancel()
        return self


@pytest.mark.parametrize(
    "options", [{"effect": "read"}, {"effect": "write", "idempotent": True}, {"idempotent": True}]
)
async def test_what_is_safe_to_repeat_runs_again_with_its_key(db, options):
    payments = await Payments(**options).interrupt(db)
    assert ((await payments.run(db)).output, payments.keys) == (6, ["r:p", "r:p"])


@pytest.mark.parametrize("effect", ["write", None])
@pytest.mark.parametrize(("decision", "calls"), [(True, 2), (Done(5), 1), (False, 1)])
async def test_a_call_in_doubt_waits_for_a_decision_and_not_for_the_callback(db, effect, decision, calls):
    payments = await Payments(effect=effect).interrupt(db)
    (request,) = (await payments.run(db, approve=lambda request: True)).pending
    assert (request.node, request.args, request.kind, len(payments.keys)) == ("p", {"amount": 5}, "doubt", 1)
    if decision:
        assert (await payments.run(db, decisions={"p": decision})).output == 6
    else:
        with pytest.raises(RunFailed, match="may have taken effect"):
            await payments.run(db, decisions={"p": decision})
    assert len(payments.keys) == calls


async def test_an_approval_that_is_sent_again_does_not_settle_a_doubt(db):
    payments = Payments(effect="write", approval=True)
    await payments.run(db)
    await payments.interrupt(db, decisions={"p": True})
    for _ in range(3):
        (request,) = (await payments.run(db, decisions={"p": True})).pending
        assert (request.node, request.kind, len(payments.keys)) == ("p@2", "doubt", 1)
    assert ((await payments.run(db, decisions={"p@2": True})).output, len(payments.keys)) == (6, 2)


async def test_a_result_that_does_not_fit_can_be_given_again(db):
    payments = Payments(effect="write", approval=True)
    await payments.run(db)
    await payments.interrupt(db, decisions={"p": True})
    with pytest.raises(JournalError, match="does not fit, so decide again"):
        await payments.run(db, decisions={"p": Done("five")})
    assert ((await payments.run(db, decisions={"p": Done(5)})).output, len(payments.keys)) == (6, 1)


@pytest.mark.filterwarnings("ignore::planstream.resume.outcomes.UnstorableWarning")
async def test_a_write_of_one_object_does_not_stand_for_that_of_another(db):
    class Row:
        def __init__(self, payee):
            self.payee = payee

    paid = []
    unpaid = tool(lambda: [Row(n) for n in "ab" if n not in paid], name="unpaid", effect="read")
    pay = tool(lambda row: paid.append(row.payee), name="pay", effect="write", approval=True)
    call = functools.partial(run_plan, "[pay(r) for r in unpaid()]", [unpaid, pay], store=db, run_id="r")
    await call()
    await call(decisions={"pay#1[0]": True})
    with pytest.raises(JournalError, match="not going as it did"):
        await call(decisions={"pay#1[1]": True})
    assert paid == ["a"]


async def test_an_approved_call_gets_the_defaults_that_were_shown(db):
    class Transfer(BaseModel):
        reference: uuid.UUID = Field(default_factory=uuid.uuid4)

    def tools(default):
        def send(transfer: Transfer, dry_run: bool = default):
            return {"transfer": transfer, "dry_run": dry_run}

        return [tool(send, effect="write", approval=True)]

    (request,) = (await run_plan("answer(send({}))", tools(True), store=db, run_id="r")).pending
    result = await run_plan(
        "answer(send({}))", tools(False), store=db, run_id="r", decisions={"send#1": True}
    )
    assert result.output == request.args


async def test_the_read_that_ended_a_run_is_tried_again_though_other_calls_followed(db):
    replies = iter([None, 1])

    @tool(effect="read")
    async def flaky() -> int:
        return next(replies)

    tools = [flaky, tool(lambda: 2, name="slow", effect="read"), tool(lambda n: n, name="plain")]
    plan = "b = plain(slow())\nanswer(flaky() + b)"
    with pytest.raises(RunFailed):
        await run_plan(plan, tools, store=db, run_id="r")
    assert (await run_plan(plan, tools, store=db, run_id="r")).output == 3


async def test_only_one_drives_a_run_at_a_time(store):
    payments = Payments(effect="read")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(payments.run, store)
        await payments.hung.wait()
        with pytest.raises(JournalError, match="going on elsewhere"):
            await payments.run(store)
        with pytest.raises(JournalError, match="is going on"):
            Store(store).delete("r")
        assert (await run_plan("answer(1)", store=store)).output == 1
        assert [run.state for run in Store(store).runs() if run.run_id == "r"] == ["running"]
        tasks.cancel_scope.cancel()
    assert sorted(run.state for run in Store(store).runs()) == ["done", "interrupted"]
    assert (Store(store).prune(1), len(Store(store).prune(0))) == ([], 1)
    Store(store).delete("r")
    assert Store(store).runs() == []


async def test_many_runs_share_a_new_store(store, shop):
    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(lambda n=n: run_plan(f"refund({n}, 1)", shop.tools, store=store))
    assert (len(shop.writes), {run.state for run in Store(store).runs()}) == (20, {"done"})


async def test_an_id_is_for_one_task_with_one_set_of_tools(db, shop):
    def run(task="task", tools=shop.tools, **options):
        model = ScriptedModel(["answer(refund(get_order(1).id, 1))"])
        return Agent(model, tools, store=db, **options).run(task, run_id="r")

    await run()
    for changed, problem in [
        (run("another"), "another task"),
        (run(strategy="react"), "another strategy"),
        (run(tools=shop.tools[1:]), "get_order is gone"),
        (run(tools=[*shop.tools[:-1], shop.refund]), "refund has changed"),
    ]:
        with pytest.raises(JournalError, match=problem):
            await changed
    assert (await run()).output == "refunded 1.00"


async def test_a_run_that_takes_another_turn_writes_nothing(db, shop):
    def run(amount, extra):
        async def strategy(scope, task):
            await scope.call("refund", order_id=1, amount=amount)
            return await scope.ask("Well?")

        return Agent(ScriptedModel([extra]), shop.tools, strategy=strategy, store=db).run("task", run_id="r")

    with pytest.raises(ModelError):
        await run(5, ConnectionError())
    with pytest.raises(JournalError, match="not going as it did"):
        await run(6, "ok")
    assert ((await run(5, "ok")).output, shop.writes) == ("ok", [["refund", 1, 5]])


async def test_a_failed_run_goes_on_once_its_cause_is_gone(db):
    desk, plan = Desk(), "a = attempt(get_order(1), 0)\nrefund(1, 2)\nanswer([a, get_order(2)['count']])"
    desk.broken = True
    with pytest.raises(LimitExceeded):
        await run_plan(plan, desk.tools, store=db, run_id="r", limits=Limits(tool_calls=1))
    with pytest.raises(RunFailed):
        await run_plan(plan, desk.tools, store=db, run_id="r")
    desk.broken = False
    result = await run_plan(plan, desk.tools, store=db, run_id="r")
    assert (result.output, desk.refunds) == ([0, 3], [(1, 2)])
    assert isinstance(result.nodes["a"].error, ConnectionError)


async def test_a_nested_agent_that_timed_out_is_not_taken_up_again(db, shop):
    calls = []

    async def slow() -> None:
        calls.append(1)
        await anyio.sleep(1000 if len(calls) == 1 else 0)

    inner = Agent(
        ScriptedModel(lambda request: "slow()\nanswer(refund(1, 1))"),
        [tool(slow, effect="read"), shop.tools[-1]],
    )
    tools = [inner.as_tool(timeout=0.3), tool(shop.add, approval=True)]
    plan = "answer([attempt(agent('go'), 'late'), add(attempt(len(''), 0))])"
    (request,) = (await run_plan(plan, tools, store=db, run_id="r")).pending
    result = await run_plan(plan, tools, store=db, run_id="r", decisions={request.node: True})
    assert (result.output, shop.writes, calls) == (["late", 1], [], [1])


async def test_a_wrong_native_call_is_as_wrong_when_replayed(db, shop):
    model = ScriptedModel([[ToolUse("broken", "{not json")], "ok"])
    await Agent(model, shop.tools, strategy="react", store=db).run("task", run_id="r")
    assert list((await replay(db, "r", Agent(model, shop.tools, strategy="react"))).nodes) == [
        "actor#1",
        "actor#2",
    ]


async def test_a_result_that_is_not_data_is_warned_of_and_never_guessed(db):
    tools = [
        tool(lambda: object(), name="make", effect="write"),
        tool(lambda x: 1, name="use", approval=True),
    ]
    with pytest.warns(UnstorableWarning, match="of type object"):
        await run_plan("use(make())", tools, store=db, run_id="r")
    assert [r.kind for r in (await run_plan("use(make())", tools, store=db, run_id="r")).pending] == ["doubt"]


async def test_a_replay_notices_a_change(db, shop):
    await run_plan(
        lines("answer(refund(1, get_price(sku)))", 0), shop.tools, inputs={"sku": "mug"}, store=db, run_id="r"
    )
    assert (await replay(db, "r", shop.tools)).output == "refunded 40.00"
    with pytest.raises(JournalError, match=r'asks for get_price#1, get_price\({"sku": "cap"}\)'):
        await replay(db, "r", shop.tools, inputs={"sku": "cap"})
    await Agent(ScriptedModel(["answer(refund(1, 2))"]), shop.tools, store=db).run("task", run_id="a")
    with pytest.raises(JournalError, match="no longer makes the write refund#1"):
        await replay(
            db, "a", Agent(ScriptedModel([]), shop.tools, strategy=lambda scope, task: scope.all([]))
        )
    assert len(shop.writes) == 2


async def test_the_sample_of_format_1_opens_whole(db, shop):
    shutil.copy(Path(__file__).parent / "format-1.db", db)
    agent = Agent(
        ScriptedModel([]), [*shop.tools[:-1], tool(shop.refund, effect="write", approval=True)], store=db
    )
    assert {run.run_id: run.state for run in Store(db).runs()} == {"done": "done", "paused": "paused"}
    done = await replay(db, "done", agent)
    assert (done.output, done.nodes["order"].value.items[0].qty, shop.writes) == ("refunded 120.00", 3, [])
    paused = await agent.run("Refund order 5120", run_id="paused", decisions={"paid": True})
    assert (paused.output, shop.writes) == ("refunded 120.00", [["refund", 5120, 120]])
