"""Splits a streaming reply into words for the user, the lines of a plan, and an offer. It does no I/O.

    state    the text is                       until
    CODE     held, as it may be only code      prose (WORDS), or <plan> (PLAN)
    WORDS    passed on as words                <plan> (PLAN)
    PLAN     passed on as lines of a plan      </plan> (OVER), or answer( and a triple quote (ANSWER)
    ANSWER   passed on as parts of an answer   the call's closing bracket (PLAN)
    OVER     dropped

In a chat, <on_yes> interrupts any state but ANSWER. The text up to </on_yes> is an offer, and the rest of the
reply is read as if that had not been there.

A reply that ends in CODE or WORDS has run nothing, and `untagged.py` then judges it whole. A model that
writes nothing but plans needs no tag, so for it the first step also leads to PLAN.

A reply from the journal arrives whole, and must come to the same. So text is taken in parts that end at each
newline and each `>`, and begin at each `<`, which are the only places where a plan or an offer can begin or
end.
"""

import enum
import re
from collections.abc import Callable, Collection, Iterator
from typing import Literal, NamedTuple

from planstream.compiler.read.answers import MAY_OPEN, OPENER, AnswerReader
from planstream.compiler.read.reader import Reader
from planstream.compiler.read.reasoning import Reasoning
from planstream.compiler.read.syntax import ends_in_string
from planstream.compiler.source import Line
from planstream.scheduler.errors import PlanError

OPENING, CLOSING = "<plan>", "</plan>"
OFFER, OFFER_END = "<on_yes>", "</on_yes>"
FENCE = re.compile(r"\s*(```+|~~~+)([^`]*)")
ASIDE = re.compile(r"\s*\**(?:Plan|Thought)(?: \d+)?\**:")

_PART = re.compile(r"<?[^\n<>]*[\n>]|<[^\n<>]*|[^\n<>]+")
_CODE_SPAN = re.compile(r"(`+).*?\1")
_STEP = re.compile(r"\s*(?:#|[\w.]+\(|[\w.\[\], ]+\+?=)")
_SENTENCE = re.compile(r"[A-Z]\w* [A-Za-z]")
_LONGEST_START = 200  # characters of a line, by when it is plain whether it is a step
_MAY_BE_A_STEP = re.compile(
    r"\s*(?:[-*•>$]+\s*|\d+(?:[.):]\s*|\Z)|Step(?: \d*:?\s*)?)?"
    r"(?:\Z|[`~#<\[{]|(?:if|for|while|try|def|import|from|assert)\b|[a-z_][\w.-]*\s*(?:\Z|[(=,\[+]))"
)


class State(enum.Enum):
    CODE = enum.auto()
    WORDS = enum.auto()
    PLAN = enum.auto()
    ANSWER = enum.auto()
    OVER = enum.auto()


class Piece(NamedTuple):
    """Some "words", a "line" of the plan, or a turn that the reply has taken.

    "retract" says that the words so far were reasoning. "open" has all the words before the plan.
    "answer" has the start of a streamed answer, each "part" some text or a `Field` of it, and "answered"
    follows the last. "wrong" says why it cannot be read on.
    """

    kind: Literal["words", "retract", "open", "line", "end", "answer", "part", "answered", "wrong"]
    text: str = ""


