"""A turn whose reply may hold a plan, and the report on it that begins the next turn.

The report is written only when that next turn is taken, because showing results to a planner may expose it to
untrusted values, and a strategy may have them read by a joiner instead.
"""

from planstream.asking.compaction import BRIEF
from planstream.asking.conversation import Turn
from planstream.asking.messages import paragraphs
from planstream.asking.model_call import ask_for_plan
from planstream.asking.reply import PlanReply
from planstream.asking.tagged_reply import TaggedReply
from planstream.asking.words import CLOSING, OPENING, WordStream
from planstream.compiler.plan import Answer, Failed, Join, Plan
from planstream.compiler.prompts.grammar import next_line_grammar
from planstream.compiler.prompts.results import Checkpoint, Results, ResultsView
from planstream.compiler.runtime.dedupe import Follows
from planstream.compiler.text import cut
from planstream.models.protocol import Finish, Request, user_message
from planstream.runs.turns import REPLAN, TurnTaker
from planstream.scheduler.errors import PlanError
from planstream.scheduler.events import PlanText
from planstream.scheduler.node import Origin

NOTHING_RAN = (
    f"Nothing in that reply ran, and the user has not been answered. To make a call, write it between "
    f"{OPENING} and {CLOSING}. If you only meant to show it, reply again, and do not say that it was made."
)
IF_WORDS = "If that reply was meant as words for the user, end it with a sentence."
REPAIR = "Write a new plan for what remains. A call that has finished is not run again."
NO_MORE_PLANS = "No more tools can be called. Answer in words, and say so if something is missing."
LAST_REPLY = "This is your last reply. Answer in words, or with a plan that ends in answer(...)."
SHORTENED = "(Shortened to save room. A variable keeps its whole value, and join shows it again.)"


class PlanTurn(TurnTaker):
    """Takes a turn in a conversation of the "plan" style."""

    async def take(self, written: str | None) -> Turn:
        conversation, progress = self.conversation, self.conversation.progress
        progress.shown = progress.shown or Checkpoint.of(self.workspace)
        origin = await self._report(conversation.last)
        self.add_sent()
        if written:
            return await self._outcome(self._replay(written))
        if not conversation.tagged:
            return await self._outcome(await self._ask(PlanReply(self._new_plan()), origin))
        reply = self._tagged_reply()
        turn = await self._outcome(await self._ask(reply, origin))
        for plan in reply.discarded:
            await plan.outcome()
        if reply.claims and not progress.warned:
            progress.warned, conversation.last = True, turn
            conversation.tell(NOTHING_RAN)
            return await self.take(None)
        if reply.tagged and not reply.may_plan:
            return self.want_more(Turn(reply.text, ""), "")
        if isinstance(turn.error, PlanError) and not reply.tagged and not reply.steps:
            turn.reason += f"\n{IF_WORDS}"
        if turn.words is not None:
            reply.stream.close(turn.words)
            self.host.last_words = reply.stream.pieces if progress.after_join else []
            if progress.after_join and (replan := REPLAN.match(turn.words)):
                return self.want_more(Turn(turn.text, turn.words), turn.words[replan.end() :])
        return turn

    def _new_plan(self) -> Plan:
        follows: Follows = "join" if self.conversation.progress.after_join else "failure"
        return Plan(self.workspace, follows=follows, speculate=self.conversation.speculate)

    def _tagged_reply(self) -> TaggedReply:
        conversation, restore = self.conversation, self.workspace.bindings.saved()
        after_join = conversation.progress.after_join

        def start_over() -> Plan:
            restore()
            return self._new_plan()

        def is_answer(words: str) -> bool:
            turn = Turn() if conversation.task.output.is_text else self.accept_words(Turn(), words)
            return turn.answered and not isinstance(turn.answer, str)  # any calls would pass as text

        return TaggedReply(
            self._new_plan(),
            stream=WordStream(self.host.speaker()),
            start_over=start_over,
            is_answer=is_answer,
            after_join=after_join,
            may_plan=conversation.may_plan or not after_join,
        )

    async def _ask(self, reply: PlanReply, origin: Origin) -> PlanReply:
        conversation = self.conversation
        after_join = conversation.progress.after_join
        is_constrained = conversation.constrained and not after_join  # the grammar has no words and no tags
        grammar = (lambda: next_line_grammar(reply.plan.parser, self.tools)) if is_constrained else None
        role = "joiner" if after_join else conversation.role
        await ask_for_plan(
            self.workspace, self.model, Request(conversation.as_sent(), grammar), reply, origin, role
        )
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

    async def _outcome(self, reply: PlanReply) -> Turn:
        conversation = self.conversation
        turn = Turn(reply.text, reply.words, _author=reply.author)
        if turn.words is None:
            turn.plan = reply.plan_text
            conversation.add({"role": "assistant", "content": reply.as_message()})
        outcome = await reply.plan.outcome()
        reply.plan.drop_unset_variables()
        view = ResultsView(self.workspace)
        failures = view.failures(outcome) if isinstance(outcome, Failed) else ""
        if reply.error:  # no results are shown: the step that was to filter them may be the one that is wrong
            turn._malformed = reply.error
            return turn.fail(reply.error, f"{reply.error}\n{failures}".strip())
        if isinstance(outcome, Failed):
            turn._results = Join([])
            return turn.fail(outcome.error, failures)
        if isinstance(outcome, Answer):
            turn.untrusted = outcome.untrusted
            return self.accept(turn, outcome.value)
        if turn.words is not None:
            return self.accept_words(turn, turn.words)
        turn._results, turn.untrusted = outcome, view.is_untrusted(outcome, conversation.progress.shown)
        return turn

    async def _report(self, last: Turn) -> Origin:
        """Tell the planner what came of its last reply. Returns the calls whose results it is shown."""
        if not (last.error or last._results):
            return None
        conversation, progress = self.conversation, self.conversation.progress
        view, results = ResultsView(self.workspace, self.room), Results()
        if last._results:
            results = await view.results(last._results, progress.shown)
            progress.shown = Checkpoint.of(self.workspace)
        progress.after_join, new_writes = not last.error, view.writes(progress.told)
        progress.has_joined |= progress.after_join
        if last.error:
            writes, variables = view.writes(), self.workspace.bindings.shapes
            names = ", ".join(name if name.isidentifier() else f"${name}" for name in variables)
            rest = paragraphs(
                writes and f"These writes were started. An identical one is not made again:\n{writes}",
                names and f"These variables still have their values: {names:.2000}",
                f"{REPAIR} {self._replies_left()}",
            )
        else:
            rest = paragraphs(new_writes and f"Changes made:\n{new_writes}", self._replies_left())
        heading = "Results so far:" if last.error else "Results:"
        report = paragraphs(last.reason, results.text and f"{heading}\n{results.text}", rest)
        old = cut("\n".join(cut(line, BRIEF // 2) for line in results.text.split("\n")), 2 * BRIEF)
        brief = paragraphs(
            cut(last.reason, BRIEF),
            old and f"Results:\n{old}\n{SHORTENED}",
            new_writes and f"Changes made:\n{new_writes}",
        )
        conversation.respond(user_message(report, results.images), brief=brief, writes=new_writes)
        conversation.last = Turn()
        return results.origin

    def _replies_left(self) -> str:
        if self.conversation.progress.after_join and not self.conversation.may_plan:
            return NO_MORE_PLANS
        left = self.host.budget.model_calls_left
        return LAST_REPLY if left <= 1 else f"You have {left} replies left."
