"""The committed replies must still fit today's prompts, or the published figures are stale."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from benchmarks.suites import retail
from benchmarks.suites.playing import Player
from planstream import Agent, tool
from planstream.testing import ScriptedModel

REPLIES = Path(retail.__file__).with_name("replies")
TASKS = 20
STALE = "what a model is sent has changed. Record the suites again, and update their figures."


def test_each_request_of_the_retail_tasks_has_its_recorded_reply():
    checkout = Path(os.environ.get("PLANSTREAM_TEST_DATA", ""), "tau2")
    if not checkout.is_dir():
        pytest.skip("tau2 is missing: set PLANSTREAM_TEST_DATA to the folder that holds that checkout")
    player = Player(REPLIES, "retail", "compiler")
    recorded = (REPLIES / "retail-compiler.jsonl").read_text()
    cases = [case for case in retail.cases(checkout, "test") if f'"{case.name}-' in recorded]
    stale = [case.name for case in cases if not player.play(case)]
    assert len(cases) == TASKS
    assert not stale, STALE


async def test_the_prompts_that_only_the_other_suites_see_are_those_that_were_recorded():
    """Those suites need an environment of their own. `make suites` replays them."""

    def made(number):
        def read(key: str) -> str:
            return "text"

        return tool(read, name=f"read_{number}", effect="read", untrusted=not number)

    model = ScriptedModel(["<plan>join(read_0('a'))</plan>", "Read.", "Hello."])
    chat = Agent(model, map(made, range(40))).chat()
    for message in ("Read 0", "And 39"):
        await chat.run(message)
    sent = json.dumps([request.messages for request in model.requests])
    assert hashlib.sha256(sent.encode()).hexdigest()[:16] == "ba5a7839e8fd9c5c", STALE