class Splitter:
    """The reader of one reply.

    Args:
        callables: The names of the tools, by which a step is told from prose.
        only_plans: Whether its model writes nothing but plans.
        may_offer: Whether it is a reply in a chat.
        may_answer_at: Whether the plan so far is ended by an answer that has this indent.

    Attributes:
        kept: The reply so far, without its offers.
        offers: The text of each. One that has not been closed is `is_offering`.
    """

    def __init__(
        self,
        callables: Collection[str],
        *,
        only_plans: bool = False,
        may_offer: bool = False,
        may_answer_at: Callable[[str], bool] = lambda indent: False,
    ) -> None:
        self._may_offer, self._may_answer_at = may_offer, may_answer_at
        self.answer: AnswerReader | None = None
        self.is_offering = False
        self._tag = ""  # what may be the start of an offer's
        self._callables = callables
        self._only_plans = only_plans
        self._reasoning = Reasoning()
        self.kept: list[str] = []
        self.is_tagged = False
        self._start_over()

    def _start_over(self) -> None:
        self.state = State.CODE
        self.offers: list[str] = []
        self._reader = Reader(self._callables)
        self._lines: list[str] = []  # before the plan, and then inside it
        self._line = self._held = self._fence = ""
        self._in_long_string = False

    def feed(self, text: str) -> Iterator[Piece]:
        parts, self._tag = _PART.findall(self._tag + text), ""
        for number, part in enumerate(parts, 1):
            if self.is_offering:
                self._in_offer(part)
            elif part == OFFER and self._may_offer_here():
                if self.state is State.PLAN:  # its closing tag was left out
                    yield from self._end_plan()
                self.is_offering, self.offers = True, [*self.offers, ""]
            elif number == len(parts) and OFFER.startswith(part) and self._may_offer_here():
                self._tag = part
            else:
                yield from self._take(part)

    def close(self) -> Iterator[Piece]:
        """The reply has ended well, so its last line is whole."""
        yield from self._take(self._tag) if self._tag else ()
        if self.state is State.PLAN:
            yield from self._end_plan_line(self._line.rstrip().removesuffix(CLOSING))

    def _take(self, part: str) -> Iterator[Piece]:
        self.kept.append(part)
        if self.state is State.PLAN:
            yield from self._in_plan(part)
        elif self.state is State.ANSWER:
            yield from self._in_answer(part)
        elif self.state is not State.OVER:
            yield from self._before_plan(part)

    def _may_offer_here(self) -> bool:
        if not self._may_offer or self.state is State.ANSWER or self._reasoning.is_inside:
            return False
        if self.state is State.PLAN:
            return not self._line.strip() and not ends_in_string("".join(self._lines))
        return self.state is State.OVER or self._is_tag_after(self._line)

    def _in_offer(self, part: str) -> None:
        self.offers[-1] = text = self.offers[-1] + part
        if text.endswith(OFFER_END) and not ends_in_string(text):
            self.is_offering, self.offers[-1] = False, text.removesuffix(OFFER_END)

    def _before_plan(self, raw: str) -> Iterator[Piece]:
        part = self._reasoning.feed(raw)
        if self._reasoning.restarted:
            self._start_over()
            yield Piece("retract")
        self._line += part
        self._held += part
        if self._line.endswith(OPENING) and self._is_tag_after(self._line.removesuffix(OPENING)):
            yield self._open("".join([*self._lines, self._line.removesuffix(OPENING)]), is_tagged=True)
            return
        is_code = (self.state is State.CODE or self._only_plans) and self._is_code(part)
        if self._only_plans and self._reader.begun:
            yield self._open("", is_tagged=False)
            yield from self._end_plan_line("".join(self.kept))
            return
        if not (is_code and self.state is State.CODE):
            self.state, words, self._held = State.WORDS, self._held, ""
            yield Piece("words", words)
        if self._line.endswith("\n"):
            self._end_line()

    def _is_code(self, part: str) -> bool:
        """Whether the current line is, or may yet be, something other than prose."""
        was_mid_step, start = self._reader.mid_step, self._line[:_LONGEST_START]
        try:
            has_step = any(isinstance(found, Line) for found in list(self._reader.feed(part)))
        except PlanError:
            return False
        if has_step or was_mid_step or self._reader.mid_step or ASIDE.match(start):
            return True
        if self._line.endswith("\n"):
            return start.lstrip()[:1] in ("", "#") or bool(FENCE.fullmatch(self._line))
        label = start.lstrip(" *")[:6]
        is_labelled = any(word.startswith(label[: len(word)]) for word in ("Action", "Plan", "Thought"))
        follows_step = self._reader.begun and not _SENTENCE.match(start)
        return follows_step or is_labelled or bool(_MAY_BE_A_STEP.match(start))

    def _end_line(self) -> None:
        if fence := FENCE.fullmatch(self._line):
            closes = self._fence and fence[1].startswith(self._fence)
            self._fence = "" if closes else self._fence or fence[1]
        self._in_long_string ^= (self._line.count('"""') + self._line.count("'''")) % 2 == 1
        self._lines.append(self._line)
        self._line = ""
        if self._only_plans:  # any line may be its first step
            self.state = State.CODE

    def _is_tag_after(self, before: str) -> bool:
        """Whether an opening tag after this start of a line is not shown, quoted or a part of a step."""
        if self._fence or self._in_long_string:
            return False
        return not ("`" in _CODE_SPAN.sub("", before) or before.count('"') % 2 or _STEP.match(before))

    def _open(self, words: str, *, is_tagged: bool) -> Piece:
        self.state, self.is_tagged, self._lines, self._line = State.PLAN, is_tagged, [], ""
        return Piece("open", words)

    def _in_plan(self, part: str) -> Iterator[Piece]:
        self._line += part
        tag = CLOSING if self.is_tagged else OPENING
        opener = OPENER.match(self._line) if self.is_tagged else None
        if opener and self._may_answer_at(opener[1]):
            rest, self._line = self._line[opener.end() :], ""
            self.state, self.answer = State.ANSWER, AnswerReader(opener)
            yield Piece("answer", opener[0])
            yield from self._in_answer(rest)
        elif self._line.endswith(tag) and not ends_in_string("".join([*self._lines, self._line])):
            if not self.is_tagged:
                raise PlanError("plan line 1: there are steps outside the tags. Write the plan once.")
            yield from self._end_plan()
        elif self._line.endswith("\n") and not MAY_OPEN.fullmatch(self._line):
            yield from self._end_plan_line(self._line)

    def _in_answer(self, text: str) -> Iterator[Piece]:
        assert self.answer is not None
        try:
            for part in self.answer.feed(text):
                yield Piece("part", part)
        except ValueError as error:
            self.state = State.OVER
            yield Piece("wrong", str(error))
        if self.answer.is_over:
            self.state = State.PLAN
            yield Piece("answered")
            yield from self._in_plan(self.answer.unread)

    def _end_plan(self) -> Iterator[Piece]:
        yield from self._end_plan_line(self._line.removesuffix(CLOSING))
        self.state = State.OVER
        yield Piece("end")

    def _end_plan_line(self, line: str) -> Iterator[Piece]:
        self._line = ""
        if self._lines or line.strip():  # the plan's first line is line 1, wherever the tag stood
            self._lines.append(line)
            yield Piece("line", line)
