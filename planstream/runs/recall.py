"""Connects one conversation of plans to the plan cache."""

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.plan_cache import PlanCache
from planstream.compiler.prompts.language import describe_tools
from planstream.compiler.runtime.trust import PROVIDER
from planstream.runs.host import ScopeHost
from planstream.workers.identity import Identities


class Recall:
    """One task's use of the plan cache: it looks up a plan, and later tells the cache how the plan did.

    Only a task's first plan comes from the cache or goes into it. The cache is not used where the planner
    may know more than the key does: under a `wrap_model` hook, or with `deps` that have no plain content.
    """

    def __init__(self, cache: PlanCache | None, host: ScopeHost, conversation: Conversation) -> None:
        workspace, task = host.workspace, conversation.task
        has_context = task.history or task.parts or workspace.bindings.shapes or workspace.trust.exposed
        self._cache = None if has_context else cache
        self._catalog = workspace.catalog
        self._task = task.text
        self._inbox = host.inbox
        self._marked = workspace.trust.marked
        self._first: Turn | None = None
        self._plan = ""
        if self._cache:
            tools = workspace.catalog.tools.values()
            terms = [[t.parameters, t.contract.returns, t.effect, bool(t.approval)] for t in tools]
            told = [conversation.prompt, task.output.written, describe_tools(tools)]
            deps = Identities.of_content(host.deps)
            self._context = Identities().digest([told, terms, deps])
            if deps is None or any(hasattr(hook, "wrap_model") for hook in workspace.hooks):
                self._cache = None
            # A resumed run goes on as it began, whatever the cache has learnt or lost since.
            found = (self._cache and self._cache.find(self._context, self._task)) or ""
            self._plan = workspace.journal.decide(workspace.namer.numbered("cache"), found)

    def take_plan(self) -> str:
        """The cache's plan until a turn has been noted, or else ""."""
        return "" if self._first else self._plan

    def note(self, planned: Turn, outcome: Turn) -> None:
        """Learn a first plan that led straight to an answer, or forget the cache's if it failed."""
        self._first = self._first or planned
        if not self._cache or self._inbox.heard:  # the plan is then for more than the task
            return
        if PROVIDER in self._marked:  # an outsider may have steered the plan
            return
        if planned is not self._first and planned.words is None:  # it took a second plan
            self._cache = None
        elif outcome.answered and not self._plan and self._first.plan and self._first._is_whole:
            self._cache.learn(self._context, self._task, self._first.plan, self._catalog)
        elif outcome.error:
            if self._plan:
                self._cache.forget(self._context, self._task)
            self._cache = None
