from planstream import PlanError, run_plan, tool
from tests.clocked import TOOLS, result_of, starts, states, wait


def test_reads_overlap_a_write_waits_for_them_and_later_reads_wait_for_it(virtually):
    result = result_of(virtually, "a = read(1)\nb = wait(3)\nw = write(2)\nc = read(4)\nd = wait(1)")
    assert starts(result) == {"a": 0, "b": 0, "w": 3, "c": 5, "d": 5}


def test_a_write_waits_for_the_whole_plan(virtually):
    assert starts(result_of(virtually, "w = write(1)\nx = 1\ny = 2\n", pause=1)) == {"w": 4}


def test_a_late_error_stops_the_write_and_keeps_the_read(virtually):
    result = result_of(virtually, "r = read(9)\nw = write(1)\nafter = wait(1)\noops()\n", pause=1)
    assert isinstance(result.error, PlanError)
    assert states(result) == {"r": "done", "w": "skipped", "after": "skipped"}


def test_writes_keep_their_order_and_a_read_waits_only_for_those_on_its_resource(virtually):
    plan = "a = put('a', 5)\nb = put('b')\nl = log(1)\n"
    plan += "rb = get('b')\nra = get('a')\nrc = get('c')\nall = read(1)"
    assert starts(result_of(virtually, plan)) == {"a": 0, "b": 5, "l": 6, "rb": 6, "ra": 5, "rc": 0, "all": 7}


def test_writes_to_different_resources_overlap_in_a_loop_and_under_attempt(virtually):
    plan = "out = []\nfor k in wait(1, ['a', 'b', 'a']):\n    out.append(attempt(put(k), None))\nanswer(out)"
    result = result_of(virtually, plan)
    assert starts(result) == {"wait#1": 0, "put#1[0]": 1, "put#1[1]": 1, "put#1[2]": 2}


def test_a_resource_that_is_not_known_yet_may_be_any(virtually):
    assert starts(result_of(virtually, "k = get('k', 3)\nw = put(k, 9)\nr = get('b')")) == {
        "k": 0,
        "w": 3,
        "r": 3,
    }


def test_a_branch_that_may_write_holds_back_only_the_reads_that_it_conflicts_with(virtually):
    plan = "t = get('t', 5)\nif not t:\n    log(1)\nfree = get('a')\nheld = read(1)"
    assert starts(result_of(virtually, plan)) == {"t": 0, "free": 0, "held": 5}


def test_nothing_that_was_meant_to_follow_a_failed_write_runs(virtually):
    result = result_of(virtually, "w = fail_write(1)\nnotify = wait(1)\nnext = write(1)")
    assert states(result) == {"w": "failed", "notify": "skipped", "next": "skipped"}


def test_equal_reads_run_once_but_never_across_a_write(virtually):
    result = result_of(virtually, "a = read(1, 1)\nb = read(seconds=1.0, value=1)\nwrite(1)\nc = read(1, 1)")
    assert [result.nodes[name].reused for name in "abc"] == [False, True, False]
    assert (result.usage.tool_calls, result.nodes["b"].value) == (3, 1)


def test_only_reads_with_the_very_same_arguments_are_merged(virtually):
    plan = "answer([read(1, 1), read(1, True), read(1, 1.0), read(1, [1]), unmarked(1), unmarked(1)])"
    result = result_of(virtually, plan, tools=[*TOOLS, tool(wait, name="unmarked")])
    assert (repr(result.output), result.usage.tool_calls) == ("[1, True, 1.0, [1], None, None]", 6)


async def test_a_merged_read_shares_a_failure_that_its_twin_handled(shop):
    result = await run_plan("answer([attempt(broken(), 1), attempt(broken(), 2)])", shop.tools)
    assert (result.output, result.usage.tool_calls) == ([1, 2], 1)
