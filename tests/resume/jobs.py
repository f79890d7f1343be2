"""The world of the ledger test, its tools, and the scripted models that tell it what to do."""

import functools
import re
from collections import Counter
from dataclasses import dataclass

import anyio
from anyio.lowlevel import checkpoint

from planstream import Context, ModelError, Recipe, Rejected, tool

REFUSAL = re.compile(r"it was not called|restates some")
RETRIED = {"idempotent": True, "retries": 1}
JOINER = "Say whether more is needed."
JOINED = ("Results:", "The results are not enough")
REPAIRS = ("all", "none", "some", "reworded")

# The steps of each kind of job. A `batch` and `rows` are loops, over `n` and `n + 1`.
BODIES = {
    "order": "take('mug')\nship({n})",
    "debit": "had = get({account})\nput({account}, had - {n})",
    "mail": "send({n})",
    "note": "note({n})",
    "set": "assign({account}, {value})",
    "batch": "for i in {items}:\n    pay(i)",
    "rows": "for row in rows({n}):\n    if row.id in {items}:\n        put(row.id, row.left - row.id)",
}


class World:
    """What the tools act on. It keeps the ledger, and does whatever harm the seed has drawn."""

    def __init__(self, rng):
        self.rng = rng
        self.ledger, self.keys, self.balances, self.values = Counter(), set(), Counter(), {}
        self.failing_checks = rng.randint(0, 3)
        self.rejection_rate, self.timeout_rate = rng.choice([0, 0.1]), rng.choice([0, 0, 0, 0.1])
        self.has_doubts = False
        self.stops_in, self.on_stop, self.dies = -1, None, False
        self.guarded, self.approved, self.faults = None, set(), []
        self.unfinished = 0

    async def write(self, ctx, what, effect):
        """`what` is the tool's name, and those of its arguments that no deploy adds."""
        if what[0] == self.guarded and what not in self.approved:
            self.faults.append(f"{what} was made unasked")
        if not self.stops_in and not self.dies:
            self.faults.append(f"{what} was started after a cancellation")
        self.unfinished += 1
        await self.moment(is_write=True)
        if not (is_rejected := self.rng.random() < self.rejection_rate):
            self.ledger[effect()] += 1
            self.keys.add(ctx.idempotency_key)
            await self.moment(is_write=True)
        self.unfinished -= 1
        if is_rejected:
            raise Rejected("busy")
        if self.rng.random() < self.timeout_rate:
            self.has_doubts = True
            raise TimeoutError("no reply")

    async def moment(self, *, is_write=False):
        """A place at which calls may interleave, and at which the run may be cancelled or killed."""
        for _ in range(self.rng.randint(0, 2)):
            await checkpoint()
        if self.stops_in > 0:
            self.stops_in -= 1
            if not self.stops_in:
                self.on_stop()
        if not self.stops_in:
            await (checkpoint() if is_write and not self.dies else anyio.sleep_forever())


async def get(ctx: Context, account: int) -> int:
    await ctx.deps.moment()
    return ctx.deps.balances[account]


async def rows(ctx: Context, first: int) -> list[dict]:
    await ctx.deps.moment()
    return [{"id": account, "left": ctx.deps.balances[account]} for account in (first, first + 1)]


async def check(ctx: Context) -> None:
    await (world := ctx.deps).moment()
    if world.failing_checks and world.rng.random() < 0.7:
        world.failing_checks -= 1
        raise ConnectionError("blip")


async def take(ctx: Context, sku: str) -> None:
    await ctx.deps.write(ctx, ("take", sku), lambda: "take")


async def ship(ctx: Context, n: int) -> None:
    await ctx.deps.write(ctx, ("ship", n), lambda: n)


async def wider_ship(ctx: Context, n: int, express: bool = False) -> None:
    await ship(ctx, n)


async def audit(ctx: Context) -> None:
    ctx.deps.faults.append("a plan that had been refused was run")


async def send(ctx: Context, n: int) -> None:
    if ctx.idempotency_key not in ctx.deps.keys:
        await ctx.deps.write(ctx, ("send", n), lambda: n)


async def note(ctx: Context, n: int, remark: str = "") -> None:
    await ctx.deps.write(ctx, ("note", n), lambda: n)


async def pay(ctx: Context, n: int) -> None:
    await ctx.deps.write(ctx, ("pay", n), lambda: n)


async def put(ctx: Context, account: int, balance: int) -> None:
    def debit():
        taken, ctx.deps.balances[account] = ctx.deps.balances[account] - balance, balance
        return taken

    await ctx.deps.write(ctx, ("put", account, balance), debit)


async def assign(ctx: Context, key: int, value: int) -> None:
    def setting():
        ctx.deps.values[key] = value
        return "set", key, value

    await ctx.deps.write(ctx, ("assign", key, value), setting)


