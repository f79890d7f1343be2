"""A turn whose reply may hold a plan, and the report on it that begins the next turn.

The report is written only when that next turn is taken, because showing results to a planner may expose it to
untrusted values, and a strategy may have them read by a joiner instead.
"""

from planstream.asking.compaction import BRIEF
from planstream.asking.conversation import Turn
from planstream.asking.messages import paragraphs
from planstream.asking.model_call import ask_for_plan
from planstream.asking.reply import PlanReply
from planstream.asking.split_reply import SplitReply
from planstream.asking.splitter import CLOSING, OPENING
from planstream.asking.words import Speaker, WordStream
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.grammar import next_line_grammar
from planstream.compiler.prompts.results import HELD_BACK, Checkpoint, Results, ResultsView
from planstream.compiler.runtime.refusals import is_excused
from planstream.compiler.runtime.trust import WITHHELD
from planstream.compiler.text import cut, without_tags
from planstream.models.protocol import Finish, Request, user_message
from planstream.runs.offers import RUN_OFFER, Offers
from planstream.runs.turns import LAST_REPLY, TurnTaker
from planstream.scheduler.errors import LimitExceeded, PlanError
from planstream.scheduler.events import PlanText
from planstream.scheduler.node import Origin
from planstream.traces.story import note

NOTHING_RAN = (
    f"Nothing in that reply ran, and the user has not been answered. If it was a plan, write it between "
    f"{OPENING} and {CLOSING}. If it was meant as words, say it again."
)
SAID = "The user has already been shown this start of the answer, so do not repeat it:"
OUT_OF_CALLS = "The plan stopped part way, at the run's limit of tool calls."
REPAIR = "Write a new plan for what remains."
RESTATE = "These writes were started. Leave out all that are done, or restate them all word for word"
SHORTENED = "(Shortened to save room. A variable keeps its whole value, and join shows it again.)"


