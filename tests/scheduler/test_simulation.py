from collections import Counter

from tests.scheduler.simulation import simulate


def test_the_invariants_hold_under_random_nesting_limits_failures_and_cancellation():
    outcomes = Counter(map(simulate, range(600)))
    assert outcomes.keys() == {"done", "cancelled", "RunFailed", "LimitExceeded"}
    assert min(outcomes.values()) > 30
