"""What loops, `try` and the clock do where CPython is no judge: bounds, order, and repeated writes."""

import enum
import itertools
import time
import uuid

import anyio
import pytest
from pydantic import BaseModel

from planstream import Context, LimitExceeded, Limits, PlanstreamError, Rejected, RunFailed, run_plan, tool
from planstream.compiler.compute import cost
from planstream.compiler.compute.errors import UNCATCHABLE
from planstream.compiler.lower import loops
from tests.clocked import result_of, starts


def test_an_endless_loop_of_calls_ends_at_its_limit_whatever_it_catches(virtually):
    plan = "try:\n    while True:\n        read(0)\nexcept Exception:\n    pass\nfinally:\n    write(0)"
    result = result_of(virtually, plan)
    assert "this loop has not ended after 1,000 turns" in str(result.error)
    assert result.usage.tool_calls == cost.MAX_TURNS


async def test_an_endless_loop_that_calls_nothing_ends_too(monkeypatch):
    monkeypatch.setattr(loops, "MAX_PURE_TURNS", 50)
    with pytest.raises(RunFailed, match="has not ended after 50 turns"):
        await run_plan("while True:\n    pass")


GUARDED = "try:\n    step()\nexcept:\n    note('except')\nfinally:\n    note('finally')"


def guarded(step, notes, **options):
    note = tool(lambda text: notes.append(text), name="note", effect="write")
    return [tool(step, name="step", effect="write", **options), note]


@pytest.mark.parametrize("kind", UNCATCHABLE)
async def test_neither_except_nor_finally_follows_an_error_that_cannot_be_caught(kind):
    async def step() -> None:
        raise kind("over")

    with pytest.raises(PlanstreamError, match="over"):
        await run_plan(GUARDED, guarded(step, notes := []))
    assert notes == []


async def test_neither_follows_a_cancellation():
    async def step() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await run_plan(GUARDED, guarded(step, notes := []), limits=Limits(grace=0))
    assert notes == []


async def test_neither_follows_a_pause_and_both_follow_a_denial(tmp_path):
    tools = guarded(lambda: None, notes := [], approval=True)
    options = {"store": tmp_path / "runs.db", "run_id": "one"}
    assert (await run_plan(GUARDED, tools, **options)).pending
    assert notes == []
    await run_plan(GUARDED, tools, decisions={"step#1": False}, **options)
    assert notes == ["except", "finally"]


def test_except_does_not_catch_a_limit(virtually):
    plan = "try:\n    a = [read(1, i) for i in range(9)]\nexcept:\n    answer('caught')"
    assert isinstance(result_of(virtually, plan, limits=Limits(tool_calls=3)).error, LimitExceeded)


@pytest.mark.parametrize(
    "plan",
    [
        "try:\n    while True:\n        pass\nexcept Exception:\n    answer(1)",
        "for i in range(10 ** 6):\n    x = i",
        "x = attempt([i + 1 for i in range(10 ** 6)], 0)",
        "x = 1\n" * 5000,
    ],
    ids=len,
)
async def test_the_limit_of_seconds_holds_while_a_plan_computes(plan, monkeypatch):
    looks, start = itertools.count(), anyio.current_time()
    monkeypatch.setattr(anyio, "current_time", lambda: start + next(looks))  # each look takes a second
    with pytest.raises(LimitExceeded, match="seconds=100"):
        await run_plan(plan, limits=Limits(seconds=100))
    assert next(looks) < 200


class Colliding:
    compared = 0

    def __hash__(self):
        return 0

    def __eq__(self, other):
        Colliding.compared += 1
        return self is other


@pytest.mark.parametrize(
    "step",
    [
        "x = set(keys)",
        "x = {*keys}",
        "x = {k for k in keys}",
        "x = {k: 0 for k in keys}",
        "x = dict(zip(keys, keys))",
        "x = dict.fromkeys(keys)",
        "x = collections.Counter(keys)",
        "x = statistics.mode(keys)",
        "x = {0}.union(keys)",
        "x = set().union(*[[k] for k in keys])",
        "x = {}.keys() | keys",
        "x = set()\nx.update(keys)",
        "x = {}\nx.update(zip(keys, keys))",
        "x = {}\nx |= list(zip(keys, keys))",
    ],
)
async def test_keys_that_collide_are_paid_for_as_a_table_is_built(step, monkeypatch):
    monkeypatch.setattr(Colliding, "compared", 0)
    monkeypatch.setattr(time, "thread_time_ns", lambda: Colliding.compared * 20_000)
    with pytest.raises(RunFailed, match="more computing than a plan may do"):
        await run_plan(step, inputs={"keys": [Colliding() for _ in range(1000)]})
    assert Colliding.compared < 250_000


def test_a_turn_that_python_would_not_reach_starts_no_call(virtually):
    result = result_of(
        virtually, "for i in [1, 2, 3]:\n    write(1, i)\n    if read(5, i) == 2:\n        break"
    )
    assert starts(result) == {"write#1[0]": 0, "read#1[0]": 1, "write#1[1]": 6, "read#1[1]": 7}


