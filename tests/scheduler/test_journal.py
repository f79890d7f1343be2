"""A journal is safe to cancel, works on any loop, and can hold a chat."""

import asyncio
import itertools
import types
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from planstream import Done, JournalError, Store, run_plan, tool
from planstream.scheduler.journal import held
from tests.conftest import on_trio
from tests.stores import Commits, sql


class Payer:
    """A run that makes two writes, and the ledger of those that were made."""

    def __init__(self, store, run_id):
        self.store, self.run_id, self.paid = store, run_id, []

    async def pay(self, n: int) -> int:
        self.paid.append(n)
        await anyio.sleep(0)
        return n

    def run(self, **options):
        tools = [tool(self.pay, effect="write")]
        return run_plan("answer(pay(1) + pay(2))", tools, store=self.store, run_id=self.run_id, **options)

    async def check_it_can_finish(self):
        result = await self.run()
        for request in result.pending:
            assert request.args["n"] in self.paid, "a write that never started is in doubt"
            result = await self.run(decisions={request.node: Done(request.args["n"])})
        assert (result.output, self.paid) == (3, [1, 2])


async def cancelled_at(coroutine, moments):
    """Await the coroutine, and have asyncio cancel this task at each of these of its awaits."""

    @types.coroutine
    def counting():
        resume, value = coroutine.send, None
        for moment in itertools.count():
            try:
                awaited = resume(value)
            except StopIteration:
                return
            if moment in moments:
                asyncio.current_task().cancel()
            try:
                resume, value = coroutine.send, (yield awaited)
            except asyncio.CancelledError as error:
                resume, value = coroutine.throw, error

    await counting()


@pytest.mark.parametrize("times", [1, 3])
async def test_a_run_that_asyncio_cancels_at_any_await_can_be_resumed_at_once(store, times):
    for moment in itertools.count():
        payer = Payer(store, f"r{moment}")
        task = asyncio.create_task(cancelled_at(payer.run(), range(moment, moment + times)))
        await asyncio.wait([task])
        await payer.check_it_can_finish()
        if not task.cancelled():
            break
    assert (task.result(), moment > 3) == (None, True)


@pytest.mark.parametrize("commit", range(3))
async def test_a_run_that_is_cancelled_in_the_middle_of_a_commit_ends_only_once_it_is_stored(
    store, monkeypatch, commit
):
    commits, payer = Commits(monkeypatch, stop_before=commit), Payer(store, "r")
    task = asyncio.create_task(payer.run())
    await asyncio.to_thread(commits.stopped.wait)
    task.cancel()
    for _ in range(50):
        await asyncio.sleep(0)
    ended_early = task.done()
    commits.go_on.set()
    await asyncio.wait([task])
    assert (ended_early, task.cancelled()) == (False, True)
    assert Store(store).runs()[0].state in ("interrupted", "done")
    await payer.check_it_can_finish()


async def test_a_second_cancellation_does_not_wait_for_the_store_and_loses_nothing(store, monkeypatch):
    commits = Commits(monkeypatch, stop_before=0)

    async def write():
        async with held(Store(store), "r", "") as journal:
            journal.add({"n": 1})
            await asyncio.to_thread(commits.stopped.wait)
            journal.add({"n": 2})
            added.set()
            await anyio.sleep_forever()

    added, task = asyncio.Event(), asyncio.create_task(write())
    await added.wait()
    while task.cancel():
        await asyncio.sleep(0)
    commits.go_on.set()
    async with held(Store(store), "r", "") as journal:
        assert journal.past == [{"n": 1}, {"n": 2}]


def test_a_stored_run_works_on_a_virtual_clock(store, virtually):
    async def slow(n: int) -> int:
        await anyio.sleep(3600)
        return n

    def run():
        return run_plan("answer(slow(slow(1)))", [tool(slow, effect="write")], store=store, run_id="r")

    first, again = virtually(run), virtually(run)
    assert (first.output, again.output, again.nodes["slow#1"].replayed) == (1, 1, True)


def test_loops_of_both_kinds_on_several_threads_share_one_store(store):
    async def several(name):
        async with anyio.create_task_group() as tasks:
            for n in range(5):
                tasks.start_soon(Payer(store, f"{name}-{n}").check_it_can_finish)

    def on_a_loop(n):
        return on_trio(lambda: several(n), virtual=False) if n % 2 else asyncio.run(several(n))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(on_a_loop, range(4)))
    assert [run.state for run in Store(store).runs()] == ["done"] * 20


async def test_a_durable_flush_brings_earlier_groups_to_the_disk(store, monkeypatch):
    commits = Commits(monkeypatch)
    async with held(Store(store), "r", "") as journal:
        await journal.commit({"n": 1}, durable=False)
        for _ in range(2):
            await journal.flush(durable=True)
        assert (commits.sizes, Store(store).entries("r")) == ([1, 1], [{"n": 1}])


async def test_nothing_is_stored_after_an_entry_that_cannot_be(store):
    errors = []
    async with held(Store(store), "r", "") as journal:
        journal.on_error = errors.append
        await journal.commit({"n": 1}, durable=False)
        for entry in ({"n": object()}, {"n": 3}):
            with pytest.raises(JournalError, match="cannot be stored"):
                await journal.commit(entry, durable=False)
    assert (len(errors), Store(store).entries("r")) == (1, [{"n": 1}])


async def test_a_chat_is_held_beside_its_run_and_is_not_listed_or_pruned(store):
    async with held(Store(store), "chat:ann", "Hello") as chat:
        await run_plan("answer(1)", store=store, run_id="r")
        await chat.commit({"type": "said"}, durable=True)
        assert [run.run_id for run in Store(store).runs()] == ["r"]
        with pytest.raises(JournalError, match="is going on"):
            Store(store).delete("chat:ann")
    assert Store(store).prune(0) == ["r"]
    assert sql(store, "SELECT run_id, state FROM planstream_runs") == [("chat:ann", "chat")]
    assert Store(store).entries("chat:ann") == [{"type": "said"}]
    Store(store).delete("chat:ann")
    with pytest.raises(JournalError, match="has no run"):
        Store(store).entries("chat:ann")
