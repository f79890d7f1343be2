"""The statistics of a comparison. Each system is set against the baseline on the same tasks.

Tasks differ from each other far more than systems do, so every interval is paired by task, and a task's
repeats count as one observation. All intervals are 95%.
"""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from planstream.comparing.tries import Try

RESAMPLES = 2_000
FEWEST_TASKS = 5  # to resample: fewer would give an interval that is much too narrow
SLOWER = 1.1
_Z = statistics.NormalDist().inv_cdf(0.975)

MEASURES = (
    "calls_in_series",
    "model_calls",
    "input_tokens",
    "new_input_tokens",
    "output_tokens",
    "cost",
    "silence",
    "seconds",
)


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure and its 95% confidence interval, which is None where there are too few tasks for one."""

    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """One system's figures. Those that set it against the baseline are empty for the baseline itself.

    Attributes:
        right: How many tasks it got right. With repeats, a task counts by its share of right tries.
        errors: How many tries ended in an error.
        means: The mean for a task of each measure, such as "seconds". An unknown cost is left out.
        approvals: How many were asked for in all, and `approval_tasks` in how many tasks.
        accuracy_gain: Its share of tasks right, less the baseline's.
        ratios: Each mean over the baseline's.
        speed: The baseline's seconds over its own.
        slower: The tasks on which it took over 10% longer than the baseline.
    """

    system: str
    tasks: int
    right: float
    errors: int
    means: dict[str, float]
    approvals: int
    approval_tasks: int
    accuracy_gain: Estimate | None
    ratios: dict[str, Estimate]
    speed: Estimate | None
    slower: list[str]


def summarise(tries: Sequence[Try], systems: Sequence[str]) -> list[Summary]:
    """A summary of each system, over the tasks that all have tried. The first system is the baseline."""
    by_system: dict[str, dict[str, list[Try]]] = {system: {} for system in systems}
    for one in tries:
        by_system[one.system].setdefault(one.task, []).append(one)
    tasks = sorted(set.intersection(*map(set, by_system.values())))
    groups = {system: [by_system[system][task] for task in tasks] for system in systems}
    return [_summary(system, groups[system], groups[systems[0]]) for system in systems if tasks]


def _summary(system: str, own: list[list[Try]], baseline: list[list[Try]]) -> Summary:
    mine, theirs = _columns(own), _columns(baseline)
    paired = [name for name in MEASURES if name in mine and name in theirs and own is not baseline]
    seconds = zip(own, mine["seconds"], theirs["seconds"], strict=True)
    return Summary(
        system=system,
        tasks=len(own),
        right=sum(mine["right"]),
        errors=sum(one.error is not None for group in own for one in group),
        means={name: statistics.fmean(mine[name]) for name in MEASURES if name in mine},
        approvals=sum(one.approvals for group in own for one in group),
        approval_tasks=sum(map(bool, mine["approvals"])),
        accuracy_gain=difference(mine["right"], theirs["right"]) if paired else None,
        ratios={name: found for name in paired if (found := ratio(mine[name], theirs[name]))},
        speed=ratio(theirs["seconds"], mine["seconds"]) if paired else None,
        slower=[group[0].task for group, took, allowed in seconds if took > SLOWER * allowed],
    )


def _columns(groups: list[list[Try]]) -> dict[str, list[float]]:
    """Each measure that all tries have, as its mean for each task."""
    return {
        name: [statistics.fmean(getattr(one, name) for one in group) for group in groups]
        for name in ("right", "approvals", *MEASURES)
        if all(getattr(one, name) is not None for group in groups for one in group)
    }


def difference(own: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """The difference between two paired shares, with the interval of Agresti and Min (2005).

    That adds half a task to each of the four ways in which a pair can come out. So two systems that agree on
    every task still get an interval, where resampling would claim that they cannot differ.
    """
    gains = [a - b for a, b in zip(own, baseline, strict=True)]
    count = len(gains) + 2
    centre = sum(gains) / count
    spread = _Z * math.sqrt(((sum(gain**2 for gain in gains) + 1) / count - centre**2) / count)
    return Estimate(statistics.fmean(gains), max(centre - spread, -1.0), min(centre + spread, 1.0))


def ratio(above: Sequence[float], below: Sequence[float]) -> Estimate | None:
    """The ratio of two totals, with a percentile interval from resampling the tasks, which is seeded."""
    if not sum(below):
        return None
    value, pairs = sum(above) / sum(below), list(zip(above, below, strict=True))
    if len(pairs) < FEWEST_TASKS:
        return Estimate(value)
    choose, ratios = random.Random(0).choices, []
    for _ in range(RESAMPLES):
        top, bottom = map(sum, zip(*choose(pairs, k=len(pairs)), strict=True))
        ratios.append(top / bottom if bottom else math.inf)
    ratios.sort()
    low, high = ratios[RESAMPLES // 40], ratios[-RESAMPLES // 40 - 1]
    return Estimate(value, low, high) if math.isfinite(high) else Estimate(value)
