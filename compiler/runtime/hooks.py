"""The places where the layers above the compiler attach to a call: gates, a rescue, and the journal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from planstream.compiler.catalog import Catalog
from planstream.scheduler.errors import RunFailed
from planstream.scheduler.node import Call, Node
from planstream.workers.tool import AnyTool

if TYPE_CHECKING:
    from planstream.compiler.runtime.tool_call import ToolCall

# None lets the call pass, and a node holds it until that has settled. If that node fails, or the
# gate raises, the call fails uncalled. A gate may also settle the call itself.
Gate: TypeAlias = Callable[["ToolCall"], Node | None]

# May hold a failed call open until a node has settled. If that gives True, the call is made again.
Rescue: TypeAlias = Callable[["ToolCall", Exception], Node | None]


class Refused(RunFailed):
    """The error of a call that was not allowed to start."""


class Excused(Exception):
    """Marks a failure that was no mistake of the plan's author, and so costs no repair."""


class Explained(Refused, Excused):
    """The error of a call that a person denied, or that is refused for the first time as a repeat."""


def is_excused(error: BaseException | None) -> bool:
    """A recipe's failure has that of its step as a cause."""
    return error is not None and (isinstance(error, Excused) or is_excused(error.__cause__))


def refusing(rule: Callable[[AnyTool, Mapping[str, Any]], str | None]) -> Gate:
    def gate(call: ToolCall) -> None:
        if call.kind == "tool" and (reason := rule(call.callee, call.checked or {})):
            raise Refused(f"it was not called: {reason}")

    return gate


class JournalHooks:
    """The interface through which a run uses its journal.

    This base class is for a run that has none, and remembers nothing.
    """

    generation = ""  # keeps the idempotency keys from after a handover apart from those before

    def has_outcome(self, call: Call) -> bool:
        return False

    def digests_of(self, call: ToolCall) -> list[str]:
        """Any by which the journal would know an equal call."""
        return []

    async def catch_up(self) -> None:
        """Return once a resumed run has been found to go as it did."""

    def replay_or_hold(self, call: Call) -> bool:
        """For a call of a model or of a strategy's function: True if it is replayed, or must wait."""
        return False

    def note_reply(self, call: Call) -> None:
        """A planner has said all that matters, though its stream has yet to end."""

    def recall(self, key: str) -> Any:
        return None

    def decide(self, key: str, value: Any) -> Any:
        """For what depends on timing: this JSON value, or the one that it was the first time."""
        return value

    async def run_nested(self, call: ToolCall, hooked: Callable[[], Awaitable[Any]]) -> Any:
        """Await a nested call's `hooked` work, unless the journal knows what its hooks made of it."""
        return await hooked()

    def check_tools(self, agent: str, catalog: Catalog) -> None:
        """Raises if the tools of a recipe or a nested agent have changed in a way that matters."""

    @contextmanager
    def timing(self, key: str, timer: anyio.CancelScope | None) -> Iterator[None]:
        """Work that ran out of time the first time does so again, at the same point."""
        yield


@dataclass(slots=True)
class Hooks:
    """The callbacks that are attached to the calls of one workspace.

    An inner workspace starts with a copy.

    Attributes:
        gates: A strategy's conditions, which a call must pass once its turn has come.
        journal_gates: These come next, and replay the call if they can.
        start_gates: These come last: approval, and the journal's intent.
        given: The hooks that the user gave to this agent and to those outside it, the outermost first.
        wrap: If any of those wraps tools, this does each call's work, and takes it through `start_gates`.
        approve: The nearest agent's callback for approvals.
        heeds_results: Whether a plan may neither go on nor answer past a write's result that nothing reads.
    """

    gates: Sequence[Gate] = ()
    journal_gates: Sequence[Gate] = ()
    start_gates: Sequence[Gate] = ()
    given: Sequence[object] = ()
    wrap: Callable[[ToolCall], Awaitable[Any]] | None = None
    rescue: Rescue | None = None
    approve: Callable[..., Any] | None = None
    heeds_results: bool = False
    journal: JournalHooks = field(default_factory=JournalHooks)

    def add_gate(self, gate: Gate) -> None:
        """Put a gate before the others."""
        self.gates = (gate, *self.gates)
