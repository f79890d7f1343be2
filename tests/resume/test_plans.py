"""Plans that are resumed: those that the release refused, and those that read the clock."""

import shutil
import time
from pathlib import Path

import anyio
import pytest

from planstream import run_plan, tool
from tests.resume.refused import REFUSED, agent

HANDED_OVER = (
    "item",
    "builtin",
    "method",
    "last line",
)  # the calls of their next plan have other names today


@pytest.mark.parametrize("run_id", REFUSED)
async def test_a_plan_that_the_release_refused_never_runs(run_id, tmp_path):
    store, paid = shutil.copy(Path(__file__).with_name("refused-plans.db"), tmp_path), []
    replies = ["<plan>close()\njoin()</plan>", "Closed."] if run_id in HANDED_OVER else ["Closed."]
    result = await agent(store, replies, paid).run("Pay.", run_id=run_id, decisions={"close#1": True})
    assert (result.pending, paid, result.nodes["close#1"].value) == ([], [], "closed")


async def test_a_resumed_run_sees_the_same_time_and_does_not_sleep_again(tmp_path, monkeypatch):
    slept, sleep = [], anyio.sleep
    monkeypatch.setattr(anyio, "sleep", lambda seconds: slept.append(seconds) or sleep(0))
    monkeypatch.setattr(time, "time", lambda: 1e9)
    stamp = tool(lambda at: at, name="stamp", effect="write", approval=True)
    plan = """
began = time.time()
time.sleep(77)
try:
    answer([stamp(began), datetime.now(timezone.utc).year])
except Exception:
    answer("a pause is no failure")
"""
    options = {"store": str(tmp_path / "runs.db"), "run_id": "one"}
    assert (await run_plan(plan, [stamp], **options)).pending
    monkeypatch.setattr(time, "time", lambda: 2e9)
    result = await run_plan(plan, [stamp], decisions={"stamp#1": True}, **options)
    assert (result.output, slept.count(77)) == ([1e9, 2033], 1)
