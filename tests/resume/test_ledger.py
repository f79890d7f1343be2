import pytest

from tests.resume import ledger


async def test_no_write_is_lost_or_doubled_whatever_befalls_a_run():
    endings = await ledger.main(300)
    assert endings["wrong"] == 0
    assert endings["done"] > 200


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(256, id="a loop whose items its own writes have changed"),
        pytest.param(1464, id="a rewording that an earlier repair never reached"),
    ],
)
async def test_a_rare_case(seed):
    assert (await ledger.main(1, seed))["wrong"] == 0
