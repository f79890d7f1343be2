import asyncio
import copy
import datetime
import email.utils
import itertools
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from planstream import Context, Limiter, LimitExceeded, Limits, run_plan, tool
from planstream.workers.policies import cache
from planstream.workers.policies.http_errors import retry_after
from tests.clocked import TOOLS, result_of, starts, states, wait
from tests.conftest import on_asyncio, on_trio

WAIT = TOOLS[0]


class HttpError(Exception):
    def __init__(self, status, **headers):
        self.response = types.SimpleNamespace(status_code=status, headers=headers)


def scripted(*outcomes, **options):
    """A tool named `flaky` whose tries each take (seconds, value or error). Also a log of the tries."""
    tries = []

    async def flaky(ctx: Context, n: int = 0):
        seconds, outcome = outcomes[min(len(tries), len(outcomes) - 1)]
        tries.append(
            types.SimpleNamespace(at=anyio.current_time(), attempt=ctx.attempt, key=ctx.idempotency_key)
        )
        await anyio.sleep(seconds)
        if isinstance(outcome, Exception):
            raise outcome
        return copy.copy(outcome)

    return tool(flaky, **options), tries


def test_a_timeout_fails_the_call_and_does_not_count_waiting(virtually):
    slow = WAIT.with_options(timeout=3, concurrency=1)
    result = result_of(virtually, "a = wait(2, 1)\nb = wait(2, 2)\nc = wait(9, [a, b])", tools=[slow])
    assert (states(result), result.nodes["c"].ended) == ({"a": "done", "b": "done", "c": "failed"}, 7)
    assert isinstance(result.error.__cause__, TimeoutError)
    assert "timeout of 3 s" in str(result.error)


def test_retries_back_off_with_jitter_and_keep_their_key(virtually):
    flaky, tries = scripted(*[(0, OSError())] * 4, (0, "ok"), retries=4, effect="read")
    result = result_of(virtually, "x = flaky()\nanswer(x)", tools=[flaky])
    assert (result.output, result.nodes["x"].attempts, result.usage.tool_calls) == ("ok", 5, 5)
    assert ([t.attempt for t in tries], len({t.key for t in tries})) == ([1, 2, 3, 4, 5], 1)
    shares = [(b.at - a.at) / (0.2 * 2**i) for i, (a, b) in enumerate(itertools.pairwise(tries))]
    assert all(0.499 <= share <= 1.001 for share in shares)
    assert len({round(share, 4) for share in shares}) > 1


@pytest.mark.parametrize(
    ("error", "options", "count"),
    [
        (OSError(), {"effect": "read"}, 3),
        (HttpError(503), {"effect": "read"}, 3),
        (HttpError(404), {"effect": "read"}, 1),
        (HttpError(429, **{"Retry-After": "86400"}), {"effect": "read"}, 1),
        (OSError(), {}, 1),
        (HttpError(503), {"effect": "write"}, 1),
        (OSError(), {"effect": "write"}, 1),
        (OSError(), {"effect": "write", "idempotent": True}, 3),
    ],
)
def test_only_what_is_safe_and_may_pass_is_retried(error, options, count):
    flaky, tries = scripted((0, error), retries=2, **options)
    assert result_of(on_asyncio, "flaky()", tools=[flaky]).error.__cause__ is error
    assert len(tries) == count


def test_retry_after_is_honoured_and_a_waiting_retry_holds_no_slot(virtually):
    flaky, tries = scripted((0, HttpError(503, **{"retry-after": "30"})), (0, "ok"), retries=1, effect="read")
    result = result_of(
        virtually,
        "x = flaky()\ny = wait(1, wait(1, 0) + 1)",
        tools=[flaky, WAIT],
        limits=Limits(concurrency=1),
    )
    assert 30 <= tries[1].at - tries[0].at < 33
    assert result.nodes["y"].ended == 2
    assert result.nodes["x"].waits["retry"] >= 30


def test_retry_after_may_be_a_date_or_nonsense():
    date = email.utils.format_datetime(datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=2))
    assert retry_after(HttpError(429, **{"Retry-After": date})) // 86_400 == 1
    assert retry_after(HttpError(429, **{"Retry-After": "soon"})) is None


