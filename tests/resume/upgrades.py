"""The runs and chats in the upgrades files: their tools, their scripted replies, and the writes of each.

They lean on rules that a later release may change, such as which replies are plans and what a repair reuses.
So a sample says only what was done to the world and what remains to be done, and not how a run gets there.

A journal knows its task, and each tool's name, fields and options, so none of those may change here. Both
releases import this file to record, so it uses only names that the first one had.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import planstream
from planstream import Agent, tool
from planstream.models import ToolUse
from planstream.strategies import Compiler

TASK = "See to today's orders."
ANSWER = "All is seen to."
REASON = "that customer was paid last week"
CARRIER_ERROR = "the carrier hung up"
OUTAGE = ConnectionError("the model is down")
WRITES = ("ship", "bill", "note", "refund")


def receipt(write):
    """A number that only this write's result holds, so a model that is shown it knows of the write."""
    name, order, *_ = write
    return 710_000 + 1000 * WRITES.index(name) + order


class Desk:
    """The tools. `calls` holds each call that was really made, as its tool's name and its arguments."""

    def __init__(self, made=()):
        self.made = list(made)  # by an earlier process
        self.calls = []

    @property
    def writes(self):
        return [call for call in self.calls if call[0] in WRITES]

    async def called(self, *call):
        self.calls.append(call)

    async def write(self, *call):
        await self.called(*call)
        return receipt(call)

    async def balance(self, order: int) -> int:
        await self.called("balance", order)
        if order == 404:
            raise LookupError("there is no such order")
        return 54 - sum(write[2] for write in [*self.made, *self.writes] if write[:2] == ("bill", order))

    async def ship(self, order: int) -> int:
        number = await self.write("ship", order)
        if order == 13:
            raise OSError(CARRIER_ERROR)
        return number

    async def bill(self, order: int, amount: int) -> int:
        return await self.write("bill", order, amount)

    async def note(self, order: int) -> str:
        return f"Filed under {await self.write('note', order)}, to be reviewed."

    async def refund(self, order: int, amount: int) -> int:
        return await self.write("refund", order, amount)

    def tools(self, marks):
        if marks == "plain":
            return [self.balance, self.ship, self.bill, self.note, tool(self.refund, approval=True)]
        read, write = {
            "effects": ({"effect": "read"}, {"effect": "write"}),
            "resources": ({"effect": "read"}, {"effect": "write", "resource": "order:{order}"}),
            "ordered": ({}, {"ordered": True}),
        }[marks]
        writes = [tool(function, **write) for function in (self.ship, self.bill, self.note)]
        return [tool(self.balance, **read), *writes, tool(self.refund, approval=True, **write)]


def decisions_of(decided):
    """A dict stands for an edit, which the first release did not have."""
    return {node: planstream.Edited(it) if isinstance(it, dict) else it for node, it in decided.items()}


@dataclass(frozen=True)
class Sample:
    """
    Attributes:
        state: As it is stored. An interrupted run's process was killed.
        replies: Those that the journal holds, in order.
        made: The writes that the release made, including the one in `doubt`.
        rest: The writes that remain to be made, in order.
        decisions: What a paused run waits for, and is given.
        decided: The decisions that the journal holds.
        denied: The write that a decision of either kind refuses.
        doubt: The write that was started, and whose outcome the journal lacks or holds as an error.
        killed_in: The call during which the process was killed. With none, it was waiting for the model.
        marks: How the tools were marked.
        marks_now: How they are marked on resume, if that differs.
        agent: "compiler", "native", "roles" for a separate planner and joiner, or "nested".
        inner: The writes that are the nested agent's to make.
        since: The first journal format whose release can record it.
    """

    state: str
    replies: Sequence[Any]
    made: Sequence[tuple[Any, ...]]
    rest: Sequence[tuple[Any, ...]] = ()
    decisions: dict[str, Any] = field(default_factory=dict)
    decided: dict[str, Any] = field(default_factory=dict)
    denied: tuple[Any, ...] | None = None
    doubt: tuple[Any, ...] | None = None
    killed_in: tuple[Any, ...] | None = None
    marks: str = "effects"
    marks_now: str | None = None
    agent: str = "compiler"
    inner: Sequence[tuple[Any, ...]] = ()
    since: int = 1

    def agent_of(self, tools, model, inner_model, store):
        if self.agent == "nested":
            tools = [*tools, Agent(inner_model, tools).as_tool("clerk")]
        strategy = {"native": "native", "roles": Compiler(planner=model, joiner=model)}
        return Agent(model, tools, strategy=strategy.get(self.agent, "compiler"), store=store)


SHIP_1, SHIP_2, SHIP_3, SHIP_13 = (("ship", order) for order in (1, 2, 3, 13))
BILL, NOTE, REFUND = ("bill", 1, 44), ("note", 1), ("refund", 1, 54)

