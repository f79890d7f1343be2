"""Plans inside a real LangGraph graph. Its model's reply is scripted."""

from dataclasses import dataclass, field

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, interrupt

from planstream import Agent, plan_tool, run_plan, tool
from planstream.testing import ScriptedModel
from tests.talk import plan

THREAD = {"configurable": {"thread_id": "t"}}


@dataclass
class Bank:
    paid: list = field(default_factory=list)


@langchain_tool
def pay(to: str, runtime: ToolRuntime[Bank]) -> int:
    """Pay someone."""
    runtime.context.paid.append(to)
    return len(runtime.state.get("messages", ()))


@langchain_tool
async def ask(question: str) -> str:
    """Ask the user."""
    return interrupt(question)


def graph_of(node):
    graph = StateGraph(MessagesState, context_schema=Bank).add_node("work", node).add_edge(START, "work")
    return graph.compile(checkpointer=InMemorySaver())


async def converse(graph, bank, text, answer):
    """Answers each interrupt. Returns what was asked, and the last message."""
    given = {
        "messages": [AIMessage("", tool_calls=[{"name": "run_plan", "args": {"plan": text}, "id": "c"}])]
    }
    asked = []
    while interrupts := (state := await graph.ainvoke(given, THREAD, context=bank)).get("__interrupt__"):
        asked.append(interrupts[0].value)
        given = Command(resume=answer(asked[-1]))
    return asked, state["messages"][-1].content


async def test_a_tool_runtime_has_the_runs_deps():
    assert (await run_plan("answer(pay('a'))", [pay], deps=(bank := Bank()))).output == 0
    assert bank.paid == ["a"]


@pytest.mark.parametrize("stored", [False, True])
async def test_each_interrupt_gets_its_own_answer_and_no_write_is_repeated(stored, tmp_path):
    store, bank = tmp_path / "runs.db" if stored else None, Bank()
    graph = graph_of(ToolNode([plan_tool([tool(pay, effect="write"), ask], host="langgraph", store=store)]))
    text = "n = pay('a')\nsaid = [ask(f'{q}{n}') for q in 'xyz']\npay(said[0])\nanswer(''.join(said))"
    asked, last = await converse(graph, bank, text, str.upper)
    assert (sorted(asked), last, bank.paid) == (["x1", "y1", "z1"], "X1Y1Z1", ["a", "X1"])


async def test_an_approval_is_an_interrupt():
    bank = Bank()
    graph = graph_of(ToolNode([plan_tool([tool(pay, effect="write", approval=True)], host="langgraph")]))
    asked, last = await converse(graph, bank, "pay('a')\npay('b')", lambda r: r["args"]["to"] == "a" or "no")
    assert ([request["args"] for request in asked], bank.paid) == ([{"to": "a"}, {"to": "b"}], ["a"])
    assert "it was denied: no" in last


async def test_an_interrupt_passes_through_an_agent_in_a_node(tmp_path):
    @tool(effect="write")
    def confirm() -> str:
        return interrupt("Sure?")

    model, bank = ScriptedModel([plan("pay('a')", "answer(confirm())")]), Bank()
    agent = Agent(model, [tool(pay, effect="write"), confirm], store=tmp_path / "runs.db")

    async def node(state):
        return {"messages": [AIMessage((await agent.run("Pay", run_id="r", deps=bank)).output)]}

    assert await converse(graph_of(node), bank, "", lambda _: "Yes") == (["Sure?"], "Yes")
    assert bank.paid == ["a"]


@pytest.mark.parametrize("stored", [False, True])
async def test_a_plan_among_other_calls_takes_no_answer_of_theirs_and_repeats_no_write(stored, tmp_path):
    writes = [tool(pay, effect="write", approval=lambda to: to == "b")]
    plans = plan_tool(writes, host="langgraph", store=tmp_path / "runs.db" if stored else None)
    graph, bank = graph_of(ToolNode([plans, ask])), Bank()
    calls = [{"name": "run_plan", "args": {"plan": f"pay('{to}')"}, "id": to} for to in "ab"]
    calls.append({"name": "ask", "args": {"question": "Sunny?"}, "id": "c"})
    state = await graph.ainvoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD, context=bank)
    assert state["__interrupt__"][0].value == "Sunny?"
    state = await graph.ainvoke(Command(resume=True), THREAD, context=bank)
    assert (bank.paid, "only tool call" in state["messages"][2].content) == (["a"], True)


async def test_plans_that_are_each_a_task_of_their_own_each_ask():
    calls = [{"name": "run_plan", "args": {"plan": f"pay('{to}')"}, "id": to} for to in "ab"]
    model = FakeMessagesListChatModel(responses=[AIMessage("", tool_calls=calls), AIMessage("Done.")])
    object.__setattr__(model, "bind_tools", lambda *_, **__: model)
    plans, bank = plan_tool([tool(pay, effect="write", approval=True)], host="langgraph"), Bank()
    graph = create_agent(model, [plans], context_schema=Bank, checkpointer=InMemorySaver())
    asked = (await graph.ainvoke({"messages": ["Pay"]}, THREAD, context=bank))["__interrupt__"]
    answers = {each.id: each.value["args"]["to"] == "b" for each in asked}
    await graph.ainvoke(Command(resume=answers), THREAD, context=bank)
    assert (len(asked), bank.paid) == (2, ["b"])


async def test_a_run_that_has_finished_leaves_none_of_its_answers_to_the_nodes_next_interrupt(tmp_path):
    agent = Agent(ScriptedModel([plan("answer(ask('a'))")]), [ask], store=tmp_path / "runs.db")

    async def node(state):
        return {"messages": [AIMessage((await agent.run("Ask", run_id="r")).output + interrupt("b"))]}

    assert await converse(graph_of(node), Bank(), "", str.upper) == (["a", "b"], "AB")
