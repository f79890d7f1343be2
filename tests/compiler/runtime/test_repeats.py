"""What becomes of a call that an earlier plan has made. Models are scripted."""

import pytest

from planstream import Agent, Context, Limits, PlanError, Recipe, Rejected, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel
from tests.talk import plan, talk


class Bank:
    def __init__(self, faults=(), **options):
        self.balance, self.paid, self.keys, self.faults = 100, [], [], list(faults)
        self.reads = 0
        self.tools = [
            tool(self.get, effect="read"),
            tool(self.broken, effect="read"),
            tool(self.pay, **{"effect": "write", **options}),
        ]

    def get(self) -> int:
        self.reads += 1
        return self.balance

    def pay(self, ctx: Context, amount: int) -> str:
        self.paid.append(amount)
        self.keys.append(ctx.idempotency_key)
        if self.faults and (fault := self.faults.pop(0)):
            raise fault
        self.balance -= 10
        return f"receipt {len(self.paid)}"

    def broken(self):
        raise ConnectionError


async def converse(bank, *plans, tools=(), **options):
    replies = [plan(*text.split("; ")) for text in plans]
    return (await talk([*replies, "Done."], [*bank.tools, *tools], **options))[1]


RETOLD = "n = get(); pay(n - 10)"
SEQUENCES = {
    "after a join": (["pay(5)", "pay(5)"], [5]),
    "again": (["pay(5)", "again(pay(5))", "again(pay(5))"], [5, 5, 5]),
    "again with none before": (["again(pay(5)); broken()", "again(pay(5))"], [5]),
    "again in a loop": (["pay(5)", "[again(pay(5)) for _ in range(2)]"], [5, 5, 5]),
    "again, retold by repairs": (["pay(5)", *["again(pay(5)); broken()"] * 2, "again(pay(5))"], [5, 5]),
    "again in a repair": (["pay(5); broken()", "pay(5); again(pay(5))"], [5, 5]),
    "refused stays refused": (["pay(5)", "pay(5)", "pay(5); pay(6)"], [5]),
    "refused, then again": (["pay(5)", "pay(5)", "again(pay(5))"], [5, 5]),
    "a repair restates all": (["pay(1); pay(2); broken()", "pay(1); pay(amount=2.0); pay(3)"], [1, 2, 3]),
    "a repair restates none": (["pay(1); pay(2); broken()", "pay(3)"], [1, 2, 3]),
    "only the first": (["pay(1); pay(2); broken()", "pay(1); pay(3)"], [1, 2]),
    "only the first, and an answer": (["pay(1); pay(2); broken()", "pay(1); answer(0)"], [1, 2]),
    "only the last": (["pay(1); pay(2); broken()", "pay(2); pay(3)"], [1, 2]),
    "in another order": (["pay(1); pay(2); broken()", "pay(2); pay(1); pay(3)"], [1, 2]),
    "some, and then all": (
        ["pay(1); pay(2); broken()", "pay(1); pay(3)", "pay(1); pay(2); pay(3)"],
        [1, 2, 3],
    ),
    "those of two plans": (["pay(1); broken()", "pay(2); broken()", "pay(1); pay(2); pay(3)"], [1, 2, 3]),
    "not those from before a join": (["pay(5)", "broken()", "pay(5); pay(6)"], [5]),
    "nor after a plan that was not valid": (["pay(5)", "oops()", "pay(5); pay(6)"], [5]),
    "two equal lines": (["pay(5); broken(); pay(5)", "pay(5); pay(5)"], [5, 5]),
    "the second of two equal lines": (["a = pay(5); broken(); b = pay(5)", "b = pay(5); answer(b)"], [5]),
    "one of two equal lines": (["pay(5); broken(); pay(5)", "pay(5); answer(0)"], [5]),
    "and then with again": (["pay(5); broken(); pay(5)", "pay(5); answer(0)", "again(pay(5))"], [5, 5]),
    "two of three": (["pay(5); broken(); pay(5); pay(5)", "pay(5); pay(5); answer(0)"], [5]),
    "equal arguments in other words": (["pay(2 + 3); broken()", "pay(5); answer(0)"], [5]),
    "the same words": (["x = 5; pay(x)", "x = 6; pay(x)"], [5]),
    "the same variable in a repair": (["r = pay(5); broken()", "r = pay(6)"], [5]),
    "the same variable after a join": (["r = pay(5)", "r = pay(6)"], [5, 6]),
    "the same variable for what remains": (["r = pay(5); broken(); r = pay(6)", "r = pay(6)"], [5, 6]),
    "no try hides a refusal": (["pay(5)", "attempt(pay(5), 0); pay(6); answer(0)"], [5]),
    "the rest of a loop": (
        ["r = [pay(n) for n in [1, 2]]; broken()", "r = [pay(n) for n in [3]]"],
        [1, 2, 3],
    ),
    "a loop, restated": (["[pay(n) for n in [1, 2]]; broken()", "[pay(n) for n in [1, 2, 3]]"], [1, 2, 3]),
    "a function's next call": (["f = lambda n: pay(n); f(1)", "f(2)"], [1, 2]),
    "retold": ([RETOLD, RETOLD], [90]),
    "retold in a repair": ([f"{RETOLD}; broken()", RETOLD], [90]),
    "retold in a loop over a read": (
        ["[pay(n) for n in [get()]]; broken()", "[pay(n) for n in [get()]]"],
        [100],
    ),
    "retold in a later repair": ([RETOLD, "broken()", RETOLD], [90]),
    "retold with again": ([RETOLD, RETOLD, "n = get(); again(pay(n - 10))"], [90, 80]),
    "again reads afresh in a repair": ([f"{RETOLD}; broken()", "n = get(); again(pay(n - 10))"], [90, 80]),
    "again's own read is retold": (
        [RETOLD, "n = get(); again(pay(n - 10)); broken()", "n = get(); again(pay(n - 10))"],
        [90, 80],
    ),
    "another loop": (["[pay(n) for n in [1]]", "[pay(n) for n in [2]]"], [1, 2]),
}


