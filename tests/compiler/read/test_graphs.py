import networkx as nx
import pytest

from planstream import PlanError, run_plan


async def test_a_graph_built_without_text_runs(shop):
    graph = nx.DiGraph()
    graph.add_node("price", tool="get_price")
    graph.add_node("order", tool="get_order", args={"order_id": 5120})
    graph.add_node("pay back", tool="refund", args={"order_id": 5120})
    graph.add_node(4, tool="search", args={"query": "x"})
    graph.add_edge("order", "price", arg="sku", field="items.0.sku")
    graph.add_edge("price", "pay back", arg="amount")
    graph.add_edge("pay back", 4)
    result = await run_plan(graph, shop.tools)
    assert shop.writes == [["refund", 5120, 40.0]]
    assert set(result.graph.edges) == {("order", "price"), ("price", "pay back"), ("pay back", "4")}


async def test_the_graph_of_a_result_can_be_run_again(shop):
    first = await run_plan("a = add(1)\nb = add(a, 5)", shop.tools)
    again = await run_plan(first.graph, shop.tools)
    assert (again.nodes["b"].value, list(again.graph.edges)) == (7, [("a", "b")])


async def test_a_cycle_is_an_error_that_names_it(shop):
    with pytest.raises(PlanError, match="a -> b -> c -> a"):
        await run_plan(nx.DiGraph({"a": ["b"], "b": ["c"], "c": ["a", "d"]}), shop.tools)


@pytest.mark.parametrize(
    ("attributes", "says"), [({}, "has no tool"), ({"tool": "ad"}, "Did you mean 'add'")]
)
async def test_a_bad_node_is_refused_before_any_write(attributes, says, shop):
    graph = nx.DiGraph()
    graph.add_node("first", tool="refund", args={"order_id": 1, "amount": 1})
    graph.add_node("second", **attributes)
    with pytest.raises(PlanError, match=says):
        await run_plan(graph, shop.tools)
    assert shop.writes == []
