"""What a run may spend, and what it has spent."""

from dataclasses import dataclass, field, fields

from planstream.scheduler.errors import LimitExceeded


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Bounds on one run. Reaching one raises `LimitExceeded`, except `concurrency`, which queues."""

    concurrency: int = 64
    tool_calls: int = 10_000
    model_calls: int = 100
    tokens: int | None = None
    seconds: float | None = None
    replans: int = 2

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            least = 1 if limit.name == "concurrency" else 0
            if value is None and limit.default is None:
                continue
            if not isinstance(value, int | float) or not value >= least:
                raise ValueError(f"Limits.{limit.name} must be a number, {least} or more, not {value!r}")


@dataclass(slots=True)
class Usage:
    """Calls that were really made, and the tokens of the model calls among them."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(slots=True)
class Budget:
    """Counts a call before it starts, so that parallel calls cannot overshoot a count."""

    limits: Limits
    usage: Usage = field(default_factory=Usage)
    exceeded: LimitExceeded | None = None

    def admit_tool_call(self) -> None:
        if self.usage.tool_calls >= self.limits.tool_calls:
            raise self.exceed("tool_calls")
        self.usage.tool_calls += 1

    def admit_model_call(self) -> None:
        usage, limits = self.usage, self.limits
        if usage.model_calls >= limits.model_calls:
            raise self.exceed("model_calls")
        if limits.tokens is not None and usage.input_tokens + usage.output_tokens >= limits.tokens:
            raise self.exceed("tokens")
        usage.model_calls += 1

    def exceed(self, limit: str) -> LimitExceeded:
        self.exceeded = LimitExceeded(
            f"the run reached its limit of {limit}={getattr(self.limits, limit)}. "
            f"Pass a higher Limits({limit}=...) if the task needs more."
        )
        return self.exceeded
