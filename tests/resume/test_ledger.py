import pytest

from tests.resume import ledger


async def test_no_write_is_lost_or_doubled_whatever_befalls_a_run():
    endings = await ledger.main(300)
    assert endings["wrong"] == 0
    assert endings["done"] > 200


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(416, id="a nested agent's loop whose items its own writes have changed"),
        pytest.param(534, id="a failed recipe that is restated twice"),
        pytest.param(1092, id="a failed recipe that another has followed"),
        pytest.param(2192, id="a recipe's write that another recipe has overwritten"),
        pytest.param(3307, id="a decision stored by a process that then went astray"),
        pytest.param(20850, id="one of two equal lines"),
    ],
)
async def test_a_rare_case(seed):
    assert (await ledger.main(1, seed))["wrong"] == 0
