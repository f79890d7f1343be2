import pytest

from tests.resume import ledger


async def test_no_write_is_lost_or_doubled_whatever_befalls_a_run():
    endings = await ledger.main(300)
    assert endings["wrong"] == 0
    assert endings["done"] > 200


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1130, id="a new write is not made from a stale read"),
        pytest.param(1309, id="a refused write stays refused when its recipe is retried"),
        pytest.param(16235, id="a write of another job is not taken for that of one which failed"),
        pytest.param(92187, id="a read inside a recipe is not taken to have fed that recipe"),
    ],
)
async def test_a_rare_case(seed):
    assert (await ledger.main(1, seed))["wrong"] == 0
