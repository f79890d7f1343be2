"""`resource` lets reads pass unrelated writes and the turns of a loop overlap, and changes nothing else."""

import anyio
import pytest

from planstream import Rejected, tool
from tests.clocked import result_of

TRANSFER = "def transfer(a, b):\n    debit(a)\n    credit(b)\n"


def run(virtually, plan, *, poor=(), **options):
    """When each call started, by its tool and account. A debit takes 2 seconds, and the others 1."""

    async def debit(account: str) -> None:
        await anyio.sleep(2)
        if account in poor:
            raise Rejected("no funds")

    async def credit(account: str) -> None:
        await anyio.sleep(1)

    async def balance(account: str) -> int:
        await anyio.sleep(1)
        return 1

    effects = {debit: "write", credit: "write", balance: "read"}
    tools = [tool(f, effect=effect, resource="account:{account}") for f, effect in effects.items()]
    result = result_of(virtually, plan, tools=tools, **options)
    assert bool(result.error) == bool(poor and "attempt" not in plan and "try" not in plan), result.error
    started = [node for node in result.nodes.values() if node.started is not None]
    return {f"{node.tool} {node.args['account']}": round(node.started) for node in started}


IN_A_ROW = [
    "debit('a')\ncredit('b')",
    "done = [debit('a'), credit('b')]",
    "x, y = debit('a'), credit('b')",
    "if True:\n    debit('a')\ncredit('b')",
    TRANSFER + "transfer('a', 'b')",
    "for a, b in [('a', 'b')]:\n    debit(a)\n    credit(b)",
    "[(debit(a), credit(b)) for a, b in [('a', 'b')]]",
    "for a in ['a']:\n    debit(a)\ncredit('b')",
    "debit('a')\nfor b in ['b']:\n    credit(b)",
    "debit('a')\n[credit(b) for b in ['b']]",
    "for a in ['a']:\n    debit(a)\nfor b in ['b']:\n    credit(b)",
    "done = [debit(a) for a in ['a']] + [credit(b) for b in ['b']]",
    "for a in ['a']:\n    debit(a)\n    for b in ['b']:\n        credit(b)",
    "for b in ['b']:\n    for a in ['a']:\n        debit(a)\n    credit(b)",
    "for _ in [0]:\n    [debit(a) for a in ['a']]\n    [credit(b) for b in ['b']]",
    "for a in ['a']:\n    debit(a)\nelse:\n    credit('b')",
    "[credit('b') for a in ['a'] if debit(a) is None]",
    "n = 0\nwhile n < 1:\n    debit('a')\n    credit('b')\n    n += 1",
    "try:\n    debit('a')\n    credit('b')\nexcept Exception:\n    pass",
    "attempt([debit('a'), credit('b')], None)",
]


@pytest.mark.parametrize("plan", IN_A_ROW)
def test_a_write_waits_for_the_one_before_it_to_succeed(virtually, plan):
    assert run(virtually, plan) == {"debit a": 0, "credit b": 2}
    assert run(virtually, plan, poor=["a"]) == {"debit a": 0}


PAIRS = "[('a', 'b'), ('c', 'd')]"
TRANSFERS = [
    f"for x, y in {PAIRS}:\n    debit(x)\n    credit(y)",
    f"[(debit(x), credit(y)) for x, y in {PAIRS}]",
    f"{{x: [debit(x), credit(y)] for x, y in {PAIRS}}}",
    f"{TRANSFER}for x, y in {PAIRS}:\n    transfer(x, y)",
    f"{TRANSFER}[transfer(x, y) for x, y in {PAIRS}]",
    f"for x, y in {PAIRS}:\n    debit(x)\n    for z in [y]:\n        credit(z)",
    f"for x, y in {PAIRS}:\n    for z in [x]:\n        debit(z)\n    credit(y)",
    f"for pair in {PAIRS}:\n    for x, y in [pair]:\n        debit(x)\n        credit(y)",
    f"for pairs in [{PAIRS}]:\n    for x, y in pairs:\n        debit(x)\n        credit(y)",
    f"[(debit(x), credit(y)) for pair in {PAIRS} for x, y in [pair]]",
]


@pytest.mark.parametrize("plan", TRANSFERS)
def test_turns_overlap_and_each_keeps_its_own_order(virtually, plan):
    assert run(virtually, plan) == {"debit a": 0, "debit c": 0, "credit b": 2, "credit d": 2}


@pytest.mark.parametrize("plan", TRANSFERS)
def test_no_turn_credits_alone(virtually, plan):
    assert run(virtually, plan, poor=["c"]) == {"debit a": 0, "debit c": 0, "credit b": 2}
    assert "credit b" not in run(virtually, plan, poor=["a"])


def test_turns_on_one_resource_keep_their_order(virtually):
    plan = "for x, y in [('a', 'b'), ('b', 'c')]:\n    debit(x)\n    credit(y)"
    assert run(virtually, plan) == {"debit a": 0, "credit b": 2, "debit b": 3, "credit c": 5}


def test_every_turn_waits_for_what_is_before_the_loop_and_what_is_after_it_for_every_turn(virtually):
    plan = "debit('a')\nfor x in ['b', 'c']:\n    debit(x)\ncredit('d')"
    assert run(virtually, plan) == {"debit a": 0, "debit b": 2, "debit c": 2, "credit d": 4}
    assert run(virtually, plan, poor=["a"]) == {"debit a": 0}
    assert run(virtually, plan, poor=["b"]) == {"debit a": 0, "debit b": 2, "debit c": 2}


def test_a_turn_waits_for_a_guard_in_an_earlier_turn(virtually):
    plan = "for x in ['a', 'b']:\n    credit(x)\n    if balance(x):\n        answer(x)"
    assert run(virtually, plan) == {"credit a": 0, "balance a": 1}


def test_a_read_passes_unrelated_writes_and_waits_for_related_ones(virtually):
    plan = "debit('a')\ncredit('b')\nbalance('a')\nbalance('b')\nbalance('c')"
    assert run(virtually, plan) == {
        "debit a": 0,
        "credit b": 2,
        "balance a": 2,
        "balance b": 3,
        "balance c": 0,
    }
    assert run(virtually, plan, poor=["a"]) == {"debit a": 0, "balance c": 0}