@pytest.mark.parametrize(("plans", "paid"), SEQUENCES.values(), ids=SEQUENCES)
async def test_each_sequence_of_plans_pays_what_was_meant_and_resumes_to_the_same(plans, paid, tmp_path):
    bank = Bank()
    await converse(bank, *plans)
    assert bank.paid == paid

    bank, replies = Bank(approval=True), [plan(*p.split("; ")) for p in plans]
    agent, decisions = Agent(ScriptedModel([*replies, "Done."]), bank.tools, store=tmp_path / "db"), None
    while pending := (await agent.run("task", run_id="r", decisions=decisions)).pending:
        decisions = {pending[0].node: True}
    assert bank.paid == paid


async def test_a_refused_write_is_told_with_its_result_and_the_way_to_repeat_it():
    told = (await converse(Bank(), "pay(5)", "pay(5)"))[2]
    assert ("already made" in told, '"receipt 1"' in told, "again(...)" in told) == (True, True, True)


async def test_the_result_of_an_untrusted_write_is_not_told():
    prompts = await converse(Bank(untrusted=True), "pay(5); join(1)", "pay(5)")
    assert ("already made" in prompts[2], "receipt" in "".join(prompts)) == (True, False)


@pytest.mark.parametrize("options", [{"effect": "read"}, {"effect": "write", "repeatable": True}])
@pytest.mark.parametrize("between", [[], ["broken()"]])
async def test_a_retest_after_a_join_runs_afresh(options, between):
    ran = []

    @tool(**options)
    async def shell(command):
        ran.append(command)

    await converse(Bank(), "shell('test')", *between, "shell('fix'); shell('test')", tools=[shell])
    assert ran == ["test", "fix", "test"]


async def test_a_repair_restates_a_repeatable_call_that_finished_and_tries_one_that_failed():
    bank = Bank([None, OSError()], repeatable=True)
    await converse(bank, "pay(1); pay(2)", "pay(1); pay(2)")
    assert bank.paid == [1, 2, 2]


