"""The `Job` class, which carries one call of a tool through the tool's options to a worker."""

from __future__ import annotations

import functools
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import anyio

from planstream.scheduler.driver import Driver
from planstream.scheduler.node import Call
from planstream.workers.callee import Callee
from planstream.workers.context import Context
from planstream.workers.identity import Identities
from planstream.workers.isolation import IMMUTABLE, detach
from planstream.workers.reporting import Reporter
from planstream.workers.running import RUNNING


class Host(Protocol):
    """The part of a run that a call belongs to."""

    driver: Driver
    deps: Any
    run_id: str


@dataclass(slots=True)
class Job:
    """One call of a tool as the policies and backends see it: its arguments, its run and the state of its
    current try.
    """

    tool: Callee[..., Any]
    arguments: Mapping[str, Any]
    call: Call
    host: Host
    key: str  # names the side effect, which a later call may be trying again
    resource: str | None
    identities: Identities
    given: Any = None  # the result of an external call
    attempt: int = 1
    is_hedge: bool = False
    on_start: Callable[[], None] | None = None
    on_late_end: Callable[[], None] | None = None  # for work that goes on after it was given up
    race: anyio.CancelScope | None = None  # ends the tries that a hedge has made needless
    timer: anyio.CancelScope | None = None

    def context(self) -> Context:
        # The tools that planstream supplies reach the model through their job.
        deps = self if self.call.kind == "model" else self.host.deps
        reporter = Reporter(self.host.driver, self.call) if self.host.driver.listeners else None
        return Context(deps, self.key, self.attempt, self.tool.approval is True, reporter)

    def bound(self, *, copy: bool = True) -> functools.partial[Any]:
        """The tool's function with its arguments. Sending them to another process copies them anyway."""
        arguments = dict(self.arguments)
        if copy and not IMMUTABLE.issuperset(map(type, arguments.values())):
            arguments = {name: detach(value) for name, value in arguments.items()}
        return self.tool.bind(arguments, self.context)

    def accept(self, result: Any) -> Any:
        """Check a result against the tool's output contract."""
        if (details := self.host.driver.details) is not None and self.call.kind == "tool":
            details[self.call.name] = {"checked_args": self.arguments, "raw": detach(result)}
        return self.tool.accept(result)

    def handed_over(self) -> None:
        """Its work has gone to a thread or an executor, and will go on even if it is given up."""
        if self.call.must_finish:
            RUNNING.begin(self.key)

    def came_back(self) -> None:
        if self.on_late_end:
            self.on_late_end()
        if self.call.must_finish:
            RUNNING.end(self.key)

    @property
    def abandoned(self) -> bool:
        """Whether nobody wants the outcome any more."""
        scopes = (self.race, self.timer, self.call.cancel_scope)
        is_stopping = self.host.driver.stopping and not self.call.must_finish
        return is_stopping or self.call.settled or any(s and s.cancel_called for s in scopes)

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For a worker's own set-up, which is no part of the tool's `timeout`."""
        if self.timer is None:
            yield
            return
        left, self.timer.deadline = self.timer.deadline - anyio.current_time(), math.inf
        yield
        self.timer.deadline = anyio.current_time() + left


RunJob: TypeAlias = Callable[[Job], Awaitable[Any]]
