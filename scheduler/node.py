"""The vertices of a run's graph."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

if TYPE_CHECKING:
    from anyio import CancelScope

    from planstream.scheduler.driver import Driver
    from planstream.scheduler.limits import Budget, Usage

State: TypeAlias = Literal["pending", "running", "done", "failed", "skipped", "cancelled"]
PENDING: Final = "pending"
RUNNING: Final = "running"
DONE: Final = "done"
FAILED: Final = "failed"
SKIPPED: Final = "skipped"
CANCELLED: Final = "cancelled"

Kind: TypeAlias = Literal["tool", "model"]
Wait: TypeAlias = Literal[
    "input", "write", "order", "twin", "concurrency", "rate", "slot", "retry", "review", "approval", "journal"
]

# The calls that a value came from: a call's name, or a list of origins. It holds no values, so
# those between two calls can be freed, and it is shared, so an accumulation stays linear in size.
Origin: TypeAlias = "str | list[Origin] | None"


class Timing:
    """An estimate of how long a call of one tool takes, from its recent calls."""

    __slots__ = ("seconds",)

    def __init__(self) -> None:
        self.seconds: float | None = None

    def add(self, seconds: float) -> None:
        self.seconds = seconds if self.seconds is None else self.seconds + (seconds - self.seconds) / 4


class Node:
    """A vertex of a run's graph, which stands for a value that may not exist yet.

    A bare `Node` is a gate: whoever made it settles it.
    """

    __slots__ = (
        "dependents",
        "error",
        "missing",
        "needs",
        "origin",
        "settled",
        "state",
        "timing",
        "tolerant",
        "value",
    )

    def __init__(self, needs: Sequence[Node] = (), origin: Origin = None) -> None:
        self.needs = needs
        self.origin = origin
        self.state: State = PENDING
        self.settled = False
        self.value: Any = None
        self.error: BaseException | None = None
        self.dependents: list[Node] = []
        self.missing = 0
        self.tolerant = False
        self.timing: Timing | None = None  # None if it takes no time

    def step(self, driver: Driver) -> None:
        """Act, without blocking, now that the needs exist: settle, wait again, or go to the pool."""

    def on_settled(self) -> None:
        """React to the final state. Runs before any node that this one made ready."""


class Call(Node):
    """A node that does I/O: one call of a tool or a model. Only these have names and records."""

    __slots__ = (
        "args", "attempts", "budget", "cancel_scope", "cited", "ended", "guessed", "held_by", "kind", "lag",
        "model", "model_name", "must_finish", "name", "nested", "parents", "pooled", "prepare", "replayed",
        "reused", "sent", "started", "tool", "usage", "waiting_for", "waiting_since", "waits",
    )  # fmt: skip

    budget: Budget

    def __init__(self, name: str, tool: str, kind: Kind, needs: Sequence[Node], parents: Origin) -> None:
        Node.__init__(self, needs, name)
        self.name = name
        self.tool = tool
        self.kind = kind
        self.parents = parents
        self.args: dict[str, Any] = {}
        self.pooled = True  # if not, its work takes a slot and calls `Driver.begin` by itself
        self.nested = False
        self.must_finish = False  # once it has started, it is cancelled only after a grace
        self.cancel_scope: CancelScope | None = None
        self.started: float | None = None
        self.ended: float | None = None
        self.lag = 0.0  # the seconds between those two in which it only waited for a thread or the event loop
        self.attempts = 0
        self.reused = False
        self.replayed = False
        self.guessed = False  # it was made in case a branch would want it, and none has yet
        self.prepare: tuple[Callable[[], object], ...] = ()  # these set its tool's context variables
        self.model: object = None  # the one that it asked
        self.model_name: str | None = None  # a replayed call has only this
        self.sent: list[int] | None = None  # its last request, as places in `Driver.messages`
        self.usage: Usage | None = None  # of a call that asks a model
        self.cited: list[Any] | None = None  # its model's sources, if that used a tool of its provider's
        self.held_by: Origin = None  # what it waited for without needing its value
        self.waits: dict[Wait, float] | None = None
        self.waiting_for: Wait | None = None
        self.waiting_since = 0.0

    def step(self, driver: Driver) -> None:
        driver.submit(self)

    def on_start(self) -> None:
        """A try is about to be made. This may raise, to keep it from starting."""

    def work(self) -> Awaitable[Any]:
        raise NotImplementedError

    def work_failed(self, driver: Driver, error: BaseException) -> None:
        driver.unit.fail(self, error)


def call_names(origins: Iterable[Origin], stop_at: type | None = None) -> set[str]:
    """The names of the nearest calls behind these origins, but not behind one of the type `stop_at`."""
    names: set[str] = set()
    seen: set[int] = set()
    stack = list(origins)
    while stack:
        origin = stack.pop()
        if isinstance(origin, str):
            names.add(origin)
        elif origin and id(origin) not in seen and type(origin) is not stop_at:
            seen.add(id(origin))
            stack.extend(origin)
    return names
