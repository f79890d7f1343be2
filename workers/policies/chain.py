"""The chain of steps that a tool's options put around each of its calls.

    cache → retries → hedge → limiters and a slot → timeout → worker

An option that is not given adds no step.
"""

from concurrent.futures import Executor
from typing import Any

from planstream.scheduler.node import Timing
from planstream.workers.backends.local import run_here
from planstream.workers.job import Job, RunJob
from planstream.workers.limiter import Limiter
from planstream.workers.options import ToolOptions, check_options
from planstream.workers.policies.admission import Admission
from planstream.workers.policies.cache import Cache, invalidating
from planstream.workers.policies.hedging import hedged
from planstream.workers.policies.retries import retried
from planstream.workers.policies.timeouts import timed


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
        check_options(options)
        effect, worker = options.get("effect"), options.get("worker")
        self.timing = Timing()
        self.on_cluster = type(worker).__module__.startswith("distributed.") and hasattr(
            worker, "scheduler_info"
        )
        run, machine = (_given, []) if options.get("external") else self._worker(worker)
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
            run = Cache(run, seconds, is_nested=bool(nested))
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


async def _given(job: Job) -> Any:
    """The worker of an external tool, whose call gets here only once its result has come."""
    return job.accept(job.given)