class PlanTurn(TurnTaker):
    """Takes a turn in a conversation of the "plan" style."""

    async def take(self, written: str | None, *, is_heard: bool = True) -> Turn:
        conversation, progress = self.conversation, self.conversation.progress
        progress.shown = progress.shown or Checkpoint.of(self.workspace)
        origin = await self._report(conversation.last)
        self.add_sent()
        if written:
            turn = await self._outcome(self._replay(written), is_tagged=written == RUN_OFFER)
            turn.excused = True  # it was not the model that wrote it
            return turn
        turn = await self._outcome(reply := await self._ask(origin, is_heard=is_heard))
        if reply.is_unclear:
            conversation.last = turn
            conversation.tell(NOTHING_RAN)
            turn = await self._outcome(reply := await self._ask(origin, is_heard=is_heard))
        if turn.words is not None:
            reply.stream.close(turn.words)
            self.host.last_words = reply.stream.pieces if reply.after_join else []
        if offers := self._offers:
            offers.note(reply, turn, self.workspace)
        return turn

    @property
    def _offers(self) -> Offers | None:
        is_users = self.conversation.task is self.host.task and self.conversation.tagged
        return self.host.offers if is_users else None

    def _new_plan(self) -> Plan:
        conversation, offers = self.conversation, self._offers
        return Plan(
            self.workspace,
            follows=conversation.progress.follows,
            speculate=conversation.speculate,
            offer=offers.standing if offers else None,
        )

    async def _ask(self, origin: Origin, *, is_heard: bool) -> SplitReply:
        conversation = self.conversation
        after_join = conversation.progress.follows == "join"

        def is_answer(words: str) -> bool:
            turn = Turn() if conversation.task.output.is_text else self.accept_words(Turn(), words)
            return turn.answered and not isinstance(turn.answer, str)  # any calls would pass as text

        reply = SplitReply(
            self._new_plan(),
            stream=WordStream(self.host.speaker() if is_heard else Speaker()),
            speaker=self.host.speaker() if is_heard and conversation.task.output.is_text else Speaker(),
            is_answer=is_answer,
            may_offer=self._offers is not None,
            after_join=after_join and conversation.tagged,
            only_plans=not conversation.tagged,
        )
        is_constrained = conversation.constrained and not after_join  # the grammar has no words and no tags
        grammar = (lambda: next_line_grammar(reply.plan.parser, self.tools)) if is_constrained else None
        request = Request(self.as_sent(), grammar)
        role = "joiner" if after_join else conversation.role
        await ask_for_plan(self.workspace, self.model, request, reply, origin, role)
        return reply

    def _replay(self, text: str) -> PlanReply:
        driver, reply = self.host.driver, PlanReply(self._new_plan())
        driver.emit(PlanText(driver.now(), f"{self.workspace.namer.prefix}cache#1", text + "\n"))
        try:
            reply.take(text)
            reply.end(Finish())
        except PlanError as error:
            reply.error = error
        return reply

    async def _outcome(self, reply: PlanReply, *, is_tagged: bool = False) -> Turn:
        conversation = self.conversation
        turn = Turn(reply.text, reply.words, _author=reply.author)
        if turn.words is None:
            turn.plan = reply.plan_text
            written = f"{OPENING}\n{reply.text}\n{CLOSING}" if is_tagged else reply.as_message()
            conversation.add({"role": "assistant", "content": written})
        if self._offers and reply.plan.parser.has_taken_offer and reply.plan.has_passed:
            self.host.story.notes.append(note("offer run", self._offers.standing))
            self._offers.standing = ""
        try:
            outcome = await reply.plan.outcome()
        except LimitExceeded as error:
            if not (conversation.task is self.host.task and self.host.budget.allow_last_turn(error)):
                raise
            reply.plan.drop_unset_variables()
            turn._results, turn.excused = Join([]), True
            return turn.fail(error, OUT_OF_CALLS)
        reply.plan.drop_unset_variables()
        view = ResultsView(self.workspace)
        failures = view.failures(outcome) if isinstance(outcome, Failed) else ""
        if reply.error:  # no results are shown: the step that was to filter them may be the one that is wrong
            turn._malformed = reply.error
            return turn.fail(reply.error, f"{reply.error}\n{failures}".strip())
        if isinstance(outcome, Failed):
            turn._results = Join([])
            turn.excused = all(is_excused(node.error) for node, _ in outcome.failures)
            return turn.fail(outcome.error, paragraphs(failures, self._said_of(reply.plan)))
        if isinstance(outcome, Answer):
            if streamed := reply.plan.streamed:
                streamed.speak()
                turn._is_whole = streamed.failure is None
            turn.untrusted = outcome.untrusted
            return self.accept(turn, outcome.value)
        if turn.words is not None:
            return self.accept_words(turn, turn.words)
        turn._results, turn.untrusted = outcome, view.is_untrusted(outcome, conversation.progress.shown)
        return turn

    def _said_of(self, plan: Plan) -> str:
        """What the user has had of an answer that then failed."""
        if not (plan.streamed and plan.streamed.said.strip() and self.host.last_message):
            return ""
        is_marked = self.workspace.trust.is_marked(plan.streamed.origin_of_said)
        said = WITHHELD if is_marked else without_tags(cut(plan.streamed.said, 2 * BRIEF))
        return f"{SAID}\n{said}"

    async def _report(self, last: Turn) -> Origin:
        """Tell the planner what came of its last reply. Returns the calls whose results it is shown."""
        if not (last.error or last._results):
            return None
        conversation, progress = self.conversation, self.conversation.progress
        view, results = ResultsView(self.workspace, self.room), Results()
        if last._results:
            results = await view.results(last._results, progress.shown)
            progress.shown = Checkpoint.of(self.workspace)
        progress.follows = "failure" if last.error else "join"
        new_writes = view.writes(progress.told, beside=results.text)
        progress.has_joined |= not last.error
        if last.error:
            writes, variables = view.writes(), self.workspace.bindings.shapes
            names = ", ".join(name if name.isidentifier() else f"${name}" for name in variables)
            rest = paragraphs(
                writes and f"{RESTATE}:\n{writes}",
                names and f"These variables still have their values: {names:.2000}",
                "" if last.reason == OUT_OF_CALLS else f"{REPAIR} {self._replies_left()}",
            )
        else:
            held_back = HELD_BACK if last._results and last._results.held_back else ""
            rest = paragraphs(new_writes and f"Changes made:\n{new_writes}", held_back, self._replies_left())
        heading = "Results so far:" if last.error else "Results:"
        report = paragraphs(last.reason, results.text and f"{heading}\n{results.text}", rest)
        old = cut("\n".join(cut(line, BRIEF // 2) for line in results.text.split("\n")), 2 * BRIEF)
        brief = paragraphs(
            cut(last.reason, BRIEF),
            old and f"Results:\n{old}\n{SHORTENED}",
            new_writes and f"Changes made:\n{new_writes}",
        )
        conversation.respond(user_message(report), brief=brief, writes=new_writes)
        conversation.last = Turn()
        return results.origin

    def _replies_left(self) -> str:
        left = self.host.budget.model_calls_left
        return LAST_REPLY if left <= 1 else f"You have {left} replies left."
