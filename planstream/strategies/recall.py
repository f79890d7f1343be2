"""Connects one task of the `compiler` strategy to the plan cache."""

from planstream.asking.conversation import Conversation, Turn
from planstream.asking.messages import describe_tools
from planstream.asking.plan_cache import PlanCache
from planstream.resume.encoding import digest
from planstream.resume.header import tool_digests
from planstream.runs.host import host_of
from planstream.runs.scope import Scope


class Recall:
    """One task's use of the plan cache: it looks up a plan, and later tells the cache how the plan did.

    Only a task's first plan comes from the cache or goes into it.

    Attributes:
        plan: The plan that the cache has for this task, or "".
    """

    def __init__(self, cache: PlanCache | None, scope: Scope, conversation: Conversation) -> None:
        workspace, task = host_of(scope).workspace, conversation.task
        stands_alone = not (task.history or workspace.bindings.shapes or workspace.trust.exposed)
        self._cache = cache if stands_alone else None
        self._catalog = workspace.catalog
        self._task = task.text
        self.plan = ""
        if self._cache:
            tools = describe_tools(scope.tools.values()), tool_digests(workspace.catalog)
            self._context = digest([conversation.prompt, task.output.written, *tools])
            # A resumed run goes on as it began, whatever the cache has learnt or lost since.
            found = self._cache.find(self._context, self._task) or ""
            self.plan = workspace.hooks.journal.decide(workspace.namer.numbered("cache"), found)

    def note(self, first: Turn, *, worked: bool) -> None:
        """Learn or forget the first plan. Later calls do nothing."""
        if self._cache and worked and not self.plan:
            self._cache.learn(self._context, self._task, first.text, self._catalog)
        elif self._cache and self.plan and not worked:
            self._cache.forget(self._context, self._task)
        self._cache, self.plan = None, ""
