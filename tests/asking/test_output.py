import datetime
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from planstream import Agent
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
