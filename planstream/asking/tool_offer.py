"""Chooses which tools a planner is told of, when there are too many to tell it of all."""

from planstream.asking.notes import for_caller
from planstream.asking.task import Task
from planstream.compiler.catalog import Catalog
from planstream.models.protocol import text_of
from planstream.workers.tool import AnyTool

MAX_REQUESTS = 3  # for more tools, in one run
RECENT_MESSAGES = 4


class ToolOffer:
    """The tools that one model has been told of, chosen by how well they match the task."""

    def __init__(self, catalog: Catalog, task: Task, max_tools: int) -> None:
        self._catalog = catalog
        self._count = max_tools
        self.partial = len(catalog.tools) > max_tools
        self.may_be_untrusted = catalog.may_be_untrusted
        self.requests_left = MAX_REQUESTS if self.partial else 0
        # "And in Paris?" means nothing without the turns before it.
        recent = [text_of(m) for m in for_caller(task.history)[-RECENT_MESSAGES:] if m["role"] == "user"]
        wanted = " ".join([*recent, task.text])
        self.tools = catalog.index.best(wanted, max_tools) if self.partial else list(catalog.tools.values())

    def more(self, query: str) -> list[AnyTool]:
        self.requests_left -= 1
        count = max(self._count // 2, 1)
        ranked = self._catalog.index.best(query, len(self.tools) + count)
        added = [tool for tool in ranked if tool not in self.tools][:count]
        self.tools += added
        return added
