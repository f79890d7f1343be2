"""What the plans of one scope share, so that a replan builds on the plan before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from planstream.compiler.catalog import Catalog
from planstream.compiler.check.symbols import Namer
from planstream.compiler.runtime.dedupe import History, Reuse
from planstream.compiler.runtime.frames import Variables
from planstream.compiler.runtime.hooks import Gate, JournalHooks, Rescue
from planstream.compiler.runtime.nodes import ToolCall
from planstream.compiler.runtime.trust import Cleared, Marked, Trust
from planstream.compiler.shapes import Shape, shape_of_value
from planstream.scheduler.limits import Budget
from planstream.scheduler.node import DONE, Call, Node, Origin
from planstream.workers.job import Host


class Workspace:
    """One inside an `outer` begins the names of its calls with `prefix`."""

    def __init__(
        self, catalog: Catalog, host: Host, budget: Budget, outer: Workspace | None = None, prefix: str = ""
    ) -> None:
        self.catalog = catalog
        self.host = host
        self.driver = host.driver
        self.budget = budget
        self.outer = outer
        self.calls: list[Call] = []
        self.children: list[Workspace] = []
        self.caller: Call | None = None  # if it is a nested agent's
        self.variables = Variables()
        self.shapes: dict[str, Shape] = {}
        self.lost: set[str] = set()
        self.namer = Namer(prefix)
        self.reuse: Reuse = Reuse(host.driver, outer.reuse.shared_reads if outer else None)
        self.kept: dict[str, tuple[Any, Origin]] = {}  # the operand that each keep() gave, and under what
        self.withheld: list[Origin] = []  # of what went into keep() and extract()
        self.after: Origin = outer.after if outer else None  # what its strategy last waited for
        self.gates: Sequence[Gate] = outer.gates if outer else ()
        self.last_gates: Sequence[Gate] = outer.last_gates if outer else ()  # the run's own
        self.journal: JournalHooks = outer.journal if outer else JournalHooks()
        self.approve: Callable[..., Any] | None = outer.approve if outer else None
        self.trust: Trust = outer.trust if outer else Trust()
        # Whether its strategy has had anything of an untrusted result, and whether that was text.
        self.exposed: bool = bool(outer and outer.exposed)
        self.holds_text: bool = bool(outer and outer.holds_text)
        self.unread: dict[str, Any] = {}  # values whose text was hidden from its models
        self.rescue: Rescue | None = outer.rescue if outer else None
        self.speculates = False
        self.closed: bool = bool(outer and outer.closed)
        self.on_close: Callable[[], None] | None = None

    def add_call(self, call: Call) -> Call:
        call.budget = self.budget
        call.nested = self.outer is not None
        self.calls.append(call)
        self.driver.add_call(call)
        if self.closed:  # its strategy has been cancelled, and has yet to notice
            self.driver.unit.cancel(call)
        return call

    def expose(self, *, text: bool = True) -> None:
        self.exposed = True
        self.holds_text |= text

    @property
    def has_untrusted(self) -> bool:
        """Whether an error that comes out of it could quote an untrusted result."""
        marked = self.trust.calls
        return bool(marked) and any(
            inner.exposed or inner.unread or any(call.name in marked for call in inner.calls)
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
        self, child: Workspace, *, caller: Call | None = None, redone: Sequence[Workspace] = ()
    ) -> None:
        """The child will repeat no write of what it redoes, of an earlier plan, or that failed."""
        child.caller = caller
        if child.catalog.has_writes:
            if caller and caller.attempts > 1:
                redone = [tried for tried in self.children if tried.caller is caller]
            made = [write for old in redone for inner in old.family() for write in inner.reuse.writes]
            failed = [] if caller else [write for write in self.nested_writes() if write.error]
            child.reuse.inherited = [History(list(dict.fromkeys([*made, *failed]))), *self.reuse.histories]
        self.children.append(child)

    def nested_writes(self) -> list[ToolCall]:
        return [write for child in self.children for inner in child.family() for write in inner.reuse.writes]

    def continue_from(self, earlier: Workspace) -> None:
        """Begin with its variables, as its next turn would."""
        self.variables.update(earlier.variables)
        self.shapes.update(earlier.shapes)
        self.namer.continue_from(earlier.namer)
        self.after = earlier.after
        self.unread.update(earlier.unread)
        self.exposed |= earlier.exposed

    def define(self, inputs: Mapping[str, Any]) -> None:
        self.shapes.update(shapes_of_inputs(inputs))
        self.variables.update(inputs)

    def define_from(self, name: str, source: Node, *, untrusted: bool) -> None:
        if source.state == DONE:
            self.define({name: source.value})
            node = self.variables[name] = Node(origin=(Marked if untrusted else Cleared)([source.origin]))
            self.driver.unit.finish(node, source.value)
            if untrusted:
                self.unread[name] = source.value


def shapes_of_inputs(inputs: Mapping[str, Any]) -> dict[str, Shape]:
    for name in inputs:
        if not (isinstance(name, str) and name.isidentifier()) or name.startswith("_"):
            raise ValueError(f"{name!r} cannot name an input. Use a Python name that starts with a letter.")
    return {name: shape_of_value(value) for name, value in inputs.items()}
