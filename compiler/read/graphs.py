"""Reads a plan that a program built as a `networkx.DiGraph` instead of writing it as text.

A node has a `tool`, and may have literal `args`. An edge makes its target wait for its source.
With `arg`, it also passes the source's result as that argument, or with `field` a part of it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from planstream.compiler.source import Line
from planstream.scheduler.errors import PlanError

if TYPE_CHECKING:
    import networkx as nx


def calls_of_graph(graph: nx.DiGraph[Any]) -> Iterator[tuple[Line, ast.stmt, tuple[str, ...]]]:
    """Its nodes as assignments, in the order in which they were added as far as the edges allow."""
    import networkx as nx

    if not nx.is_directed_acyclic_graph(graph):
        cycle = [str(edge[0]) for edge in nx.find_cycle(graph)]
        raise PlanError(f"the graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of its edges.")
    if len(set(map(str, graph))) < len(graph):
        raise PlanError("two nodes of the graph have the same name as text. Rename one.")
    rank = {node: i for i, node in enumerate(graph)}
    for node in nx.lexicographical_topological_sort(graph, key=rank.__getitem__):
        attributes, number = graph.nodes[node], rank[node] + 1
        if "tool" not in attributes:
            raise PlanError(f"node {node!r} has no tool. Add it with add_node({node!r}, tool=...).", number)
        tool = getattr(attributes["tool"], "name", attributes["tool"])
        arguments = [
            ast.keyword(name, ast.Constant(value)) for name, value in attributes.get("args", {}).items()
        ]
        after = []
        for source, _, edge in graph.in_edges(node, data=True):
            if "arg" in edge:
                arguments.append(ast.keyword(edge["arg"], _reference(str(source), edge.get("field", ""))))
            else:
                after.append(str(source))
        written = ", ".join(f"{keyword.arg}={ast.unparse(keyword.value):.60}" for keyword in arguments)
        statement = ast.Assign([ast.Name(str(node))], ast.Call(ast.Name(str(tool)), [], arguments))
        yield Line(number, "", f"{node} = {tool}({written})"), statement, tuple(after)


def _reference(source: str, path: str) -> ast.expr:
    value: ast.expr = ast.Name(source)
    for key in filter(None, str(path).split(".")):
        value = ast.Subscript(value, ast.Constant(int(key) if key.isdecimal() else key))
    return value
