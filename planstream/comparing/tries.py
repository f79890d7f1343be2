"""The measurements of one try, which is one system's attempt at one task."""

import graphlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planstream.runs.result import Result
from planstream.scheduler.errors import ModelError, Stop
from planstream.scheduler.limits import Usage
from planstream.traces.records import Record


@dataclass(frozen=True, slots=True, kw_only=True)
class Try:
    """What one system did with one task.

    Attributes:
        repeat: Which of that system's tries at the task this is, from 1.
        output: The answer, as text.
        expected: The task's check, as text.
        fault: Why the check failed the answer, if it did.
        error: What ended the run, or the check, if something did.
        calls_in_series: The longest chain of model calls of which each had to wait for the one before.
        new_input_tokens: Those of the input that were not read from the provider's cache.
        silence: Seconds from each message to the first word of its reply, filler aside, summed.
        cost: In dollars, or None if a model's price is not known.
        approvals: How many calls a person would have been asked about.
        traces: The paths of its traces, one for each message, from the comparison's folder.
    """

    task: str
    system: str
    repeat: int = 1
    right: bool
    output: str = ""
    expected: str = ""
    fault: str | None = None
    error: str | None = None
    calls_in_series: int
    model_calls: int
    input_tokens: int
    new_input_tokens: int | None = None
    output_tokens: int
    cost: float | None = None
    silence: float | None = None
    seconds: float
    approvals: int = 0
    traces: tuple[str, ...] = ()


def spent_by(results: Sequence[Result[Any]]) -> dict[str, Any]:
    """The fields of a `Try` that say what these runs spent, one after another."""
    usage = Usage()
    for result in results:
        usage.add(result.usage)
    return {
        "calls_in_series": sum(map(calls_in_series, results)),
        "model_calls": usage.model_calls,
        "input_tokens": usage.input_tokens,
        "new_input_tokens": usage.input_tokens - usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
    }


def unanswered(results: Sequence[Result[Any]]) -> BaseException | None:
    """The error of a request that got no reply at all, which says nothing of the system that made it."""
    for result in results:
        for node in result.nodes.values():
            if isinstance(node.error, ModelError | Stop) and node.usage and not node.usage.output_tokens:
                return node.error
    return None


def calls_in_series(result: Result[Any]) -> int:
    """The most model calls on any path through a run.

    A call follows those that wrote it, fed it or held it back. A strategy's own model call also follows all
    that had ended in its scope, since a turn waits for its whole plan, and all that had ended
    before that scope began.
    """
    records = result._records
    started = [record for record in records.nodes.values() if record.started is not None]
    started.sort(key=lambda record: record.started or 0.0)
    before: dict[str, set[str]] = {}
    for name, record in records.nodes.items():
        before[name] = {*records.written_by(name), *records.parents(name), *records.held_by(name)}
        if record.tool == "model" and record.started is not None:
            scope = name[: name.rfind("/") + 1]
            inside = [other for other in started if other.name.startswith(scope)]
            before[name].update(other.name for other in inside if _precedes(other, record))
            before[name].update(other.name for other in started if _precedes(other, inside[0]))
    depths: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(before).static_order():
        usage = records.nodes[name].usage
        depths[name] = (usage.model_calls if usage else 0) + max((depths[n] for n in before[name]), default=0)
    return max(depths.values(), default=0)


def _precedes(first: Record, second: Record) -> bool:
    if first.started is None or first.ended is None or second.started is None:
        return False
    return first.started < second.started and first.ended <= second.started
