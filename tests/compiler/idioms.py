"""Plans in the style that models write when nobody restricts them. All are model-written.

The right result of each is what CPython gives for the same text with these tools: `expected(plan)`.
In a plan marked `# overlaps`, the calls of `get_user` must be able to run at the same time.
"""

import collections
import datetime
import json
import math
import re
import statistics

USERS = {1: ("Ada", "ops", 30), 2: ("Bo", "dev", 45), 3: ("Cy", "ops", 12)}


class Tools:
    """Fresh for each plan. `notify` is the only write."""

    def __init__(self):
        self.sent, self.polls = [], 0

    def get_user(self, id: int) -> dict:
        if id not in USERS:
            raise LookupError(f"no user {id}")
        return dict(zip(("name", "team", "hours"), USERS[id], strict=True), id=id)

    def raw_user(self, id: int) -> str:
        return json.dumps(self.get_user(id))

    def page(self, cursor: int = 0) -> dict:
        return {"ids": [cursor + 1], "next": cursor + 1 if cursor < 2 else None}

    def job_state(self, job: str) -> str:
        self.polls += 1
        return "done" if self.polls >= 3 else "running"

    def meetings(self) -> list[dict]:
        return [
            {"start": f"2024-05-15T{a}:00", "end": f"2024-05-15T{b}:00"}
            for a, b in (("13:00", "14:00"), ("09:00", "09:30"), ("10:00", "11:15"))
        ]

    def listing(self) -> str:
        return "Hotels:\nAlba, rating 4.2, from 120.0\nBrun, rating 4.7, from 180.5\nSee www.example.com/all."

    def notify(self, name: str) -> None:
        self.sent.append(name)


NAMES = [name for name in vars(Tools) if not name.startswith("_")]


def expected(plan):
    """The answer, and the writes in their order."""

    class Answered(BaseException): ...

    def answer(value):
        raise Answered(value)

    tools = Tools()
    modules = {m.__name__: m for m in (collections, datetime, json, math, re, statistics)}
    try:
        exec(plan, {**modules, **{name: getattr(tools, name) for name in NAMES}, "answer": answer})
    except Answered as done:
        return done.args[0], tools.sent


PLANS = """
import json
user = json.loads(raw_user(2))
answer(json.dumps({"n": user["name"]}, sort_keys=True))
---
# overlaps
totals = {}
for i in [1, 2, 3]:
    u = get_user(i)
    totals[u["team"]] = totals.get(u["team"], 0) + u["hours"]
answer(totals)
---
ids, cursor = [], 0
while cursor is not None:
    p = page(cursor)
    ids.extend(p["ids"])
    cursor = p["next"]
answer(ids)
---
tries = 0
while True:
    tries += 1
    if job_state("a") == "done":
        break
notify("finished")
answer(tries)
---
# overlaps
found, failed = [], []
for i in [1, 9, 3]:
    try:
        found.append(get_user(i)["name"])
    except Exception as e:
        failed.append(f"{i}: {e}")
answer([found, failed])
---
for i in [1, 2, 3]:
    u = get_user(i)
    notify(u["name"])
    if u["hours"] > 40:
        break
else:
    notify("nobody")
answer(u["id"])
---
# overlaps
def label(i, mark="*"):
    u = get_user(i)
    if u["team"] != "ops":
        return u["name"]
    return u["name"] + mark
answer([label(i) for i in range(1, 4)])
---
from datetime import datetime, timedelta
ms = meetings()
ms.sort(key=lambda m: m["start"])
gaps = [datetime.fromisoformat(b["start"]) - datetime.fromisoformat(a["end"]) for a, b in zip(ms, ms[1:])]
last = datetime.fromisoformat(ms[-1]["end"]) + timedelta(days=1)
answer([max(gaps).total_seconds() / 60, last.strftime("%a %H:%M")])
---
rows = re.findall(r"(\\w+), rating ([\\d.]+)", listing())
link = re.search(r"www\\.\\S+\\w", listing())
answer([max(rows, key=lambda r: float(r[1]))[0], link.group(0) if link else None])
---
# overlaps
from collections import defaultdict
teams = defaultdict(list)
for i in (1, 2, 3):
    u = get_user(i)
    if not isinstance(u, dict) or u["hours"] < 20:
        continue
    teams[u["team"]].append(u["name"])
answer(dict(teams))
""".strip().split("\n---\n")