WRITES = (take, ship, put, note, pay, assign)
SETTERS = {"marked": {"effect": "write"}, "unmarked": {}, "keyed": {"effect": "write", "resource": "k:{key}"}}


@functools.cache
def plain_tools(approved, setter, deploys):
    marks = {note: {}, pay: {"effect": "write", "resource": "p:{n}"}, assign: SETTERS[setter]}
    if "a mark" in deploys:
        marks |= {write: {"effect": "write"} for write, mark in marks.items() if not mark}
    bodies = {ship: wider_ship} if "a parameter" in deploys else {}
    return (
        *(tool(read, effect="read") for read in (get, rows, check)),
        *[tool(audit, effect="write")] * ("a tool" in deploys),
        tool(send, effect="write", **RETRIED),
        *(
            tool(
                bodies.get(w, w), name=w.__name__, approval=w is approved, **marks.get(w, {"effect": "write"})
            )
            for w in WRITES
        ),
    )


@functools.cache
def recipe(kind, tools, check_at, retried):
    steps = BODIES[kind].format(n="n", account="account", value="value", items="[n, n + 1]").split("\n")
    if check_at is not None:
        steps.insert(check_at and (len(steps) if kind in ("batch", "rows") else check_at), "check()")
    text = "\n    ".join([f"def do_{kind}(n: int, account: int, value: int):", *steps, "answer('ok')"])
    return Recipe(text).as_tool(tools, **RETRIED if retried else {})


@dataclass(eq=False)
class Job:
    """One thing to be done. Its effects are numbers that no other job has, but for `take` and the setters."""

    kind: str
    n: int
    account: int
    value: int
    way: str  # inline, by a recipe or by an agent
    wording: int = 0
    again: bool = False

    @property
    def effects(self):
        if self.kind == "set":
            return [("set", self.account, self.value)]
        return [self.n, self.n + 1] if self.kind in ("batch", "rows") else [self.n]

    def inline(self, items=None):
        text = BODIES[self.kind].format(**vars(self), items=items or self.effects)
        if self.kind == "note":
            return f"noted{self.n} = note({self.n}, '{'!' * self.wording}')"
        if self.kind == "batch" and self.wording % 2:
            return f"[pay(each) for each in {items or self.effects}]"
        return text

    def text(self, items=None):
        text = {
            "inline": self.inline(items),
            "recipe": f"do_{self.kind}({self.n}, {self.account}, {self.value})",
            "agent": f"clerk('Do job {self.n}{'!' * self.wording}')",
        }[self.way]
        return re.sub("^.*", lambda first: f"again({first[0]})", text) if self.again else text


