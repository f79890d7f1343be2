"""A majority vote among samples of one piece of work, which ends as soon as the rest cannot change it."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

from planstream.asking.messages import to_text
from planstream.runs.scope import Scope

T = TypeVar("T")


async def majority(scope: Scope, count: int, work: Callable[..., Awaitable[T]], *arguments: object) -> T:
    """Each sample is `work(scope, *arguments, number)`. A tie goes to the earliest. Raises if all fail."""
    if count == 1:
        return await work(scope, *arguments, None)
    samples = [scope.start(f"sample{n + 1}", work, *arguments, n) for n in range(count)]
    running = list(samples)
    ballots: dict[object, str] = {}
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
    text = " ".join(to_text(value).casefold().split()).rstrip(".")
    try:
        return repr(float(text.removeprefix("$")))
    except ValueError:
        return text