def test_a_sleep_follows_all_before_it_and_no_read_is_merged_across_it(virtually):
    plan = "import asyncio\na = read(2)\nawait asyncio.sleep(3)\nb = read(2)"
    result = result_of(virtually, plan)
    assert (starts(result), result.usage.tool_calls) == ({"a": 0, "b": 5}, 2)


def test_gather_changes_nothing(virtually):
    plan = "async def one(n):\n    return await read(1, n)\n"
    plan += "a, b = await asyncio.gather(one(1), one(2))\n"
    plan += "answer([a, b, await asyncio.gather(*[one(n) for n in (3, 4)])])"
    result = result_of(virtually, plan)
    assert (result.output, set(starts(result).values())) == ([1, 2, [3, 4]], {0})


def test_writes_to_different_resources_overlap_though_their_results_are_stored(virtually):
    plan = "done = {}\nfor k in 'ab':\n    done[k] = put(k)"
    assert set(starts(result_of(virtually, plan)).values()) == {0}


RETRY = """
for i in range(3):
    try:
        answer(pay(5))
    except Exception as e:
        why = str(e)
answer(why)
"""


@pytest.mark.parametrize(
    ("error", "options", "tries", "keys"),
    [
        (TimeoutError, {}, 1, 1),
        (TimeoutError, {"idempotent": True}, 3, 1),
        (TimeoutError, {"repeatable": True}, 3, 3),
        (Rejected, {}, 3, 3),
    ],
)
async def test_a_try_repeats_a_failed_write_only_if_that_is_safe(error, options, tries, keys):
    used = []

    async def pay(ctx: Context, amount: int) -> str:
        used.append(ctx.idempotency_key)
        raise error("no")

    result = await run_plan(RETRY, [tool(pay, effect="write", **options)])
    assert (len(used), len(set(used))) == (tries, keys)
    assert ("may have taken effect" in result.output) == (tries == 1)


@pytest.mark.parametrize(
    "plan",
    [
        "xs = [1]\nfor x in xs:\n    xs.append(x)",
        "xs = [1, 2]\nfor i, x in enumerate(xs):\n    xs[1] = 5",
        "xs = []\nxs.append(xs)\nanswer(xs)",
    ],
)
async def test_what_a_plan_cannot_do_as_python_would_is_an_error(plan):
    with pytest.raises(RunFailed, match="Unsupported"):
        await run_plan(plan)


async def test_a_change_touches_neither_an_input_nor_the_record_of_a_call(shop):
    row = []
    given = {"rows": [row], "row": row}
    plan = "o = get_order(5120)\no.items.clear()\no['n'] = 1\nrow.append(1)\nanswer([rows, o.items, o.n])"
    result = await run_plan(plan, shop.tools, inputs=given)
    assert (result.output, row) == ([[[1]], [], 1], [])
    assert result.nodes["o"].value.items


async def test_a_large_argument_is_not_paid_for_by_each_call(monkeypatch):
    monkeypatch.setattr(cost, "BUDGET", 5_000_000)
    plan = "out = []\nfor i in range(100):\n    out.append(size(table, i))\nanswer(sum(out))"
    size = tool(lambda table, i: len(table), name="size")
    assert (await run_plan(plan, [size], inputs={"table": [[i] for i in range(1000)]})).output == 100_000


class Status(enum.Enum):
    OPEN = "open"
    SHUT = "shut"


class Ticket(BaseModel):
    status: Status
    id: uuid.UUID


@pytest.mark.parametrize(
    "expression",
    [
        "[s == 'open', s != 'open', s in ('shut', 'open'), 'open' in [s], 'pe' in s, s < 'p']",
        "[f'{s}', str(s), '%s' % s, f'{[1, s]}', json.dumps({s: [i]}), ', '.join([s, i]), 'is ' + s]",
        "[i == '00000000-0000-0000-0000-000000000001', i[:4], len(i), i.upper(), isinstance(i, str)]",
        "[{'open': 1}[s], {s: 1}['open'], {'open': 1}.get(s), (1, s) == (1, 'open'), {s} & {'open'}]",
        "[collections.Counter([s, s])['open'], [s].index('open'), str(sorted([s, 'a']))]",
        "{'k': s} == {'k': 'open'}",
    ],
)
async def test_an_enum_and_a_uuid_act_as_the_strings_that_the_prompt_shows(expression):
    ticket = Ticket(status="open", id=uuid.UUID(int=1))
    plan = f"s, i = t.status, t.id\nn = {{'open': 0}}\nn[s] += 1\nanswer([n, {expression}])"
    shown = await run_plan(plan, inputs={"t": ticket.model_dump(mode="json")})
    assert (await run_plan(plan, inputs={"t": ticket})).output == shown.output
