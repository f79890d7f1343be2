"""From question to answer, with a scripted model at a hosted model's pace, and tools that sleep.

Each way of working gets the shortest right replies that its format allows, from the same scripted
model, and the same tools. This measures waiting only. It says nothing of any model's accuracy.
"""

import asyncio
import json
from dataclasses import dataclass

from benchmarks.measure import best_seconds, table
from planstream import Agent, tool
from planstream.models import Request
from planstream.testing import ScriptedModel

FIRST_TOKEN = 0.5
TOKENS_PER_SECOND = 60
DELAYS = (0.6, 0.4, 1.1, 0.5, 0.7, 0.3, 0.8, 0.5)
ANSWER = "The figure that you asked about comes to {}, going by what the lookups returned."


@tool(effect="read")
async def lookup(key: str) -> str:
    """Keys end in the number that picks their delay."""
    await asyncio.sleep(DELAYS[int(key[-1])])
    return f"item-{(int(key[-1]) + 1) % len(DELAYS)}"


@dataclass
class Workload:
    rounds: list[list[int]]  # the keys that can be looked up together, given the rounds before
    plan: str
    model_reads_results: bool = False


def _lookups(keys: range) -> str:
    return "".join(f'r{i} = lookup("item-{i}")\n' for i in keys)


WORKLOADS = {
    "1 lookup": Workload([[0]], _lookups(range(1)) + f'answer(f"{ANSWER.format("{r0}")}")'),
    "1 lookup, read by the model": Workload([[0]], _lookups(range(1)) + "join()", True),
    "8 lookups, read by the model": Workload([list(range(8))], _lookups(range(8)) + "join()", True),
    "chain of 4": Workload(
        [[0], [1], [2], [3]],
        _lookups(range(1))
        + f'r1 = lookup(r0)\nr2 = lookup(r1)\nr3 = lookup(r2)\nanswer(f"{ANSWER.format("{r3}")}")',
    ),
    "4 chains of 2, read by the model": Workload(
        [[0, 2, 4, 6], [1, 3, 5, 7]],
        "".join(f'lookup(lookup("item-{i}"))\n' for i in (0, 2, 4, 6)) + "join()",
        True,
    ),
}


def paced(replies: list[str]) -> ScriptedModel:
    return ScriptedModel(replies, first_token=FIRST_TOKEN, tokens_per_second=TOKENS_PER_SECOND)


async def tool_loop(turns: list[list[int]]) -> None:
    """The usual loop: read a whole reply, run its calls together, and ask again."""
    replies = ["\n".join(f"lookup{json.dumps({'key': f'item-{i}'})}" for i in turn) for turn in turns]
    model = paced([*replies, ANSWER.format("item-0")])
    while (reply := "".join([text async for text in model.stream(Request([]))])).startswith("lookup"):
        await asyncio.gather(
            *(lookup(**json.loads(call.removeprefix("lookup"))) for call in reply.splitlines())
        )


def row(name: str, workload: Workload) -> list[str]:
    replies = [workload.plan] + [ANSWER.format("item-0")] * workload.model_reads_results
    serial = [[key] for keys in workload.rounds for key in keys]

    async def streamed() -> None:
        result = await Agent(paced(replies), [lookup]).run("question")
        assert (result.usage.model_calls, result.usage.tool_calls) == (len(replies), len(serial))

    ours = best_seconds(streamed, 1)
    cells = [name, f"{ours:.2f} s ({len(replies)})"]
    for turns in (serial, workload.rounds):
        seconds = best_seconds(lambda turns=turns: tool_loop(turns), 1)
        cells.append(f"{seconds:.2f} s ({len(turns) + 1}), {seconds / ours:.2f}x")
    return cells


def main() -> None:
    title = "Seconds to the answer (model calls). The model is scripted."
    rows = [row(name, workload) for name, workload in WORKLOADS.items()]
    table(title, ["Workload", "planstream", "Serial loop", "Native parallel calls"], rows)


if __name__ == "__main__":
    main()
