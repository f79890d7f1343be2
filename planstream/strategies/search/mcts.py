"""Monte Carlo tree search with UCT. Simulations overlap, but count in the order in which they began."""

import math
import random
from collections import deque
from collections.abc import Iterable
from typing import Any, Generic, Protocol, Self, TypeVar

from planstream.runs.branches import Branch
from planstream.runs.scope import Scope
from planstream.strategies.options import at_least
from planstream.strategies.search.tree import Budgets, Deferred, Search, upper_bound
from planstream.traces.trees import Found, TreeNode

BETWEEN_YIELDS = 128  # simulations, which with a sync reward would keep the event loop to themselves


class Game(Protocol):
    """The interface of a state that `mcts` can search: its moves, and its reward at the end.

    With two players it also has `player`, 0 or 1, and `reward()` is player 0's.
    """

    def actions(self) -> Iterable[Any]: ...
    def apply(self, action: Any, /) -> Self: ...
    def is_terminal(self) -> bool: ...
    @property
    def reward(self) -> Any: ...


G = TypeVar("G", bound=Game)


async def mcts(
    state: G,
    *,
    simulations: int = 1000,
    exploration: float = math.sqrt(2),
    parallel: int = 1,
    seed: int | None = 0,
    depth: int = 1000,
    nodes: int | None = None,
    tokens: int | None = None,
    seconds: float | None = None,
    scope: Scope | None = None,
) -> Found[G]:
    """Find the best move, as `action`. The same `seed` and `parallel` give the same tree.

    Args:
        state: Its `reward()` is from 0 to 1. If that is async it is a node, and it may take a `scope`.
        parallel: How many rewards are awaited at once. One that is pending counts as a loss meanwhile.
        depth: A simulation that is still going after so many moves takes the reward of where it is.
        nodes: A budget, as are `tokens` and `seconds`. When one runs out, the best so far comes back.
        scope: To search inside a run.
    """
    search = Search(state, Budgets(depth, nodes, tokens, seconds))
    tree = _Tree(search, exploration, random.Random(seed))
    at_least(1, "simulations", simulations)
    at_least(1, "parallel", parallel)

    async def work(scope: Scope) -> None:
        pending: deque[tuple[TreeNode[G], Branch[float]]] = deque()
        for count in range(1, simulations + 1):
            if search.is_late() or (leaf := tree.select()) is None:
                break
            reward = search.begin(tree.play_out(leaf).reward)
            if isinstance(reward, Deferred):
                pending.append((leaf, scope.start("simulation", reward.work)))
            else:
                tree.count(leaf, reward)
            if len(pending) == parallel:
                leaf, oldest = pending.popleft()
                tree.count(leaf, *await scope.all([oldest]))
            elif count % BETWEEN_YIELDS == 0:
                await scope.wait([])
        for leaf, simulation in pending:
            tree.count(leaf, *await scope.all([simulation]))

    await search.run(scope, work)
    best = search.root
    while best.children:
        best = max(tree.sound(best), key=lambda child: (child.visits, child.score or 0))
        best.kept = True
    pays = hasattr(state, "player") or (best.score or 0) > 0
    return search.found(scope, best, solved=best.state.is_terminal() and pays and not search.spent)


class _Tree(Generic[G]):
    """The tree of one Monte Carlo search.

    A node's score is its mean reward, for the player who moved to it.

    With two players, a move that is proven to win or to lose is treated so, whatever its mean. Plain
    UCT walks into short traps that random play rarely finds (Winands et al. 2008).
    """

    def __init__(self, search: Search[G], exploration: float, chance: random.Random) -> None:
        self._search = search
        self._exploration = exploration
        self._chance = chance
        self._untried: dict[TreeNode[G], list[Any]] = {}
        self._pending: dict[TreeNode[G], int] = {}
        self._winner: dict[TreeNode[G], int] = {}
        self._loss = 0.0  # the worst reward so far

    def select(self) -> TreeNode[G] | None:
        node: TreeNode[G] | None = self._search.root
        while node and node.children and (node in self._winner or not self._untried[node]):
            node = max(self.sound(node), key=self._promise)
        assert node is not None
        if node not in self._untried:
            self._untried[node] = self._moves(node.state, node.depth)
            self._chance.shuffle(self._untried[node])
            if hasattr(state := node.state, "player"):  # a move that ends the game proves most, so goes first
                self._untried[node].sort(key=lambda action: state.apply(action).is_terminal())
        if self._untried[node]:
            action = self._untried[node].pop()
            if (node := self._search.grow(node, node.state.apply(action))) is None:
                return None
            node.action = action
        for passed in node.path:
            self._pending[passed] = self._pending.get(passed, 0) + 1
        return node

    def sound(self, node: TreeNode[G]) -> list[TreeNode[G]]:
        """Its children that win, or else those not known to lose, or else all."""
        if not self._winner:
            return node.children
        player = getattr(node.state, "player", None)
        wins = [child for child in node.children if self._winner.get(child) == player]
        return wins or [child for child in node.children if child not in self._winner] or node.children

    def play_out(self, leaf: TreeNode[G]) -> G:
        state, depth = leaf.state, leaf.depth
        while moves := self._moves(state, depth):
            state, depth = state.apply(self._chance.choice(moves)), depth + 1
        return state

    def count(self, leaf: TreeNode[G], reward: float) -> None:
        reward = float(reward)
        self._loss = min(self._loss, reward)
        for node in leaf.path:
            own = 1 - reward if _mover(node) == 1 else reward
            self._pending[node] -= 1
            node.visits += 1
            node.score = (node.score or 0) + (own - (node.score or 0)) / node.visits

        if reward in (0, 1) and hasattr(leaf.state, "player") and leaf.state.is_terminal():
            self._prove(leaf, 0 if reward else 1)

    def _prove(self, node: TreeNode[G], winner: int) -> None:
        self._winner[node] = winner
        while (parent := node.parent) and parent not in self._winner:
            forced = not self._untried[parent] and all(self._winner.get(c) == winner for c in parent.children)
            if getattr(parent.state, "player", None) != winner and not forced:
                break
            self._winner[node := parent] = winner
        if node.parent:  # what its simulations told those above it is now known to be off by this much
            error = ((_mover(node) == winner) - (node.score or 0)) * node.visits
            for above in node.path:
                sign = 1 if _mover(above) == _mover(node) else -1
                above.score = (above.score or 0) + sign * error / above.visits

    def _moves(self, state: G, depth: int) -> list[Any]:
        if state.is_terminal():
            return []
        if depth >= self._search.budgets.depth:
            self._search.spent = self._search.spent or "depth"
            return []
        return list(state.actions())

    def _promise(self, node: TreeNode[G]) -> float:
        assert node.parent is not None
        visits = node.visits + self._pending[node]
        mean = ((node.score or 0) * node.visits + self._loss * self._pending[node]) / visits
        return upper_bound(mean, visits, node.parent.visits + self._pending[node.parent], self._exploration)


def _mover(node: TreeNode[Any]) -> int:
    return getattr((node.parent or node).state, "player", 0)
