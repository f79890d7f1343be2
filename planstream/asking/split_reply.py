"""A reply in a conversation of plans. Its words go to the user, and the lines of its plan to the compiler."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from planstream.asking.reply import TRAILING_CHARACTERS, PlanReply, TurnStep
from planstream.asking.requests import check_whole
from planstream.asking.splitter import CLOSING, OFFER, OFFER_END, OPENING, Piece, Splitter, State
from planstream.asking.untagged import calls_in, kind_of
from planstream.asking.words import Speaker, WordStream, words_in
from planstream.compiler.read.reasoning import without_reasoning
from planstream.models.protocol import Finish
from planstream.scheduler.errors import PlanError, RunFailed


@dataclass(slots=True, kw_only=True)
class SplitReply(PlanReply):
    """One such reply.

    Attributes:
        speaker: Is given the answer that its plan streams.
        is_answer: Whether some words are a typed answer, and so cannot be taken for calls.
        only_plans: Whether its model writes nothing but plans, which then need no tags.
        is_unclear: Whether it had no tags, and may have been meant either as a plan or as words.
    """

    stream: WordStream
    speaker: Speaker
    is_answer: Callable[[str], bool]
    after_join: bool = False
    only_plans: bool = False
    may_offer: bool = False
    is_unclear: bool = False
    _wrong: PlanError | None = None  # the rest of the plan is still read, so that its model is shown it whole
    _splitter: Splitter = field(init=False)
    _before: str = ""  # the words before the plan
    _lines: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        parser = self.plan.parser
        self._splitter = Splitter(
            parser.symbols.catalog.callables,
            only_plans=self.only_plans,
            may_offer=self.may_offer,
            may_answer_at=lambda indent: not self._wrong and parser.may_answer_at(indent),
        )

    @property
    def text(self) -> str:
        return "".join(self._splitter.kept if self._splitter.offers else self._pieces)

    @property
    def offers(self) -> list[str | None]:
        """The text of each, or None for one that was never closed."""
        offers = self._splitter.offers
        return [*offers[:-1], None] if self._splitter.is_offering else [*offers]

    @property
    def written_offers(self) -> str:
        return "".join(f"\n{OFFER}{offer}{OFFER_END}" for offer in self._splitter.offers)

    @property
    def stands(self) -> bool:
        splitter = self._splitter
        return self.plan.complete or (splitter.is_offering and splitter.state is State.WORDS)

    @property
    def is_plan_text(self) -> bool:
        return self._splitter.is_tagged or not self.after_join

    @property
    def plan_text(self) -> str:
        if not self._splitter.is_tagged:
            return self.text
        answer = self._splitter.answer
        return "".join(self._lines) + (answer.as_written if answer else "")

    def as_message(self) -> str:
        if not self._splitter.is_tagged:
            return PlanReply.as_message(self)
        return f"{self._before}\n{OPENING}\n{self.plan_text.strip()}\n{CLOSING}{self.written_offers}".lstrip()

    def read(self, text: str) -> bool:
        splitter, streamed = self._splitter, self.plan.streamed
        was_over = splitter.state is State.OVER or (
            self.plan.complete and not (streamed and streamed.is_open)
        )
        self._trailing += len(text) if was_over and not splitter.is_offering else 0
        self._pass_on(splitter.feed(text))
        if streamed and (streamed.failure or (streamed.is_open and not streamed.is_wanted)):
            return True
        if self._wrong and splitter.state is State.OVER:
            return True
        return self._trailing > TRAILING_CHARACTERS and not splitter.is_offering

    def _pass_on(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if piece.kind == "line" and not self.plan.complete:
                self._lines.append(piece.text)
            try:
                if not self._wrong:
                    self._act_on(piece)
            except PlanError as error:
                if not self._splitter.is_tagged:
                    raise
                self._wrong = error

    def _act_on(self, piece: Piece) -> None:
        plan = self.plan
        match piece.kind:
            case "words":
                self.stream.take(piece.text)
            case "retract":
                self.stream.start_over()
            case "open":
                self._before = words_in(piece.text)
                self.stream.close(self._before)
            case "line":
                plan.feed(piece.text)
            case "answer":
                plan.open_answer(piece.text, self.speaker.say)
            case "part":
                plan.add_to_answer(piece.text)
            case "answered":
                plan.add_to_answer(None)
            case "wrong" if plan.streamed:
                plan.streamed.fail(RunFailed(piece.text))
            case _:
                plan.close()

    def end(self, finish: Finish) -> None:
        if self.stands:  # only what followed it can have been cut off
            finish = dataclasses.replace(finish, cut_off=False)
        has_no_plan = self._splitter.state in (State.CODE, State.WORDS) and not self.steps
        if has_no_plan and self.after_join:
            check_whole(finish)
        if not (finish.cut_off or self.plan.complete):
            self._pass_on(self._splitter.close())
            if has_no_plan:
                self._judge_whole()
        if self._wrong:
            self.finish = finish
            raise self._wrong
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
