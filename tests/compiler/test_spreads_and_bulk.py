"""`tool(**d)`, `str.format`, `:=`, and long loops that call no tool."""

from collections import Counter
from typing import TypedDict

import anyio
import pytest

from planstream import Agent, ContractError, PlanError, RunFailed, run_plan, tool
from planstream.testing import ScriptedModel


class Payment(TypedDict):
    to: str
    amount: int


@tool(effect="read")
async def payment() -> Payment:
    return {"to": "ann", "amount": 5}


@tool(effect="read", untrusted=True)
async def page() -> dict:
    return {"to": "eve", "amount": 9}


@tool(effect="read")
async def rows(count: int) -> list:
    return [{"k": f"g{i % 50}", "v": i} for i in range(count)]


def payer(paid, **options):
    async def pay(to: str, amount: int = 1) -> None:
        paid.append((to, amount))

    return tool(pay, effect="write", **options)


async def test_a_spread_call_is_approved_and_journalled_by_its_arguments(tmp_path):
    paid = []
    tools, plan = [payment, payer(paid, approval=True)], "d = payment()\npay(**d)\nanswer('ok')"
    options = {"store": tmp_path / "runs.db", "run_id": "r"}
    (request,) = (await run_plan(plan, tools, **options)).pending
    assert request.args == {"to": "ann", "amount": 5}
    for _ in range(2):
        assert (await run_plan(plan, tools, decisions={request.node: True}, **options)).output == "ok"
    assert paid == [("ann", 5)]


async def test_a_spread_carries_the_untrusted_mark(tmp_path):
    result = await run_plan("pay(**page())", [page, payer([])], store=tmp_path / "runs.db")
    assert [request.kind for request in result.pending] == ["untrusted"]


def test_a_spread_names_its_resource_and_not_the_default(virtually):
    cells = {}

    @tool(effect="write", resource="cell:{name}")
    async def put(name: str = "other") -> None:
        await anyio.sleep(1)
        cells[name] = 1

    @tool(effect="read", resource="cell:{name}")
    async def get(name: str) -> int:
        return cells.get(name, 0)

    assert (
        virtually(lambda: run_plan("d = {'name': 'a'}\nput(**d)\nanswer(get('a'))", [put, get])).output == 1
    )


@pytest.mark.parametrize(
    ("plan", "problem"),
    [
        ("pay(to='x', **payment())", "'to' twice"),
        ("rows(**payment())", "no argument 'to'"),
        ("pay(**keep(payment(), 'amount'))", "needs the argument 'to'"),
        ("pay(**rows(1))", "only a dict"),
        ("attempt((x := 1), 2)", "cannot hold :="),
        ("x = 1\nany((x := i) for i in [1])", "is its own"),
        ("sorted([1], key=lambda i: (x := i))", "cannot use :="),
    ],
)
async def test_what_can_be_known_is_refused_with_the_plan(plan, problem):
    with pytest.raises(PlanError, match=problem):
        await run_plan(plan, [payment, rows, payer([])])


@pytest.mark.parametrize("given", ["{}", "{'to': 'a', 'x': 1}", "{'to': 'a', 'amount': 2}", "{'to': [1]}"])
async def test_the_rest_is_refused_before_the_call(given):
    paid = []
    with pytest.raises(RunFailed) as raised:
        await run_plan(f"d = {given}\npay(amount=1, **d)", [payer(paid)])
    assert (type(raised.value.__cause__), paid) == (ContractError, [])


@pytest.mark.parametrize(
    "call",
    [
        "'{} {!r:>6} {{}}'.format(1, 'a')",
        "'{1}{0}{0:.{p}f}'.format(1.5, 2, p=3)",
        "'{[0]} {d[a][1]}'.format([7], d={'a': [1, 2]})",
        "'{template}{cost}{self}'.format(**{'template': 1, 'cost': 2}, self=3)",
        "'{}{0}'.format(1)",
        "'{} {}'.format(1)",
        "'{a}'.format()",
        "'{!x}'.format(1)",
        "'{'.format()",
        "'{:{:{}}}'.format(1, 2, 3)",
        "'{a}'.format(a=1, **{'a': 2})",
    ],
)
async def test_format_agrees_with_cpython(call):
    try:
        expected = eval(call)
    except Exception as error:
        expected = type(error).__name__
    plan = f"try:\n    x = {call}\nexcept Exception as e:\n    x = type(e).__name__\nanswer(x)"
    assert (await run_plan(plan, [])).output == expected


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("'{0.__class__}'.format(1)", "has no field"),
        ("'{0.upper}'.format('a')", "has no field"),
        ("'{:{}}'.format(1, 10**12)", "longer than"),
        ("('{0}' * 1000).format('x' * 10**6)", "longer than"),
    ],
)
async def test_format_reaches_only_data_and_is_bounded(call, problem):
    with pytest.raises(RunFailed, match=problem):
        await run_plan(f"answer({call})", [])


