"""Where a run's time went: the chain of calls that set its length, and how long all would take in series."""

import bisect
from collections.abc import Iterable, Sequence

from planstream.scheduler.events import Words
from planstream.traces.records import Record, Records

_QUEUES = ("slot", "concurrency")  # any call may end such a wait


def critical_steps(records: Records) -> dict[str, float]:
    """Each call of the critical path in order, with the seconds for which the run was waiting on it.

    The path is followed backwards from the last call to end, each time to whatever let this one start. A call
    may start while its planner is still writing, so a step ends where the next begins, if that is sooner.
    """
    ran = sorted((r for r in records.nodes.values() if r.started is not None), key=_span_reversed)
    callers = _callers(records)
    steps: dict[str, float] = {}
    step, until = (ran[-1], _end(ran[-1])) if ran else (None, 0.0)
    while step:
        began = _start(step)
        if step.name in callers:  # its own calls account for its time
            began = until
        steps[step.name] = max(until - began, 0)
        before = [r for r in _waited_for(records, step, ran) if r.name not in steps and _start(r) <= began]
        step = max(before, key=lambda r: (min(_end(r), began), _end(r) <= began, _start(r)), default=None)
        until = min(_end(step), began) if step else 0
    return dict(reversed(steps.items()))


def serial_seconds(records: Records) -> float:
    """The time spent in all the calls. A nested agent counts by its own."""
    callers = _callers(records)
    return sum(r.seconds for r in records.nodes.values() if not (r.reused or r.wasted or r.name in callers))


def first_word(words: Sequence[Words], calls_ended: Iterable[float], end: float) -> float:
    """When the silence after one message ended.

    Words that are followed by more work, such as "Let me check", are filler. So a word counts only if it is
    part of the last thing said, and comes once every tool call has ended. With no such word, the silence
    lasts until `end`.
    """
    said = [word for word in words if word.text.strip()]
    worked = max(calls_ended, default=float("-inf"))
    return next((word.at for word in said if word.message == said[-1].message and word.at >= worked), end)


def _callers(records: Records) -> set[str]:
    """A critic's calls are named after the call that it reviews, but are no part of it."""
    return {
        caller
        for name in records.nodes
        for caller in records.enclosing(name)
        if not name.startswith(f"{caller}/review")
    }


def _waited_for(records: Records, step: Record, ran: list[Record]) -> list[Record]:
    outer = [name for caller in records.enclosing(step.name) for name in records.held_by(caller)]
    names = {*records.parents(step.name), *records.held_by(step.name), *records.written_by(step.name), *outer}
    found = [records.nodes[name] for name in sorted(names) if records.nodes[name].started is not None]
    if any(reason in step.waits for reason in _QUEUES):
        place = bisect.bisect_right(ran, _start(step), key=_end)
        found += ran[max(place - 1, 0) : place]
    return found


def _start(record: Record) -> float:
    return record.started or 0


def _end(record: Record) -> float:
    return _start(record) if record.ended is None else record.ended


def _span_reversed(record: Record) -> tuple[float, float]:
    return _end(record), _start(record)