def test_one_429_slows_every_user_of_the_limiter(virtually):
    shared = Limiter(concurrency=9)
    flaky, _ = scripted((1, HttpError(429, **{"Retry-After": "20"})), effect="read", limiter=shared)
    tools = [flaky, WAIT, WAIT.with_options(name="sibling", limiter=shared)]
    result = result_of(
        virtually, "attempt(flaky(), 0)\nw = wait(2)\na = sibling(1, w)\nb = wait(1, w)", tools=tools
    )
    assert (starts(result)["a"], starts(result)["b"]) == (21, 2)
    assert result.nodes["a"].waits == {"input": 2, "rate": 19}


def test_a_call_that_waits_for_its_tools_limit_holds_no_slot(virtually):
    tools = [WAIT.with_options(name="one", concurrency=1), WAIT]
    result = result_of(
        virtually,
        "a = one(5, 1)\nb = one(5, 2)\nc = one(5, 3)\nd = wait(1)",
        tools=tools,
        limits=Limits(concurrency=2),
    )
    assert (sorted(starts(result).values()), starts(result)["d"]) == ([0, 0, 5, 10], 0)
    assert {"concurrency": 10} in [node.waits for node in result.nodes.values()]


@pytest.mark.parametrize("seconds", [0, 0.3, 7])
def test_a_rate_holds_in_every_window_across_runs_even_when_slots_are_scarce(virtually, seconds):
    flaky, tries = scripted((seconds, None), effect="read", rate="5/s")

    async def main():
        async with anyio.create_task_group() as runs:
            for slots in (1, 64, 64):
                plan = "wait(2.5)\n[flaky(n) for n in range(20)]"
                runs.start_soon(
                    lambda p=plan, n=slots: run_plan(p, [flaky, WAIT], limits=Limits(concurrency=n))
                )

    virtually(main)
    times = [t.at for t in tries]
    assert len(times) == 60
    assert min(later - earlier for earlier, later in zip(times, times[5:], strict=False)) >= 1 - 1e-6


def test_a_rate_is_used_almost_in_full(virtually):
    result = result_of(virtually, "[wait(3, n) for n in range(101)]", tools=[WAIT.with_options(rate="10/s")])
    assert max(starts(result).values()) == pytest.approx(10.4)


def test_concurrency_holds_across_threads_and_event_loops():
    inside, most, pair = [], [], threading.Barrier(2)

    @tool(effect="read", concurrency=2)
    def visit(n: int):
        inside.append(n)
        most.append(len(inside))
        pair.wait(timeout=60)
        inside.pop()

    async def main():
        await run_plan("[visit(n) for n in range(10)]", [visit])

    runners = [lambda: asyncio.run(main()), lambda: on_trio(main, virtual=False)] * 2
    threads = [threading.Thread(target=runner) for runner in runners]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(most), max(most)) == (40, 2)


def test_a_cancelled_run_gives_its_permits_back(virtually):
    one = WAIT.with_options(concurrency=1)
    result_of(virtually, "wait(9, 1)\nwait(9, 2)", tools=[one], limits=Limits(seconds=1))
    assert starts(result_of(virtually, "x = wait(1)", tools=[one], limits=Limits(seconds=5))) == {"x": 0}


def test_the_cache_merges_across_runs_expires_and_keeps_deps_apart(virtually):
    flaky, tries = scripted((1, [7]), effect="read", cache=10)
    counts = []

    async def ask(deps):
        output = (await run_plan("answer(flaky())", [flaky], deps=deps)).output
        assert output == [7]
        output.clear()  # must not reach the cache

    async def main():
        for pause, everyone in [(0, ["a", "a", "b"]), (5, ["a", {}, {}]), (10, ["a"])]:
            await anyio.sleep(pause)
            async with anyio.create_task_group() as runs:
                for deps in everyone:
                    runs.start_soon(ask, deps)
            counts.append(len(tries))

    virtually(main)
    assert counts == [2, 4, 5]


def test_the_cache_never_reaches_across_a_conflicting_write(virtually):
    flaky, tries = scripted((1, 7), effect="read", cache=99, resource="row:a")
    counts = []

    async def main():
        for plan in ["flaky()", "flaky()", "put('a')\nflaky()", "write(1)", "flaky()"]:
            await run_plan(plan, [flaky, *TOOLS])
            counts.append(len(tries))

    virtually(main)
    assert counts == [1, 1, 2, 2, 3]


