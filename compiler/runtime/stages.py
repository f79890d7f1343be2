"""The stages that a tool call goes through, from its arguments to its worker. Nothing else may intercept one.

    stage        asks                                                        is in
    ORDER        Has its turn come?                                          turn_order.py
    REPEATS      Is it an earlier call, to be shared, restated or refused?   reads.py, repeats.py
    LINGERING    Is a write that timed out still at work?                    lingering.py
    RULES        Does its strategy allow it?                                 rules.py
    REVIEW       Does a critic?                                              runs/reviews.py
    REPLAY       Does the journal have its outcome, or a doubt about it?     resume/recorder.py
    HOOKS        What do the user's hooks make of it?                        runs/tool_hooks.py
    INTERRUPTS   Must another call have LangGraph's answer first?            resume/interrupts.py
    APPROVAL     Does it need a person, and what do they say?                runs/approval.py
    INTENT       Is it on the disk that it will start?                       resume/recorder.py
    EXTERNAL     Has the result of a tool with no body come?                 resume/recorder.py
    INBOX        Has the user said something more?                           runs/inbox.py
    RESULT       Does what it returned stop the plan?                        unheeded.py

Its tool's policies, its worker and its contract follow. Each stage keeps its own state. A plan takes only the
stages that are on for its tools, so one that is off costs nothing.
"""

import enum
from collections.abc import Awaitable, Iterable
from typing import Any, Final, Generic, TypeVar

from planstream.compiler.catalog import Catalog
from planstream.scheduler.node import Call, Node

C = TypeVar("C", bound=Call)
Rank = enum.IntEnum(
    "Rank",
    "ORDER REPEATS LINGERING RULES REVIEW REPLAY HOOKS INTERRUPTS APPROVAL INTENT EXTERNAL INBOX RESULT",
)
PARKED: Final = Node()


class Stage(Generic[C]):
    """One stage. It overrides the methods that it needs, and is called for no other."""

    rank: Rank

    def is_on(self, catalog: Catalog) -> bool:
        return True

    def add(self, call: C) -> None:
        """The call has become a part of its plan, though its inputs may not exist yet."""

    def enter(self, call: C) -> Node | None:
        """None lets the call pass, and a node holds it until that has settled.

        If that node fails, or this raises, the call fails uncalled. The stage may also settle the call. With
        `PARKED`, it has seen to the call's next step itself, and that step begins at this stage again.
        """
        return None

    def work(self, call: C) -> Awaitable[Any]:
        """Do the work of a call that this stage has parked, and sent to the driver."""
        raise NotImplementedError

    def start(self, call: C) -> None:
        """Its tool is about to be called. This may still raise."""

    def fail(self, call: C, error: Exception) -> Node | None:
        """May hold a failed call until a node has settled. If that gives True, the call is made again."""
        return None

    def end(self, call: C) -> None:
        """It has settled, and nothing that waited for it has yet gone on."""


class Stages:
    """Those of one plan, in order, by the methods that they have."""

    __slots__ = ("adding", "ending", "entering", "failing", "starting")

    def __init__(self, stages: Iterable[Stage[Any]] = ()) -> None:
        ordered = sorted(stages, key=lambda stage: stage.rank)
        self.adding, self.entering, self.starting, self.failing, self.ending = (
            [stage for stage in ordered if getattr(type(stage), method) is not getattr(Stage, method)]
            for method in ("add", "enter", "start", "fail", "end")
        )