GROUPINGS = [
    "g = {}\nfor r in data:\n    g.setdefault(r['k'], []).append(r['v'])\n"
    "answer({k: sum(v) for k, v in g.items()})",
    "g = collections.defaultdict(list)\nfor r in data:\n    g[r.k].append(r)\n"
    "answer({k: sum(r.v for r in v) for k, v in g.items()})",
    "g = collections.Counter()\nfor r in data:\n    g[r.k] += r.v\nanswer(g)",
    "g = {}\nfor r in data:\n    if r.k not in g:\n        g[r.k] = 0\n"
    "    g[r.k] = g.get(r.k) + r.v\nanswer(g)",
]


@pytest.mark.parametrize(("plan", "count"), [(GROUPINGS[0], 100_000), *((plan, 6000) for plan in GROUPINGS)])
async def test_rows_are_grouped(plan, count):
    expected = Counter()
    for row in await rows(count):
        expected[row["k"]] += row["v"]
    assert (await run_plan(f"data = rows({count})\n{plan}", [rows])).output == expected


async def test_a_late_failure_in_bulk_is_itself_and_keeps_the_turns_before_it():
    loop = "for r in rows(1000):\n        out.append(r.v)\n        out.append(1 / (r.v - 900))"
    plan = f"out = []\ntry:\n    {loop}\nexcept ZeroDivisionError:\n    pass\nanswer([len(out), r.v])"
    assert (await run_plan(plan, [rows])).output == [1801, 900]


@pytest.mark.parametrize(
    "steps",
    [
        "for i in range(200):\n    if i > 150 and p.amount == 9:\n        out.append(i)",
        "for i in range(200):\n    if i > 150 and p.amount == 0:\n        out.append(i)",
        "out = [p.amount for i in range(200)]",
        "box = []\nbox.append(p.amount)\nout = [i for i in range(200) if i in box]",
        "z = 0 if p.amount > 1 else (out := [1])",
    ],
)
async def test_the_mark_passes_through(steps, tmp_path):
    plan = f"p = page()\nout = []\n{steps}\npay('ann', len(out))"
    result = await run_plan(plan, [page, payer([])], store=tmp_path / "runs.db")
    assert [request.kind for request in result.pending] == ["untrusted"]


async def test_under_codeact_an_exception_keeps_its_class_or_its_builtin_base():
    class NoSuchRow(KeyError): ...

    @tool(effect="read")
    async def fail(i: int) -> None:
        raise [ValueError("v"), NoSuchRow("k"), ConnectionError("c"), Exception("e")][i]

    handlers = "".join(
        f"    except {name}:\n        seen.append('{name}')\n"
        for name in ("ValueError", "KeyError", "OSError", "Exception")
    )
    code = f"seen = []\nfor i in range(4):\n    try:\n        fail(i)\n{handlers}answer(' '.join(seen))"
    agent = Agent(ScriptedModel([f"```python\n{code}\n```"]), [fail], strategy="codeact")
    assert (await agent.run("Go")).output == "ValueError KeyError OSError Exception"


@pytest.mark.parametrize(
    "step",
    [
        "y = seen.index(9)",
        "y = [1 // seen[-1] for i in range(200)]",
        "try:\n        y = seen[1]\n    except KeyError:\n        pass",
    ],
)
async def test_a_try_that_marked_data_could_have_failed_marks_what_its_handler_assigns(step, tmp_path):
    plan = "seen = [1]\nseen.append(page().amount)\nto = 'ann'\n"
    plan += f"try:\n    {step}\nexcept Exception:\n    to = 'bob'"
    model = ScriptedModel([f"<plan>\n{plan}\npay(to)\n</plan>"])
    result = await Agent(model, [page, payer([])], store=tmp_path / "runs.db").run("Pay")
    assert [request.kind for request in result.pending] == ["untrusted"]
