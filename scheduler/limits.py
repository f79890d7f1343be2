"""The limits on what a run may spend, and the count of what it has spent."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

import anyio

from planstream.scheduler.errors import LimitExceeded, PlanstreamError

SHORTEST_STORE_WAIT = 0.25  # seconds, so that a store which works can still hear how a late run ended


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on a run and all nested in it. All but `concurrency` and `grace` raise `LimitExceeded`."""

    concurrency: int = 64
    tool_calls: int = 10_000
    model_calls: int = 100
    tokens: int | None = None
    seconds: float | None = None
    replans: int = 2  # repairs in a row
    depth: int = 8
    grace: float = 10  # seconds for a write that has started to finish, after a cancellation or a limit
    cost: float | None = None  # in dollars

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            least = 1 if limit.name == "concurrency" else 0
            if value is None and limit.default is None:
                continue
            kind = "number" if limit.name in ("seconds", "cost", "grace") else "whole number"
            if not isinstance(value, int | float if kind == "number" else int) or not value >= least:
                raise ValueError(f"Limits.{limit.name} must be a {kind}, {least} or more, not {value!r}")


@dataclass(slots=True)
class Usage:
    """Calls that were really made, and the tokens and cost of the model calls among them."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0  # among the input
    reasoning_tokens: int = 0  # among the output
    cache_write_tokens: int = 0  # among the input
    cost: float | None = 0.0  # in dollars. None if a model has no known price.

    def add(self, other: Usage) -> None:
        self.model_calls += other.model_calls
        self.tool_calls += other.tool_calls
        self.input_tokens += other.input_tokens
        self.output_tokens += other.output_tokens
        self.cached_tokens += other.cached_tokens
        self.reasoning_tokens += other.reasoning_tokens
        self.cache_write_tokens += other.cache_write_tokens
        self.cost = None if self.cost is None or other.cost is None else _dollars(self.cost + other.cost)

    def less(self, other: Usage) -> Usage:
        """What was added since the usage was `other`. An unknown cost counts as nothing."""
        return Usage(*((getattr(self, name) or 0) - (getattr(other, name) or 0) for name in self.__slots__))


def _dollars(amount: float) -> float:
    """Rounded, so that a sum is the same in whatever order its calls end or are replayed."""
    return round(amount, 12)


class Budget:
    """The account that holds a run's usage against its `Limits`.

    It counts a call before the call starts, so that parallel calls cannot overshoot.

    A nested agent has a budget of its own, and what it spends also counts against each one outside it.
    """

    def __init__(self, limits: Limits, outer: Budget | None = None) -> None:
        self.limits = limits
        self.usage = Usage()
        self._priced = 0.0  # the known part of the cost: an old journal's calls have none
        self._error: LimitExceeded | None = None
        self._abort: PlanstreamError | None = None
        self.has_last_turn = False
        self.began: float | None = None  # when `Limits.seconds` began to count, on the event loop's clock
        self._chain: tuple[Budget, ...] = (*(outer._chain if outer else ()), self)
        for levels, budget in enumerate(reversed(self._chain)):
            if levels > budget.limits.depth:
                raise budget.exceed("depth")

    @property
    def exceeded(self) -> PlanstreamError | None:
        """What no plan and no strategy under this budget can go on from."""
        return self.aborted or next((budget._error for budget in self._chain if budget._error), None)

    @property
    def grace(self) -> float:
        return min(budget.limits.grace for budget in self._chain)

    @property
    def aborted(self) -> PlanstreamError | None:
        return self._chain[0]._abort

    def abort(self, error: PlanstreamError) -> PlanstreamError:
        """End the whole run as a limit would: calls in flight finish, and no other starts."""
        self._chain[0]._abort = self.aborted or error
        return error

    def deadline(self) -> float:
        """When `Limits.seconds` are up. They count from the first time that this is asked."""
        if self.limits.seconds is None:
            return math.inf
        self.began = anyio.current_time() if self.began is None else self.began
        return self.began + self.limits.seconds

    def store_deadline(self, *, with_grace: bool) -> float:
        """When to stop waiting for the store. What records an outcome has the grace too."""
        return max(self.deadline() + self.grace * with_grace, anyio.current_time() + SHORTEST_STORE_WAIT)

    @contextmanager
    def waiting_for_store(self, *, with_grace: bool = False) -> Iterator[None]:
        with anyio.CancelScope(deadline=self.store_deadline(with_grace=with_grace)) as timer:
            yield
        if timer.cancelled_caught:
            error = self.exceed("seconds")
            error.args = (f"the store did not answer, and may be locked. Meanwhile {error}",)
            raise error

    def overtime(self) -> LimitExceeded | None:
        """The error of a run whose `Limits.seconds` are up, for work that keeps the timer from firing."""
        for budget in self._chain:
            if budget.began is not None and anyio.current_time() > budget.deadline():
                return budget.exceed("seconds")
        return None

    def level_of(self, error: LimitExceeded) -> int | None:
        return next((level for level, budget in enumerate(self._chain) if budget._error is error), None)

    def at_level(self, level: int) -> Budget:
        return self._chain[level]

    @property
    def replans(self) -> int:
        return min(budget.limits.replans for budget in self._chain)

    @property
    def limits_cost(self) -> bool:
        return any(budget.limits.cost is not None for budget in self._chain)

    @property
    def model_calls_left(self) -> int:
        return min(budget.limits.model_calls - budget.usage.model_calls for budget in self._chain)

    @property
    def tool_calls_left(self) -> int:
        return min(budget.limits.tool_calls - budget.usage.tool_calls for budget in self._chain)

    def tokens_left(self, like: Usage) -> int | None:
        """What the limits on tokens and on cost allow, at the price of this usage. None if neither binds."""
        left: list[float] = []
        for budget in self._chain:
            if (tokens := budget.limits.tokens) is not None:
                left.append(tokens - budget.usage.input_tokens - budget.usage.output_tokens)
            if (cost := budget.limits.cost) is not None and like.cost:
                left.append((cost - budget._priced) / like.cost * (like.input_tokens + like.output_tokens))
        return int(min(left)) if left and min(left) < math.inf else None

    def allow_last_turn(self, error: BaseException) -> bool:
        """Once, let a run go on from its own limit of tool calls. It can still make none."""
        if error is not self.exceeded or error is not self._error or self.has_last_turn:
            return False
        if self._error.limit != "tool_calls" or self.model_calls_left < 1:
            return False
        self._error, self.has_last_turn = None, True
        return True

    @property
    def has_calls_to_spare(self) -> bool:
        """For calls that may be wasted, which never take the second half of a budget."""
        return all(budget.usage.tool_calls < budget.limits.tool_calls // 2 for budget in self._chain)

    def admit_tool_call(self) -> None:
        if aborted := self._chain[0]._abort:
            raise aborted
        for budget in self._chain:
            if budget.usage.tool_calls >= budget.limits.tool_calls:
                raise budget.exceed("tool_calls")
        for budget in self._chain:
            budget.usage.tool_calls += 1

    def admit_model_call(self, input_tokens: int, cost: float = 0.0) -> None:
        if self.aborted:
            raise self.aborted
        for budget in self._chain:
            if budget.usage.model_calls >= budget.limits.model_calls:
                raise budget.exceed("model_calls")
        self.admit(Usage(model_calls=1, input_tokens=input_tokens, cost=cost))

    def admit(self, more: Usage) -> None:
        """Add to the usage, unless that would pass a limit on tokens or on cost."""
        for budget in self._chain:
            usage, limits = budget.usage, budget.limits
            tokens = usage.input_tokens + usage.output_tokens + more.input_tokens + more.output_tokens
            if limits.tokens is not None and tokens > limits.tokens:
                raise budget.exceed("tokens")
            if limits.cost is not None and _dollars(budget._priced + (more.cost or 0)) > limits.cost:
                raise budget.exceed("cost")
        self.count(more)

    def count(self, usage: Usage) -> None:
        """Add to the usage without checking the limits. A negative amount corrects an estimate."""
        for budget in self._chain:
            budget.usage.add(usage)
            budget._priced += usage.cost or 0

    def exceed(self, limit: str) -> LimitExceeded:
        self._error = LimitExceeded(
            f"the run reached its limit of {limit}={getattr(self.limits, limit)}. "
            f"Pass a higher Limits({limit}=...) if the task needs more."
        )
        self._error.limit = limit
        return self._error