@pytest.mark.parametrize("later", ["pay(5)", "again(pay(5))"])
@pytest.mark.parametrize("first", ["pay(5)", "attempt(pay(5), 0)"], ids=["repair", "join"])
@pytest.mark.parametrize(("fault", "paid"), [(TimeoutError(), [5]), (Rejected("no funds"), [5, 5])])
async def test_a_failed_write_is_made_again_only_if_it_was_rejected(first, later, fault, paid):
    prompts = await converse(bank := Bank([fault]), first, later)
    assert bank.paid == paid
    assert ("changed nothing (Rejected: no funds)" in prompts[1]) == isinstance(fault, Rejected)


async def test_an_idempotent_write_is_tried_again_with_its_key_and_again_gets_a_new_one():
    bank = Bank([Rejected("later"), TimeoutError()], idempotent=True)
    await converse(bank, "pay(5)", "pay(5)", "pay(5)", "again(pay(5))")
    assert [key == bank.keys[0] for key in bank.keys] == [True, True, True, False]


@pytest.mark.parametrize(("fault", "paid"), [(Rejected("no"), [1, 2, 2]), (TimeoutError(), [1, 2])])
async def test_a_recipe_that_failed_is_a_repair_of_itself(fault, paid):
    bank = Bank([None, fault])
    both = Recipe("def both():\n    pay(1)\n    pay(2)\n").as_tool(bank.tools)
    await converse(bank, "both()", "both()", tools=[both])
    assert bank.paid == paid


async def test_a_recipe_is_not_restated_behind_a_write_that_may_have_undone_it():
    bank = Bank([None, Rejected("no")])
    both = Recipe("def both():\n    pay(1)\n    pay(2)\n").as_tool(bank.tools)
    told = (await converse(bank, "both()", "pay(9); both()", tools=[both]))[2]
    assert (bank.paid, "it was not called" in told) == ([1, 2, 9], True)


@pytest.mark.parametrize(
    ("plans", "paid"),
    [
        (["inner('a')", "inner('b')"], [5]),
        (["pay(5)", "inner('a')"], [5]),
        (["inner('a')", "pay(5)"], [5]),
        (["inner('a')", "again(inner('a'))"], [5, 5]),
        (["inner('a')", "again(inner('b')); broken()", "again(inner('b'))"], [5, 5]),
    ],
)
@pytest.mark.parametrize("kind", ["recipe", "agent"])
async def test_the_same_holds_inside_a_recipe_or_a_nested_agent(plans, paid, kind):
    bank = Bank()
    if kind == "recipe":
        inner = Recipe("def inner(why: str):\n    answer(pay(5))\n").as_tool(bank.tools)
    else:
        model = ScriptedModel(
            lambda request: "It was paid." if len(request.messages) > 2 else "answer(pay(5))"
        )
        inner = Agent(model, bank.tools).as_tool("inner")
    await converse(bank, *plans, tools=[inner])
    assert bank.paid == paid


async def test_again_never_skips_approval():
    asked = []
    bank = Bank(approval=True)
    await converse(
        bank, "pay(5)", "again(pay(5))", approve=lambda request: asked.append(1) or len(asked) == 1
    )
    assert (bank.paid, len(asked)) == ([5], 2)


async def test_a_tool_or_a_variable_called_again_wins():
    assert (await run_plan("answer(again(1))", [tool(lambda n: n + 1, name="again")])).output == 2
    assert (await run_plan("answer(again)", inputs={"again": 3})).output == 3
    with pytest.raises(PlanError, match="takes one call of a tool"):
        await run_plan("again(1)")


async def test_a_rejection_is_an_ordinary_failure_and_is_not_retried():
    bank = Bank([Rejected("no funds")], idempotent=True, retries=3)
    with pytest.raises(RunFailed, match="Rejected: no funds"):
        await run_plan("pay(5)", bank.tools)
    assert bank.paid == [5]


@pytest.mark.parametrize("before", ["", "pay(1); "])
async def test_a_retold_write_is_found_behind_a_new_one(before):
    bank = Bank()
    await converse(bank, f"{before}{RETOLD}; broken()", f"pay(2); {RETOLD}")
    assert bank.balance == 100 - 10 * len(bank.paid)
    assert [amount for amount in bank.paid if amount > 2] == [80 if before else 90]


