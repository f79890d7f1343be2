"""A reply in a conversation of plans: words for the user, a plan between tags, or words and then a plan.

    untagged --<plan>--> inside the tags --</plan>--> over

Until a tag comes, the text goes to the user as words. Unless it follows a join, it is also read as a plan
with no tags, whose reads start at once and whose writes wait for its end. If a tag then comes, or the reply
turns out to be words, that plan is discarded.

A reply from the journal arrives whole, and must come to the same. So text is taken in pieces that end at each
newline and each `>`, which are the only places where anything is decided.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from planstream.asking.reply import TRAILING_CHARACTERS, PlanReply, TurnStep
from planstream.asking.requests import check_whole
from planstream.asking.untagged import asks_a_question, calls_in, kind_of
from planstream.asking.words import CLOSING, LIKE_A_STEP, OPENING, WordStream, words_in
from planstream.compiler.plan import Plan
from planstream.compiler.read.reasoning import Reasoning, without_reasoning
from planstream.compiler.read.syntax import ends_in_string
from planstream.models.protocol import Finish, ToolUse
from planstream.scheduler.errors import PlanError

_PIECE = re.compile(r"[^\n>]*[\n>]|[^\n>]+")
_FENCE = re.compile(r"\s*(```+|~~~+)([^`]*)")
_CODE_SPAN = re.compile(r"(`+).*?\1")
_LIKE_A_CALL = re.compile(r"\s*(?:\Z|<\|?tool|<[\w|]*\Z)")
_STEP = re.compile(r"\s*(?:#|[\w.]+\(|[\w.\[\], ]+\+?=)")


@dataclass(slots=True, kw_only=True)
class TaggedReply(PlanReply):
    """The reader of one such reply.

    Attributes:
        start_over: Gives a fresh plan, with the variables as they were before this reply.
        is_answer: Whether some words are a typed answer, and so cannot be taken for calls.
        may_plan: If not, a plan in the reply is not run.
        discarded: The plans that were begun and given up. Their reads may still be running.
        claims: Whether its words hold a write that did not run, and ask nothing.
    """

    stream: WordStream
    start_over: Callable[[], Plan]
    is_answer: Callable[[str], bool]
    after_join: bool = False
    may_plan: bool = True
    discarded: list[Plan] = field(default_factory=list)
    claims: bool = False
    tagged: bool = False
    _reasoning: Reasoning = field(default_factory=Reasoning)
    _lines: list[str] = field(default_factory=list)  # before the tag, and then inside it
    _line: str = ""
    _before: str = ""  # the words before the tag
    _fence: str = ""
    _reads_untagged: bool = False
    _wrong: PlanError | None = None  # with the untagged plan, if that is what it is
    _closed: bool = False

    def __post_init__(self) -> None:
        self._reads_untagged = not self.after_join
        self.stream.hold = LIKE_A_STEP if self._reads_untagged else _LIKE_A_CALL

    @property
    def is_plan_text(self) -> bool:
        return self.tagged or not self.after_join

    @property
    def plan_text(self) -> str:
        return "".join([*self._lines, self._line]) if self.tagged else self.text

    def as_message(self) -> str:
        if not self.tagged:
            return PlanReply.as_message(self)
        return f"{self._before}\n{OPENING}\n{self.plan_text.strip()}\n{CLOSING}".lstrip()

    def take(self, chunk: str | ToolUse) -> bool:
        if isinstance(chunk, ToolUse) and ((self.format_1 and self.after_join) or not self.may_plan):
            return False
        return PlanReply.take(self, chunk)

    def read(self, text: str) -> bool:
        if self.format_1:
            return not self.after_join and PlanReply.read(self, text)
        for piece in _PIECE.findall(text):
            if self._closed or self.plan.complete:
                self._trailing += len(piece)
            elif self.tagged:
                self._read_inside(piece)
            else:
                self._read_untagged(piece)
        return self._trailing > TRAILING_CHARACTERS

    def _read_untagged(self, chunk: str) -> None:
        piece = chunk if self.plan.parser.begun else self._reasoning.feed(chunk)
        if self._reasoning.restarted and not self.plan.parser.begun:
            self._discard_plan()
            self._lines, self._line, self._fence = [], "", ""
        self._line += piece
        if self._line.endswith(OPENING) and self._opens_plan(before := self._line.removesuffix(OPENING)):
            self._before = words_in("".join([*self._lines, before]))
            self.stream.close(self._before)
            self._discard_plan()
            self.tagged, self._lines, self._line = True, [], ""
            return
        if self._reads_untagged and not self._wrong:
            try:
                self.plan.feed(chunk)
            except PlanError as error:
                self._wrong = error
        if self.plan.parser.begun:
            self.stream.mute()
        self.stream.feed(chunk)
        if self._line.endswith("\n"):
            if fence := _FENCE.fullmatch(self._line):
                self._fence = (
                    ("" if fence[1].startswith(self._fence) else self._fence) if self._fence else fence[1]
                )
            self._lines.append(self._line)
            self._line = ""

    def _opens_plan(self, before: str) -> bool:
        """Whether a tag after this start of a line is real, and not shown, quoted or a part of a step."""
        if self._reads_untagged and not self._wrong and self.plan.parser.mid_step:
            return False
        is_shown = bool(self._fence) or "`" in _CODE_SPAN.sub("", before)
        if not self.after_join and _STEP.match(before) and not is_shown:
            return False
        if is_shown and not self.plan.parser.begun:  # so are the steps that follow it
            self._reads_untagged = False
        return not is_shown and before.count('"') % 2 == 0

    def _read_inside(self, piece: str) -> None:
        self._line += piece
        if self._line.endswith(CLOSING) and not ends_in_string(self.plan_text.removesuffix(CLOSING)):
            self._line, self._closed = self._line.removesuffix(CLOSING), True
            self._feed_line()
            self.plan.close()
        elif self._line.endswith("\n"):
            self._feed_line()

    def _feed_line(self) -> None:
        line, self._line = self._line, ""
        if self._lines or line.strip():  # the plan's first line is line 1, wherever the tag stood
            self._lines.append(line)
            if self.may_plan:
                self.plan.feed(line)

    def _discard_plan(self) -> None:
        self.plan.abandon()
        self.discarded.append(self.plan)
        self.plan, self._wrong = self.start_over(), None
        self.plan.written_by(self.author)

    def end(self, finish: Finish) -> None:
        if self.after_join and not (self.tagged or self.steps):
            check_whole(finish)
        if self.tagged and not (self._closed or self.plan.complete or finish.cut_off):
            self._line = self._line.rstrip().removesuffix(CLOSING)
            self._feed_line()
        elif not (self.format_1 or self.tagged or self.steps or self.plan.complete or finish.cut_off):
            self._settle_untagged()
        if self._wrong:
            raise self._wrong
        PlanReply.end(self, finish)
        if self.format_1 and self.after_join:
            self.words = without_reasoning(self.text)
        elif self.tagged and self._closed and self.words is not None:  # the tags held no step
            self.words = self._before

    def _settle_untagged(self) -> None:
        catalog, words = self.plan.parser.symbols.catalog, words_in(self.text)
        calls = calls_in(words, catalog, lists=not self.after_join) if self.may_plan else []
        if calls and not self.is_answer(words):
            self._discard_plan()
            for name, arguments in calls:
                self.steps.append(TurnStep(None, self.plan.add_native(name, arguments)))
            return
        kind = kind_of(without_reasoning(self.text), catalog) if self._reads_untagged else "words"
        if kind == "prose" and not (self.is_answer(words) or asks_a_question(words)):
            self.plan.close()  # which refuses a call that was written as JSON among the words
        elif kind != "plan":
            self._discard_plan()
            self.claims = kind == "claim"
