import json
import subprocess
import sys
from pathlib import Path


def test_a_kill_at_each_boundary_loses_and_doubles_nothing(store):
    command = [sys.executable, "-m", "tests.resume.crashes", "--store", store]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tally = json.loads(done.stdout)
    assert (tally["kills"] > 25, tally["doubts"] >= 8) == (True, True)
