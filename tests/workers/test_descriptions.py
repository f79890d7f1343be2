"""What a user wrote of a tool, an argument or the answer reaches the model that needs it."""

import dataclasses
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, Field

from planstream import Agent, Context, Tool, tool
from planstream.compiler.prompts.language import describe_tools
from planstream.strategies import ReAct
from planstream.testing import ScriptedModel
from planstream.workers.contracts.docstrings import split_docstring


@dataclasses.dataclass
class Payee:
    sort_code: Annotated[str, "With no dashes."]


class Memo(TypedDict):
    """Printed on the statement."""

    lines: list[Annotated[str, "In capitals."]]


class Payment(BaseModel):
    amount: int = Field(description="In pence.", gt=0, le=98765)
    currency: Annotated[str, "As in ISO 4217."] = Field(alias="ccy", pattern="^[A-Z]+$")
    payee: Payee | None


class Receipt(BaseModel):
    fee: float = Field(description="Includes tax.")


@tool(example={"fee": 0.25})
def pay(payment: Payment, memo: Memo, days: Annotated[int, "Working days.", Field(lt=4321)]) -> Receipt:
    """Pay someone.

    Args:
        days: Until it is sent.

    Each call is billed.

    Raises:
        ValueError: On a bank holiday.
    """


WRITTEN = [
    *("With no dashes", "on the statement", "In capitals", "In pence", "98765", "ISO 4217", "[A-Z]+"),
    *("Includes tax", "0.25", "Working days", "4321", "Until it is sent", "is billed", "bank holiday"),
]


@pytest.mark.parametrize("strategy", ["compiler", "native", "react", "codeact", "rewoo"])
async def test_the_model_that_writes_calls_is_told_all_that_it_needs(strategy):
    model = ScriptedModel(lambda request: "Action: Finish[1]" if strategy == "react" else "1")
    output_type = Annotated[int, "In whole euros.", Field(le=777)]
    await Agent(model, [pay], strategy=strategy, output_type=output_type).run("Pay")
    told = str([(request.messages, request.tools) for request in model.requests])
    left_out = [words for words in (*WRITTEN, "whole euros", "777") if words not in told]
    assert left_out == (["Includes tax"] if strategy in ("native", "react") else [])


@pytest.mark.parametrize(
    ("strategy", "added"),
    [
        ("native", ""),
        ("react", ""),
        (ReAct(filter_observations=True), "\nReturns {sort_code: str, name: str}"),
    ],
)
async def test_a_native_tool_names_the_fields_of_its_result_only_to_be_filtered(strategy, added):
    def payee() -> TypedDict("Found", {"sort_code": str, "name": str}):
        """Find the payee."""

    await Agent(model := ScriptedModel(["Done."]), [payee], strategy=strategy).run("Pay")
    assert model.requests[0].tools[0]["description"] == f"Find the payee.{added}"


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    n (int): How many,\n        at most.\n    label:\n        Its name.",
        "Parameters\n----------\nn : int\n    How many,\n    at most.\nlabel\n    Its name.",
        ":param int n: How many,\n    at most.\n:param label: Its name.",
    ],
)
def test_only_the_notes_on_arguments_leave_the_description(notes):
    end = {
        "A": "Returns:\n    Ounces.",
        "P": "Returns\n-------\nfloat\n    Ounces.",
        ":": ":returns: Ounces.",
    }[notes[0]]
    assert split_docstring(f"Weigh it.\n\n{notes}\n\n{end}", ["n", "label"]) == (
        f"Weigh it.\n\n{end}",
        {"n": "How many,\nat most.", "label": "Its name."},
    )


def test_a_result_of_unknown_shape_is_marked_unless_it_has_a_sample():
    def rows() -> list[dict]: ...

    def page(): ...

    told = describe_tools([tool(rows, effect="read"), tool(page, effect="read")])
    assert told.startswith("rows() -> list[dict[str, Unknown]]\npage() -> Unknown\nUnknown marks")
    sampled = tool(page, effect="read", example="Oslo: 21 C")
    assert describe_tools([sampled]) == 'page()\n    # A sample result: "Oslo: 21 C"'


@pytest.mark.parametrize("hint", ["Context[Missing]", "Context[Missing] | None", Context["Missing"]])
def test_a_context_may_name_a_type_that_is_not_imported(hint):
    def stock(ctx, item: "str") -> "int": ...

    stock.__annotations__["ctx"] = hint
    assert describe_tools([tool(stock, effect="read")]) == "stock(item: str) -> int"


async def test_names_that_python_does_not_allow_are_spelt_so_that_it_does():
    async def find(**arguments):
        return arguments

    schema = {"properties": {"from": {}, "max-age": {}}}
    model = ScriptedModel(["```python\nanswer(import_(from_='York', max_age=1))\n```"])
    result = await Agent(model, [Tool.from_schema("import", "", schema, find)], strategy="codeact").run("?")
    assert "import_(from_: Any = ..., max_age: Any = ...)" in model.requests[0].messages[0]["content"]
    assert result.output == '{"from": "York", "max-age": 1}'
