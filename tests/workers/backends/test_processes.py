import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import psutil
import pytest

from planstream import Context, RunFailed, run_plan, tool


@tool(worker="process")
def pid(ctx: Context) -> list:
    print("noise on standard output")
    return [os.getpid(), ctx.deps]


class Picky(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")


async def test_a_call_runs_in_another_process_which_is_kept():
    first, second = [(await run_plan("answer(pid())", [pid], deps="d")).output for _ in range(2)]
    assert first == second != [os.getpid(), "d"]
    assert first[1] == "d"


async def test_a_timeout_really_stops_the_work(tmp_path):
    @tool(worker="process", timeout=1)
    def spin():
        (tmp_path / "pid").write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
        while True:
            pass

    with pytest.raises(RunFailed, match="timeout"):
        await run_plan("spin()", [spin])
    worker, its_child = map(int, (tmp_path / "pid").read_text().split())
    assert not psutil.pid_exists(worker)
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(6000):
            if psutil.Process(its_child).status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.01)
        pytest.fail("the tool's own child is still running")


async def test_a_dead_process_fails_only_its_own_call():
    @tool(effect="read", worker="process")
    async def square(n: int) -> int:
        if n == 2:
            os._exit(7)
        return n * n

    result = await run_plan("xs = [attempt(square(n), None) for n in range(5)]\nanswer(xs)", [square])
    assert result.output == [0, 1, None, 9, 16]
    assert "exit status 7" in str(result.nodes["xs[2]"].error)


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (lambda: {}["k"], "KeyError: 'k'"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: (_ for _ in ()).throw(Picky(1, 2)), "Picky: 1 and 2"),
        (threading.Lock, "the result cannot be sent"),
        (lambda lock=threading.Lock(): 1, "the tool, its arguments or its deps cannot be sent"),  # noqa: B008
    ],
)
async def test_what_goes_wrong_there_is_reported_here(body, says):
    with pytest.raises(RunFailed, match=says):
        await run_plan("f()", [tool(lambda: body(), name="f", worker="process")])


def test_a_script_needs_no_main_guard_and_gets_its_own_types_back(tmp_path):
    (tmp_path / "script.py").write_text("""
import asyncio
from pydantic import BaseModel
from planstream import run_plan, tool

class Box(BaseModel):
    n: int

@tool(worker="process")
def grow(box: Box) -> Box:
    return Box(n=box.n + 1)

print(asyncio.run(run_plan("answer(grow(grow({'n': 1})))", [grow])).output == Box(n=3))
""")
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "True\n"


def test_a_worker_does_not_outlive_a_parent_that_is_killed():
    script = """
import asyncio, os
from planstream import run_plan, tool
def spin():
    print(os.getpid(), flush=True)
    while True: pass
asyncio.run(run_plan("spin()", [tool(spin, worker="process")]))
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as parent:
        assert int(parent.stderr.readline()) != parent.pid
        parent.kill()
        assert parent.communicate(timeout=60)[1] == b""  # the pipe closes only when the worker has gone too


@pytest.mark.parametrize("make", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))])
async def test_any_executor_is_a_worker(make):
    with make(1) as executor:
        expected = executor.submit(os.getpid).result(), executor.submit(threading.get_ident).result()

        @tool(worker=executor)
        def where(n: int) -> tuple[int, int]:
            time.sleep(n)
            return os.getpid(), threading.get_ident()

        assert (await run_plan("answer(where(0))", [where])).output == expected
        with pytest.raises(RunFailed, match="ValueError"):
            await run_plan("where(-1)", [where])
