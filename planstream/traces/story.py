"""What a trace says of a run beyond its calls: who decided what, and what else shaped the run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from planstream.scheduler.events import Words

Data: TypeAlias = dict[str, Any]
NoteKind: TypeAlias = Literal[
    "offer made", "offer dropped", "offer run", "offer not run", "draft", "handover", "handoff", "prepare",
    "summary", "unanswered",
]  # fmt: skip


@dataclass(slots=True)
class Story:
    """Gathers those while a run goes on. All its scopes share one.

    Attributes:
        decided: The decisions of a run that has no journal, by call.
        stored: Gives those of a run that has one.
        sent: When the message was sent, on the run's clock: later for a draft, and earlier after a handoff.
        quoted: As `quotes.quoted_in` gives it, for text that the run took over from an earlier one.
    """

    decided: dict[str, list[Data]] = field(default_factory=dict)
    stored: Callable[[], dict[str, list[Data]]] = dict
    notes: list[Data] = field(default_factory=list)
    words: list[Words] = field(default_factory=list)
    sent: float = 0.0
    quoted: list[Any] = field(default_factory=list)


def note(kind: NoteKind, text: str = "") -> Data:
    return {"kind": kind, "text": text}


def decision(
    verdict: bool | str | Mapping[str, Any], asked: str | None, by: str, shown: Mapping[str, Any]
) -> Data:
    """`verdict` is a yes, a no, a reason to deny, `{"edits": arguments}` or `{"result": value}`."""
    about = {"asked": asked, "by": by}
    if isinstance(verdict, bool | str):
        reason = {"reason": verdict} if verdict and isinstance(verdict, str) else {}
        return {"verdict": "approved" if verdict is True else "denied", **about, **reason}
    if "result" in verdict:
        return {"verdict": "done", **about}
    after = {name: new for name, new in verdict["edits"].items() if name not in shown or shown[name] != new}
    edits = {"before": {name: shown.get(name) for name in after}, "after": after}
    return {"verdict": "edited", **about, **edits} if after else {"verdict": "approved", **about}
