"""LATS leaves a dead end that ReAct stays in: python examples/dead_end.py

The model is scripted, so this shows the mechanism and not any model's skill. Its first choice is always
the archive, which keeps promising a next page. Only when it is sampled again does it try the registry.
"""

import json

from planstream import Agent, LimitExceeded, tool
from planstream.models import Request
from planstream.strategies import LATS, ReAct
from planstream.testing import ScriptedModel


@tool(effect="read")
def archive(page: int) -> str:
    """One page of old shipping records."""
    return f"Nothing on crate 88. See page {page + 1}."


@tool(effect="read")
def registry(crate: int) -> str:
    """Where a crate is now."""
    return "Dock 4"


def act(request: Request) -> str:
    seen = [
        message["content"] for message in request.messages if message["content"].startswith("Observation")
    ]
    if seen and "Dock 4" in seen[-1]:
        return "Action: Finish[Dock 4]"
    if not seen and request.sample == 1:
        return "Action: registry(crate=88)"
    return f"Action: archive(page={len(seen) + 1})"


def judge(request: Request) -> str:
    """It likes the archive at first, and gives up on it after two empty pages."""
    steps = request.messages[-1]["content"]
    score = 9 if "archive" in steps or "Answer" in steps else 6
    stuck = {"dead_end": steps.count("Nothing") > 1, "lesson": "The archive has nothing on crate 88."}
    return json.dumps({"progress": score, "validity": score, "consistency": score, **stuck})


def main() -> None:
    task, tools, actor = "Where is crate 88?", [archive, registry], ReAct(native=False)
    try:
        Agent(ScriptedModel(act), tools, strategy=actor).run_sync(task)
    except LimitExceeded as error:
        print(f"ReAct: {error}")
    strategy = LATS(actor=actor, judge=ScriptedModel(judge))
    result = Agent(ScriptedModel(act), tools, strategy=strategy).run_sync(task)
    print(f"LATS: {result.output}")
    for node in list(result.searches[0].tree.walk())[1:]:
        print(f"  depth {node.depth}, score {node.score:g}: {str(node.state).splitlines()[-1]}")


if __name__ == "__main__":
    main()