def test_a_follower_takes_over_from_a_cancelled_run_and_failures_are_not_kept(virtually):
    flaky, tries = scripted((5, "lost"), (5, OSError()), (5, "ok"), effect="read", cache=99)

    async def impatient():
        with anyio.move_on_after(2):
            await run_plan("flaky()", [flaky])

    async def main():
        async with anyio.create_task_group() as runs:
            runs.start_soon(impatient)
            await anyio.sleep(1)
            return [(await run_plan("answer(attempt(flaky(), 'failed'))", [flaky])).output for _ in range(3)]

    assert (virtually(main), len(tries)) == (["failed", "ok", "ok"], 3)


async def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)
    flaky, tries = scripted((0, 7), effect="read", cache=99)
    for n in (1, 2, 3, 1, 4, 1, 2):
        await run_plan(f"flaky({n})", [flaky])
    assert len(tries) == 5  # 2 was the least recently used when 4 came


@pytest.mark.parametrize(
    ("outcomes", "output", "ended", "count"),
    [
        ([(1, "first")], "first", 1, 1),
        ([(99, "first"), (1, "second")], "second", 3, 2),
        ([(4, "first"), (1, OSError())], "first", 4, 2),
        ([(3, OSError()), (5, "second")], "second", 7, 2),
        ([(1, OSError())], None, 1, 1),
    ],
)
def test_a_hedge_takes_the_first_success(virtually, outcomes, output, ended, count):
    flaky, tries = scripted(*outcomes, effect="read", hedge=2)
    result = result_of(virtually, "x = flaky()\nanswer(x)", tools=[flaky])
    assert (result.output, result.nodes["x"].ended, len(tries)) == (output, ended, count)


def test_hedges_and_retries_keep_within_the_limit_on_calls(virtually):
    slow, _ = scripted((9, "ok"), effect="read", hedge=1)
    assert result_of(virtually, "answer(flaky())", tools=[slow], limits=Limits(tool_calls=1)).output == "ok"
    failing, tries = scripted((0, OSError()), retries=9, effect="read")
    assert isinstance(
        result_of(virtually, "flaky()", tools=[failing], limits=Limits(tool_calls=3)).error, LimitExceeded
    )
    assert len(tries) == 3


def test_every_node_says_why_it_waited(virtually):
    result = result_of(
        virtually, "a = read(2)\nb = read(3, 1)\nw = write(1, a)\nr = read(1)", limits=Limits(concurrency=1)
    )
    assert {name: node.waits for name, node in result.nodes.items()} == {
        "a": {},
        "b": {"slot": 2},
        "w": {"input": 2, "order": 3},
        "r": {"write": 6},
    }


@pytest.mark.parametrize(
    "options",
    [
        {"rate": "fast"},
        {"rate": "0/s"},
        {"rate": "5/10ms"},
        {"rate": 5},
        {"concurrency": 0},
        {"timeout": -1},
        {"retries": 1.5},
        {"cache": 5},
        {"hedge": 1, "effect": "write"},
        {"cache": True, "effect": "read"},
        {"worker": "gpu"},
        {"limiter": "5/s"},
    ],
)
def test_an_option_that_makes_no_sense_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=f"tool 'wait': {next(iter(options))}"):
        tool(wait, **options)


def test_a_call_that_waits_for_a_slot_holds_no_permit(virtually):
    one = WAIT.with_options(name="one", concurrency=1)

    @tool(effect="read")
    async def outer():
        await run_plan("one(1)", [one])

    result = result_of(
        virtually, "a = outer()\nb = one(1)", tools=[outer, one], limits=Limits(concurrency=1, seconds=99)
    )
    assert (result.error, result.nodes["b"].ended) == (None, 2)


async def test_a_write_that_lands_after_its_timeout_still_ends_a_cache_entry():
    store, go = [0], threading.Event()

    def late():
        go.wait(60)
        store[0] = 1

    with ThreadPoolExecutor(1) as executor:
        tools = [
            tool(late, effect="write", timeout=0.01, worker=executor),
            tool(lambda: store[0], name="get", effect="read", cache=99),
        ]
        await run_plan("attempt(late(), 0)", tools)  # a read of this run would wait for the write
        assert (await run_plan("answer(get())", tools)).output == 0
        go.set()
    assert (await run_plan("answer(get())", tools)).output == store[0]
