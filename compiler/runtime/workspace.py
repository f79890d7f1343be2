"""The workspace, which is the part of a run's graph that belongs to one scope, with all that its plans
share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from planstream.compiler.catalog import Catalog
from planstream.compiler.check.symbols import Namer
from planstream.compiler.runtime.arguments import Arguments
from planstream.compiler.runtime.bindings import Bindings
from planstream.compiler.runtime.journal import RunJournal
from planstream.compiler.runtime.stages import Stage
from planstream.compiler.runtime.trust import Cleared, Marked, Trust
from planstream.compiler.shapes import shape_of_value
from planstream.scheduler.limits import Budget
from planstream.scheduler.node import Call, Node, Origin
from planstream.workers.job import Host

T = TypeVar("T")


class Workspace:
    """The variables and calls that the plans of one agent share. A branch or a nested agent has its own.

    Workspaces form a tree, and closing one cancels all below it.

    Attributes:
        caller: For a nested agent's workspace, the call that started it.
        after: What its strategy last waited for, which its next call follows in the graph.
        has_model: Whether a model writes its plans and reads their results. That of a recipe has none.
        context: The characters past which a conversation is shortened, if its agent has said.
        heeds_results: Whether a plan may neither go on nor answer past a write's result that nothing reads.
        stages: Those that the layers above have added for its calls, and for those of all inside it.
        hooks: Those that the user gave to this agent and to the agents outside it, the outermost first.
        approve: The nearest agent's callback for approvals.
        why: What has made its next model call necessary, in words for a trace.
        question: What its strategy is asking a model. A stored reply must have been given to the same.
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
        self.journal: RunJournal = outer.journal if outer else RunJournal()
        self.stages: Sequence[Stage[Any]] = outer.stages if outer else ()
        self.hooks: Sequence[object] = outer.hooks if outer else ()
        self.approve: Callable[..., Any] | None = outer.approve if outer else None
        self.heeds_results: bool = bool(outer and outer.heeds_results)
        self.has_model = True
        self.context: int | None = outer.context if outer else None
        self.trust: Trust = Trust(outer.trust if outer else None)

        self.outer = outer
        self.children: list[Workspace] = []
        self.caller: Call | None = None
        self.closed: bool = bool(outer and outer.closed)
        self.on_close: Callable[[], None] | None = None
        self._parts: dict[object, Any] = {}

    def part(self, kind: Callable[[Workspace], T]) -> T:
        """The state that one feature keeps for this workspace. It is made when it is first asked for."""
        if (part := self._parts.get(kind)) is None:
            part = self._parts[kind] = kind(self)
        return part

    def add_stage(self, stage: Stage[Any], *, replaces: bool = False) -> None:
        """It goes before the others of its rank or, if it `replaces` them, in their place."""
        self.stages = stage, *(other for other in self.stages if not (replaces and other.rank == stage.rank))

    def add_call(self, call: Call) -> Call:
        call.budget = self.budget
        call.nested = self.outer is not None
        self.calls.append(call)
        self.driver.add_call(call)
        if self.closed:  # its strategy has been cancelled, and has yet to notice
            self.driver.unit.cancel(call)
        return call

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
