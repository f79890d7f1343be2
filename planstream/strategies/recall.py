"""Connects one task of the `compiler` strategy to the plan cache."""

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.messages import describe_tools
from planstream.asking.plan_cache import PlanCache
from planstream.resume.outlines import outline_of
from planstream.runs.host import host_of
from planstream.runs.scope import Scope
from planstream.workers.identity import Identities


class Recall:
    """One task's use of the plan cache: it looks up a plan, and later tells the cache how the plan did.

    Only a task's first plan comes from the cache or goes into it.

    Attributes:
        plan: The plan that the cache has for this task, or "".
    """

    def __init__(self, cache: PlanCache | None, scope: Scope, conversation: Conversation) -> None:
        workspace, task = host_of(scope).workspace, conversation.task
        stands_alone = not (
            task.history or task.parts or workspace.bindings.shapes or workspace.trust.exposed
        )
        self._cache = cache if stands_alone else None
        self._catalog = workspace.catalog
        self._task = task.text
        self._inbox = host_of(scope).inbox
        self._turns = 0
        self._first: Turn | None = None
        self.plan = ""
        if self._cache:
            tools = (
                describe_tools(scope.tools.values()),
                {name: outline_of(tool) for name, tool in workspace.catalog.tools.items()},
            )
            self._context = Identities().digest([conversation.prompt, task.output.written, *tools])
            # A resumed run goes on as it began, whatever the cache has learnt or lost since.
            found = self._cache.find(self._context, self._task) or ""
            self.plan = workspace.journal.decide(workspace.namer.numbered("cache"), found)

    def take_plan(self) -> str:
        """The cache's plan for the first turn, and "" after that."""
        self._turns += 1
        return self.plan if self._turns == 1 else ""

    def note(self, planned: Turn, outcome: Turn) -> None:
        """Learn a first plan that led straight to an answer, or forget the cache's if it failed."""
        if not self._cache or self._inbox.heard:  # the plan is then for more than the task
            return
        self._first = self._first or planned
        if planned is not self._first and planned.words is None:  # it took a second plan
            self._cache = None
        elif outcome.answered and not self.plan and self._first.plan:
            self._cache.learn(self._context, self._task, self._first.plan, self._catalog)
        elif outcome.error:
            if self.plan:
                self._cache.forget(self._context, self._task)
            self._cache = None
