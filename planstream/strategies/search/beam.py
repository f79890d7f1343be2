"""Breadth-first search with a beam, and depth-first search. Each candidate is evaluated as it appears."""

import dataclasses
import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from planstream.runs.branches import Branch
from planstream.runs.scope import Scope
from planstream.strategies.options import at_least
from planstream.strategies.search.tree import Budgets, Deferred, Search, name_for, value_of
from planstream.traces.trees import Found, TreeNode

S = TypeVar("S")
Work = Callable[[Scope], Awaitable[None]]


async def beam_search(
    root: S,
    *,
    propose: Callable[..., Any],
    evaluate: Callable[..., Any],
    is_goal: Callable[..., Any] | None = None,
    width: int = 5,
    depth: int = 3,
    key: Callable[[S], Hashable] | None = None,
    nodes: int | None = None,
    tokens: int | None = None,
    seconds: float | None = None,
    scope: Scope | None = None,
) -> Found[S]:
    """Keep the best `width` states of each level. Of equal scores, the one proposed first wins.

    Async functions run in parallel, as nodes, and sync ones on the spot. One whose first parameter is
    named `scope` gets a scope of its own, with which to ask a model or call a tool.

    Args:
        propose: Gives the states that follow a state.
        evaluate: Gives a state's score. Higher is better.
        is_goal: The first state that it accepts ends the search.
        key: States with equal keys are evaluated once. By default the state itself, if it can be hashed.
        nodes: A budget, as are `depth`, `tokens` and `seconds`. Past one, the best so far comes back.
        scope: To search inside a run.
    """
    search = Search(root, Budgets(depth, nodes, tokens, seconds))
    explorer = _WithFunctions(search, evaluate, is_goal, key)
    explorer.propose = propose
    at_least(1, "width", width)

    async def work(scope: Scope) -> None:
        if is_goal and await value_of(scope, search.begin(is_goal, root)):
            search.root.score = await value_of(scope, search.begin(evaluate, root))
            search.solve(search.root)
        else:
            await explorer.breadth_first(scope, width)

    await search.run(scope, work)
    return search.found(scope, search.solution or explorer.best(), solved=bool(search.solution))


def score_of(node: TreeNode[Any]) -> float:
    return -math.inf if node.score is None else node.score


