"""The model is scripted, or plays back GPT-4's recorded run."""

import json
import re
from collections import Counter

import anyio
import pytest

from planstream import Agent, Limits, ModelError, RunFailed
from planstream.models.protocol import text_of
from planstream.strategies import TreeOfThoughts
from planstream.testing import ScriptedModel
from tests.conftest import on_asyncio


def steps_of(request):
    found = re.search(r"Steps so far:\n(.*?)(?:\n\nHow many|\Z)", text_of(request.messages[-1]), re.DOTALL)
    return found[1] if found else ""


def quoted(path):
    """Some recorded steps are blank, and some that begin `Answer:` were expanded, so each goes in quotes."""
    return "\n".join(map(json.dumps, path.split("\n")[:-1]))


async def replay(recorded, concurrency):
    proposals, values = {}, {}
    for step in recorded["steps"]:
        for path, value in zip(step["candidates"], step["values"], strict=True):
            values.setdefault(quoted(path), value)
            parent, _, line = quoted(path).rpartition("\n")
            proposals.setdefault(parent, []).append(line)
    # The recording does not say which of two equal states proposed what, so the first proposes all.
    proposer = ScriptedModel(lambda r: "\n".join(proposals.pop(steps_of(r), ["```"])), first_token=1)
    judge = ScriptedModel(lambda r: json.dumps({"score": values[steps_of(r)]}), first_token=1)
    strategy = TreeOfThoughts(width=5, candidates=100, nodes=None, judge=judge)
    limits = Limits(concurrency=concurrency, model_calls=1000)
    began = anyio.current_time()
    result = await Agent(proposer, strategy=strategy, limits=limits).run(recorded["puzzle"])
    return result.searches[0], anyio.current_time() - began, result.usage.model_calls


def test_the_recorded_run_keeps_the_same_states_eight_times_sooner(public_data):
    best = any_of_five = steps = seconds = calls = 0
    runs = public_data("game24_recorded.jsonl")
    for recorded in runs:
        found, took, made = on_asyncio(lambda recorded=recorded: replay(recorded, 64))
        for depth, step in enumerate(recorded["steps"], 1):
            kept = [node.state for node in found.tree.walk() if node.kept and node.depth == depth]
            assert Counter(kept) == Counter(map(quoted, step["kept"]))
            steps += 1
        right = dict(zip(map(quoted, step["kept"]), recorded["correct"], strict=True))
        best, any_of_five = best + right[found.state], any_of_five + any(right[state] for state in kept)
        seconds, calls = seconds + took, calls + made
    assert (steps, best, any_of_five) == (400, 62, 69)
    _, alone, made = on_asyncio(lambda: replay(runs[0], 1))
    assert alone == pytest.approx(made)  # so one at a time takes a second for each call
    print(f"{calls / seconds:.1f} times sooner")
    assert calls / seconds >= 8


def agent_of(tree, scores, pace=None, **options):
    def propose(request):
        lines = tree.get(steps_of(request).rpartition("\n")[2], ["concluded"])
        return "\n".join(lines) if request.sample is None else lines[request.sample % len(lines)]

    def judge(request):
        if listed := re.findall(
            r"Candidate \d+:\n(.*?)(?:\n\n|\Z)", text_of(request.messages[-1]), re.DOTALL
        ):
            marks = [scores[state.rpartition("\n")[2]] for state in listed]
            return json.dumps({"best": marks.index(max(marks)) + 1})
        return json.dumps({"score": scores[steps_of(request).rpartition("\n")[2]]})

    strategy = TreeOfThoughts(judge=ScriptedModel(judge), **options)
    return Agent(ScriptedModel(propose, tokens_per_second=pace), strategy=strategy)


TREE = {"": ["a", "b", "c"], "a": ["Answer: 1", "d"], "b": ["Answer: 2"], "c": ["Answer: 3"], "d": ["e"]}
SCORES = {"a": 8, "b": 6, "c": 1, "d": 2, "e": 0, "Answer: 1": 1, "Answer: 2": 10, "Answer: 3": 0}


@pytest.mark.parametrize("thoughts", ["propose", "sample"])
@pytest.mark.parametrize("judging", ["value", "vote"])
@pytest.mark.parametrize("votes", [1, 3])
async def test_each_way_to_think_and_to_judge(thoughts, judging, votes):
    result = await agent_of(TREE, SCORES, thoughts=thoughts, judging=judging, votes=votes).run("task")
    assert (result.output, result.searches[0].path, result.searches[0].solved) == (
        "2",
        ["", "b", "b\nAnswer: 2"],
        True,
    )


async def test_depth_first_prunes_and_backtracks():
    (found,) = (await agent_of(TREE, SCORES, order="depth").run("task")).searches
    assert ([node.state for node in found.tree.walk() if node.kept], found.solved) == (["", "a", "b"], True)


@pytest.mark.parametrize("judging", ["value", "vote"])
async def test_the_users_check_overrules_the_judge(judging):
    assert (
        await agent_of(TREE, SCORES, judging=judging, check=lambda text: text == "3").run("task")
    ).output == "3"


def test_a_candidate_is_judged_as_its_line_ends_and_a_solution_stops_the_proposer(virtually):
    agent = agent_of({"": ["a", "Answer: 2", "b" * 400]}, SCORES, pace=1)
    result = virtually(lambda: agent.run("task"))
    assert [(round(n.started), round(n.ended), n.state) for n in result.nodes.values()] == [
        (0, 3, "cancelled"),
        (0, 0, "done"),
        (3, 3, "done"),
    ]


async def test_a_spent_budget_is_marked():
    result = await agent_of(TREE, SCORES, nodes=3).run("task")
    (found,) = result.searches
    assert (found.state, found.score, found.solved, found.spent) == ("a", 8, False, "nodes")


async def test_an_answer_that_failed_the_check_is_never_returned():
    with pytest.raises(RunFailed, match="no answer passed the check"):
        await agent_of({"": ["Here they are:", "Answer: 1"]}, SCORES, check=lambda text: False).run("task")


@pytest.mark.parametrize("judging", ["value", "vote"])
async def test_a_judge_that_always_fails_is_an_error(judging):
    with pytest.raises(ModelError, match="KeyError"):
        await agent_of({"": ["Answer: 1", "Answer: 2"]}, {}, judging=judging).run("task")
