"""The interface that strategies are written against.

Through a `Scope`, a strategy adds calls, plans and branches to a run, and awaits them.
"""

from __future__ import annotations

import dataclasses
import difflib
import functools
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, overload

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.last_turn import LAST_TURN, notice_of_limits
from planstream.asking.messages import compose, paragraphs
from planstream.asking.model_call import ACTING_ROLES, OnText, ask_for_value, kept_with
from planstream.asking.output import OutputType, output_of
from planstream.asking.plan_cache import PlanCache
from planstream.asking.task import Task
from planstream.asking.tool_files import files_named
from planstream.asking.tool_offer import ToolOffer
from planstream.asking.words import by_line
from planstream.compiler.plan import Join, Plan
from planstream.compiler.prompts.language import describe_tools, language
from planstream.compiler.runtime.cluster import fetched
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.repeats import adopt
from planstream.compiler.runtime.rules import Ruling
from planstream.compiler.runtime.trust import Cleared, Marked
from planstream.models.profile import profile_of
from planstream.models.protocol import Message, Model, Request
from planstream.runs.action_turns import ActionTurn
from planstream.runs.branches import Branch, FunctionCall, failure_of
from planstream.runs.host import ScopeHost
from planstream.runs.performing import perform
from planstream.runs.plan_turns import PlanTurn
from planstream.runs.planned import Planned, plan_once
from planstream.runs.recall import Recall
from planstream.runs.turns import WordsTurn
from planstream.scheduler.events import Replanning
from planstream.scheduler.limits import Budget, Limits
from planstream.scheduler.node import DONE
from planstream.traces.trees import Found
from planstream.workers.tool import AnyTool

T = TypeVar("T")
Rule: TypeAlias = Callable[[AnyTool, Mapping[str, Any]], str | None]
"""Is given a call's tool and arguments, and returns None to let it start, or a reason why not."""

_OPTIONS = {"plan": "model", "ask": "model role sample check on_text on_line turns output_type"}


class Strategy(Protocol):
    """An async function that does a task by adding nodes to a scope, and returns the answer."""

    async def __call__(self, scope: Scope, task: Task, /) -> Any: ...


