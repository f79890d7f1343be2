"""Each strategy on a real model: python -m benchmarks.accuracy [--model M] [STRATEGY ...]

The tools' figures are made up, so that no model can know them. An answer is right if it has the right
number. None of these tasks is in any prompt. On the local model this takes about half an hour.
"""

import argparse
import re
import statistics
import sys
import time

from benchmarks.measure import table
from planstream import Agent, Limits, PlanstreamError, tool
from planstream.strategies.names import STRATEGIES

LIMITS = Limits(model_calls=15)


@tool(effect="read")
def stock(item: str) -> int:
    """How many of an item are in stock."""
    return {"kettle": 37, "lamp": 58}[item.lower().removesuffix("s")]


@tool(effect="read")
def ordered_item(order_id: int) -> str:
    """The item that an order is for."""
    return {904: "lamp"}[order_id]


TASKS = {
    "How many kettles are in stock?": 37,
    "How many kettles and lamps are in stock together?": 95,
    "How many are in stock of the item that order 904 is for?": 58,
    "A crate holds 6 jars. How many jars are in 7 crates?": 42,
}


def row(model: str, strategy: str) -> list[object]:
    agent = Agent(model, [stock, ordered_item], strategy=strategy, limits=LIMITS)
    right, errors, usages, seconds = 0, [], [], []
    for task, expected in TASKS.items():
        began = time.perf_counter()
        try:
            result = agent.run_sync(task)
            said = result.output
            right += expected in map(float, re.findall(r"\d+(?:\.\d+)?", said))
        except PlanstreamError as error:
            result, said = error.result, repr(error)
            errors.append(type(error).__name__)
        seconds.append(time.perf_counter() - began)
        usages.append(result.usage)
        print(f"{strategy}: {task} -> {said!r:.200} ({seconds[-1]:.0f} s)", file=sys.stderr, flush=True)
    calls = statistics.mean(usage.model_calls for usage in usages)
    tokens = statistics.mean(usage.input_tokens + usage.output_tokens for usage in usages)
    cells = [
        f"`{strategy}`",
        right,
        len(errors),
        f"{calls:.1f}",
        f"{tokens:,.0f}",
        f"{statistics.mean(seconds):.0f}",
    ]
    print(cells, file=sys.stderr, flush=True)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="local")
    parser.add_argument("strategies", nargs="*", default=list(STRATEGIES))
    arguments = parser.parse_args()
    header = ["Strategy", f"Right of {len(TASKS)}", "Ended in an error", "Model calls", "Tokens", "Seconds"]
    rows = [row(arguments.model, strategy) for strategy in arguments.strategies]
    table(f"Strategies on {arguments.model}, with means for a task", header, rows)


if __name__ == "__main__":
    main()
