"""The parts that all searches share: a tree that grows within budgets, and the user's functions as nodes."""

import dataclasses
import functools
import hashlib
import inspect
import math
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from planstream.runs.branches import Branch
from planstream.runs.scope import Scope
from planstream.runs.start import run_alone
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.limits import Limits
from planstream.strategies.options import at_least
from planstream.traces.trees import Found, TreeNode

S = TypeVar("S")
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Budgets:
    """The bounds on one search: its depth, its nodes, its tokens and its time."""

    depth: int
    nodes: int | None
    tokens: int | None
    seconds: float | None

    def __post_init__(self) -> None:
        at_least(1, "depth", self.depth)
        at_least(1, "nodes", 1 if self.nodes is None else self.nodes)
        Limits(tokens=self.tokens, seconds=self.seconds)


class Search(Generic[S]):
    """One search in progress: its tree, what is left of its budgets, and its solution once it has one."""

    def __init__(self, root: S, budgets: Budgets) -> None:
        self.root = TreeNode(root, kept=True)
        self.budgets = budgets
        self.solution: TreeNode[S] | None = None
        self.spent: Literal["nodes", "depth", "tokens", "seconds", "iterations"] | None = None
        self._room = math.inf if budgets.nodes is None else budgets.nodes
        self._branch: Branch[None] | None = None
        self._coroutines: set[Any] = set()  # made, and not yet awaited

    def grow(self, parent: TreeNode[S], state: S) -> TreeNode[S] | None:
        """Add a child to the tree. Returns None once there is no room, or no time."""
        if not self._room:
            self.spent = "nodes"
        if not self._room or self.is_late():
            return None
        self._room -= 1
        parent.children.append(node := TreeNode(state, parent, parent.depth + 1))
        return node

    def is_late(self) -> bool:
        """Whether time has run out. Sync functions need this, since no cancellation can interrupt them."""
        if late := self._branch is not None and self._branch.exceeded == "seconds":
            self.spent = "seconds"
        return late

    def solve(self, node: TreeNode[S]) -> None:
        """The first solution ends the search, and cancels all that is in flight."""
        self.solution = self.solution or node
        assert self._branch is not None
        self._branch.cancel()

    async def run(self, scope: Scope | None, work: Callable[[Scope], Awaitable[None]]) -> None:
        """Return when `work` does, or has found a solution, or has spent its tokens or its time."""
        if scope is None:
            await run_alone(lambda alone: self.run(alone, work), Limits(tool_calls=sys.maxsize))
            return
        limits = dataclasses.replace(scope.limits, tokens=self.budgets.tokens, seconds=self.budgets.seconds)
        self._branch = branch = scope.start("search", work, limits=limits)
        try:
            await scope.wait([branch])
        finally:
            branch.cancel()
            for coroutine in self._coroutines:
                coroutine.close()
        if branch.exceeded in ("tokens", "seconds"):
            self.spent = "tokens" if branch.exceeded == "tokens" else "seconds"
        elif branch.error and not self.solution:
            raise branch.error

    def found(self, scope: Scope | None, best: TreeNode[S], *, solved: bool) -> Found[S]:
        path = best.path
        action = path[1].action if len(path) > 1 else None
        states = [node.state for node in path]
        spent = None if solved else self.spent
        found = Found(best.state, states, best.score, solved, action, spent, self.root)
        if scope:
            scope.add_search(found)
        return found

    def begin(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A sync function's value at once, since a node would cost more than most do. Else a `Deferred`."""
        if _takes_scope(getattr(function, "__func__", function), inspect.ismethod(function)):
            return Deferred(lambda scope: function(scope, *arguments))
        value = function(*arguments)
        if not (inspect.isawaitable(value) or inspect.isasyncgen(value)):
            return value
        if inspect.iscoroutine(value):
            self._coroutines.add(value)

        async def work() -> Any:
            self._coroutines.discard(value)
            return [item async for item in value] if inspect.isasyncgen(value) else await value

        name = getattr(function, "__name__", "").strip("<>_") or "function"
        return Deferred(lambda scope: _computed(scope, name, work))


@dataclass(frozen=True, slots=True)
class Deferred:
    """Work that has no value yet, because it must be awaited in a scope."""

    work: Callable[[Scope], Awaitable[Any]]


async def value_of(scope: Scope, begun: Any) -> Any:
    return await begun.work(scope) if isinstance(begun, Deferred) else begun


async def _computed(scope: Scope, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
    """An async function's exception comes out as it is, as a sync one's does."""
    try:
        return await scope.compute(name, work)
    except RunFailed as failure:
        error = failure.__cause__ or failure
    raise error


def _takes_scope(function: Callable[..., Any], bound: bool) -> bool:
    code = getattr(function, "__code__", None)
    if isinstance(function, functools.partial):
        return next(iter(inspect.signature(function).parameters), "") == "scope"
    return code is not None and code.co_varnames[: code.co_argcount][bound : bound + 1] == ("scope",)


def name_for(stem: str, key: object) -> str:
    """For work that branches share, so that its name does not depend on which came to it first."""
    return f"{stem}-{hashlib.blake2s(ascii(key).encode(), digest_size=4).hexdigest()}"


def upper_bound(mean: float, visits: int, parent_visits: int, exploration: float) -> float:
    """UCT. What has not been visited goes first."""
    return mean + exploration * math.sqrt(math.log(max(parent_visits, 1)) / visits) if visits else math.inf
