"""The implementation of `Scope.plan`: a conversation of one turn, whose results are handed to the strategy as
text.
"""

from dataclasses import dataclass
from typing import Any

from planstream.asking.conversation import Conversation
from planstream.asking.messages import paragraphs
from planstream.asking.output import output_of
from planstream.asking.task import Task
from planstream.compiler.prompts.results import ResultsView
from planstream.compiler.runtime.trust import WITHHELD
from planstream.compiler.text import as_text
from planstream.models.profile import profile_of
from planstream.models.protocol import Message, Model
from planstream.runs.host import ScopeHost
from planstream.runs.plan_turns import PlanTurn
from planstream.scheduler.errors import PlanstreamError


@dataclass(frozen=True, slots=True)
class Planned:
    """The outcome of `Scope.plan`: the plan that a model wrote, and what running it gave.

    Attributes:
        text: What the planner wrote.
        answered: Whether it gave an answer, by `answer(...)` or by a reply with no step.
        answer: That answer.
        evidence: The results, failures and writes, as a model may read them. Untrusted text in it is veiled
            in any request to a model that chooses actions.
        error: What was wrong with the text, if it was no valid plan.
    """

    text: str
    answered: bool
    answer: Any
    evidence: str
    error: PlanstreamError | None


async def plan_once(host: ScopeHost, model: Model, messages: list[Message]) -> Planned:
    workspace = host.workspace
    conversation = Conversation(
        Task("", output=output_of(Any)), style="plan", role="planner", model=model, tagged=False
    )
    conversation.messages = messages
    turn = await PlanTurn(host, conversation).take(None, is_heard=False)
    if turn.words:
        return Planned(turn.text, True, turn.words, "", None)
    if turn.answered:
        if turn.untrusted:
            workspace.trust.hand_out({as_text(turn.answer): WITHHELD})
        return Planned(turn.text, True, turn.answer, as_text(turn.answer), None)
    if turn._results is None:
        return Planned(turn.text, False, None, "", turn.error)
    view = ResultsView(workspace, profile_of(model).room(), reader=True)
    results, writes = await view.results(turn._results), view.writes()
    workspace.after = [turn._author, results.origin]
    if results.untrusted:
        workspace.trust.hand_out(results.unveiled)
    evidence = paragraphs(results.text, turn.reason, writes and f"Changes made:\n{writes}")
    return Planned(turn.text, False, None, evidence, None)
