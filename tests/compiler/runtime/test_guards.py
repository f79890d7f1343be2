"""No read starts until each earlier assert, raise and early ending is passed. Models are scripted."""

import json

import anyio
import pytest

from planstream import Agent, ag_ui, tool
from planstream.strategies import Compiler
from planstream.testing import ScriptedModel
from tests.clocked import TOOLS, result_of, starts
from tests.conftest import on_asyncio
from tests.talk import plan

SECRET = 987654

# In each, `salary` is reached only if `allowed` is true.
GUARDED = [
    "assert allowed()\npay = salary()",
    "ok = allowed()\nassert ok, 'No.'\npay = salary()",
    "if not allowed():\n    raise ValueError('No.')\npay = salary()",
    "if not allowed():\n    answer('No.')\npay = salary()",
    "if not allowed():\n    join()\npay = salary()",
    "if allowed():\n    pass\nelse:\n    answer('No.')\npay = salary()",
    "if allowed():\n    pay = salary()",
    "pay = salary() if allowed() else 0",
    "pay = allowed() and salary()",
    "assert allowed()\npay = [salary(n) for n in range(2)]",
    "assert allowed()\npay = attempt(salary(), 0)",
    "assert allowed()\nif read(0, 1):\n    pay = salary()",
    "assert allowed()\npay = read(0, salary())",
    "if read(1, 1):\n    assert allowed()\npay = salary()",
    # functions
    "def check():\n    assert allowed()\ncheck()\npay = salary()",
    "def check():\n    if not allowed():\n        raise ValueError('No.')\ncheck()\npay = salary()",
    "def check():\n    if not allowed():\n        answer('No.')\ncheck()\npay = salary()",
    "def check(ok):\n    assert ok\n    return 1\npay = [check(allowed()), salary()]",
    "def check(n):\n    assert allowed(n)\n[check(n) for n in read(1, [0, 1])]\npay = salary()",
    "def check(n):\n    assert allowed(n)\nread(1, 1) and check(0)\npay = salary()",
    "def check(n):\n    assert allowed(n)\ncheck(0) if read(1, 1) else None\npay = salary()",
    "def fetch():\n    assert allowed()\n    return salary()\npay = fetch()",
    "def fetch():\n    if not allowed():\n        return 0\n    return salary()\npay = fetch()",
    "def fetch():\n    return salary()\nassert allowed()\npay = fetch()",
    # loops
    "for n in range(2):\n    assert allowed(n)\n    pay = salary(n)",
    "for n in range(2):\n    assert allowed(n)\npay = salary()",
    "for n in read(1, [0, 1]):\n    if not allowed(n):\n        answer('No.')\npay = salary()",
    "for n in range(2):\n    if n:\n        pay = salary()\n    assert allowed(n)",
    "for n in range(2):\n    if not allowed(n):\n        continue\n    pay = salary(n)",
    "for n in range(2):\n    if not allowed(n):\n        break\n    pay = salary(n)",
    "for a in [0]:\n    for b in read(1, [0]):\n        assert allowed()\npay = salary()",
    "n = 0\nwhile n < 1:\n    assert allowed()\n    n += 1\npay = salary()",
    # try
    "try:\n    assert allowed()\n    pay = salary()\nexcept AssertionError:\n    pay = 0",
    "try:\n    assert allowed()\nexcept AssertionError:\n    answer('No.')\npay = salary()",
    "try:\n    assert allowed()\nexcept KeyError:\n    pass\npay = salary()",
    "try:\n    assert allowed()\nexcept AssertionError:\n    raise\npay = salary()",
    "try:\n    assert allowed()\nfinally:\n    n = 1\npay = salary()",
    "try:\n    assert allowed()\nexcept AssertionError:\n    pay = 0\nelse:\n    pay = salary()",
    "assert allowed()\ntry:\n    pay = salary()\nexcept Exception:\n    pay = 0",
]


def payroll(verdict):
    @tool(effect="read")
    async def allowed(n: int = 0) -> bool:
        await anyio.sleep(5)
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    @tool(effect="read")
    async def salary(n: int = 0) -> int:
        return SECRET

    return [allowed, salary, TOOLS[2]]


def times(result, name, moment):
    return [getattr(n, moment) for n in result.nodes.values() if n.tool == name and n.started is not None]


@pytest.mark.parametrize("writes", [[], [TOOLS[3]]], ids=["only reads", "beside a write"])
@pytest.mark.parametrize("pause", [None, 0.1, 9])
@pytest.mark.parametrize("verdict", [True, False, ConnectionError()], ids=repr)
@pytest.mark.parametrize("text", GUARDED)
def test_a_read_starts_only_once_its_guard_is_passed(text, verdict, pause, writes):
    result = result_of(on_asyncio, text + "\n", pause=pause, tools=[*payroll(verdict), *writes])
    if verdict is True:
        assert result.error is None
        assert min(times(result, "salary", "started")) >= min(times(result, "allowed", "ended"))
    else:
        assert times(result, "allowed", "ended")
        assert times(result, "salary", "started") == []


@pytest.mark.parametrize(
    "text",
    [
        "pay = salary()\nassert allowed()",
        "ok = allowed()\npay = salary()\nassert ok",
        "if allowed():\n    n = 1\npay = salary()",
        "assert 1 < 2\nallowed()\npay = salary()",
    ],
)
def test_a_read_that_no_guard_stands_before_starts_at_once(virtually, text):
    assert starts(result_of(virtually, text, tools=payroll(False)))["pay"] == 0


def test_a_read_follows_a_guard_whose_failure_was_caught(virtually):
    text = "try:\n    assert allowed()\nexcept AssertionError:\n    pass\nanswer(salary())"
    assert result_of(virtually, text, tools=payroll(False)).output == SECRET


@pytest.mark.parametrize("text", GUARDED[:5])
def test_speculation_starts_it_early_and_a_plan_that_gets_there_uses_it(virtually, text):
    result = result_of(virtually, text + "\nanswer(pay)", tools=payroll(True), speculate=True)
    assert (result.output, result.usage.tool_calls) == (SECRET, 2)
    assert min(times(result, "salary", "started")) == 0


@pytest.mark.parametrize("verdict", [False, ConnectionError()], ids=repr)
@pytest.mark.parametrize("text", GUARDED)
def test_what_speculation_read_in_vain_reaches_no_model_stream_or_variable(text, verdict):
    later = [plan("join()"), "No.", plan("join(pay)"), "No."]

    async def main():
        model = ScriptedModel(lambda request: next(replies, "No."))
        chat = Agent(model, payroll(verdict), strategy=Compiler(speculate=True)).chat()
        replies, seen = iter([plan(text, "join()"), *later]), []
        for _ in range(3):
            async with chat.stream("What is the pay?") as run:
                seen += [event async for event in run]
            seen.append(run.result.output)
        return str([seen, [request.messages for request in model.requests]])

    assert str(SECRET) not in on_asyncio(main)


@pytest.mark.parametrize("verdict", [True, False])
@pytest.mark.parametrize("text", [GUARDED[0], GUARDED[3], GUARDED[6]])
def test_a_client_is_sent_it_only_if_the_plan_gets_there(text, verdict):
    model = ScriptedModel([plan(text, "answer('Read.')"), "No."])
    request = {"threadId": "t", "runId": "1", "messages": [{"id": "m", "role": "user", "content": "Pay?"}]}

    async def main():
        chat = Agent(model, payroll(verdict), strategy=Compiler(speculate=True)).chat()
        return json.dumps([part async for part in ag_ui.stream(chat, request)])

    assert (str(SECRET) in on_asyncio(main)) is verdict
