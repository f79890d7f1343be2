"""The records that a search leaves behind: its tree, and the best state that it found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

S = TypeVar("S")


@dataclass(slots=True, eq=False)
class TreeNode(Generic[S]):
    """One state in the tree of a search.

    Attributes:
        score: Higher is better. None if it was never evaluated.
        action: The move that led here, in `mcts`.
        visits: The simulations that passed through it, in `mcts` and `lats`.
        kept: Whether the search chose to go on from it.
    """

    state: S
    parent: TreeNode[S] | None = field(default=None, repr=False)
    depth: int = 0
    score: float | None = None
    action: Any = None
    visits: int = 0
    kept: bool = False
    children: list[TreeNode[S]] = field(default_factory=list, repr=False)

    @property
    def path(self) -> list[TreeNode[S]]:
        """From the root to this node."""
        path = [self]
        while parent := path[-1].parent:
            path.append(parent)
        return path[::-1]

    def walk(self) -> Iterator[TreeNode[S]]:
        """This node and all below it, level by level."""
        queue = [self]
        for node in queue:
            yield node
            queue += node.children


@dataclass(frozen=True, slots=True)
class Found(Generic[S]):
    """The outcome of a search: the best state that it found, and the way to it.

    Attributes:
        state: The solution or, if `solved` is false, the best so far.
        path: The states from the root to `state`.
        action: The first move on that path, in `mcts`.
        spent: The budget that ran out, if one did.
        tree: The root.
    """

    state: S
    path: list[S]
    score: float | None
    solved: bool
    action: Any
    spent: Literal["nodes", "depth", "tokens", "seconds", "iterations"] | None
    tree: TreeNode[S] = field(repr=False)