FIRST, SECOND, THIRD = "a = ship(1)\n", "b = ship(2)\n", "c = ship(3)\n"
PAY = "paid = refund(1, 54)\n"
LOOK = "left = balance(1)\n"
FAIL = "lost = balance(404)\n"
SAY = f'answer("{ANSWER}")'
AGAIN = "REPLAN: there are more orders."


def tagged(plan):
    return f"<plan>\n{plan}\n</plan>"


def in_prose(plan):
    return f"I will see to them now.\n\n```python\n{plan}\n```\n\nThat should be all."


def natively(name, **arguments):
    return ToolUse(name, json.dumps(arguments))


def done(replies, made, **options):
    return Sample("done", replies, made, **options)


def paused(replies, made, rest=(REFUND,), decisions=None, **options):
    return Sample("paused", replies, made, rest, decisions or {"paid": True}, **options)


def failed(replies, made, rest, **options):
    return Sample("failed", [*replies, OUTAGE], made, rest, **options)


def killed(replies, made, rest, during=None, **options):
    doubt = during if during in made else None
    return Sample("interrupted", replies, made, rest, killed_in=during, doubt=doubt, **options)


UNTAGGED = {
    "prose-done": done([in_prose(FIRST + SAY)], [SHIP_1]),
    "prose-paused": paused([in_prose(FIRST + PAY + SECOND + SAY)], [SHIP_1], [REFUND, SHIP_2]),
    "prose-killed-between-writes": killed(
        [in_prose(FIRST + LOOK + SECOND + SAY)], [SHIP_1], [SHIP_2], ("balance", 1)
    ),
    "prose-killed-in-a-write": killed(
        [in_prose(FIRST + SECOND + THIRD + SAY)], [SHIP_1, SHIP_2], [SHIP_3], SHIP_2
    ),
    "no-ending-paused": paused([FIRST + PAY + SECOND], [SHIP_1], [REFUND, SHIP_2]),
    "no-ending-failed": failed([FIRST + SECOND], [SHIP_1, SHIP_2], [SHIP_3]),
    # The steps before the tag were read as a plan, and the read among them was made.
    "guess-paused": paused(
        [f"{LOOK}paid = refund(9, 54)\nNo, that is the wrong order.\n{tagged(LOOK + FIRST + PAY + SAY)}"],
        [SHIP_1],
        decisions={"paid#2": True},
        since=2,
    ),
    "claim-paused": paused(["ship(9)\nI have shipped it.", FIRST + PAY + SAY], [SHIP_1], since=2),
}

JOINED = [FIRST + "join(a)", AGAIN]
REPLANS = {
    "replan-done": done([*JOINED, SECOND + SAY], [SHIP_1, SHIP_2]),
    "replan-paused": paused([*JOINED, FIRST + SECOND + PAY + SAY], [SHIP_1, SHIP_2]),
    "replan-failed": failed(JOINED, [SHIP_1], [SHIP_2]),
    "replan-killed": killed(JOINED, [SHIP_1], [SHIP_2]),
    "roles-paused": paused(
        [*JOINED, "Now for the rest.\n" + FIRST + PAY + SECOND], [SHIP_1], [REFUND, SHIP_2], agent="roles"
    ),
    "roles-killed": killed(JOINED, [SHIP_1], [SHIP_2], agent="roles"),
}

BROKE = FIRST + SECOND + FAIL + SAY
DEDUCT = LOOK + "billed = bill(1, left - 10)\n"
REPAIRS = {
    "restates-all-paused": paused([BROKE, FIRST + SECOND + PAY + SAY], [SHIP_1, SHIP_2]),
    "restates-some-done": done([BROKE, SECOND + THIRD + SAY], [SHIP_1, SHIP_2, SHIP_3]),
    "restates-some-paused": paused([BROKE, SECOND + THIRD + PAY + SAY], [SHIP_1, SHIP_2, SHIP_3]),
    "restates-some-killed": killed(
        [BROKE, SECOND + THIRD + DEDUCT + SAY], [SHIP_1, SHIP_2, SHIP_3], [BILL], SHIP_3
    ),
    # The repair was given the balance from before the bill. A fresh one would make it another bill.
    "rereads-paused": paused([DEDUCT + FAIL + SAY, DEDUCT + PAY + SAY], [BILL]),
    "broken-write-failed": failed(
        [FIRST + "b = ship(13)\n" + SAY], [SHIP_1, SHIP_13], [SHIP_3], doubt=SHIP_13
    ),
}

