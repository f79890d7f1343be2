"""A generator's items become a list, unless they never end."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from planstream import RunFailed, run_plan, tool
from planstream.workers import generators

pytestmark = pytest.mark.filterwarnings("ignore::planstream.workers.backends.local.BlockedLoopWarning")


def numbers(stop: int | None):
    yield from itertools.islice(itertools.count(), stop)


async def async_numbers(stop: int | None):
    for number in numbers(stop):
        yield number


def returns_iterator(stop: int | None):
    return itertools.islice(itertools.count(), stop)


async def async_returns_iterator(stop: int | None) -> list[int]:
    return returns_iterator(stop)


async def async_returns_generator(stop: int | None):
    return async_numbers(stop)


async def check(function, **options):
    tools = [tool(function, name="items", effect="read", **options)]
    assert (await run_plan("answer(items(3))", tools)).output == [0, 1, 2]
    with pytest.raises(RunFailed, match=r"(?s)items.*may never end.*stop at a limit"):
        await run_plan("answer(items(None))", tools)


@pytest.mark.parametrize("on_executor", [False, True])
@pytest.mark.parametrize(
    "function", [numbers, async_numbers, returns_iterator, async_returns_iterator, async_returns_generator]
)
async def test_an_endless_generator_of_any_kind_is_refused(function, on_executor, monkeypatch):
    monkeypatch.setattr(generators, "MOST_ITEMS", 100)
    with ThreadPoolExecutor(1) as executor:
        await check(function, worker=executor if on_executor else None)


async def test_it_is_refused_in_a_worker_process_too():
    await check(lambda stop: itertools.islice(itertools.count(), stop), worker="process")


async def test_large_items_are_refused_by_their_size_and_a_shared_part_counts_once(monkeypatch):
    monkeypatch.setattr(generators, "MOST_MEGABYTES", 1)
    shared, made = "x" * 100_000, []

    @tool(effect="read")
    def pages(share: bool):
        for number in range(100):
            made.append(number)
            yield {"rows": [shared if share else f"{shared}{number}"]}

    with pytest.raises(RunFailed, match="1 MB"):
        await run_plan("pages(False)", [pages])
    assert len(made) == 10
    assert (await run_plan("answer(len(pages(True)))", [pages])).output == 100
