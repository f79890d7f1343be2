"""A reply in a conversation of plans. Its words go to the user, and the lines of its plan to the compiler."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from planstream.asking.reply import TRAILING_CHARACTERS, PlanReply, TurnStep
from planstream.asking.requests import check_whole
from planstream.asking.splitter import CLOSING, OPENING, Piece, Splitter, State
from planstream.asking.untagged import calls_in, kind_of
from planstream.asking.words import WordStream, words_in
from planstream.compiler.read.reasoning import without_reasoning
from planstream.models.protocol import Finish


@dataclass(slots=True, kw_only=True)
class SplitReply(PlanReply):
    """One such reply.

    Attributes:
        is_answer: Whether some words are a typed answer, and so cannot be taken for calls.
        only_plans: Whether its model writes nothing but plans, which then need no tags.
        is_unclear: Whether it had no tags, and may have been meant either as a plan or as words.
    """

    stream: WordStream
    is_answer: Callable[[str], bool]
    after_join: bool = False
    only_plans: bool = False
    is_unclear: bool = False
    _splitter: Splitter = field(init=False)
    _before: str = ""  # the words before the plan
    _lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._splitter = Splitter(self.plan.parser.symbols.catalog.callables, only_plans=self.only_plans)

    @property
    def is_plan_text(self) -> bool:
        return self._splitter.is_tagged or not self.after_join

    @property
    def plan_text(self) -> str:
        return "".join(self._lines) if self._splitter.is_tagged else self.text

    def as_message(self) -> str:
        if not self._splitter.is_tagged:
            return PlanReply.as_message(self)
        return f"{self._before}\n{OPENING}\n{self.plan_text.strip()}\n{CLOSING}".lstrip()

    def read(self, text: str) -> bool:
        if self.plan.complete:
            self._trailing += len(text)
        else:
            self._pass_on(self._splitter.feed(text))
        return self._trailing > TRAILING_CHARACTERS

    def _pass_on(self, pieces: Iterable[Piece]) -> None:
        for kind, text in pieces:
            if kind == "words":
                self.stream.take(text)
            elif kind == "retract":
                self.stream.start_over()
            elif kind == "open":
                self._before = words_in(text)
                self.stream.close(self._before)
            elif kind == "line":
                self._lines.append(text)
                self.plan.feed(text)
            else:
                self.plan.close()
            if self.plan.complete:
                return

    def end(self, finish: Finish) -> None:
        has_no_plan = self._splitter.state in (State.CODE, State.WORDS) and not self.steps
        if has_no_plan and self.after_join:
            check_whole(finish)
        if not (finish.cut_off or self.plan.complete):
            self._pass_on(self._splitter.close())
            if has_no_plan:
                self._judge_whole()
        PlanReply.end(self, finish)
        if self._splitter.state is State.OVER and self.words is not None:  # the tags held no step
            self.words = self._before

    def _judge_whole(self) -> None:
        catalog, words = self.plan.parser.symbols.catalog, words_in(self.text)
        if (calls := calls_in(words, catalog, lists=not self.after_join)) and not self.is_answer(words):
            self.steps += [TurnStep(None, self.plan.add_native(*call)) for call in calls]
            return
        kind = "plan" if self.only_plans else kind_of(without_reasoning(self.text), catalog)
        if kind == "plan" and not self.after_join:
            self.plan.feed(self.text)
        else:
            self.is_unclear = kind != "words" and not self.is_answer(words)
