"""The workspace, which is the part of a run's graph that belongs to one scope, with all that its plans
share.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.check.symbols import Namer
from planstream.compiler.runtime.arguments import Arguments
from planstream.compiler.runtime.bindings import Bindings
from planstream.compiler.runtime.hooks import Hooks
from planstream.compiler.runtime.reads import Reads
from planstream.compiler.runtime.repeats import Repeats
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.compiler.runtime.trust import Cleared, Marked, Trust
from planstream.compiler.runtime.writes import writes_within
from planstream.compiler.shapes import shape_of_value
from planstream.scheduler.limits import Budget
from planstream.scheduler.node import Call, Node, Origin
from planstream.workers.job import Host


class Workspace:
    """The variables and calls that the plans of one agent share. A branch or a nested agent has its own.

    Workspaces form a tree, and closing one cancels all below it. Its parts keep the state, each with one
    job: `bindings`, `reads`, `repeats`, `hooks` and `trust`.

    Attributes:
        caller: For a nested agent's workspace, the call that started it.
        after: What its strategy last waited for, which its next call follows in the graph.
        unread: The writes whose outcome its answer did not look at, where no model of its own could.
        why: What has made its next model call necessary, in words for a trace.
        question: A digest of what a strategy of the user's own asks a model. A stored reply must match it.
    """

    def __init__(
        self, catalog: Catalog, host: Host, budget: Budget, outer: Workspace | None = None, prefix: str = ""
    ) -> None:
        self.catalog = catalog
        self.host = host
        self.driver = host.driver
        self.budget = budget
        self.namer = Namer(prefix)
        self.calls: list[Call] = []
        self.result_parts: set[int] = set()  # the addresses of the containers in their results
        self.why: str | None = None
        self.question = ""
        self.after: Origin = outer.after if outer else None

        self.bindings = Bindings()
        self.arguments = Arguments()
        self.reads: Reads = Reads(outer.reads.shared if outer else None)
        self.hooks: Hooks = copy.copy(outer.hooks) if outer else Hooks()
        self.trust: Trust = Trust(outer.trust if outer else None)

        self.outer = outer
        self.children: list[Workspace] = []
        self.caller: ToolCall | None = None
        self.closed: bool = bool(outer and outer.closed)
        self.on_close: Callable[[], None] | None = None
        self.repeats: Repeats = Repeats(self)
        self.unread: list[ToolCall] = []

    def add_call(self, call: Call) -> Call:
        call.budget = self.budget
        call.nested = self.outer is not None
        self.calls.append(call)
        self.driver.add_call(call)
        if self.closed:  # its strategy has been cancelled, and has yet to notice
            self.driver.unit.cancel(call)
        return call

    @property
    def has_model(self) -> bool:
        """Whether a model writes its plans and reads their results. That of a recipe has none."""
        nested = self.caller.callee.policy.nested if self.caller else None
        return not nested or nested.has_model

    @property
    def has_untrusted(self) -> bool:
        """Whether an error that comes out of it could quote an untrusted result."""
        marked = self.trust.marked
        return bool(marked) and any(
            inner.trust.exposed or inner.trust.withheld or any(call.name in marked for call in inner.calls)
            for inner in self.family()
        )

    def close(self) -> None:
        """Cancel all that is still going on in it."""
        calls = []
        for workspace in self.family():
            if not workspace.closed or workspace.on_close:
                workspace.closed = True
                calls += workspace.calls
                if workspace.on_close:
                    workspace.on_close()
        self.driver.cancel(calls)

    def family(self) -> Iterator[Workspace]:
        yield self
        for child in self.children:
            yield from child.family()

    def adopt(
        self, child: Workspace, *, caller: ToolCall | None = None, redone: Sequence[Workspace] = ()
    ) -> None:
        """The child will repeat no write of what it redoes, of an earlier plan, or that failed."""
        child.caller = caller
        if child.catalog.has_writes:
            failed = [] if caller else [write for write in writes_within(self.children) if write.error]
            child.repeats.redo(caller.inner if caller else redone, failed)
        if caller:
            caller.inner += (child,)
        self.children.append(child)

    def continue_from(self, earlier: Workspace) -> None:
        """Begin with the variables of another workspace, as its next turn would."""
        self.bindings.variables.update(earlier.bindings.variables)
        self.bindings.shapes.update(earlier.bindings.shapes)
        self.bindings.definitions.update(earlier.bindings.definitions)
        self.namer.results = earlier.namer.results
        self.trust.continue_from(earlier.trust)
        self.after = earlier.after

    def define_result(self, name: str, value: Any, origin: Origin, *, untrusted: bool) -> None:
        """Make a variable of what calls outside this workspace gave."""
        self.bindings.shapes[name] = shape_of_value(value)
        node = self.bindings.variables[name] = Node(origin=(Marked if untrusted else Cleared)([origin]))
        self.driver.unit.finish(node, value)
