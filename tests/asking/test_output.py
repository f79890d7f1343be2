import datetime
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from planstream import Agent, RunFailed, tool
from planstream.asking.output import json_in
from planstream.testing import ScriptedModel


async def asking(scope, task):
    return await scope.ask("How much?", task.output.annotation)


async def constant(scope, task):
    return 1


@pytest.mark.parametrize(
    ("strategy", "replies"),
    [
        ("compiler", ["answer(1)"]),
        ("compiler", ["1"]),
        ("native", ["1"]),
        ("codeact", ["```python\nanswer(1)\n```"]),
        ("cot", ["Answer: 1"]),
        ("reflexion", ["answer(1)", '{"passed": true}']),
        ("plan_execute", ['{"steps": []}', '{"answer": 1}']),
        (asking, ["1"]),
        (constant, []),
    ],
)
async def test_an_answer_is_validated_once(strategy, replies):
    seen = []
    cents = Annotated[int, AfterValidator(lambda euros: seen.append(euros) or euros * 100)]
    result = await Agent(ScriptedModel(replies), strategy=strategy, output_type=cents).run("How much?")
    assert (result.output, seen) == (100, [1])


class Trip(BaseModel, strict=True):
    day: datetime.date
    stops: tuple[str, str]


TRIP = '{"day": "2024-01-02", "stops": ["a", "b"]}'


@pytest.mark.parametrize("reply", [TRIP, f"answer({TRIP})"])
async def test_an_answer_is_validated_as_json_would_be(reply):
    result = await Agent(ScriptedModel([reply]), output_type=Trip).run("When?")
    assert result.output == Trip(day=datetime.date(2024, 1, 2), stops=("a", "b"))


ROUTE = Trip(day=datetime.date(2024, 1, 2), stops=("a", "b"))
SAME = object()


@pytest.mark.parametrize("strategy", ["compiler", "native", "react", "codeact"])
@pytest.mark.parametrize(
    ("output_type", "reply", "answer"),
    [
        *(
            (str | None, reply, SAME)
            for reply in ("42", "true", "[1]", "3 mugs", "It is [1].", 'Use {"a": 1}')
        ),
        (str | None, '"Emma" is by Austen.', SAME),
        (str | None, "null and void", SAME),
        (str | None, '"42"', "42"),
        (str | None, "null", None),
        (str | None, " ", None),
        (int | None, " ", None),
        (str | int, "42", 42),
        (str | int, "```json\n42\n```", 42),
        *((str | int, reply, SAME) for reply in ("42 mugs", "true", "1.50")),
        (Annotated[str, Field(max_length=9)], "42", SAME),
        (Literal["1", "true"], "1", SAME),
        (Literal["1st", 1], "1st", SAME),
        (Literal["1st", 1], "1", 1),
        (datetime.date, "2024-01-02", ROUTE.day),
        (Trip | str, TRIP, ROUTE),
        (Trip | str, f"Send it as {TRIP}.", SAME),
        (Trip | Literal["none"], f"It is {TRIP}.", ROUTE),
    ],
)
async def test_a_reply_that_is_text_stays_text_if_the_type_admits_that(strategy, output_type, reply, answer):
    result = await Agent(ScriptedModel([reply]), strategy=strategy, output_type=output_type).run("?")
    assert repr(result.output) == repr(reply if answer is SAME else answer)


async def test_a_record_that_does_not_fit_is_not_passed_off_as_text():
    model = ScriptedModel(lambda request: '{"day": "soon"}')
    with pytest.raises(RunFailed, match="not of the type asked for"):
        await Agent(model, strategy="native", output_type=Trip | str).run("When?")


async def test_a_call_that_is_sent_as_text_is_no_answer_of_a_type_that_admits_text():
    model = ScriptedModel(['<tool_call>{"name": "stock", "arguments": {}}</tool_call>', "Four."])
    agent = Agent(model, [tool(lambda: 4, name="stock", effect="read")], output_type=str | None)
    assert (await agent.run("How many?")).output == "Four."


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("According to source [1], the ids are: [40, 41]", [40, 41]),
        ("The ids are [7] [2].", [7]),
        ("[40, 41]\n\nSources: [1]", [40, 41]),
        ('As [1] and [2, 3](http://x) say: {"a": 1}', {"a": 1}),
        ('Here:\n```json\n{"code": "```py\\nx\\n```"}\n```\nSee [1].', {"code": "```py\nx\n```"}),
        ('Here: {"code": "```\\n[1]\\n```"}', {"code": "```\n[1]\n```"}),
        ("42 [1]", 42),
    ],
)
def test_the_value_of_a_reply_is_found(reply, value):
    assert json_in(reply) == value


@pytest.mark.parametrize(
    "reply", ["There are none [1].", "[1] lists none.", "None.\nSource: [2]", "a: [1]\nb: [2]"]
)
def test_a_citation_is_never_the_value(reply):
    with pytest.raises(ValueError, match=r"Expecting|citation"):
        json_in(reply)
