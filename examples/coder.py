"""A coding agent that edits a small repository until its tests pass: python examples/coder.py

The repository is in a temporary folder. Its tests run the model's code as you, with no sandbox.
"""

import difflib
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

from models import model_or_script

from planstream import Agent, Context, Rejected, tool

FILES = {
    "stats.py": """\
def median(values):
    ordered = list(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest
from stats import median

class Median(unittest.TestCase):
    def test_unsorted(self):
        self.assertEqual(median([9, 1, 5]), 5)

    def test_even(self):
        self.assertEqual(median([1, 2, 4, 8]), 3)
""",
}


@tool(effect="read")
def read(ctx: Context[Path], name: Literal["stats.py", "test_stats.py"]) -> str:
    """The text of a file."""
    return (ctx.deps / name).read_text()


@tool(effect="write")
def edit(ctx: Context[Path], name: Literal["stats.py"], old: str, new: str) -> None:
    """Replace text that occurs once in a file."""
    text = (ctx.deps / name).read_text()
    if text.count(old) != 1:
        raise Rejected(f"that text occurs {text.count(old)} times")
    (ctx.deps / name).write_text(text.replace(old, new))


@tool(effect="read")
def run_tests(ctx: Context[Path]) -> str:
    """Run the tests, and give their report."""
    command = [sys.executable, "-B", "-m", "unittest"]
    report = subprocess.run(command, cwd=ctx.deps, capture_output=True, text=True, timeout=60).stderr
    print("Tests:", report.splitlines()[-1])
    return report


def script(last: str) -> str:
    """Each reply follows from the real report in the last message."""
    if "FAIL: test_unsorted" in last:
        step = 'edit("stats.py", "list(values)", "sorted(values)")'
    elif "FAIL: test_even" in last:
        step = 'edit("stats.py", "ordered[middle]", "(ordered[middle] + ordered[~middle]) / 2")'
    elif "\nOK\n" in last:
        return "The tests pass. median() now sorts its values, and averages the middle two."
    else:
        step = 'code = read("stats.py")'
    return f"<plan>\n{step}\nreport = run_tests()\njoin()\n</plan>"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        agent = Agent(model_or_script(script), [read, edit, run_tests])
        print(agent.run_sync("Make the tests pass.", deps=Path(folder)).output)
        before, after = FILES["stats.py"].splitlines(), Path(folder, "stats.py").read_text().splitlines()
        print(*difflib.unified_diff(before, after, "a/stats.py", "b/stats.py", lineterm=""), sep="\n")
