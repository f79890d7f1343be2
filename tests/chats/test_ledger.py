"""The ledger of random conversations, alone and from two processes at once."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.chats import ledger


async def test_no_job_is_paid_twice_or_unasked_or_said_to_be_paid_when_it_is_not():
    endings = await ledger.main(30)
    assert (endings["wrong"], endings["paid"] > 60) == (0, True)


def test_the_same_holds_for_two_processes_on_one_chat(store, tmp_path):
    (path := tmp_path / "ledger").touch()
    command = [sys.executable, "-m", ledger.__name__, "12"]
    processes = [
        subprocess.Popen([*command, first, store, path], cwd=Path(__file__).parents[2])
        for first in ("100", "200")
    ]
    assert {process.wait() for process in processes} <= {0, 9}
    paid = Counter(re.findall(r"paid (\d+)", path.read_text()))
    assert set(paid.values()) == {1}
