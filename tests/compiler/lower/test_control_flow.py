import pytest

from tests.clocked import result_of, starts, states


def test_each_item_of_a_pipeline_waits_only_for_its_own_first_stage(virtually):
    plan = """
a = [wait(s, s) for s in wait(1, [9, 2])]
b = [wait(1, x) for x in a]
for x in b:
    c = wait(1, x)
"""
    assert starts(result_of(virtually, plan)) == {
        "wait#1": 0,
        "a[0]": 1,
        "b[0]": 10,
        "c[0]": 11,
        "a[1]": 1,
        "b[1]": 3,
        "c[1]": 4,
    }


def test_unpacked_calls_are_named_and_independent(virtually):
    assert starts(result_of(virtually, "a, b = wait(1), wait(9)\nc = wait(1, a)")) == {"a": 0, "b": 0, "c": 1}


def test_statements_after_a_pending_branch_go_on_and_an_untaken_arm_calls_nothing(virtually):
    result = result_of(
        virtually, "t = wait(5, 0)\nif t:\n    x = fail()\nelse:\n    x = wait(1, 7)\ny = wait(1)\nanswer(x)"
    )
    assert (starts(result), result.output) == ({"t": 0, "y": 0, "x": 5}, 7)


def test_a_blocks_first_call_does_not_wait_for_the_blocks_end(virtually):
    plan = "if wait(0.5, 1):\n    a = wait(1)\n    b = wait(1)\n"
    plan += "for i in [1, 2]:\n    c = wait(1)\n    d = wait(1)\n"
    assert starts(result_of(virtually, plan, pause=1)) == {
        "wait#1": 1,
        "a": 2,
        "b": 3,
        "c[0]": 5,
        "d[0]": 6,
        "c[1]": 7,
        "d[1]": 7,
    }


def test_the_turns_of_a_loop_overlap_though_they_accumulate(virtually):
    plan = "n = 0\nxs = []\nfor s in wait(1, [3, 2, 1]):\n"
    plan += "    v = wait(s, s)\n    n += v\n    xs.append(v)\nanswer([n, xs])"
    result = result_of(virtually, plan)
    assert (result.output, set(starts(result).values())) == ([6, [3, 2, 1]], {0, 1})


@pytest.mark.parametrize("speculate", [False, True])
def test_an_answer_in_a_branch_does_not_wait_for_later_reads_or_mind_their_failure(virtually, speculate):
    plan = "if wait(1, 1):\n    answer('early')\nr = read(99)\nx = 1 / read(0, 0)\nw = write(1)"
    result = result_of(virtually, plan, speculate=speculate)
    assert (result.output, result.error) == ("early", None)
    assert max(node.ended for node in result.nodes.values()) == 1
    assert set(starts(result)) == ({"wait#1", "r?", "read#1?"} if speculate else {"wait#1"})


def test_an_answer_waits_for_earlier_calls_that_it_does_not_use(virtually):
    result = result_of(virtually, "fail(5)\nanswer('done')")
    assert result.output is None
    assert "fail() failed: ConnectionError: down" in str(result.error)


def test_the_default_of_attempt_runs_only_after_a_failure(virtually):
    result = result_of(
        virtually, "a = attempt(wait(1, 1), fail())\nb = attempt(fail(2), wait(1, 2))\nanswer([a, b])"
    )
    assert (result.output, starts(result)) == ([1, 2], {"a": 0, "b": 0, "wait#1": 2})


def test_attempt_does_not_handle_a_failure_from_an_earlier_statement(virtually):
    result = result_of(virtually, "a = fail()\nb = attempt(wait(1, a), 0)\nc = wait(1, b)")
    assert states(result) == {"a": "failed", "b": "skipped", "c": "skipped"}


def test_a_key_function_may_call_tools_all_at_once(virtually):
    result = result_of(virtually, "answer(max([1, 3, 2], key=lambda n: wait(1, n)))")
    assert (result.output, set(starts(result).values())) == (3, {0})


def test_the_graph_has_calls_only_and_does_not_depend_on_timing(virtually):
    plan = "a = wait(0, [1, 2])\nb = [wait(3, x + 1) for x in a]\nt = wait(1, 1)\n"
    plan += "if t:\n    c = wait(0, sum(b) * 2)\n"
    edges = {("a", "b[0]"), ("a", "b[1]"), ("a", "c"), ("b[0]", "c"), ("b[1]", "c"), ("t", "c")}
    for pause in (None, 10):
        assert set(result_of(virtually, plan, pause=pause).graph.edges) == edges


def test_the_critical_path_follows_waits_for_order_too(virtually):
    result = result_of(virtually, "a = read(1)\nb = read(5)\nc = write(1, a)\nd = read(1, 2)")
    assert result.critical_path == ["b", "c", "d"]


def test_an_answer_in_a_block_that_is_still_arriving_gets_its_read(virtually):
    plan = "for x in wait(2.5, [1]):\n    write(1)\n    answer(read(1, 'seen'))\ny = 1\n"
    assert result_of(virtually, plan, pause=1).output == "seen"