# With no marks, the calls below one that waits or hangs were made all the same.
OVERTAKEN = paused([FIRST + PAY + SECOND + "join(a, paid, b)"], [SHIP_1, SHIP_2], marks="plain")
IN_ORDER = paused([FIRST + PAY + SECOND + SAY], [SHIP_1], [REFUND, SHIP_2], marks="ordered", since=2)
BATCH = [natively("ship", order=1), natively("refund", order=1, amount=54), natively("ship", order=2)]
UNMARKED = {
    "plain-done": done([LOOK + FIRST + "join(a)", AGAIN, FIRST + SAY], [SHIP_1], marks="plain"),
    "plain-paused": OVERTAKEN,
    "plain-then-marked-paused": replace(OVERTAKEN, marks_now="effects"),
    "plain-failed": failed([LOOK + FIRST + SECOND + "join(a, b)"], [SHIP_1, SHIP_2], [SHIP_3], marks="plain"),
    "plain-killed": killed(
        [FIRST + SECOND + "join(a, b)"], [SHIP_1, SHIP_2], [SHIP_3], SHIP_1, marks="plain"
    ),
    "plain-twice-paused": paused(
        [FIRST + "join(a)", tagged(FIRST + PAY + "join(a, paid)")], [SHIP_1, SHIP_1], marks="plain", since=2
    ),
    "ordered-then-plain-paused": replace(IN_ORDER, marks_now="plain"),
    "ordered-then-marked-paused": replace(IN_ORDER, marks_now="effects"),
    "native-paused": paused(
        [BATCH], [SHIP_1, SHIP_2], decisions={"refund#1": True}, marks="plain", agent="native"
    ),
    "native-killed": killed([BATCH[::2]], [SHIP_1, SHIP_2], [SHIP_3], SHIP_1, marks="plain", agent="native"),
}

BLIND = "noted = note(1)\n" + SAY
DELEGATE = 'said = clerk(task="Put a note on order 1.")\n'
CLERK = {"agent": "nested", "inner": [NOTE]}
GUARDS = {
    "blind-done": done([BLIND], [NOTE]),
    "blind-paused": paused(["noted = note(1)\n" + PAY + SAY], [NOTE]),
    "nested-blind-done": done([DELEGATE + SAY, BLIND], [NOTE], **CLERK),
    "nested-blind-paused": paused([DELEGATE + FIRST + PAY + SAY, BLIND], [NOTE, SHIP_1], **CLERK),
    "nested-blind-killed": killed(
        [DELEGATE + FIRST + SECOND + SAY, BLIND], [NOTE, SHIP_1], [SHIP_2], SHIP_1, **CLERK
    ),
    # The read below the failed assert was made, and the repair used its variable.
    "assert-paused": paused(
        [
            FIRST + LOOK + 'assert left > 99, "too little"\nother = balance(2)\nbill(9, other)\n' + SAY,
            "billed = bill(1, other - 10)\n" + PAY + SAY,
        ],
        [SHIP_1, BILL],
        since=2,
    ),
    # A write on another resource passed one that waited, or that failed.
    "resource-paused": paused([PAY + SECOND + SAY], [SHIP_2], marks="resources"),
    "resource-failed": failed(
        ["a = ship(13)\n" + SECOND + SAY], [SHIP_13, SHIP_2], [SHIP_3], doubt=SHIP_13, marks="resources"
    ),
}

OTHER = "other = refund(2, 20)\n"
REFUND_2, EDITED = ("refund", 2, 20), ("refund", 1, 50)
DECISIONS = {
    "approved-ahead-paused": paused(
        [in_prose(PAY + OTHER + SAY)], [], [REFUND, REFUND_2], decided={"other": True}
    ),
    "edited-paused": paused(
        [PAY + FIRST + OTHER + SAY],
        [EDITED, SHIP_1],
        [REFUND_2],
        {"other": True},
        decided={"paid": {"amount": 50}},
        since=2,
    ),
    "to-edit-paused": paused(
        [in_prose(FIRST + PAY + SECOND + SAY)], [SHIP_1], [EDITED, SHIP_2], {"paid": {"amount": 50}}
    ),
    "denied-failed": failed(
        [in_prose(FIRST + PAY + SECOND + SAY)], [SHIP_1], [SHIP_2], decided={"paid": REASON}, denied=REFUND
    ),
    "to-deny-paused": paused(
        [in_prose(FIRST + PAY + SECOND + SAY)], [SHIP_1], [SHIP_2], {"paid": REASON}, denied=REFUND
    ),
}

SAMPLES = UNTAGGED | REPLANS | REPAIRS | UNMARKED | GUARDS | DECISIONS

# Each chat has these closed messages, with their replies. Its last message is the sample of its name.
CLOSED = {
    "What is owed on order 7?": ["owed = balance(7)\njoin(owed)", "You owe 54."],
    "Ship it.": [in_prose('parcel = ship(7)\nanswer("It is on its way.")')],
}
SHIPPED_BEFORE = ("ship", 7)
CHATS = [
    "prose-done",
    "prose-paused",
    "edited-paused",
    "plain-paused",
    "no-ending-failed",
    "denied-failed",
    "prose-killed-between-writes",
    "prose-killed-in-a-write",
    "replan-killed",
]


def runs_of(version):
    return {run_id: sample for run_id, sample in SAMPLES.items() if sample.since <= version}


# The samples of scenarios.py that released-runs-2.db lacks, because its release read their replies otherwise.
ONLY_IN_FORMAT_1 = {"prose-question-paused", "quoted-plan-done", "quoted-plan-paused"}
