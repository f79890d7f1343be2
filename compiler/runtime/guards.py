"""Positions in a plan, and the regions that a failure at one of them reaches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from planstream.compiler.source import Where
from planstream.scheduler.node import Node, Origin

Position: TypeAlias = tuple[float, ...]
Trail: TypeAlias = list[tuple[Position, Any]]  # of assignments and changes, so that they can be taken back
NEVER: Final[Position] = (float("inf"),)


class Guard:
    """The region that a failure reaches: the plan as a whole, or the inside of one `attempt` or `try`.

    Attributes:
        trails: What has been assigned or changed in the plan, and in each try that this is in.
        origins: Of a try, those of all the nodes in it, any of which could have failed.
        judged: Of a try, is done once all that followed its first failure has been taken back.
        end: Of a try, a position after all that is in it.
    """

    __slots__ = (
        "end", "failed_at", "failures", "judged", "lost_writes", "origins", "outer", "quiet", "trails",
        "unsettled",
    )  # fmt: skip

    def __init__(self, outer: Guard | None = None) -> None:
        self.outer = outer
        self.unsettled = 0
        self.quiet: Node | None = None  # done once nothing directly inside is unsettled
        self.failed_at = NEVER
        self.failures: list[tuple[Position, Node, Where]] = []
        self.lost_writes: dict[str | None, Position] = {}  # the first on each resource not to succeed
        self.trails: tuple[Trail, ...] = outer.trails if outer else ()
        self.origins: list[Origin] | None = None
        self.judged: Node | None = None
        self.end = NEVER

    def fail(self, position: Position, node: Node, where: Where) -> None:
        self.failed_at = min(self.failed_at, position)
        self.failures.append((position, node, where))

    def has_failed_before(self, position: Position) -> bool:
        return any(guard.failed_at < position for guard in self.chain())

    def chain(self) -> Iterator[Guard]:
        guard: Guard | None = self
        while guard:
            yield guard
            guard = guard.outer
