"""Runs in which the release refused a plan that is accepted today. Models are scripted.

`python -m tests.resume.refused refused-plans.db`, in a checkout of the release with this file copied there,
writes the sample. The committed one is from commit dbdd39c, and must never be written with later code.
"""

import contextlib
import sqlite3
import sys

from planstream import Agent, tool
from planstream.testing import ScriptedModel

REFUSED = {
    "while": "n = get(1)\nwhile n:\n    n -= 1\n    pay(9)\nanswer(0)",
    "import": "import json\nanswer(pay(9))",
    "try": "get(1)\ntry:\n    pay(9)\nexcept Exception:\n    pass",
    "item": "d = {}\nd[get(1)] = pay(9)\nanswer(d)",
    "builtin": "answer([get(1), isinstance(pay(9), int)])",
    "method": "xs = []\n[get(1), [pay(8)].extend([pay(9)])]\nanswer(0)",
    "alias": "a = []\nb = a\na.append(get(1))\nanswer(pay(len(b)))",
    "else": "for i in [1]:\n    get(i)\nelse:\n    pay(9)",
    "last line": "pay(9)\nassert get(1)",
}


def agent(store, replies, paid):
    def get(n: int) -> int:
        return n

    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    def close() -> str:
        return "closed"

    tools = [tool(get, effect="read"), tool(pay, effect="write"), tool(close, effect="write", approval=True)]
    return Agent(ScriptedModel(replies), tools, store=store)


def record(store):
    for run_id, text in REFUSED.items():
        paid = []
        replies = [text, "answer([pay(get(2)), close()][0])"]
        assert agent(store, replies, paid).run_sync("Pay.", run_id=run_id).pending
        assert paid == [2]
    with contextlib.closing(sqlite3.connect(store)) as connection:
        connection.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM")


if __name__ == "__main__":
    record(sys.argv[1])
