"""The sandbox is real. The model is scripted."""

import anyio
import psutil
import pytest

from planstream import Agent, RunFailed, run_plan, sandbox_tool, tool
from planstream.models.protocol import text_of
from planstream.strategies import CodeAct
from planstream.testing import ScriptedModel


async def code(tools, *blocks, **options):
    model = ScriptedModel(
        [*(f"I will.\n```python\n{block}\n```\nOutput: made up" for block in blocks), "words"]
    )
    result = await Agent(model, tools, strategy=CodeAct(**options)).run("task")
    return result, [text_of(message) for message in model.requests[-1].messages[3::2]]


async def test_variables_last_and_output_and_errors_are_observations(shop):
    blocks = "o = get_order(5120)\nprint(o['id'])", "broken()", "add(a='x')", "nope()"
    result, seen = await code(shop.tools, *blocks, "f = add\nanswer(f(o['id']))")
    assert seen[0] == "Output:\n5120"
    for text, expected in zip(seen[1:], ["service is down", "TypeError: add()", "NameError"], strict=True):
        assert expected in text
    assert (result.output, result.nodes["code/get_order#1"].value.id) == ("5121", 5120)


@pytest.mark.parametrize(
    "escape",
    [
        "open({path!r}, 'w').write('x')",
        "import pathlib\nprint(pathlib.Path({here!r}).read_text())",
        "import socket",
        "import subprocess",
        "import os\nprint(os.environ)",
    ],
)
async def test_the_code_has_no_files_and_no_network(tmp_path, escape):
    _, seen = await code([], escape.format(path=str(tmp_path / "x"), here=__file__))
    assert ("Error" in seen[0], "scripted" in seen[0], list(tmp_path.iterdir())) == (True, False, [])


async def test_time_and_memory_are_bounded_and_the_next_block_runs():
    result, seen = await code(
        [], "while True: pass", "x = [0] * 10**8", "answer(1)", seconds=0.2, memory=2**25
    )
    assert ("TimeoutError" in seen[0], "MemoryError" in seen[1], result.output) == (True, True, "1")


async def test_cancelling_kills_code_that_is_running():
    before, started = psutil.Process().children(), anyio.Event()

    async def begin() -> None:
        started.set()

    model = ScriptedModel(["```python\nbegin()\nwhile True: pass\n```"])
    async with Agent(model, [begin], strategy=CodeAct(seconds=3600)).stream("task"):
        await started.wait()
        (worker,) = (child for child in psutil.Process().children() if child not in before)
        while sum(worker.cpu_times()[:2]) < 0.05:
            await anyio.sleep(0.01)
    assert not worker.is_running()


async def test_gathered_calls_overlap_but_a_write_keeps_its_place(shop):
    arrived, both = [], anyio.Event()

    @tool(effect="read")
    async def meet(n: int) -> int:
        arrived.append(n)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return n

    block = "import asyncio\nanswer(await asyncio.gather(meet(1), meet(2), get_stock('mug'), "
    result, _ = await code([meet, *shop.tools], block + "set_stock('mug', 0), get_stock('mug')))")
    assert result.output == "[1, 2, 4, 0, 0]"


async def test_code_that_is_sent_again_after_an_error_repeats_no_write(shop):
    result, seen = await code(shop.tools, "r = refund(1, 5)\n1 / 0", "print(1)", "answer(refund(1, 5))")
    assert (result.output, shop.writes) == ("refunded 5.00", [["refund", 1, 5]])
    assert "refund(order_id=1, amount=5): done" in seen[0]


async def test_nothing_is_called_after_the_answer(shop):
    result, _ = await code(shop.tools, "try:\n    answer(1)\nexcept BaseException:\n    refund(1, 5)")
    assert (result.output, shop.writes) == ("1", [])


async def test_code_that_fails_review_does_not_run(shop):
    reviewer = ScriptedModel(['{"approved": false, "reason": "Too much."}'])
    _, seen = await code(shop.tools, "refund(1, 999)", reviewer=reviewer)
    assert (shop.writes, "Too much." in seen[0]) == ([], True)


async def test_samples_are_cross_checked_but_never_with_writes(shop):
    model = ScriptedModel(
        lambda request: f"```python\nanswer({['6 * 9', '6 * 7', 'add(41)'][request.sample]})\n```"
    )
    agent = Agent(model, [tool(shop.add, effect="read")], strategy=CodeAct(samples=3))
    assert (await agent.run("task")).output == "42"
    with pytest.raises(ValueError, match="count as writes: set_stock, refund"):
        await agent.run("task", tools=shop.tools)


