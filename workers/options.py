"""A tool's options, and the chain of steps that they put around each of its calls.

    cache → retries → hedge → limiters and a slot → timeout → worker

An option that is not given adds no step.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, Literal, TypeAlias, TypedDict

from planstream.scheduler.node import Timing
from planstream.workers.backends.local import run_here
from planstream.workers.job import RunJob
from planstream.workers.policies.admission import Admission
from planstream.workers.policies.cache import Cache, invalidating
from planstream.workers.policies.hedging import hedged
from planstream.workers.policies.limiter import Limiter
from planstream.workers.policies.retries import retried
from planstream.workers.policies.timeouts import timed

Effect: TypeAlias = Literal["read", "write"]


class CallOptions(TypedDict, total=False):
    """The keyword options that say how a tool's calls are made. `tool` describes each."""

    effect: Effect | None
    resource: str | None
    returns: Any
    example: Any
    fails_if: Callable[[Any], object] | Literal[False] | None
    timeout: float | None
    retries: int
    idempotent: bool
    repeatable: bool
    concurrency: int | None
    rate: str | None
    limiter: Limiter | None
    cache: float | None
    hedge: float | None
    reflect: bool
    approval: bool | Callable[..., object]
    untrusted: bool
    worker: Literal["process"] | Executor | Any


class ToolOptions(CallOptions, total=False):
    """All the keyword options of a tool: those of its calls, and its name."""

    name: str


class Nested:
    """A worker that adds nodes to the run and waits for them, and so must hold no slot."""

    def __init__(
        self,
        run: RunJob,
        *,
        has_model: bool = False,
        acts_on_arguments: bool = False,
        may_be_untrusted: bool = False,
    ) -> None:
        self.run = run
        self.has_model = has_model
        self.acts_on_arguments = acts_on_arguments  # a model that has tools reads them
        self.may_be_untrusted = may_be_untrusted  # its result, by what it calls


class Policy:
    """A tool's options, built into the chain of steps around its calls.

    It holds the state that belongs to the tool: its limiter, its cache, and how long it takes.
    """

    def __init__(self, options: ToolOptions) -> None:
        _check(options)
        effect, worker = options.get("effect"), options.get("worker")
        self.timing = Timing()
        self.on_cluster = type(worker).__module__.startswith("distributed.") and hasattr(
            worker, "scheduler_info"
        )
        run, machine = self._worker(worker)
        if effect != "read":
            run = invalidating(run)
        if timeout := options.get("timeout"):
            run = timed(run, timeout)

        harmless = effect == "read" or options.get("idempotent", False)
        # A 429 inside a recipe or an agent may come after other writes of it, so it allows no further try.
        retries = options.get("retries", 0) if harmless or not isinstance(worker, Nested) else 0
        concurrency, rate, hedge, cache = (options.get(n) for n in ("concurrency", "rate", "hedge", "cache"))
        service = []
        if concurrency is not None or rate is not None or retries:  # retries too, for the sake of a 429
            service.append(Limiter(concurrency=options.get("concurrency"), rate=options.get("rate")))
        self.limited = concurrency is not None or rate is not None or bool(options.get("limiter"))
        self.shared = options.get("limiter")
        if self.shared:
            service.append(self.shared)
        nested = self.nested = worker if isinstance(worker, Nested) else None
        self.pooled = not (service or machine or nested or hedge or cache is not None)
        if not self.pooled:
            run = Admission(run, service, machine, takes_slot=not nested)
        if delay := options.get("hedge"):
            run = hedged(run, delay)
        if retries:
            run = retried(run, retries, writes=effect != "read" and not nested, harmless=harmless)
        if (seconds := options.get("cache")) is not None:
            run = Cache(run, seconds)
        self.run = run

    def _worker(self, worker: Any) -> tuple[RunJob, list[Limiter]]:
        # These import subprocess and the like, which most programs never need.
        if worker is None:
            return run_here, []
        if isinstance(worker, Nested):
            return worker.run, []
        if isinstance(worker, Executor):
            from planstream.workers.backends.executors import on_executor

            return on_executor(worker), []
        if self.on_cluster:
            from planstream.workers.backends.cluster import on_cluster

            return on_cluster(worker), []
        if worker == "process":
            from planstream.workers.backends.processes import CORES, run_in_process

            return run_in_process, [CORES]
        raise ValueError(f"worker must be 'process', an Executor or a Dask Client, not {worker!r:.60}")


def check_option_names(options: object) -> None:
    if not isinstance(options, Mapping):
        raise TypeError('options must be given by name, such as {"effect": "read"}')
    known = ToolOptions.__annotations__
    if unknown := options.keys() - known.keys():
        raise TypeError(f"unknown tool option {min(unknown)!r}. Use: {', '.join(known)}")


def _check(options: ToolOptions) -> None:
    check_option_names(options)
    effect, retries = options.get("effect"), options.get("retries", 0)
    if effect not in ("read", "write", None):
        raise ValueError(f"effect must be 'read', 'write' or None, not {effect!r}")
    if not (isinstance(retries, int) and retries >= 0):
        raise ValueError(f"retries must be a whole number, 0 or more, not {retries!r}")
    if not isinstance(options.get("limiter"), Limiter | None):
        raise TypeError('limiter must be a Limiter, such as Limiter(rate="10/s")')
    fails_if = options.get("fails_if")
    if not (fails_if in (None, False) or callable(fails_if)) or inspect.iscoroutinefunction(fails_if):
        raise TypeError(f"fails_if must be a plain function of the result, or False, not {fails_if!r:.60}")
    if isinstance(returns := options.get("returns"), str | list | tuple | int):
        raise TypeError(f"returns must be a type, such as list[Order], or a JSON Schema, not {returns!r:.60}")
    approval = options.get("approval", False)
    if not (isinstance(approval, bool) or callable(approval)) or inspect.iscoroutinefunction(approval):
        raise TypeError(
            f"approval must be True or False, or a plain function of the arguments, not {approval!r:.60}"
        )
    for name in ("idempotent", "repeatable", "reflect", "untrusted"):
        if not isinstance(flag := options.get(name, False), bool):
            raise TypeError(f"{name} must be True or False, not {flag!r:.60}")
    for name in ("timeout", "hedge", "cache"):
        seconds = options.get(name)
        if seconds is None:
            continue
        if type(seconds) not in (int, float) or not (seconds > 0 or (name, seconds) == ("cache", 0)):  # type: ignore[operator]
            raise ValueError(f"{name} must be a number of seconds above 0, not {seconds!r}")
        if name != "timeout" and effect != "read":
            raise ValueError(f'{name} would skip or repeat calls, which is safe only with effect="read"')
