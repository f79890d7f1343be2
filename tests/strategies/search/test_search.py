"""`beam_search` and `mcts`, with plain functions."""

import itertools
import os
import random
from pathlib import Path

import anyio
import pytest

from planstream import Agent
from planstream.strategies import beam_search, mcts
from planstream.testing import ScriptedModel
from tests.strategies.search.games import Board, can_make_24, combinations, minimax, puzzle


def timed(virtually, search):
    async def main():
        began = anyio.current_time()
        return await search(), round(anyio.current_time() - began, 3)

    return virtually(main)


def slow(function, seconds=1):
    async def call(state):
        await anyio.sleep(seconds(state) if callable(seconds) else seconds)
        return function(state)

    return call


def digits(n):
    return [10 * n + digit for digit in (1, 2, 3)]


async def test_every_public_puzzle_is_solved():
    path = Path(os.environ.get("PLANSTREAM_TEST_DATA", "")) / "game24.txt"
    if not path.is_file():
        pytest.skip("game24.txt is missing: set PLANSTREAM_TEST_DATA to the folder that holds it")
    puzzles = [puzzle(line) for line in path.read_text("utf-8").splitlines()]
    for numbers in puzzles:
        found = await beam_search(
            numbers, propose=combinations, evaluate=can_make_24, is_goal=lambda left: left == (24,), width=2
        )
        assert (found.solved, found.path[0], found.path[-1], len(found.path)) == (True, numbers, (24,), 4)
        assert all(
            after in combinations(before) for before, after in zip(found.path, found.path[1:], strict=False)
        )
    assert len(puzzles) == 1362


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda state: f(state)], ids=["async", "lambda"])
def test_the_wait_follows_the_depth(virtually, wrap):
    found, seconds = timed(
        virtually, lambda: beam_search(0, propose=wrap(slow(digits)), evaluate=wrap(slow(float)))
    )
    assert (seconds, found.path, found.score, found.solved, found.spent) == (
        6,
        [0, 3, 33, 333],
        333,
        False,
        "depth",
    )


def test_a_solution_cancels_the_rest(virtually):
    evaluate = slow(float, lambda n: 1 if n == 2 else 99)
    found, seconds = timed(
        virtually, lambda: beam_search(0, propose=digits, evaluate=evaluate, is_goal=lambda n: n == 2)
    )
    assert (seconds, found.state, found.solved, found.spent) == (1, 2, True, None)


async def test_equal_states_are_evaluated_once_and_crowd_nothing_out():
    seen = []
    found = await beam_search(
        [0], propose=lambda s: [[2], [2], [1]], evaluate=lambda s: seen.append(s) or s[0], width=2, depth=2
    )
    assert (seen, [node.kept for node in found.tree.children]) == ([[2], [1]], [True, False, True])


@pytest.mark.parametrize(
    ("budget", "state"),
    [({"nodes": 4}, 31), ({"seconds": 1.5}, 3), ({"seconds": 0.5}, 0), ({"depth": 2}, 33)],
)
def test_a_spent_budget_gives_the_best_so_far(virtually, budget, state):
    found, _ = timed(virtually, lambda: beam_search(0, propose=digits, evaluate=slow(float), **budget))
    assert (found.state, found.solved, [found.spent]) == (state, False, list(budget))


async def test_the_root_may_be_the_goal_and_a_search_may_find_nothing():
    assert (await beam_search(1, propose=digits, evaluate=float, is_goal=bool)).path == [1]
    found = await beam_search(1, propose=lambda n: [], evaluate=float)
    assert (found.path, found.solved, found.spent) == ([1], False, None)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: slow(f, 0)])
async def test_a_functions_own_error_comes_out(wrap):
    with pytest.raises(ZeroDivisionError):
        await beam_search(0, propose=digits, evaluate=wrap(lambda n: n / 0))
    with pytest.raises(TypeError, match="must give a number"):
        await beam_search(0, propose=digits, evaluate=wrap(lambda n: None))


async def test_inside_a_run_each_evaluation_is_a_node_and_tokens_are_a_budget():
    async def evaluate(scope, n):
        return await scope.ask("Score it.", float, number=n)

    async def strategy(scope, task):
        return (await beam_search(0, propose=digits, evaluate=evaluate, tokens=100, scope=scope)).state

    result = await Agent(ScriptedModel(lambda request: "1"), strategy=strategy).run("task")
    (found,) = result.searches
    assert (result.output, found.spent, [node.score for node in found.tree.children]) == (
        "11",
        "tokens",
        [1, 1, 1],
    )
    assert result.usage.input_tokens + result.usage.output_tokens <= 100
    assert all(name.startswith("search/value-") for name in result.nodes)


async def test_mcts_never_loses_to_a_perfect_player():
    for seed in range(100):
        board, chance = Board(), random.Random(seed)
        while not board.is_terminal():
            if board.player == seed % 2:
                cell = (await mcts(board, seed=seed)).action
            else:
                cell = chance.choice(
                    [c for c in board.actions() if minimax(board.apply(c)) == minimax(board)]
                )
            board = board.apply(cell)
        assert board.reward() == 0.5, seed


class SlowBoard(Board):
    async def reward(self):
        await anyio.sleep(random.uniform(0.9, 1.1))
        return super().reward()


def shape(found):
    return [(node.action, node.visits, node.score) for node in found.tree.walk()]


def test_eight_simulations_at_once_are_six_times_faster_and_reproducible(virtually):
    def search(**options):
        return timed(virtually, lambda: mcts(SlowBoard(), simulations=80, **options))

    (_, alone), (found, together) = search(), search(parallel=8)
    assert alone / together > 6
    assert shape(found) == shape(search(parallel=8)[0]) != shape(search(parallel=8, seed=1)[0])
    assert found.tree.visits == 80
    assert (
        min(child.visits for child in found.tree.children) > 3
    )  # pending ones count as losses, so they spread


@pytest.mark.parametrize("budget", [{"nodes": 5}, {"seconds": 4}, {"depth": 2}])
def test_mcts_gives_its_best_move_when_a_budget_runs_out(virtually, budget):
    found, _ = timed(virtually, lambda: mcts(SlowBoard(), simulations=30, **budget))
    assert (found.action in range(9), found.solved, [found.spent]) == (True, False, list(budget))


async def test_mcts_on_a_finished_game_has_no_move():
    found = await mcts(Board("XXXOO    ", 1))
    assert (found.action, found.solved) == (None, True)


@pytest.mark.parametrize("budget", [{"nodes": 10}, {"seconds": 0.01}])
async def test_a_budget_stops_sync_functions_that_never_would(budget):
    found = await beam_search(0, propose=itertools.count, evaluate=float, **budget)
    assert [found.spent] == list(budget)
