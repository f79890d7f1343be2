import random

import pytest

from planstream.comparing.summary import difference, ratio


def test_two_systems_that_always_agree_may_still_differ():
    estimate = difference([1] * 48, [1] * 48)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((0, -0.0392, 0.0392), abs=1e-4)


def test_the_intervals_cover_the_truth_about_as_often_as_they_claim(monkeypatch):
    monkeypatch.setattr("planstream.comparing.summary.RESAMPLES", 200)
    chance, gains, ratios = random.Random(1), 0, 0
    for _ in range(200):
        sizes = [chance.uniform(1, 10) for _ in range(40)]
        speed = ratio(*([size * factor * chance.uniform(0.5, 1.5) for size in sizes] for factor in (1.5, 1)))
        gain = difference(*([chance.random() < share for _ in sizes] for share in (0.9, 0.8)))
        ratios += speed.low <= 1.5 <= speed.high
        gains += gain.low <= 0.1 <= gain.high
    assert 180 <= gains <= 198
    assert 180 <= ratios <= 198


def test_pairing_sees_a_small_gain_among_tasks_of_very_different_sizes():
    sizes = [1, 10, 100, 1000, 10_000]
    assert ratio([1.05 * size for size in sizes], sizes).low == pytest.approx(1.05)
    assert ratio([1, 2], [1, 1]).low is None
    assert ratio([1] * 5, [0] * 5) is None
