import random

from tests.compiler.fuzz import check


def test_an_edited_plan_is_refused_or_gives_data():
    rng = random.Random(0)
    accepted = sum(check(rng.randbytes(rng.choice([4, 4, 7, 10]))) for _ in range(200))
    assert 5 < accepted < 150
