"""Offers: the plan that a reply in a chat would run if the user said yes to its question.

An offer is written while the user reads, so a yes then needs no model. It is only text until a later message
runs it, as an ordinary plan, so approval, hooks and marks apply as ever.
"""

import re
from dataclasses import dataclass

from planstream.asking.conversation import Turn
from planstream.asking.split_reply import SplitReply
from planstream.asking.words import plan_in
from planstream.compiler.plan import check_only
from planstream.compiler.runtime.workspace import Workspace
from planstream.scheduler.errors import PlanError
from planstream.traces.story import Data, note

RUN_OFFER = "on_yes()"

_YES = r"yes|yeah|yep|sure|ok|okay|confirm|confirmed|i confirm|go ahead|do it|proceed|please do"
_AGREEMENT = re.compile(rf"(?:please )?(?:{_YES})(?: (?:{_YES}|please))*(?: thanks| thank you)?")


@dataclass(frozen=True, slots=True)
class Offer:
    """What a chat will do, with no model call, if the user agrees to its last reply.

    Attributes:
        id: What `Chat.accept` takes. No other offer has it.
        plan: The steps, as the model wrote them.
    """

    id: str
    plan: str


def is_agreement(text: str) -> bool:
    """Whether a message can only mean yes. One with any other word, or a question mark, goes to the model."""
    return len(text) < 80 and bool(
        _AGREEMENT.fullmatch(" ".join(re.sub(r"[,.!]", " ", text.lower()).split()))
    )


@dataclass(slots=True)
class Offers:
    """The offer that one message of a chat may run, and the one that its reply makes.

    Attributes:
        standing: The plan of the last reply's offer, until it has been run.
        is_accepted: Whether this message is a yes to that, so that no model is asked first.
        made: The plan of this reply's.
        problem: Why the one in this reply was dropped.
        written: That offer with its tags, as its model is to be shown it again.
        question: The answer that it came with. It counts only if the user gets that very answer.
    """

    standing: str = ""
    is_accepted: bool = False
    made: str = ""
    problem: str = ""
    written: str = ""
    question: object = None

    @property
    def notes(self) -> list[Data]:
        """For the trace of a run that has ended."""
        dropped = self.problem and f"{self.problem}{self.written}"
        notes = (
            note("offer not run", self.standing),
            note("offer made", self.made),
            note("offer dropped", dropped),
        )
        return [each for each in notes if each["text"]]

    def first_plan(self) -> str | None:
        is_accepted, self.is_accepted = self.is_accepted, False
        return RUN_OFFER if is_accepted else None

    def note(self, reply: SplitReply, turn: Turn, workspace: Workspace) -> None:
        """Take in the latest reply, once its plan has ended."""
        self.made = self.problem = ""
        self.written, self.question = reply.written_offers * (turn.words is not None), turn.answer
        if reply.offers and turn.answered:
            self.problem = _problem(reply, workspace)
            self.made = "" if self.problem else plan_in(reply.offers[0] or "").strip("\n")


def _problem(reply: SplitReply, workspace: Workspace) -> str:
    if len(reply.offers) > 1:
        return "there were several, and a yes could mean any."
    if (text := reply.offers[0]) is None:
        return "it was never closed."
    if reply.plan.parser.symbols.endings + bool(reply.plan.streamed) > 1:
        return "its plan had several answers, and a yes could be to any."
    try:
        return "" if check_only(workspace, plan_in(text)).begun else "it had no step."
    except PlanError as error:
        return str(error)
