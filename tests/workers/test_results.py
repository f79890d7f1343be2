"""Tools as they come: `returns`, `example`, `fails_if`, and LangChain's."""

import datetime
import json
from typing import Annotated

import pytest
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, StructuredTool, ToolException
from pydantic import BaseModel

from planstream import Agent, PlanError, Rejected, RunFailed, Tool, run_plan, tool
from planstream.testing import ScriptedModel


class Order(BaseModel):
    total: float = 0


ORDER = {"type": "object", "properties": {"total": {"type": "number"}}}


def giving(result, **options):
    def get() -> str:
        return result

    return tool(get, **options)


@pytest.mark.parametrize(
    ("result", "returns", "expected"),
    [
        ('{"total": 5, "card": "4111"}', Order, Order(total=5)),
        ('{"total": 5, "card": "4111"}', ORDER, {"total": 5}),
        ('[{"total": 5}]', list[Order], [Order(total=5)]),
        ("null", Order | None, None),
        ("12", int, 12),
        ("12", str, "12"),
        ('{"a": 1}', str, '{"a": 1}'),
        ("2024-01-02", datetime.date, datetime.date(2024, 1, 2)),
        ("none found", Order | str, "none found"),
    ],
)
async def test_json_text_is_read_as_the_declared_type(result, returns, expected):
    assert (await run_plan("answer(get())", [giving(result, returns=returns)])).output == expected


async def test_a_declared_result_is_checked_in_the_plan_and_restored_on_resume(tmp_path):
    tools = [giving('{"total": 5}', returns=Order), tool(lambda x: x, name="pay", approval=True)]
    with pytest.raises(PlanError, match="Did you mean 'total'"):
        await run_plan("get().totl", tools)
    options = {"store": tmp_path / "r.db", "run_id": "r"}
    await run_plan("p = pay(get())\nanswer(p)", tools, **options)
    result = await run_plan("p = pay(get())\nanswer(p)", tools, decisions={"p": True}, **options)
    assert result.output == Order(total=5)


@pytest.mark.parametrize("returns", [Order, ORDER])
@pytest.mark.parametrize("result", ["Error: no such order", '{"error": "no such order"}'])
async def test_an_error_in_place_of_a_declared_result_fails_in_its_own_words(result, returns):
    with pytest.raises(RunFailed, match=r"ReturnedError: .*no such order"):
        await run_plan("get()", [giving(result, returns=returns)])


@pytest.mark.parametrize(("rejects", "calls"), [(False, 1), (True, 2)])
async def test_fails_if_makes_a_failure_that_may_have_taken_effect_unless_it_rejects(rejects, calls):
    made = []

    def failed(result):
        if rejects:
            raise Rejected(result)
        return result.startswith("DECLINED")

    @tool(effect="write", fails_if=failed)
    def charge() -> str:
        made.append(1)
        return "DECLINED: no funds"

    model = ScriptedModel(["answer(charge())", "answer(charge())", "No."])
    assert (await Agent(model, [charge]).run("Pay")).output == "No."
    assert len(made) == calls
    assert "no funds" in model.requests[1].messages[-1]["content"]


async def test_an_agent_that_is_a_tool_takes_both_options():
    inner = Agent(ScriptedModel(['{"total": 5}', "Sorry."]), strategy="native")
    tools = [inner.as_tool(returns=Order, fails_if=lambda answer: answer.startswith("Sorry"))]
    assert (await run_plan("answer(agent('a').total)", tools)).output == 5
    with pytest.raises(RunFailed, match="ReturnedError: Sorry"):
        await run_plan("agent('b')", tools)


@pytest.mark.parametrize("options", [{"fails_if": True}, {"fails_if": run_plan}, {"returns": "Order"}])
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(TypeError, match=f"{next(iter(options))} must be"):
        giving("", **options)


@pytest.mark.parametrize(
    ("pattern", "refused"), [(r"^\p{L}+$", True), (r"^(?!1)\w+$", True), (r"(?<=\p{L})x", False)]
)
async def test_a_pattern_is_enforced_if_any_engine_reads_it(pattern, refused):
    async def call(**arguments):
        return json.dumps(arguments)

    schema = {"properties": {"name": {"pattern": pattern}}, "patternProperties": {r"\p{N}": {}}}
    tools = [Tool.from_schema("greet", "", schema, call, returns=dict[str, str])]
    assert (await run_plan("answer(greet('Zoë').name)", tools)).output == "Zoë"
    plan = "answer(attempt(greet(str(greet('a') and 1)), None))"
    assert ((await run_plan(plan, tools)).output is None) == refused


@pytest.mark.parametrize(
    ("handler", "says"), [(True, "declined"), ("Try later", "Try later"), (repr, "ToolExc.*decl")]
)
async def test_an_error_that_a_langchain_tool_handles_still_fails_its_call(handler, says):
    def charge() -> str:
        """Charge."""
        raise ToolException("declined")

    given = StructuredTool.from_function(charge, handle_tool_error=handler)
    with pytest.raises(RunFailed, match=says):
        await run_plan("charge()", [given])
    assert given.handle_tool_error is handler


@pytest.mark.parametrize("hint", [Annotated[str, InjectedToolArg], Annotated[str, InjectedToolCallId]])
def test_a_langchain_tool_with_an_injected_argument_is_refused_on_loading(hint):
    def weather(city: str, given: hint) -> str:
        """The weather."""

    with pytest.raises(TypeError, match="'weather' takes 'given', which only LangChain's agents inject"):
        Agent(ScriptedModel([]), [StructuredTool.from_function(weather)])


async def test_an_injected_argument_with_a_default_keeps_it():
    def weather(city: str, unit: Annotated[str, InjectedToolArg] = "C") -> str:
        """The weather."""
        return unit

    assert (await run_plan("answer(weather('Oslo'))", [StructuredTool.from_function(weather)])).output == "C"
