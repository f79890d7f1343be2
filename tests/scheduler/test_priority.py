from planstream import Limits, tool
from tests.clocked import result_of, starts, wait


def test_with_scarce_slots_the_longest_chain_goes_first(virtually):
    plan = "a = wait(1, 1)\nb = wait(1, 2)\nc = wait(1, 3)\nhead = wait(1, 4)\n"
    plan += "wait(1, [wait(1, [wait(1, [head])])])"
    result = result_of(virtually, plan, tools=[tool(wait, effect="read")], limits=Limits(concurrency=2))
    assert starts(result)["head"] == 0
    assert max(node.ended for node in result.nodes.values()) == 4


def test_paths_are_measured_in_the_durations_seen_so_far(virtually):
    tools = [tool(wait, name="quick", effect="read"), tool(wait, name="slow", effect="read")]
    plan = "a = quick(1, quick(1, 1))\nb = quick(1, quick(1, 2))\ns = slow(9)"
    first, second = (result_of(virtually, plan, tools=tools, limits=Limits(concurrency=2)) for _ in range(2))
    assert starts(first)["s"] > 0
    assert starts(second)["s"] == 0


def test_a_call_that_a_fan_out_waits_for_goes_before_lone_calls(virtually):
    plan = "wait(1, 8)\nwait(1, 9)\nxs = wait(1, [1, 2])\n[wait(1, x) for x in xs]"
    result = result_of(virtually, plan, tools=[tool(wait, effect="read")], limits=Limits(concurrency=1))
    assert starts(result)["xs"] == 0
