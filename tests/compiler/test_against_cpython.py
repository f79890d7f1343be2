"""A plan gives what CPython gives for the same text, whatever the chunking and the delays.

SEEDS=20000 pytest tests/compiler/test_against_cpython.py runs many more plans.
"""

import os
import random

import pytest

from planstream import Limits, RunFailed, run_plan
from planstream.compiler.lower import bulk
from tests.compiler.random_plans import World, Writer, run_in_cpython, tools_of_a_world
from tests.compiler.random_programs import ProgramWriter
from tests.conftest import on_asyncio, on_trio
from tests.streams import random_chunks

SEEDS = int(os.environ.get("SEEDS", "600"))


def compare(seed, writer):
    rng = random.Random(seed)
    text = writer(rng).plan()
    expected, expected_ledger = run_in_cpython(text)
    world, resources = World(), seed % 3 == 0
    limits = Limits(concurrency=rng.choice([1, 3, 64]), seconds=1e6)

    async def main():
        source = text if seed % 5 == 0 else random_chunks(text, rng)
        try:
            options = {"limits": limits, "speculate": seed % 7 < 3, "deps": (world, rng)}
            return (await run_plan(source, tools_of_a_world(resources=resources), **options)).output
        except RunFailed as error:
            return error.__cause__

    actual = (on_trio if seed % 4 == 0 else on_asyncio)(main)
    report = f"seed {seed}:\n{text}"
    # A write does not wait for one on another resource, so it cannot know that that one will fail.
    if resources and any(v % 17 == 16 for _, v in expected_ledger):
        return
    failed = [write for write in expected_ledger if write[1] % 17 == 16]
    if writer is ProgramWriter and len(set(failed)) < len(failed):
        return  # Python repeats a write that failed, and a try in a plan does not
    if isinstance(expected, Exception):
        assert isinstance(actual, type(expected)), report
    else:
        assert actual == expected, report
    if resources:
        for cell in range(3):
            mine, theirs = ([w for w in ledger if w[0] == cell] for ledger in (world.ledger, expected_ledger))
            assert mine == theirs, report
    else:
        assert world.ledger == expected_ledger, report


@pytest.mark.parametrize("part", range(5))
def test_a_random_plan_gives_the_same_output_and_writes(part):
    for seed in range(part, SEEDS, 5):
        compare(seed, Writer if seed % 11 < 3 else ProgramWriter)


def test_so_does_one_whose_loops_run_in_bulk(monkeypatch):
    monkeypatch.setattr(bulk, "FEWEST_TURNS", 1)
    for seed in range(SEEDS // 4):
        compare(seed, ProgramWriter)


@pytest.mark.parametrize("writer", [Writer, ProgramWriter])
def test_the_random_plans_cover_answers_failures_and_writes(writer):
    outcomes = [run_in_cpython(writer(random.Random(seed)).plan()) for seed in range(200)]
    assert 20 < sum(isinstance(output, Exception) for output, _ in outcomes) < 120
    assert sum(len(ledger) > 1 for _, ledger in outcomes) > 20
