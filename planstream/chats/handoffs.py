"""Handoffs, by which a model passes its chat on to another agent.

A handoff is a write, so it keeps its place in a plan, is journalled, and needs approval after untrusted text.
Once it is made, the run ends. The chat closes that run as it would any that was not answered, and puts the
same message to the other agent, which so has the variables, the writes and the marks.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, Protocol, TypeVar

from planstream.compiler.runtime.stages import Rank, Stage
from planstream.compiler.runtime.tool_call import ToolCall
from planstream.runs.host import ScopeHost
from planstream.runs.result import Result
from planstream.runs.start import Settings
from planstream.scheduler.errors import JournalError, Stop
from planstream.scheduler.limits import Limits
from planstream.scheduler.node import DONE
from planstream.workers.tool import AnyTool, Tool

T = TypeVar("T")


class ChatAgent(Protocol):
    """As much of an `Agent` as a chat needs."""

    name: str
    limits: Limits
    _output_type: Any
    _hooks: Any

    @property
    def handoffs(self) -> Mapping[str, ChatAgent]: ...

    @property
    def _run(self) -> Callable[..., Awaitable[Result[Any]]]: ...

    async def _aside(
        self,
        work: Callable[[ScopeHost], Awaitable[T]],
        attach: Callable[[ScopeHost], None] | None,
        deps: Any,
        settings: Settings,
    ) -> Result[T]: ...


class HandedOn(Stop):
    """Ends a run whose model has passed the chat on."""

    def __init__(self, to: str) -> None:
        super().__init__(f"the chat was passed on to {to!r}")
        self.to = to


def agent_named(first: ChatAgent, name: str | None) -> ChatAgent:
    """The agent that a chat which began with `first` knows by this name."""
    known: dict[str, ChatAgent] = {}
    for agent in (reached := [first]):
        for key, other in agent.handoffs.items():
            if known.setdefault(key, other) is not other:
                raise ValueError(f"the handoff {key!r} names two agents. Give each agent a name of its own.")
            reached += [] if other in reached else [other]
    if name is not None and name not in known:
        raise JournalError(
            f"this chat was passed on to {name!r}, which is not among the agent's `handoffs`. Add it there."
        )
    return first if name is None else known[name]


class Handoff(Stage[ToolCall]):
    """The tool by which one agent hands off, and the stage that then ends its run."""

    rank = Rank.RESULT

    def __init__(self, agent: ChatAgent) -> None:
        async def handoff(to: str) -> None:
            """Pass this chat on to another agent, which then answers this message. No later step runs."""

        handoff.__annotations__ = {"to": Literal[tuple(agent.handoffs)], "return": None}
        self.tool: AnyTool = Tool(handoff, effect="write", idempotent=True)

    def end(self, call: ToolCall) -> None:
        if call.callee is self.tool and call.state == DONE:
            call.budget.abort(HandedOn(call.args["to"]))