class Scope:
    """A strategy's handle on a run, or on a part of one.

    Through it the strategy asks models and calls tools.

    Await one thing at a time on it, and `start` a branch for each other thing.

    Attributes:
        deps: What the run was given as `deps`.
        run_id: The run's name.
        name: That of its branch. The outermost scope's is empty.
    """

    def __init__(self, host: ScopeHost) -> None:
        self._host = host
        self._workspace = host.workspace
        self.deps = host.deps
        self.run_id = host.run_id
        self.name = host.workspace.namer.prefix.removesuffix("/")

    @property
    def model(self) -> Model:
        """The model of each role that is not given its own."""
        return self._host.model

    @property
    def tools(self) -> Mapping[str, AnyTool]:
        return self._workspace.catalog.tools

    @property
    def replans(self) -> int:
        """How many repairs in a row a strategy may make: the least `Limits.replans` in force."""
        return self._host.budget.replans

    @property
    def limits(self) -> Limits:
        """This scope's own. Those of the scopes outside it hold too."""
        return self._host.budget.limits

    @property
    def is_near_limit(self) -> bool:
        """Whether its limits leave room for a model to answer, but not to act first."""
        notice = notice_of_limits(self._workspace, [], self.model) if self._workspace.calls else None
        return notice is not None and notice["content"] == LAST_TURN

    def allow_last_turn(self, error: Exception) -> bool:
        """Whether a model may still answer after this error. It may, once, after the limit of tool calls."""
        return self._host.budget.allow_last_turn(error)

    def extract_with(self, model: Model | None) -> None:
        """Have this model serve `extract(...)` and `LLM[...]` from now on. None changes nothing."""
        self._host.extractor = model or self._host.extractor

    def offer(self, task: Task, most: int, model: Model | None = None) -> ToolOffer:
        """The `most` tools that best match the task, as `tools`. Its `more(words)` adds others."""
        cap = profile_of(model or self.model).most_tools
        return ToolOffer(self._workspace.catalog, task, min(most, cap or most))

    def language(self, *, tagged: bool = True, example: bool = True) -> str:
        """The built-in prompt that teaches plans, for a `Conversation` with the same `tagged`."""
        untrusted, gates = self._workspace.catalog.may_be_untrusted, self._workspace.trust.gates
        replies = self.limits.model_calls
        offers = tagged and self._host.offers is not None
        return language(
            tagged=tagged, replies=replies, example=example, untrusted=untrusted, gates=gates, offers=offers
        )

    def describe_tools(self, tools: Iterable[AnyTool] | None = None, *, brief: bool = False) -> str:
        """These tools, or all of its own, as a prompt lists them. If `brief`, with a line on each."""
        return describe_tools(self.tools.values() if tools is None else tools, brief=brief)

    def use_cache(self, cache: PlanCache | None, conversation: Conversation) -> Recall:
        """Look up the first plan of a conversation. `take_plan()` gives it, and `note` learns from a turn."""
        return Recall(cache, self._host, conversation)

    def remember(self, key: str, value: T) -> T:
        """For a choice that may come out otherwise on a resume: the JSON value that was stored first."""
        first: T = self._workspace.journal.decide(self._workspace.namer.prefix + key, value)
        return first

    def share_reads(self) -> None:
        """Have equal reads run once across all the branches below this scope, none of which may write."""
        self._workspace.part(Reads).shared = {}

    def add_search(self, found: Found[Any]) -> None:
        """Put what a search found in `Result.searches` and in the trace."""
        self._host.searches.append(found)

    async def turn(
        self, conversation: Conversation, *, sample: int | None = None, written: str | None = None
    ) -> Turn:
        """Send a conversation, and run the plan or the calls in the reply while it streams.

        Args:
            sample: Which of several independent samples this is.
            written: A plan that stands for the reply, so that no model is asked.
        """
        host = self._host
        if conversation.task is host.task and not conversation.reads:
            host.messages, host.progress = conversation.messages, conversation.progress
        if conversation.task is not host.task or host.workspace.outer:
            return await self._take(conversation, sample, written)
        if host.offers and conversation.style == "plan":
            written = host.offers.first_plan() or written
        while True:  # an answer or a failure does not stand if the user has spoken meanwhile
            host.inbox.begin_turn()
            turn = await self._take(conversation, sample, None if host.inbox.heard else written)
            is_outdated = host.inbox.end_turn() and (turn.answered or turn.error)
            if not is_outdated or conversation.style == "words":
                return turn
            if turn.answered and turn.plan:
                turn._results = Join([])

    async def _take(self, conversation: Conversation, sample: int | None, written: str | None) -> Turn:
        self._host.ask_about(conversation.style, conversation.task)
        self._workspace.why = _why(conversation.reads or conversation.last)
        if conversation.style == "plan":
            turn = await PlanTurn(self._host, conversation).take(written)
            if turn._author and turn.words is None and conversation.messages[-1]["role"] == "assistant":
                conversation.messages[-1] |= kept_with(self._workspace)
        else:
            taker = WordsTurn if conversation.style == "words" else ActionTurn
            turn = await taker(self._host, conversation).take(sample)
        conversation.last, turn._kept = turn, kept_with(self._workspace, turn.text)
        return conversation.last

    async def call(self, tool: str, /, **arguments: Any) -> Any:
        """Call a tool. Raises `PlanError` if the call is wrong, and `RunFailed` if it fails."""
        after = Cleared([self._workspace.after])
        plan = Plan(
            self._workspace,
            follows="observation",
            after=Marked([after]) if self._workspace.trust.holds_text else after,
        )
        try:
            call = plan.add_native(tool, arguments).calls[-1]
        finally:
            plan.close()
        await plan.outcome()
        self._workspace.after = call.name
        if call.name in self._workspace.trust.marked:
            self._workspace.trust.see_text()
        if call.state != DONE:
            raise failure_of(call)
        return await fetched(call.value) if self._workspace.catalog.has_cluster else call.value

    async def compute(self, name: str, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """Call a function of your own as a node, a sync one on a thread. Raises `RunFailed` if it fails."""
        call = FunctionCall(self._workspace, name, functools.partial(function, *arguments), self._host.room)
        await self._host.driver.wait(self._workspace.add_call(call))
        self._workspace.after = call.name
        if call.state != DONE:
            raise failure_of(call)
        return call.value

    @overload
    async def ask(self, prompt: str, /, **options: Any) -> str: ...
    @overload
    async def ask(self, prompt: str, output_type: type[T], /, **options: Any) -> T: ...
    @overload
    async def ask(self, prompt: str, output_type: OutputType, /, **options: Any) -> Any: ...
    async def ask(
        self,
        prompt: str,
        output_type: Any = str,
        /,
        *,
        role: str = "model",
        model: Model | None = None,
        sample: int | None = None,
        check: Callable[[Any], object] | None = None,
        on_text: OnText | None = None,
        on_line: OnText | None = None,
        turns: Sequence[Message] = (),
        **sections: Any,
    ) -> Any:
        """Ask a model that has no tools. Raises `ModelError` after two replies of no use.

        Args:
            prompt: The system prompt.
            role: Names the node.
            sample: Which of several independent samples this is.
            check: Raises `ValueError` to send a reply back, with the reason.
            on_text: Gets the reply as it streams, and may return True to end it there.
            on_line: In place of that, gets each line of it that is not reasoning.
            turns: Messages that follow the sections, to go on with a conversation.
            sections: What the model reads, each under its name.
        """
        model, task = model or self.model, self._host.task
        self._host.ask_about("words", prompt, *sections.values())
        output = task.output if task and output_type == task.output.annotation else output_of(output_type)
        wanted = "" if output.is_text else f"Reply with JSON alone, of this type: {output.written}"
        messages = self._compose(
            "ask", paragraphs(prompt, wanted), sections, model, acts=role in ACTING_ROLES
        )
        request = Request(
            [*messages, *turns], schema=None if output.is_text else output.schema, sample=sample
        )
        feed = by_line(on_line) if on_line else None
        value = await ask_for_value(self._workspace, role, model, request, output, check, feed or on_text)
        if feed:
            feed("\n")
        return value

    async def plan(
        self, prompt: str | None = None, /, *, model: Model | None = None, **sections: Any
    ) -> Planned:
        """Have a model write a plan, in any dialect, whose calls start as it streams."""
        model = model or self.model
        self._host.ask_about("plan", prompt, *sections.values())
        prompt = self.language(tagged=False) if prompt is None else prompt
        system = paragraphs(prompt, f"Tools:\n{self.describe_tools()}")
        system = paragraphs(system, self._host.task.how_to_pass_files() if self._host.task else "")
        return await plan_once(self._host, model, self._compose("plan", system, sections, model, acts=True))

    def start(
        self,
        name: str,
        work: Callable[..., Awaitable[T]],
        /,
        *arguments: Any,
        model: Model | None = None,
        tools: Iterable[str] | None = None,
        inputs: Mapping[str, Branch[Any]] | None = None,
        rule: Rule | None = None,
        redoes: Sequence[Branch[Any]] = (),
        limits: Limits | None = None,
    ) -> Branch[T]:
        """Start `work(scope, *arguments)` in a scope of its own. It is cancelled if this scope ends first.

        Args:
            name: Begins the names of its nodes.
            model: Its `Scope.model`.
            tools: The names of the only tools that it has.
            inputs: Finished branches whose values are variables of its plans.
            rule: Given each call's tool and arguments first. A reason that it returns fails the call.
            redoes: Earlier branches, none of whose writes it will repeat.
            limits: Bounds of its own, inside the run's.
        """
        workspace, budget = self._workspace, self._host.budget
        catalog = workspace.catalog if tools is None else workspace.catalog.only(tools)
        child = self._host.child(
            workspace.namer.variable(name), catalog, Budget(limits, budget) if limits else budget
        )
        child.own_model = model or child.own_model
        child.workspace.bindings.define(child.task.variables if child.task else {})
        adopt(child.workspace, redone=[branch.workspace for branch in redoes])
        for variable, branch in (inputs or {}).items():
            branch.define_in(child.workspace, variable)
        if rule:
            child.workspace.add_stage(Ruling(lambda call: rule(call.callee, call.checked or {})))
        main = functools.partial(work, Scope(child), *arguments)
        return Branch(child.workspace, functools.partial(child.with_deadline, main) if limits else main)

    def nested(self, name: str, strategy: Strategy, task: Task, **options: Any) -> Branch[Any]:
        """Start a strategy on a task, one level deeper. It takes the options of `start`."""
        if not callable(strategy):
            raise TypeError(
                f"nested() takes a strategy, such as planstream.strategies.ReAct(), not {strategy!r}"
            )
        options.setdefault("limits", dataclasses.replace(self._host.budget.limits, seconds=None))
        return self.start(name, lambda scope: perform(scope._host, scope, strategy, task), **options)

    async def wait(self, branches: Iterable[Branch[Any]]) -> None:
        """Return once all have ended. A failure stays in its branch, but the run's limits raise."""
        branches = list(branches)
        await self._host.driver.wait(*(branch.node for branch in branches))
        self._heard_from(branches)

    async def all(self, branches: Iterable[Branch[T]]) -> list[T]:
        """Their values, once all have ended. Raises the error of the first in the list that failed."""
        await self.wait(branches := list(branches))
        return [branch.value for branch in branches]

    async def first(self, branches: Iterable[Branch[T]]) -> Branch[T]:
        """One that has ended, as soon as any has. The others go on."""
        if not (branches := list(branches)):
            raise ValueError("first() needs at least one branch")
        journal, key = self._workspace.journal, self._workspace.namer.numbered("<first>")
        branches = [branch for branch in branches if branch.name == journal.recall(key)] or branches
        await self._host.driver.wait(*(branch.node for branch in branches), only_one=True)
        ended = next(branch for branch in branches if branch.ended)
        journal.decide(key, ended.name)
        self._heard_from([ended])
        return ended

    def say(self, text: str) -> None:
        """Stream some of the answer, ahead of returning it. Only the outermost scope is heard."""
        self._host.answerer.say(text)

    def replanning(self, reason: str) -> None:
        """Tell the run's listeners that another plan follows."""
        self._host.driver.emit(Replanning(self._host.driver.now(), reason))

    def _compose(
        self, method: str, prompt: str, sections: Mapping[str, Any], model: Model, *, acts: bool
    ) -> list[Message]:
        """Any other keyword is a section, so a misspelt option would otherwise pass unnoticed."""
        for name in sections:
            for meant in difflib.get_close_matches(name, _OPTIONS[method].split(), 1, 0.8):
                fix = "Give the type by position." if meant == "output_type" else f"Did you mean {meant!r}?"
                warnings.warn(f"{method}() has no option {name!r}, and sends it as text. {fix}", stacklevel=3)
        trust, room = self._workspace.trust, profile_of(model).room()
        messages = compose(prompt, sections, room, trust.veil_text if acts else str)
        untrusted = trust.has_read or (trust.holds_text and not acts)
        return [*messages, *files_named(self._workspace, messages, untrusted=untrusted, room=room)]

    def _heard_from(self, branches: Sequence[Branch[Any]]) -> None:
        if exceeded := self._host.budget.exceeded:
            raise exceeded
        for branch in branches:
            branch.raise_if_fatal()
        self._workspace.after = [self._workspace.after, [branch.node.origin for branch in branches]]


def host_of(scope: Scope) -> ScopeHost:
    return scope._host


def _why(last: Turn) -> str | None:
    """Why another turn follows this one."""
    if last.error:
        return f"The last reply gave no answer: {last.reason}"
    if last.answered:
        return "The user had sent more words."
    if last._results and last._results.held_back:
        return "The last plan answered without looking at what a write returned, so that had to be read."
    if last._results:
        ending = "join" if last._results.values else "no answer"
        return f"The last plan ended with {ending}, so its results had to be read."
    return "The last reply made calls, so their results had to be read." if last.actions else None
