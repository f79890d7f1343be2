"""What each strategy costs on the same tasks, when a scripted model plays every role rightly."""

import asyncio
import time

from benchmarks.measure import table
from benchmarks.player import WITHOUT_TOOLS, Player, Script
from planstream import Agent, tool
from planstream.strategies.names import STRATEGIES

ANSWER = "The figure that you asked about is item-3, going by what the lookups returned."
FIRST_TOKEN = 0.5
TOKENS_PER_SECOND = 60
DELAYS = (0.6, 0.4, 1.1, 0.5, 0.7, 0.3, 0.8, 0.5)


@tool(effect="read")
async def lookup(key: str) -> str:
    """Keys end in the number that picks their delay."""
    await asyncio.sleep(DELAYS[int(key[-1])])
    return f"item-{(int(key[-1]) + 1) % len(DELAYS)}"


def _lookups(*keys: int) -> list[tuple[str, dict]]:
    return [("lookup", {"key": f"item-{key % len(DELAYS)}"}) for key in keys]


def _plan(*lines: str) -> str:
    return "\n".join([*lines, f'answer(f"{ANSWER.replace("item-3", "{last}")}")'])


TASKS = {
    "1 lookup": Script("Look up item-2.", [_lookups(2)], ANSWER, _plan('last = lookup("item-2")')),
    "4 at once": Script(
        "Look up four items.",
        [_lookups(0, 1, 2, 7)],
        ANSWER,
        _plan('last = max([lookup(f"item-{n}") for n in (0, 1, 2, 7)])'),
    ),
    "chain of 3": Script(
        "Follow item-0 three times.",
        [_lookups(0), _lookups(1), _lookups(2)],
        ANSWER,
        _plan('last = lookup(lookup(lookup("item-0")))'),
    ),
}


async def cell(strategy: str, script: Script) -> str:
    model = Player(script).model(first_token=FIRST_TOKEN, tokens_per_second=TOKENS_PER_SECOND)
    agent = Agent(model, [lookup], strategy=strategy)
    began = time.perf_counter()
    result = await agent.run(script.task)
    assert result.output == script.answer
    usage = result.usage
    tokens = f"{usage.input_tokens:,} + {usage.output_tokens:,}"
    return f"{usage.model_calls}, {tokens}, {time.perf_counter() - began:.1f} s"


async def rows() -> list[list[str]]:
    async def row(name: str) -> list[str]:
        return [f"`{name}`", *[await cell(name, script) for script in TASKS.values()]]

    names = [name for name in STRATEGIES if name not in WITHOUT_TOOLS]
    return list(await asyncio.gather(*map(row, names)))  # they only wait, so they can share the loop


def main() -> None:
    title = "Model calls, input + output tokens, and seconds. The model is scripted."
    table(title, ["Strategy", *TASKS], asyncio.run(rows()))


if __name__ == "__main__":
    main()
