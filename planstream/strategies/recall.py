"""Where one task of the `compiler` strategy meets the plan cache."""

from planstream.compiler.prompt import describe_tools
from planstream.models.protocol import Finish, Message
from planstream.plan_cache import PlanCache
from planstream.planning import Written
from planstream.resume.header import tool_digests
from planstream.scheduler.errors import PlanError
from planstream.scheduler.events import PlanText
from planstream.scope import Scope
from planstream.task import Task
from planstream.workers.values import digest


class Recall:
    """Only a first plan comes from the cache or goes into it: a later one builds on results."""

    def __init__(self, cache: PlanCache | None, scope: Scope, task: Task, system: Message) -> None:
        workspace = scope.workspace
        stands_alone = not (task.history or workspace.shapes or workspace.exposed)
        self._cache = cache if stands_alone else None
        self._scope = scope
        self._task = task.text
        self._plans = 0
        self._recalled = False
        if self._cache:
            tools = describe_tools(scope.tools.values()), tool_digests(workspace.catalog)
            self._context = digest([system, task.output.written, *tools])

    def write_plan(self, written: Written) -> bool:
        """False if the planner must."""
        self._plans += 1
        if not self._cache or self._plans > 1:
            return False
        workspace = self._scope.workspace
        name = workspace.namer.numbered("cache")
        # A resumed run goes on as it began, whatever the cache has learnt or lost since.
        text = workspace.memory.decide(name, self._cache._find(self._context, self._task) or "")
        if text:
            self._recalled = True
            workspace.driver.emit(PlanText(workspace.driver.now(), name, text + "\n"))
            try:
                written.take(text)
                written.end(Finish())
            except PlanError as error:
                written.error = error
        return self._recalled

    def note(self, written: Written, *, worked: bool) -> None:
        if not self._cache or self._plans > 1 or worked == self._recalled:
            return
        if worked:
            self._cache._learn(self._context, self._task, written.text, self._scope.workspace.catalog)
        else:
            self._cache._forget(self._context, self._task)