class Teller:
    """The scripted models. They tell their jobs honestly, and repair a plan in one of four ways.

    Attributes:
        repair: How the last plan was told, if it was a repair.
        refusal: That same, if the plan was refused, or "unclear" where no rule could tell its write apart.
    """

    def __init__(self, rng, world):
        self.rng, self.world = rng, world
        self.ways = rng.sample(["inline", "inline", "recipe", "agent"], rng.randint(1, 3))
        kinds = rng.choices([*BODIES, "set", "set"], k=rng.randint(1, 5))
        self.jobs = [
            Job(kind, 10 * n, rng.randint(0, 1), rng.randint(1, 2), rng.choice(self.ways))
            for n, kind in enumerate(kinds, 1)
        ]
        cut = rng.randint(1, len(self.jobs))
        self.turns = [turn for turn in (self.jobs[:cut], self.jobs[cut:]) if turn]
        for job in self.jobs[cut:]:  # the turn before may have made an equal write
            job.again = job.kind in ("order", "set")
        self.repairs = rng.choice([["all"], ["none"], REPAIRS, REPAIRS])
        self.turn, self.told, self.repair, self.refusal = 0, [], None, None
        self._is_exact = True  # so far, each repair of this turn has been faithful, or each only what remains
        self._before = Counter()  # the ledger as this turn began
        self._is_unclear = False
        self._replies, self._told_in = {}, {}
        self._handovers, self._first_turn = set(), 0
        self.may_name_audit = rng.random() < 0.2  # a tool that is not there, until a deploy adds it

    def plan(self, request):
        """A resumed run may ask again for a reply that was never stored, and gets the same."""
        system, *texts = [str(message["content"]) for message in request.messages]
        if system.startswith(JOINER):
            return "REPLAN: go on"
        if (key := str(texts)) not in self._replies:
            self._replies[key] = reply = tagged(self._steps(texts))
            self._told_in[reply.removesuffix("</plan>").strip()] = self.told
        return self._replies[key]

    def _steps(self, texts):
        if "was begun earlier" in texts[0] and texts[0] not in self._handovers:
            self._handovers.add(texts[0])
            self._is_exact &= self.repair in (None, "none")
            self._first_turn, self.repairs, self.repair = self.turn, ["none"], "none"
            for job in self.jobs:  # nothing can go on from the middle of a recipe now
                job.way = "inline"
            return self._told()
        if REFUSAL.search(texts[-1]):
            is_honest = self.repair in ("all", "none", None)
            is_unclear = is_honest and (self._is_unclear or self.world.has_doubts)
            self.refusal = "unclear" if is_unclear else self.repair or "first"
            return ["answer('refused')"]
        if texts[-1].startswith("Results:"):
            self.check_setters(texts[-2])
        turn = self._first_turn + sum(text.startswith(JOINED) for text in texts)
        if turn != self.turn:
            self.turn, self._before, self._is_exact, self.repair = turn, +self.world.ledger, True, None
        elif len(texts) > 1:
            before, self.repair = self.repair, self.rng.choice(self.repairs)
            self._is_exact &= self.repair in ("all", "none") and before in (None, self.repair)
        self._is_exact &= not texts[-1].startswith(JOINED[1])  # a repair, which restates nothing
        return self._told()

    def _told(self):
        steps = self._jobs_told()
        if self.may_name_audit:
            self.may_name_audit = False
            steps.append("audit()")
        steps.insert(self.rng.randint(0, len(steps)), "check()")
        return [*steps, "answer('done')" if self.turn == len(self.turns) - 1 else "join(0)"]

    def _jobs_told(self):
        jobs, made = list(self.turns[self.turn]), self.world.ledger - self._before
        left, takes = {}, made["take"]
        for job in jobs:  # of equal setters, the first is the one that was made
            left[job] = [effect for effect in job.effects if not made[effect]]
            made -= Counter(job.effects)
        takes -= sum(job.kind == "order" and not left[job] for job in jobs)
        self._is_unclear = not self._is_exact or self._cannot_be_told_apart(jobs, left)
        if self.repair in ("none", "some"):
            jobs = [job for job in jobs if left[job] or (self.repair == "some" and self.rng.random() < 0.5)]
        if self.repair == "reworded":
            self.rng.shuffle(jobs)
            for job in jobs:
                self._reword(job)
        self.told = jobs
        if self.repair != "none":
            return [job.text() for job in jobs]
        steps = [job.text(left[job]) for job in jobs]
        half_done = next((job for job in jobs if job.kind == "order"), None) if takes else None
        if half_done and half_done.way == "inline":
            steps[jobs.index(half_done)] = f"ship({half_done.n})"
        return [*steps, *["again(take('mug'))"] * -takes]  # a reordered repair may have shipped without it

    def _reword(self, job):
        """A write with other words, arguments and variable is a new one, so one of the three stays."""
        if not job.again:
            job.wording += job.kind != "note" or job.way == "inline"
            if job.kind not in ("debit", "rows", "note"):
                job.way = self.rng.choice(self.ways)

    def _cannot_be_told_apart(self, jobs, left):
        """Whether an honest plan holds a write that is an earlier one in only its arguments or its words."""
        ledger = self.world.ledger
        rereads = [job for job in jobs if job.kind in ("debit", "rows")]
        if any(job.way != "inline" or (self.repair == "all" and left[job] != job.effects) for job in rereads):
            return True
        remaining = [job for job in jobs if left[job]] if self.repair == "none" else []
        return any(
            ledger["take"] if job.kind == "order" else job.kind == "set" and ledger[job.effects[0]]
            for job in remaining
        )

    def stop_naming_audit(self):
        """From now on it may exist, so only a stored reply that was refused can still name it."""
        self.may_name_audit = False
        self._replies = {asked: reply for asked, reply in self._replies.items() if "audit" not in reply}

    @property
    def handovers(self):
        return len(self._handovers)

    def clerk(self, request):
        if REFUSAL.search(last := str(request.messages[-1]["content"])):
            raise ModelError(f"the clerk gives up: {REFUSAL.search(last)[0]}")
        number = int(re.search(r"job (\d+)", " ".join(str(m["content"]) for m in request.messages))[1])
        job = next(job for job in self.jobs if job.n == number)
        return tagged([job.inline(), *["check()"] * self.rng.randint(0, 1), "answer('ok')"])

    def check_setters(self, reply):
        """This plan has ended well, so each value is what its last line for that key says."""
        meant = {
            job.account: job.value
            for job in self._told_in[reply.removesuffix("</plan>").strip()]
            if job.kind == "set"
        }
        assert meant.items() <= self.world.values.items(), f"set {self.world.values}, and not {meant}"


def tagged(steps):
    return "\n".join(["<plan>", *steps, "</plan>"])
