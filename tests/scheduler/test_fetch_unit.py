import graphlib
import weakref

from hypothesis import given
from hypothesis import strategies as st

from planstream.scheduler.fetch_unit import FetchUnit
from planstream.scheduler.node import CANCELLED, DONE, FAILED, PENDING, RUNNING, SKIPPED, Node


def test_a_failure_skips_dependents_and_spares_siblings():
    unit = FetchUnit()
    a, b = unit.add(Node()), unit.add(Node())
    c = unit.add(Node([a]))
    assert unit.take_ready() == [a, b]
    unit.fail(a, ValueError())
    assert (a.state, b.state, c.state) == (FAILED, RUNNING, SKIPPED)
    assert unit.take_settled() == [a, c]


def test_a_node_added_after_its_need_settled_is_ready_or_skipped_at_once():
    unit = FetchUnit()
    good, bad = unit.add(Node()), unit.add(Node())
    unit.take_ready()
    unit.finish(good)
    unit.fail(bad, ValueError())
    first, second = unit.add(Node([good, good])), unit.add(Node([good, bad]))
    assert unit.take_ready() == [first]
    assert second.state == SKIPPED


def test_a_running_node_can_wait_for_nodes_that_it_added():
    unit = FetchUnit()
    loop = unit.add(Node())
    unit.take_ready()
    body = unit.add(Node())
    unit.wait(loop, [body])
    assert (unit.take_ready(), loop.state) == ([body], PENDING)
    unit.finish(body)
    assert unit.take_ready() == [loop]


def test_a_tolerant_wait_ends_on_a_failure_too():
    unit = FetchUnit()
    risky, handler = unit.add(Node()), Node()
    unit.wait(handler, [risky], tolerant=True)
    unit.take_ready()
    unit.fail(risky, ValueError())
    assert unit.take_ready() == [handler]


def test_a_result_that_comes_after_cancellation_is_dropped():
    unit = FetchUnit()
    a = unit.add(Node())
    b = unit.add(Node([a]))
    unit.take_ready()
    unit.cancel(a)
    unit.finish(a, "late")
    assert (a.state, a.value, b.state, unit.take_ready()) == (CANCELLED, None, CANCELLED, [])


def test_a_failure_runs_down_a_long_chain_without_recursion():
    unit = FetchUnit()
    last = first = unit.add(Node())
    for _ in range(50_000):
        last = unit.add(Node([last]))
    unit.fail(first, ValueError())
    assert last.state == SKIPPED


def test_a_value_that_nobody_can_read_is_freed():
    class Value:
        pass

    unit, value = FetchUnit(), Value()
    reader = unit.add(Node([unit.add(Node())]))
    unit.finish(unit.take_ready()[0], value)
    freed = weakref.ref(value)
    del value
    unit.take_settled()
    assert freed() is not None
    unit.finish(reader)
    assert freed() is None


@given(st.lists(st.lists(st.integers(0, 99), max_size=3), max_size=30), st.randoms(use_true_random=False))
def test_readiness_agrees_with_graphlib(picks, rng):
    graph = {i: [pick % i for pick in needs] if i else [] for i, needs in enumerate(picks)}
    oracle, unit, nodes = graphlib.TopologicalSorter(graph), FetchUnit(), []
    oracle.prepare()
    for needs in graph.values():
        nodes.append(unit.add(Node([nodes[i] for i in needs])))
    running = []
    while oracle.is_active():
        ready = [nodes.index(node) for node in unit.take_ready()]
        assert sorted(ready) == sorted(oracle.get_ready())
        running += ready
        done = running.pop(rng.randrange(len(running)))
        oracle.done(done)
        unit.finish(nodes[done])
    assert all(node.state == DONE for node in nodes)
