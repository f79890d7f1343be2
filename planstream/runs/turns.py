"""One turn of a conversation: a model call, and what came of its reply.

This file holds what all turns share, and the turn in which nothing runs. `plan_turns` and `action_turns` add
the kinds whose replies make calls. Nowhere else does a reply become an answer, results or a failure.
"""

import re
from typing import Any

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.last_turn import notice_of_limits
from planstream.asking.messages import paragraphs
from planstream.asking.model_call import ask_for_text
from planstream.asking.notes import note_of, noted
from planstream.asking.tool_files import files_named
from planstream.asking.words import WordStream, words_in
from planstream.compiler.plan import Join
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.read.reasoning import without_reasoning
from planstream.models.profile import profile_of
from planstream.models.protocol import Message, Request, text_of, user_message
from planstream.runs.host import Answerer, ScopeHost
from planstream.scheduler.errors import LimitExceeded, ModelError, RunFailed
from planstream.workers.contracts.contract import Misfit

LAST_REPLY = "This is your last reply. Answer in words, or with a plan that ends in answer(...)."
_REPLAN = re.compile(r"\**REPLAN\b[*:\s]*")


class TurnTaker:
    """Takes the next turn of a conversation in a scope."""

    def __init__(self, host: ScopeHost, conversation: Conversation) -> None:
        self.host = host
        self.workspace = host.workspace
        self.conversation = conversation
        self.model = conversation.model or host.model
        self.room = profile_of(self.model).room(conversation.max_shown)
        offer = conversation.offer
        self.tools = offer.tools if offer else list(host.workspace.catalog.tools.values())
        if conversation.task.parts and self.tools and not conversation.reads:
            conversation.explain_files()

    @property
    def sent(self) -> list[str]:
        """What the user has added to this conversation's task while the run went on."""
        is_users = self.conversation.task is self.host.task and not self.workspace.outer
        return self.host.inbox.heard if is_users else []

    def add_sent(self) -> None:
        conversation, progress = self.conversation, self.conversation.progress
        for text in self.sent[progress.sent :]:
            conversation.respond(user_message(text))
            conversation.messages[-1] = noted(conversation.messages[-1], kind="turn")
            progress.sent += 1

    def as_sent(self) -> list[Message]:
        """The conversation with the files that it has just named, and any notice that a limit is near."""
        untrusted = self.workspace.trust.has_read
        for files in files_named(
            self.workspace, self.conversation.messages, untrusted=untrusted, room=self.room
        ):
            self.conversation.add(files)
        messages = self.conversation.as_sent()
        notice = (
            notice_of_limits(self.workspace, messages, self.model) if self.conversation.task.text else None
        )
        if notice and "room" not in note_of(notice) and text_of(messages[-1]).endswith(LAST_REPLY):
            return messages
        return [*messages, notice] if notice else messages

    def accept_words(self, turn: Turn, words: str) -> Turn:
        if not words.strip():
            if self.conversation.task.output.is_optional:
                return self.accept(turn, None)
            return turn.fail(ModelError(f"the {self.conversation.role}'s reply was empty."))
        return self.accept(turn, words, is_text=True)

    def accept(self, turn: Turn, value: Any, *, is_text: bool = False) -> Turn:
        """Make a value the turn's answer, if it is of the type that the task asks for."""
        output = self.conversation.task.output
        try:
            turn.answered, turn.answer = True, (output.of_reply if is_text else output.of_value)(value)
        except Misfit as misfit:
            turn.fail(RunFailed(output.complaint(misfit, quote=not turn.untrusted)))
        return turn


class WordsTurn(TurnTaker):
    """A turn whose reply is only words. Nothing in it runs, so its model may be given untrusted text."""

    async def take(self, sample: int | None) -> Turn:
        conversation = self.conversation
        if conversation.reads:
            return await self._read(conversation.reads._results or Join([]))
        self.add_sent()
        request = Request(self.as_sent(), sample=sample)
        text = await ask_for_text(self.workspace, conversation.role, self.model, request)
        words = without_reasoning(text)
        return self.accept_words(Turn(text, words, untrusted=self.workspace.trust.holds_text), words)

    async def _read(self, join: Join) -> Turn:
        conversation, task = self.conversation, self.conversation.task
        view = ResultsView(self.workspace, self.room, reader=True)
        results = await view.results(join)
        writes = view.writes(beside=results.text)
        changes = writes and f"Changes made:\n{writes}"
        report = paragraphs(task.text, *self.sent, f"Results:\n{results.text}", changes)
        # A model that is held to the answer's schema could not ask for another plan.
        may_replan = "REPLAN" in str(conversation.prompt) and profile_of(self.model).follows_rules
        asked = noted(task.message(report), brief=task.text)
        files = files_named(self.workspace, [asked], untrusted=results.untrusted, room=self.room)
        request = Request(
            [*conversation.as_sent()[:-1], asked, *files],
            schema=None if task.output.is_text or may_replan else task.output.schema,
        )
        # If other text is still withheld, a reader is yet to complete this answer.
        is_final = task.output.is_text and (results.untrusted or not self.workspace.trust.withheld)
        stream = WordStream(Answerer(self.host) if is_final else self.host.speaker())
        text = await ask_for_text(
            self.workspace, conversation.role, self.model, request, stream.feed, results.origin
        )
        turn, words = Turn(untrusted=results.untrusted), words_in(text)
        if replan := _REPLAN.match(words):  # if it has read what a planner may not, its words go no further
            reason = "" if results.untrusted else words[replan.end() :]
            said = reason and f" The joiner said: {reason}"
            error = LimitExceeded(f"no answer within Limits(replans={self.host.budget.replans}).{said}")
            return turn.fail(error, f"The results are not enough: {reason or 'more is needed'}")
        stream.close(words)
        if self.accept_words(turn, words).answered and results.untrusted:
            self.workspace.trust.read_withheld()
        return turn