class Explorer(Generic[S]):
    """The base class of breadth-first and depth-first searches over states.

    A subclass proposes the next states. It may also judge a level as a whole, or know states that lead no
    further.
    """

    def __init__(
        self,
        search: Search[S],
        evaluate: Callable[..., Any] | None,
        is_goal: Callable[..., Any] | None,
        key: Callable[[S], Hashable] | None,
    ) -> None:
        self.search = search
        self._evaluate = evaluate
        self._is_goal = is_goal
        self._key = key or _itself
        self._ranked: list[TreeNode[S]] = []  # the latest candidates
        self._equal: dict[Hashable, list[TreeNode[S]]] = {}  # the first of each list is the one evaluated

    async def breadth_first(self, scope: Scope, width: int) -> None:
        beam = [self.search.root]
        for _ in range(self.search.budgets.depth):
            beam = (await self._children(scope, beam))[:width]
            for node in beam:
                node.kept = True
            if not beam or self.search.spent:
                return
        self.search.spent = "depth"

    async def depth_first(self, scope: Scope, prune: float) -> None:
        """Best child first. Below `prune` a state is given up, and the search goes back."""
        stack, tried, cut_short = [self.search.root], set[Hashable](), False
        while stack and not self.search.spent:
            node = stack.pop()
            cut_short |= node.depth == self.search.budgets.depth
            if node.depth < self.search.budgets.depth and (key := self._key(node.state)) not in tried:
                tried.add(key)
                node.kept = True
                children = await self._children(scope, [node])
                stack += [child for child in reversed(children) if score_of(child) >= prune]
        self.search.spent = self.search.spent or ("depth" if cut_short else None)

    def best(self) -> TreeNode[S]:
        """Of the deepest level that has any score."""
        nodes = [node for node in (*self._ranked, *self.search.root.walk()) if not self.is_final(node.state)]
        return max(nodes, key=lambda node: (node.depth if node.score is not None else 0, score_of(node)))

    def expand(self, state: S, add: Callable[[S], bool]) -> Work | None:
        """Give each next state to `add`, while it returns True: now, or in the work that is returned."""
        raise NotImplementedError

    async def compare(self, scope: Scope, candidates: Sequence[TreeNode[S]]) -> None:
        """Called with each level's distinct candidates, once they have been evaluated."""

    def is_solution(self, node: TreeNode[S]) -> bool:
        return False

    def is_final(self, state: S) -> bool:
        return False

    async def _children(self, scope: Scope, parents: Sequence[TreeNode[S]]) -> list[TreeNode[S]]:
        """Best first. A repeated state comes last, so that it only fills a beam that has room."""
        judging: list[Branch[None]] = []

        def adder(parent: TreeNode[S]) -> Callable[[S], bool]:
            def add(state: S) -> bool:
                node = None if self.search.solution else self.search.grow(parent, state)
                judging.extend(self._judge(scope, node) if node else ())
                return node is not None

            return add

        works = [self.expand(parent.state, adder(parent)) for parent in parents]
        await scope.all([scope.start("expand", work) for work in works if work])
        await scope.all(judging)
        distinct: dict[Hashable, TreeNode[S]] = {}
        children = [child for parent in parents for child in parent.children]
        repeats = [
            child for child in children if distinct.setdefault(self._key(child.state), child) is not child
        ]
        await self.compare(scope, list(distinct.values()))
        self._ranked = [*sorted(distinct.values(), key=score_of, reverse=True), *repeats]
        return [node for node in self._ranked if not self.is_final(node.state)]

    def _judge(self, scope: Scope, node: TreeNode[S]) -> list[Branch[None]]:
        equal = self._equal.setdefault(key := self._key(node.state), [])
        equal.append(node)
        if len(equal) > 1 or self._evaluate is None:
            node.score = equal[0].score
            return []
        goal = self._is_goal and self.search.begin(self._is_goal, node.state)
        score = self.search.begin(self._evaluate, node.state)

        def note(is_goal: object, score: object) -> None:
            try:
                number = float(score)  # type: ignore[arg-type]
            except (TypeError, ValueError):
                raise TypeError(f"evaluate() must give a number, not {score!r:.60}") from None
            for each in equal:
                each.score = -math.inf if math.isnan(number) else number
            if is_goal or self.is_solution(node):
                self.search.solve(node)

        async def work(scope: Scope) -> None:
            note(await value_of(scope, goal), await value_of(scope, score))

        if isinstance(goal, Deferred) or isinstance(score, Deferred):
            return [scope.start(name_for("value", key), work)]
        note(goal, score)
        return []


class _WithFunctions(Explorer[S]):
    """An `Explorer` whose next states come from the user's `propose` function."""

    propose: Callable[..., Any]

    def expand(self, state: S, add: Callable[[S], bool]) -> Work | None:
        begun = self.search.begin(self.propose, state)

        async def work(scope: Scope) -> None:
            all(map(add, await value_of(scope, begun)))

        if isinstance(begun, Deferred):
            return work
        all(map(add, begun))
        return None


def _itself(state: object) -> Hashable:
    try:
        hash(state)
    except TypeError:
        if isinstance(state, list | tuple):
            return type(state).__name__, *map(_itself, state)
        if isinstance(state, set):
            return frozenset(state)
        if isinstance(state, dict):
            return frozenset((name, _itself(value)) for name, value in state.items())
        if isinstance(state, BaseModel):
            return type(state).__name__, _itself(dict(state))
        if dataclasses.is_dataclass(state):
            return type(state).__name__, *(_itself(getattr(state, f.name)) for f in dataclasses.fields(state))
        return "id", id(state)  # its repr may leave out what makes it differ
    return state
