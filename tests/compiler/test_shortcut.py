from hypothesis import given, settings
from hypothesis import strategies as st

from planstream import PlanstreamError, run_plan
from planstream.compiler import shortcut, statements
from tests.conftest import on_asyncio
from tests.shop import Shop

TOOLS = Shop().tools
VALUES = ["1", "0", "01", "1a", '"mug"', '""', '"a, b=1)"', '"a" "b"', "n", "m", "True", "-1", "1.5"]
ARGUMENTS = st.builds(
    str.__add__, st.sampled_from(["", "", "a=", "b=", "query=", "if="]), st.sampled_from(VALUES)
)


def outcome(plan):
    try:
        result = on_asyncio(lambda: run_plan(plan, TOOLS, inputs={"n": 2}))
    except PlanstreamError as error:
        return str(error)
    return {name: (node.args, node.value) for name, node in result.nodes.items()}


@settings(max_examples=600)
@given(
    st.sampled_from(["x", "n", "in", "None"]),
    st.sampled_from(["add", "search", "len"]),
    st.lists(ARGUMENTS, max_size=2),
)
def test_the_shortcut_agrees_with_the_full_checks(variable, callee, arguments):
    plan = f"{variable} = {callee}({', '.join(arguments)})"
    quick = outcome(plan)
    try:
        statements.simple_call = lambda line, symbols: None
        assert outcome(plan) == quick
    finally:
        statements.simple_call = shortcut.simple_call


def test_the_commonest_statement_takes_it(monkeypatch):
    monkeypatch.setattr("planstream.compiler.syntax.Syntax.parse", None)
    assert outcome('x = add(1, b=n)\ny = search(query="a, b")') == {
        "x": ({"a": 1, "b": 2}, 3),
        "y": ({"query": "a, b"}, "<a, b>"),
    }
