"""How well the planner's tools are chosen from a large set: BFCL (Patil et al.) and NESTFUL (Basu et al.).

PLANSTREAM_TEST_DATA names the folder that holds them.
"""

import json
import os
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import table
from planstream import Tool
from planstream.compiler.catalog import ToolIndex
from planstream.compiler.prompts.language import describe_tools

Tasks = list[tuple[str, set[str]]]


async def never_called(**arguments: Any) -> None:
    raise NotImplementedError


def tasks_of(read: Callable[[str], list[Any]]) -> dict[str, tuple[list[Any], Tasks]]:
    """Each set's tools pooled, and each task with the names of the tools that it needs."""
    cases = read("bfcl.jsonl")
    bfcl = {t["name"]: (t["description"], t["parameters"], None) for case in cases for t in case["tools"]}
    bfcl_tasks = [(case["task"], {name for call in case["calls"] for name in call}) for case in cases]

    def described(fields: dict[str, Any]) -> dict[str, Any]:
        return {"properties": {name: {"description": f.get("description", "")} for name, f in fields.items()}}

    specs = read("nestful_tools.jsonl")
    nestful = {
        t["name"]: (t["description"], described(t["parameters"]), described(t["returns"])) for t in specs
    }
    graphs = read("nestful_graphs.jsonl")
    nestful_tasks = [(g["task"], {call["name"] for call in g["calls"]} & nestful.keys()) for g in graphs]

    def tools(given: dict[str, Any]) -> list[Any]:
        return [
            Tool.from_schema(name, text, takes, never_called, returns=gives, effect="read")
            for name, (text, takes, gives) in given.items()
        ]

    return {"BFCL": (tools(bfcl), bfcl_tasks), "NESTFUL": (tools(nestful), nestful_tasks)}


def measure(tools: list[Any], tasks: Tasks, count: int) -> tuple[float, float, float]:
    """The share of needed tools shown, the share of tasks shown all of theirs, and the characters shown."""
    index = ToolIndex(tools)
    offers = [index.best(text, count) for text, _ in tasks]
    missed = [
        needed - {tool.name for tool in offer} for offer, (_, needed) in zip(offers, tasks, strict=True)
    ]
    recall = 1 - sum(map(len, missed)) / sum(len(needed) for _, needed in tasks)
    whole = statistics.mean(not names for names in missed)
    return recall, whole, statistics.mean(len(describe_tools(offer)) for offer in offers)


def main() -> None:
    folder = Path(os.environ.get("PLANSTREAM_TEST_DATA", ""))
    if not (folder / "bfcl.jsonl").is_file():
        print("\nTool selection is not measured: PLANSTREAM_TEST_DATA names no folder with bfcl.jsonl.")
        return
    rows = []
    sets = tasks_of(
        lambda name: [json.loads(line) for line in (folder / name).read_text("utf-8").splitlines()]
    )
    for name, (tools, tasks) in sets.items():
        everything = len(describe_tools(tools))
        for count in (10, 30):
            recall, whole, shown = measure(tools, tasks, count)
            tokens = f"{shown / 4:,.0f} of {everything / 4:,.0f} ({1 - shown / everything:.0%} saved)"
            rows.append(
                [
                    f"{name}: {len(tools)} tools, {len(tasks)} tasks",
                    count,
                    f"{recall:.1%}",
                    f"{whole:.0%}",
                    tokens,
                ]
            )
    table("Tool selection", ["Set", "Shown", "Recall", "Tasks with all their tools", "Tokens of tools"], rows)


if __name__ == "__main__":
    main()