@pytest.mark.parametrize(
    ("options", "block", "output"),
    [
        ({}, "cancel(7)\nanswer('Cancelled.')", "words"),
        ({}, "r = cancel(7)\nanswer('Cancelled.')", "words"),
        ({}, "r = cancel(7)\nanswer(f'It says: {r}')", "It says: Already shipped"),
        ({}, "if cancel(7) == 'Cancelled':\n    answer('Cancelled.')\nanswer('Too late.')", "Too late."),
        ({"fails_if": False}, "cancel(7)\nanswer('Cancelled.')", "Cancelled."),
    ],
)
async def test_an_answer_waits_until_something_has_read_what_a_write_returned(options, block, output):
    cancel = tool(lambda order: "Already shipped", name="cancel", effect="write", **options)
    result, seen = await code([cancel], block)
    assert (result.output, result.usage.tool_calls) == (output, 1)
    assert ["Already shipped" in text for text in seen] == [True] * (output == "words")


async def test_any_plan_can_call_the_sandbox(shop):
    python = sandbox_tool([tool(shop.add, name="math.add", effect="read")])
    plan = "o = get_order(5120)\nn = python('math_add(o[\"id\"])', inputs={'o': o})\nanswer(n)"
    result = await run_plan(plan, [*shop.tools, python])
    assert (result.output, list(result.nodes)) == (5121, ["o", "n", "n/math.add#1"])
    assert (await python("print(2 ** 10)"), python.effect, sandbox_tool(shop.tools).effect) == (
        "1024\n",
        "read",
        "write",
    )
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        await run_plan("python('1 / 0')", [python])


@pytest.mark.parametrize(
    "reply",
    [
        "```Python\nanswer(add(1))```",
        "```tool_code\nanswer(add(1))\n```",
        "```answer(add(1))```",
        "<code>answer(add(1))</code>",
        "1. So:\n   ```python\n   x = add(1)\n   answer(x)\n   ```",
        "```json\n{}\n```\n```\nanswer(add(1))\n```",
        "````python\nanswer(add(1))\n````",
        "````markdown\n```python\nanswer(0)\n```\n````\n```python\nanswer(add(1))",
        '```text\n"""\n```\n```python\n"""Add."""\nanswer(add(1))\n```',
        "```python\n# no ``` and no ''' here\nx = add(1)\nanswer(x)\n```\n'''",
        "Put it in <code>:\n```python\nanswer(add(1))\n```",
        "<code>answer(add(1))  # it's two</code> That's all.",
    ],
)
async def test_each_way_to_fence_code(shop, reply):
    assert (await Agent(ScriptedModel([reply]), shop.tools, strategy="codeact").run("task")).output == "2"


@pytest.mark.parametrize("block", ["```python\n{}\n```", "```\n{}\n```", "```python\n{}", "<code>{}</code>"])
@pytest.mark.parametrize(
    "literal",
    [
        '"""Use:\n```python\nprint(1)\n```\n  \nThat is all."""',
        "f'''it's {1}\n````\n<code>ls</code>'''",
        r'"a \" ``` </code>"',
        r"r'\\' + '# ```' + '</code>'",
    ],
)
async def test_a_block_does_not_end_inside_a_string(block, literal):
    model = ScriptedModel([block.format(f"answer({literal})")])
    assert (await Agent(model, strategy="codeact").run("task")).output == eval(literal)


@pytest.mark.parametrize("block", ["```python\n{}\n```", "<code>{}</code>"])
async def test_the_model_is_shown_its_reply_up_to_the_end_of_the_block_that_ran(block):
    before, code = "Given:\n```json\n{}\n```\n", "print('```')"
    model = ScriptedModel(
        [f"{before}{block.format(code)}\nOutput: made up\n{block.format('print(2)')}", "Done."]
    )
    await Agent(model, strategy="codeact").run("task")
    said, seen = map(text_of, model.requests[1].messages[-2:])
    assert (said, seen) == (
        f"{before}````python\n{code}\n````",
        "Output:\n```\n\nOnly your first block was run.",
    )


@pytest.mark.parametrize(
    "blocks",
    [
        ["async def f():\n    return await add(0)\ndef g():\n    return add(0)", "answer(await f() + g())"],
        ["import asyncio\nasync def f():\n    return await add(0)", "x = asyncio.run(f())\nanswer(add(x))"],
        [
            "import asyncio\né = [add(0)]\nts = []\nts.append(add(é[0]))",
            "ts = []\nts.append(add(1))\né = 0; answer((await asyncio.gather(*ts, add(é)))[0])",
        ],
        ["answer = add(0)\nx = answer", "answer(add(x))"],
        ["import math\nmath.factorial(2000)", "answer(2)"],
    ],
)
async def test_code_as_models_write_it(shop, blocks):
    assert (await code(shop.tools, *blocks))[0].output == "2"


async def test_an_answer_that_quotes_its_code_repeats_no_write(shop):
    await code(shop.tools, "print(refund(1, 5))", "refund(1, 5)")
    assert shop.writes == [["refund", 1, 5]]