@pytest.mark.parametrize(
    ("first", "second"),
    [("take(10)", "take(10)"), ("clerk('Take 10')", "clerk('Please take 10')"), ("clerk('Take 10')", RETOLD)],
)
async def test_a_nested_read_and_write_is_made_once_when_it_is_retold(first, second):
    bank = Bank()
    take = Recipe("def take(k: int):\n    n = get()\n    answer(pay(n - k))").as_tool(bank.tools)
    clerk = Agent(
        ScriptedModel(lambda r: "No." if r.messages[2:] else plan(RETOLD, "join(0)")), bank.tools
    ).as_tool("clerk")
    await converse(bank, f"{first}; broken()", second, tools=[take, clerk])
    assert bank.paid == [90]


async def test_a_new_nested_call_makes_a_write_that_a_retold_one_also_made():
    bank = Bank()
    order = Recipe("def order(n: int):\n    pay(5)\n    answer(pay(n))").as_tool(bank.tools)
    await converse(bank, "order(1); broken()", "order(1); order(2)", tools=[order])
    assert bank.paid == [5, 1, 5, 2]


@pytest.mark.parametrize(
    ("plans", "reads"),
    [
        (["get(); broken()", "get()"], 1),
        (["get(); broken()", "broken()", "get()"], 1),
        (["pay(1); get(); broken()", "pay(1); get()"], 1),
        (["get(); pay(1); broken()", "get()"], 2),
        (["get(); broken()", "pay(1); get()"], 2),
        (["get()", "get()"], 2),
        (["get()", "broken()", "get()"], 2),
    ],
)
async def test_only_a_repair_reuses_a_read_and_only_if_no_write_has_started_since(plans, reads):
    await converse(bank := Bank(), *plans)
    assert bank.reads == reads


async def test_a_repeatable_call_is_never_given_its_result_from_before_a_new_write():
    ran = []
    shell = tool(lambda command: ran.append(command), name="shell", effect="write", repeatable=True)
    for first in ("shell('test'); pay(1); shell('test')", "attempt(pay(1), 0); shell('test'); broken()"):
        ran.clear()
        await converse(bank := Bank([Rejected("no")]), first, "pay(1); shell('test')", tools=[shell])
        assert (bank.paid, ran) == ([1, 1], ["test", "test"])


async def test_a_write_that_failed_may_stand_among_those_that_are_restated():
    loop = "[attempt(pay(n), 0) for n in [1, 2, 3]]"
    await converse(bank := Bank([None, Rejected("later")]), f"{loop}; broken()", f"{loop}; pay(4)")
    assert bank.paid == [1, 2, 3, 2, 4]


async def test_but_not_before_a_finished_write_on_its_own_resource():
    steps = "attempt(pay(1), 0); pay(2)"
    await converse(bank := Bank([Rejected("later")], resource="account"), f"{steps}; broken()", steps)
    assert bank.paid == [1, 2, 1]


async def test_the_first_refusal_of_a_write_costs_no_repair_and_the_next_does():
    await converse(Bank(), "pay(5)", "pay(5)", limits=Limits(replans=0))
    with pytest.raises(RunFailed, match="already made"):
        await converse(Bank(), "pay(5)", "pay(5)", "pay(5)", limits=Limits(replans=0))


@pytest.mark.parametrize(
    ("faults", "plans", "paid"),
    [
        ([], ["pay(5)", "pay(5)"], [5]),
        ([], ["pay(5); broken()", "pay(5)"], [5]),
        ([OSError()], ["pay(5)", "pay(5)"], [5]),
        ([OSError()], ["pay(5)", "again(pay(5))"], [5, 5]),
    ],
)
async def test_a_tool_with_no_mark_is_repeated_only_with_again_even_after_it_has_raised(faults, plans, paid):
    await converse(bank := Bank(faults, effect=None), *plans)
    assert bank.paid == paid


async def test_in_another_dialect_only_the_arguments_tell_writes_apart():
    replies = [plan("1. get()", "2. pay($1)", "3. broken()"), plan("1. get()", "2. pay($1)", "3. join()")]
    await talk([*replies, "Done."], (bank := Bank()).tools)
    assert bank.paid == [100, 90]
