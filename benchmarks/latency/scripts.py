"""What the server replies to each kind of system, and how soon planstream could be done with that."""

import itertools

from benchmarks.latency import tools
from benchmarks.latency.server import Pace, Reply, Script, tokens
from benchmarks.latency.workloads import Task


def _rounds(task: Task) -> list[Reply]:
    """All the calls that a tool loop's model can make at once. It reads results as part of each turn."""
    depths: list[int] = []
    for step in task.steps:
        depths.append(max((depths[need] for need in step.needs), default=0) + (step.tool != "extract"))
    calls = sorted(
        ((d, s) for d, s in zip(depths, task.steps, strict=True) if s.tool != "extract"),
        key=lambda pair: pair[0],
    )
    return [
        [(s.tool, s.arguments) for _, s in group]
        for _, group in itertools.groupby(calls, lambda pair: pair[0])
    ]


def _tagged(plan: str) -> str:
    return f"<plan>\n{plan}\n</plan>"


def script_of(task: Task, form: str) -> Script:
    """`form` is serial, parallel, code, plan, or reused: a plan that needs no planner."""
    if form in ("plan", "reused"):
        script: Script = {
            s.arguments["text"]: [s.arguments["reply"]] for s in task.steps if s.tool == "extract"
        }
        script[task.text] = [_tagged(task.plan)] * (form == "plan") + [task.answer] * task.joins
    elif form == "code":
        script = {
            task.text: [[("run_code", {"code": code})] for code in task.code] + [task.answer] * task.joins
        }
    else:
        turns = _rounds(task) if form == "parallel" else [[call] for calls in _rounds(task) for call in calls]
        script = {task.text: [*turns, task.answer]}
    for helper in task.helpers:
        script |= script_of(helper, form)
    return script


def floor(task: Task, pace: Pace, prompts: dict[str, list[int]], *, reused: bool) -> float:
    """The critical path with no overhead, worked out from the task and not by the scheduler.

    `prompts` has the tokens of each prompt that the server was sent.
    """

    def reply(opening: str, turn: int, text: str) -> float:
        return pace.token_at(prompts[opening][turn], len(tokens(text)))

    def written(line: int) -> float:
        return (
            0
            if reused
            else reply(task.text, 0, "".join(_tagged(task.plan).splitlines(keepends=True)[: line + 1]))
        )

    ends: dict[int, float] = {}
    for i, step in enumerate(task.steps):
        if step.line is None:
            continue
        argument = next(iter(step.arguments.values()))
        if step.tool == "extract":
            seconds = reply(argument, 0, step.arguments["reply"])
        elif step.tool == "clerk":
            seconds = floor(next(h for h in task.helpers if h.text == argument), pace, prompts, reused=reused)
        else:
            seconds = tools.seconds(step.tool, argument)
        ends[i] = max([written(step.line), *(ends[need] for need in step.needs)]) + seconds
    planned = max(written(task.plan.count("\n") + 1), *ends.values())
    return planned + (reply(task.text, -1, task.answer) if task.joins else 0)
