"""A majority vote among branches, which ends as soon as the rest cannot change it."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from planstream.asking.messages import as_text
from planstream.runs.branches import Branch
from planstream.runs.scope import Scope

T = TypeVar("T")


async def majority(scope: Scope, samples: Sequence[Branch[T]]) -> T:
    """A failed sample has no vote, and a tie goes to the earliest. Raises if all have failed."""
    running = list(samples)
    ballots: dict[Branch[T], str] = {}
    while running:
        running.remove(sample := await scope.first(running))
        if not sample.error:
            ballots[sample] = _ballot(sample.value)
        most, second, *_ = [*sorted(Counter(ballots.values()).values(), reverse=True), 0, 0]
        if most - second > len(running):
            break
    for sample in running:
        sample.cancel()
    votes = Counter(ballots.values())
    return max(samples, key=lambda sample: votes[ballots[sample]] if sample in ballots else 0).value


def _ballot(value: object) -> str:
    """ "54", "54.0" and "$54." are one answer."""
    text = " ".join(as_text(value).casefold().split()).rstrip(".")
    try:
        return repr(float(text.removeprefix("$")))
    except ValueError:
        return text
