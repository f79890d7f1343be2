"""Runs the systems side by side, each in a process of its own, and times each task."""

import asyncio
import gc
import json
import multiprocessing
import os
import random
import re
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from benchmarks.latency import tools
from benchmarks.latency.scripts import floor, script_of
from benchmarks.latency.server import Pace, Script, serving
from benchmarks.latency.systems import SYSTEMS, Endpoint, spent
from benchmarks.latency.workloads import WORKLOADS

WARM_UP = 2  # untimed tasks of each workload. They open connections, and teach the plan cache.
AT_ONCE = 4  # tasks of one system


def _workloads_of(system: str, workloads: Sequence[str]) -> list[str]:
    return [name for name in workloads if not (SYSTEMS[system].form == "reused" and WORKLOADS[name].data)]


def _script(system: str, workloads: Sequence[str], count: int) -> Script:
    script, form = {}, SYSTEMS[system].form
    for name in _workloads_of(system, workloads):
        for number in range(WARM_UP + count):
            script |= script_of(
                WORKLOADS[name].task(number), "plan" if form == "reused" and number < WARM_UP else form
            )
    return script


async def _run_system(
    name: str, endpoint: Endpoint, workloads: Sequence[str], count: int, barrier
) -> list[dict]:
    system, workloads = SYSTEMS[name], _workloads_of(name, workloads)
    tasks = {(w, number): WORKLOADS[w].task(number) for w in workloads for number in range(WARM_UP + count)}
    agents = {
        w: system.build(endpoint, WORKLOADS[w].tools, bool(tasks[w, 0].helpers), **system.options)
        for w in workloads
    }
    room = asyncio.Semaphore(AT_ONCE)

    async def timed(workload: str, number: int) -> dict:
        task, usage = tasks[workload, number], Counter(model_calls=0, input_tokens=0, output_tokens=0)
        spent.set(usage)
        async with room:
            began = time.perf_counter()
            try:
                said = await agents[workload](task.text)
            except Exception as error:
                if endpoint.url:
                    raise RuntimeError(f"{name} failed on {workload}: {error!r}") from error
                said = None
            seconds = time.perf_counter() - began
        assert said == task.answer or not endpoint.url, (name, workload, said)
        plain = re.sub(r"(?<=\d),(?=\d{3})", "", said or "")
        right = bool(re.search(rf"(?<!\w){re.escape(task.right)}(?!\w)", plain, re.IGNORECASE))
        row = {"system": name, "workload": workload, "task": number, "seconds": seconds, **usage}
        return row if endpoint.url else row | {"right": right, "failed": said is None}

    for number in range(WARM_UP):
        await asyncio.gather(*(timed(workload, number) for workload in workloads))
    gc.collect()
    gc.freeze()  # or else the tasks of this benchmark would count against whichever system collects them
    barrier.wait()
    order = [key for key in tasks if key[1] >= WARM_UP]
    random.Random(name).shuffle(order)
    return await asyncio.gather(*(timed(*key) for key in order))


def _in_process(name: str, endpoint: Endpoint, workloads: Sequence[str], count: int, barrier) -> list[dict]:
    if not endpoint.url:
        os.environ.setdefault(tools.WIKIPEDIA, "https://en.wikipedia.org/w/api.php")
    try:
        return asyncio.run(_run_system(name, endpoint, workloads, count, barrier))
    except BaseException:
        barrier.abort()
        raise


def race(systems: Sequence[str], workloads: Sequence[str], count: int, model: Pace | str) -> list[dict]:
    """A row for each task of each system. `model` is the scripted server's pace, or a real model's name."""
    scripted, context = isinstance(model, Pace), multiprocessing.get_context("spawn")
    server = (
        serving(model, {name: _script(name, workloads, count) for name in systems})
        if scripted
        else nullcontext()
    )
    with (
        server as url,
        tempfile.TemporaryDirectory() as folder,
        context.Manager() as manager,
        ProcessPoolExecutor(len(systems), context) as pool,
    ):
        barrier = manager.Barrier(len(systems))
        endpoints = {
            name: Endpoint(name if scripted else model, url, url and "no-key", Path(folder))
            for name in systems
        }
        running = [
            pool.submit(_in_process, name, endpoints[name], workloads, count, barrier) for name in systems
        ]
        if errors := [error for future in running if (error := future.exception())]:
            raise max(errors, key=lambda error: len(str(error)))  # the others only found the barrier broken
        rows = [row for future in running for row in future.result()]
        if scripted:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/prompts") as reply:
                _check_and_add_floors(rows, model, json.load(reply))
    return rows


def _check_and_add_floors(rows: list[dict], pace: Pace, prompts: dict) -> None:
    for row in rows:
        task, form = WORKLOADS[row["workload"]].task(row["task"]), SYSTEMS[row["system"]].form
        assert row["model_calls"] == sum(map(len, script_of(task, form).values())), row
        if form in ("plan", "reused"):
            row["floor"] = floor(task, pace, prompts[row["system"]], reused=form == "reused")
